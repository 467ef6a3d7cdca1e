"""What a reward rule looks like to the wrappers that host it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from rudder_gym.episodes import ended_in_error
from rudder_gym.trees import Tree, snapshot

HER_REFUSAL = (
    "HER is not supported: it recomputes rewards with compute_reward, which bypasses every reward "
    "wrapper, so replayed rewards would not be the ones that were paid"
)


class Transition(NamedTuple):
    """One real step of the environment numbered `slot`. A rule may keep its trees."""

    slot: int
    observation: Tree
    action: Tree
    reward: float
    next_observation: Tree
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]

    @property
    def ended(self) -> bool:
        """Whether this is an episode's last step."""
        return bool(self.terminated or self.truncated)

    @property
    def is_lost(self) -> bool:
        """Whether a fault of the env ended the episode, so that the next observation is noise."""
        return self.ended and ended_in_error(self.info)


class RewardRule(Protocol):
    """Decides the rewards of one or many environments."""

    def begin(self, slot: int) -> None:
        """Note that environment `slot` was reset, perhaps in the middle of an episode."""

    def spoil(self, slot: int) -> None:
        """Note that environment `slot` may have taken a step that the rule was not told of."""

    def rewards(self, transitions: Sequence[Transition]) -> list[float]:
        """The reward to pay for each transition; there is at most one for each slot.

        If it raises, the rule is still ready for the steps that follow these.
        """

    def stats(self) -> dict[str, Any]:
        """How it is going, as plain values."""


@contextmanager
def spoiling_on_failure(rule: RewardRule, count: int) -> Iterator[None]:
    """Step `count` envs in this. An error or Ctrl-C leaves it open which of them have moved."""
    try:
        yield
    except BaseException:
        for slot in range(count):
            rule.spoil(slot)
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


class LearningHost:
    """A wrapper whose rule can be frozen."""

    rule: Any

    @property
    def learn(self) -> bool:
        """Whether the wrapper learns from what it sees. `freeze` and `unfreeze` set it."""
        return bool(self.rule.learn)

    @learn.setter
    def learn(self, value: bool) -> None:
        self.rule.learn = value
