"""What a reward rule looks like to the wrappers that host it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from rudder_gym.trees import Tree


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
