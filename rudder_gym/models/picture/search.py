"""Finds the events whose counts over each episode explain the returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rudder_gym.encoding import events
from rudder_gym.encoding.event_counts import EventCounts
from rudder_gym.encoding.events import Event
from rudder_gym.formula.regression import ReturnRegression
from rudder_gym.formula.selection import EXACT

_MAX_ROUNDS = 4
_OFFERED = 400
"""In each of up to 4 rounds, offer the 400 terms of each picture that best fit the residual."""
_MAX_ACTIONS = 32
"""Events are multiplied by at most this many action variables."""
_FORMS = 2 * (_MAX_ACTIONS + 1)
"""The terms of one event: its count or indicator, alone or times an action variable."""
# Description lengths, in nats. Rewards most often come as things appear, vanish or meet.
_EVENT_COST = 2.0
_ONCE_COST = 0.5
_ACTION_COST = 3.0
_KIND_COSTS = np.array([2.5, 1.5, 1.6, 3.0, 3.1, 3.2, 1.7, 1.8, 2.0, 3.0])
_PLACE_COSTS = np.array([0.0, 1.0, 2.0, 2.5, 2.1, 2.0, 2.2, 2.2])


class EventTerm(NamedTuple):
    """The count of an event on each step.

    Attributes:
        picture: In which of the observation's pictures.
        key: The event's.
        once: Whether a step counts as 1, however many cells the event happens in.
        action: The index of the action variable that it is multiplied by, or -1.
    """

    picture: int
    key: int
    once: int
    action: int

    @property
    def event(self) -> Event:
        """What is counted."""
        return Event(*map(int, Event.from_key(self.key)))

    def values(self, counts: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The term on N steps, from the event's `counts` (N,) and the `actions` (N, A)."""
        counts = np.sign(counts) if self.once else counts
        return counts * actions[:, self.action] if self.action >= 0 else counts


class EventSearch:
    """Offers `regression` the events that best fit its residual, out of up to about 100,000.

    Args:
        event_counts: By picture, then by episode.
        actions: (T, A) the action variables of each episode.
        regression: It may have been offered other terms.

    Attributes:
        pool: The terms, in the order in which they were offered.
    """

    def __init__(
        self,
        event_counts: Sequence[Sequence[EventCounts]],
        actions: Sequence[np.ndarray],
        regression: ReturnRegression,
    ) -> None:
        self._event_counts, self._actions, self._sample = event_counts, actions, regression.sample
        self.pool: list[EventTerm] = []
        tables = [_TermSums(each, actions) for each in event_counts]
        for attempt in range(_MAX_ROUNDS):
            before = regression.unexplained
            # The first round ignores the chosen terms: one may be a proxy that masks an event.
            basis = regression.basis if attempt else regression.basis[:0]
            for picture, table in enumerate(tables):
                terms, sums, costs = table.take_best(regression.returns, basis)
                regression.offer(sums, costs)
                self.pool += [EventTerm(picture, *term) for term in terms.tolist()]
            if regression.unexplained <= EXACT or (attempt and regression.unexplained == before):
                break

    def paid_by(self, index: int) -> np.ndarray:
        """What the term at `index` pays on each step of the regression's sample."""
        term = self.pool[index]
        event_counts = self._event_counts[term.picture]
        return np.concatenate(
            [term.values(event_counts[i].series(term.key), self._actions[i]) for i in self._sample]
        )


class _TermSums:
    """The sums of all terms of one picture over each episode: a sparse matrix, in COO format."""

    def __init__(self, event_counts: Sequence[EventCounts], actions: Sequence[np.ndarray]) -> None:
        parts = list(map(_sums, event_counts, actions))
        self._rows = np.repeat(np.arange(len(parts)), [len(ids) for ids, _ in parts])
        ids, self._values = map(np.concatenate, zip(*parts, strict=True))
        ids, self._columns = np.unique(ids, return_inverse=True)
        keys, form = np.divmod(ids, _FORMS)
        self._terms = np.column_stack([keys, form % 2, form // 2 - 1])
        self._costs = _costs(*self._terms.T)
        self._count, self._is_offered = len(parts), np.zeros(len(keys), bool)
        self._squares = self._column_sums(self._values) - self._column_sums(1.0) ** 2 / self._count

    def take_best(self, returns: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, ...]:
        """The new terms (P, 3) that add most to `basis`, their sums (N, P), and their costs."""
        residual = returns - returns.mean() - (basis @ returns) @ basis
        free = self._squares - sum(self._column_sums(row[self._rows]) ** 2 for row in basis)
        is_eligible = (free > 1e-6 * self._squares) & (self._squares > 1e-9) & ~self._is_offered
        candidates = np.flatnonzero(is_eligible)
        fit = self._column_sums(residual[self._rows])[candidates] ** 2 / free[candidates]
        left = np.maximum(1 - fit / max(residual @ residual, 1e-300), EXACT)
        scores = -self._count / 2 * np.log(left) - self._costs[candidates]
        best = candidates[np.argsort(-scores, kind="stable")[:_OFFERED]]
        self._is_offered[best] = True
        position = np.full(len(self._terms), -1)
        position[best] = np.arange(len(best))
        entries = np.flatnonzero((position >= 0)[self._columns])
        sums = np.zeros((self._count, len(best)))
        sums[self._rows[entries], position[self._columns[entries]]] = self._values[entries]
        return self._terms[best], sums, self._costs[best]

    def _column_sums(self, factors: np.ndarray | float) -> np.ndarray:
        """Each column's sum, with the stored values multiplied by `factors`."""
        return np.bincount(self._columns, self._values * factors, len(self._terms))


def _sums(counted: EventCounts, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The id (key * _FORMS + form) and the sum of each term whose sum in an episode is not 0."""
    if not len(counted.keys):
        return np.zeros(0, int), np.zeros(0)
    # Only SHOWS events are multiplied by the action. They are the last kind in key order.
    first = np.searchsorted(counted.keys, Event(events.SHOWS, 0, 0, 0, 0).key)
    shown, starts = slice(counted.edges[first], None), counted.edges[:-1]
    ids, sums = [], []
    for once, counts in enumerate((counted.counts, np.sign(counted.counts))):
        ids.append(counted.keys * _FORMS + once)
        sums.append(np.add.reduceat(counts, starts, dtype=np.float64))
        if first < len(starts):
            products = counts[shown, None] * actions[counted.times[shown], :_MAX_ACTIONS]
            forms = 2 * np.arange(1, products.shape[1] + 1) + once
            ids.append((counted.keys[first:, None] * _FORMS + forms).ravel())
            sums.append(np.add.reduceat(products, starts[first:] - shown.start).ravel())
    term_id, total = np.concatenate(ids), np.concatenate(sums)
    return term_id[total != 0], total[total != 0]


def _costs(keys: np.ndarray, once: np.ndarray, action: np.ndarray) -> np.ndarray:
    """Each term's description length, in nats."""
    event = Event.from_key(keys)
    colour = np.log(max(len(np.unique(event.colour)), 1))
    is_pair = event.place > events.COLUMNS
    other = np.where(is_pair, colour, np.log(events.BANDS) * (event.place >= events.ROWS))
    form = _KIND_COSTS[event.kind] + _PLACE_COSTS[event.place] + np.log1p(event.scale)
    return _EVENT_COST + form + colour + other + _ONCE_COST * once + _ACTION_COST * (action >= 0)
