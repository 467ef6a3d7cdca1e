"""The default history: it keeps track of the statistics that the search found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.models.hopfield.events import after_zeros, arrivals
from rudder_gym.models.hopfield.memory import equal_rows
from rudder_gym.models.hopfield.search import NEVER, Explanation
from rudder_gym.models.hopfield.values import linear_value

_STATISTIC_WEIGHT = 3.0
"""The initial weight of a statistic that the search found."""
_PRECURSOR_WEIGHT = 1.5
"""The initial weight of what leads up to a milestone: its count and its latest events."""
_OTHER_WEIGHT = 0.7
"""The initial weight of any other feature."""
IGNORED_WEIGHT = 1e-6
"""Switches a feature off. It is not 0, since weights are learned as logarithms."""
_MAX_TOTAL_VARIANCE = 4.0
"""If the observation's total variance V is larger, its initial weights shrink by sqrt(4 / V)."""
_SUM_STD = 0.25
"""A sum is scaled to this standard deviation, so that it spans about 1 as other features do."""
_SAMPLED_STEPS = 256
"""Test for determinism on this many steps from the start of each episode."""


@dataclass(frozen=True, eq=False)
class MilestoneHistory:
    """Turns the steps so far into a state pattern.

    A pattern holds the observation; for each milestone whether it was reached and its count; the
    latest of the milestones' events; the actions summed since then, which places the agent where
    the observation does not; and running peaks and sums.

    Attributes:
        projection: From an arrival to E event scores, then P peak inputs, then the sum inputs.
        thresholds: (E,) the score above which an event happens.
        milestones: (4, M) their triggers, resets, counted events and needed counts.
        peaks: P.
        action_centre: (A,) what is taken off an action before it is summed.
        readout: (D, 1) a linear estimate of the observation's value, if the statistics leave over
            5% of the variance unexplained, and otherwise (D, 0).
    """

    projection: np.ndarray
    thresholds: np.ndarray
    milestones: np.ndarray
    peaks: int
    action_centre: np.ndarray
    readout: np.ndarray

    @classmethod
    def build(
        cls, found: Explanation, episodes: Sequence[EncodedEpisode]
    ) -> tuple[MilestoneHistory, np.ndarray, np.ndarray]:
        """The history for `found`, each feature's initial weight, and whether it is a statistic."""
        observations = np.concatenate([e.observations[:: 1 + len(e) // 256] for e in episodes])
        actions = np.concatenate([e.actions[:: 1 + len(e) // 256] for e in episodes])
        width, unit = observations.shape[1], np.zeros(len(found.events.weights))

        def column(index: int, factor: float) -> np.ndarray:
            return np.where(np.arange(len(unit)) == index, factor, unit)

        table = np.array(found.milestones, dtype=np.int64).reshape(-1, 4).T
        used = np.setdiff1d(table[:3], [NEVER])
        table[:3] = np.where(table[:3] == NEVER, NEVER, np.searchsorted(used, table[:3]))
        events = found.events[used]
        peaks = [s for s in found.summaries if s.kind in ("highest", "lowest")]
        sums = [s.column for s in found.summaries if s.kind == "sum"]
        totals = np.array([np.append(e.observations.sum(0), e.actions.sum(0)) for e in episodes])
        inputs = [column(s.column, 1 if s.kind == "highest" else -1) for s in peaks]
        inputs += [column(i, _SUM_STD / totals[:, i].std()) for i in sums]
        one_hot = actions.shape[1] > 1 and (actions.sum(axis=1) == 1).all()
        history = cls(
            np.column_stack([events.weights.astype(np.float64), *inputs]),
            events.thresholds.astype(np.float64),
            table,
            len(peaks),
            np.full(actions.shape[1], 1 / actions.shape[1]) if one_hot else actions.mean(axis=0),
            linear_value(episodes, observations)[:, None]
            if found.is_partial
            else np.zeros((width, 0)),
        )

        observation_weights = np.full(
            width, _OTHER_WEIGHT / np.sqrt(max(1, observations.var(0).sum() / _MAX_TOTAL_VARIANCE))
        )
        observation_weights[
            [s.column for s in found.summaries if s.kind == "last" and s.column < width]
        ] = _STATISTIC_WEIGHT
        count, moves = len(found.milestones), actions.shape[1] if found.milestones else 0
        # If observations show the state, summed actions only make equal states look different.
        action_sum_weight = (
            IGNORED_WEIGHT
            if moves and _is_deterministic(episodes)
            else _PRECURSOR_WEIGHT * 2 / max(2, moves)
        )
        weights = np.repeat(
            [_STATISTIC_WEIGHT, _PRECURSOR_WEIGHT, action_sum_weight, _STATISTIC_WEIGHT],
            [count, 2 * count + len(used), moves, len(peaks) + len(sums)],
        )
        weights = np.concatenate(
            [observation_weights, [_STATISTIC_WEIGHT] if found.is_partial else [], weights]
        )
        return history, weights, weights == _STATISTIC_WEIGHT

    def start(self) -> np.ndarray:
        """The state before the first observation, shape (S,)."""
        state = np.zeros(self._parts[-1].stop)
        state[self._parts[4]] = -np.inf
        return state

    def advance(self, states: np.ndarray, arrived: np.ndarray) -> np.ndarray:
        """Update `states` (B, S) in place with `arrivals` (B, 2 D + A), and return the patterns."""
        width = (arrived.shape[1] - len(self.action_centre)) // 2
        if not states.shape[1]:
            return self._with_readout(arrived[:, :width])
        reached, counts, latest, moved, peaks, sums = (states[:, part] for part in self._parts)
        inputs = arrived @ self.projection
        pattern = [self._with_readout(arrived[:, :width])]
        if events := len(self.thresholds):
            trigger, reset, counted, needed = self.milestones
            happened = inputs[:, :events] > self.thresholds
            counts += happened[:, counted]
            counts[happened[:, reset] & (reset != NEVER)] = 0
            ready = counts >= needed
            reached[ready & happened[:, trigger]] = 1
            action = arrived[:, width:-width]
            # An episode's first arrival has no action: all of its columns are zero.
            moved += (action - self.action_centre) * action.any(axis=1, keepdims=True)
            marked = happened.any(axis=1)
            latest[marked], moved[marked] = happened[marked], 0
            pattern += [
                reached,
                np.minimum(counts / needed, 1),
                ready,
                latest,
                np.arcsinh(2 * moved) / 2,
            ]
        if inputs.shape[1] > events:
            np.maximum(peaks, inputs[:, events : events + self.peaks], out=peaks)
            sums += inputs[:, events + self.peaks :]
            pattern += [peaks, sums]
        return np.concatenate(pattern, axis=1)

    def patterns(
        self, episodes: Sequence[EncodedEpisode], dtype: type
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pattern before each step, episode after episode, and each episode's final one."""
        each: list[np.ndarray] = [
            self._along(episode).astype(dtype, copy=False) for episode in episodes
        ]
        return np.concatenate([rows[:-1] for rows in each]), np.array([rows[-1] for rows in each])

    def to_state(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _with_readout(self, observations: np.ndarray) -> np.ndarray:
        if not self.readout.size:
            return observations
        return np.concatenate([observations, observations @ self.readout], axis=1)

    def _along(self, episode: EncodedEpisode) -> np.ndarray:
        """(T + 1, P) what `advance` returns along `episode`, without a loop over its steps."""
        pattern = [self._with_readout(episode.observations)]
        if not self._parts[-1].stop:
            return pattern[0]
        actions, inputs = after_zeros(episode.actions), arrivals(episode) @ self.projection
        if events := len(self.thresholds):
            trigger, reset, counted, needed = self.milestones
            happened = inputs[:, :events] > self.thresholds
            counts = _sums_since(happened[:, counted], happened[:, reset] & (reset != NEVER))
            ready, marked = counts >= needed, happened.any(axis=1, keepdims=True)
            moves = _sums_since(np.abs(actions).sum(axis=1, keepdims=True) > 0, marked)
            moved = _sums_since(actions, marked) - moves * self.action_centre
            pattern += [
                np.maximum.accumulate(ready & happened[:, trigger]),
                np.minimum(counts / needed, 1),
                ready,
                after_zeros(happened)[_latest_row(marked)[:, 0]],
                np.arcsinh(2 * moved) / 2,
            ]
        peaks, sums = np.split(inputs[:, events:], [self.peaks], axis=1)
        return np.hstack([*pattern, np.maximum.accumulate(peaks), np.cumsum(sums, axis=0)])

    @cached_property
    def _parts(self) -> list[slice]:
        count, events = self.milestones.shape[1], len(self.thresholds)
        sums = self.projection.shape[1] - events - self.peaks
        moves = len(self.action_centre) if count else 0
        sizes = [0, count, count, events, moves, self.peaks, sums]
        return [slice(*edges) for edges in pairwise(np.cumsum(sizes).tolist())]


def _latest_row(flags: np.ndarray) -> np.ndarray:
    """For `flags` (T, K), the number from 1 of the latest row at which each was set, or else 0."""
    return np.maximum.accumulate(flags * np.arange(1, len(flags) + 1)[:, None])


def _sums_since(values: np.ndarray, resets: np.ndarray) -> np.ndarray:
    """Running sums of `values` (T, K), which are 0 on each row where `resets` is set."""
    totals = after_zeros(np.cumsum(values, axis=0, dtype=np.float64))
    return totals[1:] - np.take_along_axis(totals, _latest_row(resets), axis=0)


def _is_deterministic(episodes: Sequence[EncodedEpisode]) -> bool:
    """Whether (observation, action) pairs fix the next observation, with a mean count over 2."""
    moves = np.concatenate([arrivals(episode)[1:_SAMPLED_STEPS] for episode in episodes])
    pairs = len(equal_rows(moves[:, episodes[0].observations.shape[1] :])[0])
    return pairs == len(equal_rows(moves)[0]) and pairs < len(moves) / 2
