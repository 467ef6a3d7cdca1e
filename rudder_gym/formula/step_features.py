"""The named numbers that describe a step, of which terms are made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode, Encoders, StepBatch
from rudder_gym.encoding.screening import relevance
from rudder_gym.formula.readings import MOST_READINGS, Readings

MEMORY = 4
"""How many earlier observations and actions a step's features hold."""

# Each group of features: how it is written, and the nats that it costs to name the group.
# Rewards most often depend on the action and on what the agent saw.
_GROUPS = {
    "one": ("{}", 0.0),
    "first": ("{}", 3.0),
    "terminated": ("{}", 3.0),
    "action": ("{}", 0.7),
    "action size": ("|{}|", 2.5),
    # Summed over an episode, a choice times something slow is mostly that slow thing. Centring
    # the choice lets the search see their interaction.
    "action choice": ("centred({})", 1.5),
    "observation": ("{}", 1.2),
    "observation size": ("|{}|", 2.5),
    "next": ("next({})", 2.0),
    "next size": ("|next({})|", 3.0),
    "change": ("change({})", 2.5),
    "direction": ("sign(change({}))", 3.0),
    "rise": ("rises({})", 3.0),
    "initial": ("initial({})", 3.0),
    **{
        f"{kind} {lag}": (f"earlier({{}}, {lag})", 3.5)
        for lag in range(1, MEMORY + 1)
        for kind in ("observation", "action")
    },
}
_FLAGS = ("one", "first", "terminated")
ONE, FIRST, TERMINATED = range(3)
_HISTORY = frozenset(list(_GROUPS)[list(_GROUPS).index("initial") :])
_TOGETHER = (_HISTORY, {"observation", "next"}, {"observation size", "next size"})
"""Groups that are kept or left out as one. A potential reads both ends of a step."""


@dataclass(frozen=True, eq=False)
class StepFeatures:
    """Turns steps into rows of K features. Without `history`, a row tells of its own step alone.

    The groups that are `left_out` get no columns.
    """

    observation: Readings
    action: Readings
    history: bool
    left_out: frozenset[str] = frozenset()

    @classmethod
    def fit(
        cls, episodes: Sequence[EncodedEpisode], encoders: Encoders, history: bool
    ) -> StepFeatures:
        """The features of `episodes`, which `encoders` made."""
        returns = np.array([episode.total_reward for episode in episodes])
        seen, acted = [e.observations for e in episodes], [e.actions for e in episodes]
        observation = Readings.fit(encoders.observation, seen, _relevance(seen, returns, acted))
        action = Readings.fit(encoders.action, acted, _relevance(acted, returns, ()))
        return cls(observation, action, history)

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """The columns of each group."""
        edges = np.cumsum([0, *map(len, self._members.values())])
        return {group: np.arange(*edges[i : i + 2]) for i, group in enumerate(self._members)}

    @cached_property
    def names(self) -> list[str]:
        """Each feature's name."""
        return [_GROUPS[g][0].format(name) for g, names in self._members.items() for name in names]

    @cached_property
    def costs(self) -> np.ndarray:
        """(K,) the nats that it takes to name each feature."""
        sizes = [(group, len(names)) for group, names in self._members.items()]
        return np.array([_GROUPS[g][1] + np.log(size) for g, size in sizes for _ in range(size)])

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
        """Features with little but the columns `used`, and where each column is in those, (K,)."""
        needed = {group for group, columns in self.groups.items() if np.isin(columns, used).any()}
        needed = needed.union(_FLAGS, *(both for both in _TOGETHER if both & needed))
        kept = np.concatenate([c for group, c in self.groups.items() if group in needed])
        fewer = replace(self, left_out=frozenset(_GROUPS) - needed)
        return fewer, np.searchsorted(kept, np.arange(len(self.costs)))

    def columns(self, *groups: str) -> np.ndarray:
        """The columns of `groups`."""
        return np.concatenate([self.groups[group] for group in groups])

    def start(self) -> np.ndarray:
        """What a running episode remembers at first: [steps taken, the features of history]."""
        return np.zeros(1 + len(self.costs) - self.own_width)

    def advance(self, memories: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        """The new `memories` (B, S), and the features (B, K), for one step of B episodes."""
        first = memories[:, 0] == 0
        parts, seen, acted = self._own(steps, first)
        if not self._remembers:
            return memories + 1, np.concatenate(parts, axis=1)
        width = seen.shape[1]
        initial = np.where(first[:, None], seen, memories[:, 1 : 1 + width])
        earlier = memories[:, 1 + width :]
        after = [memories[:, :1] + 1, initial, seen, acted, earlier[:, : -width - acted.shape[1]]]
        return np.concatenate(after, axis=1), np.concatenate([*parts, initial, earlier], axis=1)

    def of(self, steps: StepBatch, times: np.ndarray) -> np.ndarray:
        """The features (N, K) of `steps` at `times` (N,). History needs whole episodes in order."""
        parts, seen, acted = self._own(steps, times == 0)
        if not self._remembers:
            return np.concatenate(parts, axis=1)
        rows = np.empty((len(times), len(self.costs)), order="F")  # terms read whole columns
        both, edge = np.asfortranarray(np.hstack([seen, acted])), self.own_width + seen.shape[1]
        np.concatenate([*parts, seen[np.arange(len(times)) - times]], axis=1, out=rows[:, :edge])
        for lag, earlier in enumerate(np.split(rows[:, edge:], MEMORY, axis=1), 1):
            earlier[lag:] = both[:-lag]
            earlier[times < lag] = 0
        return rows

    def to_state(self) -> dict[str, Any]:
        """The features as plain values and arrays."""
        return {
            "readings": [asdict(self.observation), asdict(self.action)],
            "history": self.history,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> StepFeatures:
        """The inverse of `to_state`."""
        observation, action = (Readings(**readings) for readings in state["readings"])
        return cls(observation, action, state["history"])

    def _own(
        self, steps: StepBatch, first: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """The features that need no history, and the readings of observations and actions."""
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
            "direction": lambda: np.sign((then - seen)[:, self.observation.graded]),
            "rise": lambda: then > seen,
        }
        parts = [np.ones((len(first), 1)), first[:, None], steps.terminated[:, None]]
        parts += [values() for group, values in group_values.items() if group not in self.left_out]
        return parts, seen, acted

    @cached_property
    def _remembers(self) -> bool:
        return self.own_width < len(self.costs)

    @cached_property
    def _is_choice(self) -> np.ndarray:
        """Which readings of the action are centred. Single steps' rewards have no need of it."""
        return ~self.action.graded & self.history

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        members = {"one": ["1"], "first": ["first_step"], "terminated": ["terminated"]}
        for group in list(_GROUPS)[len(members) :]:
            if group == "initial" and not self.history:
                break
            readings = self.action if group.startswith("action") else self.observation
            names = np.array(readings.names)
            if group.endswith("size"):
                names = names[readings.signed]
            if group == "action choice":
                names = names[self._is_choice]
            members[group] = (names[readings.graded] if group == "direction" else names).tolist()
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
    if arrays[0].shape[1] <= MOST_READINGS:
        return None
    return relevance(arrays, returns, actions)
