"""What a reward rule looks like to the wrappers that host it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from rudder_gym.trees import Tree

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


class RewardRule(Protocol):
    """Decides the rewards of one or many environments."""

    def begin(self, slot: int) -> None:
        """Note that environment `slot` was reset, perhaps in the middle of an episode."""

    def rewards(self, transitions: Sequence[Transition]) -> list[float]:
        """The reward to pay for each transition; there is at most one for each slot."""


class LearningHost:
    """A wrapper whose rule can be frozen."""

    rule: Any

    @property
    def learn(self) -> bool:
        """Whether the wrapper learns from what it sees. Set it to False to freeze it."""
        return bool(self.rule.learn)

    @learn.setter
    def learn(self, value: bool) -> None:
        self.rule.learn = value
