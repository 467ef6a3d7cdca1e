"""The named numbers that describe a step, of which terms are made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode, Encoders, StepBatch
from rudder_gym.encoding.screening import relevance
from rudder_gym.formula.variables import MAX_VARIABLES, Variables

_HISTORY_STEPS = 4
"""How many earlier observations and actions a step's features hold."""


class _Group(NamedTuple):
    """Features of one form, one for each variable in a subset.

    Attributes:
        template: Makes a feature's name from its variable's.
        cost: The group's description length in nats. Picking one of its n features adds log n.
        source: Whose variables it uses.
        subset: Which of them.
    """

    template: str
    cost: float
    source: Literal["observation", "action"] = "observation"
    subset: Literal["all", "signed", "continuous", "choices"] = "all"


# The costs are a prior: rewards most often depend on the action and on what the agent saw.
_GROUPS = {
    "one": _Group("{}", 0.0),
    "first": _Group("{}", 3.0),
    "terminated": _Group("{}", 3.0),
    "action": _Group("{}", 0.7, "action"),
    "action size": _Group("|{}|", 2.5, "action", "signed"),
    # Summed over an episode, a binary action times a slowly changing feature is nearly collinear
    # with that feature. Centring the action exposes their interaction.
    "action choice": _Group("centred({})", 1.5, "action", "choices"),
    "observation": _Group("{}", 1.2),
    "observation size": _Group("|{}|", 2.5, subset="signed"),
    "next": _Group("next({})", 2.0),
    "next size": _Group("|next({})|", 3.0, subset="signed"),
    "change": _Group("change({})", 2.5),
    "direction": _Group("sign(change({}))", 3.0, subset="continuous"),
    "rise": _Group("rises({})", 3.0),
    "initial": _Group("initial({})", 3.0),
    **{
        f"{source} {lag}": _Group(f"earlier({{}}, {lag})", 3.5, source)
        for lag in range(1, _HISTORY_STEPS + 1)
        for source in ("observation", "action")
    },
}
_FLAGS = ("one", "first", "terminated")
ONE, FIRST, TERMINATED = range(3)
_HISTORY = frozenset(list(_GROUPS)[list(_GROUPS).index("initial") :])
_TOGETHER = (_HISTORY, {"observation", "next"}, {"observation size", "next size"})
"""Groups that are kept or left out as one. A potential reads both ends of a step."""


