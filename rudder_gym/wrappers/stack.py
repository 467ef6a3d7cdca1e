"""Reaching through a stack of wrappers: Gymnasium's, single or vector, and SB3's."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import gymnasium as gym

from rudder_gym.shaping.shaper import LearningMixin

GYMNASIUM_POOLS = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)


def layers(env: Any) -> Iterator[Any]:
    """`env` and each wrapper inside it, down to a single env or to the vector env that has many."""
    while env is not None:
        yield env
        is_gymnasiums = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
        env = env.env if is_gymnasiums else getattr(env, "__dict__", {}).get("venv")


def is_a(layer: Any, *names: str) -> bool:
    """Whether `layer` is of a class with one of `names`, which saves importing its library."""
    kind: type = type(layer)
    return not _class_names(kind).isdisjoint(names)


@lru_cache
def _class_names(kind: type) -> frozenset[str]:
    return frozenset(each.__name__ for each in kind.__mro__)


class StackControls:
    """What every wrapper of this library offers, for itself and for those inside it."""

    def freeze(self) -> None:
        """Stop learning: no model is refitted, and no prior fades."""
        self._set_learning(False)

    def unfreeze(self) -> None:
        """Learn again."""
        self._set_learning(True)

    def stats(self) -> dict[str, Any]:
        """Training statistics, as plain values. A figure that is not known yet is None.

        Returns:
            `true_return` and `return_spread`, the mean and standard deviation of the last 100
            returns, and `episodes`. Redistribution adds `say`, `why_no_say`, `held_out_error`,
            `fits` and `choice`, and beliefs add `counts`.
        """
        shapers = [
            vars(layer).get("shaper") for layer in layers(self) if isinstance(layer, StackControls)
        ]
        # The innermost comes last, as only it sees the true return.
        return {
            name: value for shaper in shapers if shaper for name, value in shaper.stats().items()
        }

    def _set_learning(self, learn: bool) -> None:
        *wrappers, base = layers(self)
        for layer in wrappers:
            if isinstance(layer, LearningMixin):
                layer.learn = learn
        name = self._set_learning.__name__
        if isinstance(base, GYMNASIUM_POOLS) and all(base.call("has_wrapper_attr", name)):
            base.call(name, learn)
        elif is_a(base, "DummyVecEnv", "SubprocVecEnv") and base.has_attr(name):
            base.env_method(name, learn)
