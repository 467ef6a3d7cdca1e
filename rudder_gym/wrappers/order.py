"""Warns of third-party wrappers whose place in the stack changes or logs the wrong rewards."""

import inspect
import warnings
from collections.abc import Iterator
from typing import Any

from rudder_gym.wrappers.stack import is_a, layers

_CLIPPERS = ("ClipReward", "ClipRewardEnv")
_RECORDERS = ("Monitor", "VecMonitor", "RecordEpisodeStatistics")
_CLIPPING_ADVICE = "Clip each step's reward before it is withheld, or clip after normalising"


class OrderCheck:
    """Gives each warning about the wrappers around `wrapper` once.

    Args:
        wrapper: A reward wrapper, whose inside is checked at once.
        changes_sums: Whether a recorder outside it would log another return than the true one.

    Attributes:
        records_infos: Whether a wrapper outside it would trip over a Monitor's `info["episode"]`.
        is_monitored: Whether a Monitor outside it would put a shaped return there.
    """

    def __init__(self, wrapper: Any, changes_sums: bool) -> None:
        self.records_infos = self.is_monitored = False
        self._name, self._changes_sums = type(wrapper).__name__, changes_sums
        self._given: set[str] = set()
        inside = list(layers(wrapper))
        if envs := vars(inside[-1]).get("envs"):
            inside += layers(envs[0]) if isinstance(envs, list) else []
        self._warn(self._faults_inside(inside))

    def look_outside(self) -> None:
        """Check the wrappers whose `reset` is calling this one's. Nothing else reveals them."""
        outside, frame = [], inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name == "reset":
                outside.append(frame.f_locals.get("self"))
        self.records_infos |= any(
            is_a(layer, "RecordEpisodeStatistics", "DataCollector") for layer in outside
        )
        self.is_monitored |= self._changes_sums and any(is_a(layer, "Monitor") for layer in outside)
        self._warn(self._faults_outside(outside))

    def _faults_inside(self, inside: list[Any]) -> Iterator[str]:
        delays = [depth for depth, layer in enumerate(inside) if is_a(layer, "DelayedReward")]
        for depth, layer in enumerate(inside):
            name = type(layer).__name__
            if is_a(layer, "NormalizeReward", "VecNormalize"):
                yield f"{name} rescales rewards as it goes, so it belongs outside {self._name}"
            # Atari's clipping is part of the task, unless it is applied to a withheld sum.
            cuts_late_reward = depth < delays[-1] if delays else is_a(layer, "ClipReward")
            if is_a(layer, *_CLIPPERS) and cuts_late_reward:
                yield (
                    f"{name} inside {self._name} cuts a large late reward, and so changes the "
                    f"returns. {_CLIPPING_ADVICE}"
                )

    def _faults_outside(self, outside: list[Any]) -> Iterator[str]:
        is_normalised = False
        for layer in outside:
            name = type(layer).__name__
            is_normalised |= is_a(layer, "NormalizeReward")
            if is_a(layer, *_CLIPPERS) and not is_normalised:
                yield (
                    f"{name} outside {self._name} cuts the rewards that it pays, and so changes "
                    f"the returns. {_CLIPPING_ADVICE}"
                )
            if is_a(layer, *_RECORDERS) and self._changes_sums:
                yield (
                    f"{name} outside {self._name} records the shaped return, not the true one. Put "
                    "it inside; with make_vec_env, pass our wrapper as wrapper_class"
                )

    def _warn(self, messages: Iterator[str]) -> None:
        for message in messages:
            if message not in self._given:
                self._given.add(message)
                warnings.warn(message, stacklevel=3)