@dataclass(frozen=True, eq=False)
class StepFeatures:
    """Turns steps into rows of K features. Without `history`, a row depends on its step alone.

    The groups that are `left_out` get no columns.
    """

    observation: Variables
    action: Variables
    history: bool
    left_out: frozenset[str] = frozenset()

    @classmethod
    def fit(
        cls, episodes: Sequence[EncodedEpisode], encoders: Encoders, history: bool
    ) -> StepFeatures:
        """The features of `episodes`, which `encoders` made."""
        returns = np.array([episode.total_reward for episode in episodes])
        seen, acted = [e.observations for e in episodes], [e.actions for e in episodes]
        observation = Variables.fit(encoders.observation, seen, _relevance(seen, returns, acted))
        action = Variables.fit(encoders.action, acted, _relevance(acted, returns, ()))
        return cls(observation, action, history)

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """The columns of each group."""
        edges = np.cumsum([0, *map(len, self._members.values())])
        return {group: np.arange(*edges[i : i + 2]) for i, group in enumerate(self._members)}

    @cached_property
    def names(self) -> list[str]:
        """Each feature's name."""
        return [
            _GROUPS[g].template.format(name) for g, names in self._members.items() for name in names
        ]

    @cached_property
    def costs(self) -> np.ndarray:
        """(K,) each feature's description length, in nats."""
        sizes = [(group, len(names)) for group, names in self._members.items()]
        return np.array([_GROUPS[g].cost + np.log(size) for g, size in sizes for _ in range(size)])

    @cached_property
    def following(self) -> np.ndarray:
        """(K,) for a feature of the observation, the same one of the next observation."""
        columns, groups = np.arange(len(self.costs)), self.groups
        columns[groups["observation"]] = groups["next"]
        columns[groups["observation size"]] = groups["next size"]
        return columns

    @property
    def own_width(self) -> int:
        """How many of the features, from the first on, need no earlier step."""
        return sum(len(columns) for group, columns in self.groups.items() if group not in _HISTORY)

    def narrowed(self, used: np.ndarray) -> tuple[StepFeatures, np.ndarray]:
        """Only the groups that hold the columns `used`, and each column's new index, (K,)."""
        needed = {group for group, columns in self.groups.items() if np.isin(columns, used).any()}
        needed = needed.union(_FLAGS, *(both for both in _TOGETHER if both & needed))
        kept = np.concatenate([c for group, c in self.groups.items() if group in needed])
        fewer = replace(self, left_out=frozenset(_GROUPS) - needed)
        return fewer, np.searchsorted(kept, np.arange(len(self.costs)))

    def columns(self, *groups: str) -> np.ndarray:
        """The columns of `groups`."""
        return np.concatenate([self.groups[group] for group in groups])

    def start(self) -> np.ndarray:
        """A running episode's initial state: [steps taken, the history features], all 0."""
        return np.zeros(1 + len(self.costs) - self.own_width)

    def advance(self, histories: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        """The new `histories` (B, S), and the features (B, K), for one step of B episodes."""
        first = histories[:, 0] == 0
        parts, seen, acted = self._own(steps, first)
        if not self._uses_history:
            return histories + 1, np.concatenate(parts, axis=1)
        width = seen.shape[1]
        initial = np.where(first[:, None], seen, histories[:, 1 : 1 + width])
        earlier = histories[:, 1 + width :]
        after = [histories[:, :1] + 1, initial, seen, acted, earlier[:, : -width - acted.shape[1]]]
        return np.concatenate(after, axis=1), np.concatenate([*parts, initial, earlier], axis=1)

    def of(self, steps: StepBatch, times: np.ndarray) -> np.ndarray:
        """The features (N, K) of `steps` at `times` (N,). History needs whole episodes in order."""
        parts, seen, acted = self._own(steps, times == 0)
        if not self._uses_history:
            return np.concatenate(parts, axis=1)
        rows = np.empty((len(times), len(self.costs)), order="F")  # terms read whole columns
        both, edge = np.asfortranarray(np.hstack([seen, acted])), self.own_width + seen.shape[1]
        np.concatenate([*parts, seen[np.arange(len(times)) - times]], axis=1, out=rows[:, :edge])
        for lag, earlier in enumerate(np.split(rows[:, edge:], _HISTORY_STEPS, axis=1), 1):
            earlier[lag:] = both[:-lag]
            earlier[times < lag] = 0
        return rows

    def to_state(self) -> dict[str, Any]:
        """The features as plain values and arrays."""
        return {
            "readings": [self.observation.to_state(), self.action.to_state()],
            "history": self.history,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> StepFeatures:
        """The inverse of `to_state`."""
        observation, action = map(Variables.from_state, state["readings"])
        return cls(observation, action, state["history"])

    def _own(
        self, steps: StepBatch, first: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """The features that need no history, and the variables of observations and actions."""
        seen, then = self.observation(steps.observations), self.observation(steps.next_observations)
        acted, signed = self.action(steps.actions), self.observation.signed
        group_values = {
            "action": lambda: acted,
            "action size": lambda: np.abs(acted[:, self.action.signed]),
            "action choice": lambda: acted[:, self._is_choice] - 1 / max(self._is_choice.sum(), 2),
            "observation": lambda: seen,
            "observation size": lambda: np.abs(seen[:, signed]),
            "next": lambda: then,
            "next size": lambda: np.abs(then[:, signed]),
            "change": lambda: then - seen,
            "direction": lambda: np.sign((then - seen)[:, self.observation.continuous]),
            "rise": lambda: then > seen,
        }
        parts = [np.ones((len(first), 1)), first[:, None], steps.terminated[:, None]]
        parts += [values() for group, values in group_values.items() if group not in self.left_out]
        return parts, seen, acted

    @cached_property
    def _uses_history(self) -> bool:
        return self.own_width < len(self.costs)

    @cached_property
    def _is_choice(self) -> np.ndarray:
        """The binary action variables to centre: none in per-step regression (no `history`)."""
        return ~self.action.continuous & self.history

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        """The names of the variables in each group."""
        members = {"one": ["1"], "first": ["first_step"], "terminated": ["terminated"]}
        for group in list(_GROUPS)[len(members) :]:
            if group == "initial" and not self.history:
                break
            _, _, source, subset = _GROUPS[group]
            variables = self.action if source == "action" else self.observation
            masks = {
                "all": np.ones(len(variables.names), bool),
                "signed": variables.signed,
                "continuous": variables.continuous,
                "choices": self._is_choice,
            }
            members[group] = np.array(variables.names)[masks[subset]].tolist()
        return {group: [] if group in self.left_out else names for group, names in members.items()}


def joined(episodes: Sequence[EncodedEpisode]) -> tuple[StepBatch, np.ndarray]:
    """The steps of `episodes`, one after the other, and each step's index in its episode."""
    parts = zip(*(episode.steps() for episode in episodes), strict=True)
    times = np.concatenate([np.arange(len(episode)) for episode in episodes])
    return StepBatch(*map(np.concatenate, parts)), times


def _relevance(
    arrays: Sequence[np.ndarray], returns: np.ndarray, actions: Sequence[np.ndarray]
) -> np.ndarray | None:
    """Each column's relevance, if not all can be kept."""
    if arrays[0].shape[1] <= MAX_VARIABLES:
        return None
    return relevance(arrays, returns, actions)
