"""What the wrappers need of a reward shaper, whatever their env API."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from rudder_gym._util.trees import Tree, snapshot
from rudder_gym.data.collecting import ended_in_error
from rudder_gym.data.steps import Rows, Steps

HER_REFUSAL = (
    "HER is not supported: it recomputes rewards with compute_reward, which bypasses every reward "
    "wrapper, so replayed rewards would not be the ones that were paid"
)


class Ending(NamedTuple):
    """The step at `position` ended the episode of the environment numbered `env_index`."""

    position: int
    env_index: int
    terminated: bool
    info: Mapping[str, Any]

    @property
    def is_lost(self) -> bool:
        """Whether a fault of the env ended the episode, so that the next observation is noise."""
        return ended_in_error(self.info)


class Transitions(NamedTuple):
    """One real step of each of the environments `envs`. A shaper may keep the steps' trees."""

    envs: Rows
    steps: Steps
    endings: list[Ending]


class RewardShaper(Protocol):
    """Decides the rewards of one or many environments."""

    def begin(self, env_index: int) -> None:
        """Note that environment `env_index` was reset, perhaps in the middle of an episode."""

    def invalidate(self, env_index: int) -> None:
        """Note that this env may have taken a step that was not passed to `rewards`."""

    def rewards(self, transitions: Transitions) -> np.ndarray:
        """The rewards (B,) to pay.

        If it raises, the shaper is still ready for the steps that follow these.
        """

    def stats(self) -> dict[str, Any]:
        """Training statistics, as plain values."""


@contextmanager
def invalidating_on_failure(shaper: RewardShaper, count: int) -> Iterator[None]:
    """Step `count` envs in this. After an error or Ctrl-C, it is unknown which have stepped."""
    try:
        yield
    except BaseException:
        for env_index in range(count):
            shaper.invalidate(env_index)
        raise


def final_observation(info: Mapping[str, Any], key: str, stand_in: Tree) -> Tree:
    """An episode's last observation, which a vector env that resets at once puts in `info`."""
    if info.get(key) is not None:
        return snapshot(info[key])
    warnings.warn(
        f"the vector env ended an episode without info[{key!r}], so the observation before "
        "stands in for the last one",
        stacklevel=2,
    )
    return stand_in


class LearningMixin:
    """A wrapper whose shaper can be frozen."""

    shaper: Any

    @property
    def learn(self) -> bool:
        """Whether the wrapper learns from what it sees. `freeze` and `unfreeze` set it."""
        return bool(self.shaper.learn)

    @learn.setter
    def learn(self, value: bool) -> None:
        self.shaper.learn = value
