"""Binary events of a step, found in any encoded observations and actions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.models.hopfield.memory import equal_rows

MAX_EVENTS = 20
"""Milestones are built from this many events. The search is cubic in their number."""
_MAX_CANDIDATES = 1024
"""Those events are chosen from at most this many."""
_MAX_BIT_PATTERNS = 256
"""Joint settings of all bits are events only if at most this many were observed."""
_MAX_FREQUENCY = 0.6
"""What happens on this share of steps or more is not an event."""
_FREQUENCY_OFFSET = 0.1
"""The prior is proportional to 1 / (frequency + 0.1)^2, so it levels off for rare events."""
_TOP_EVENT_BONUS = 100.0
"""Nats added to the best-correlated event's score. It exceeds any other score."""

# Prior weights, relative to a bit that is on. A longer description gets a lower weight.
_CHANGE_PRIOR = 0.5
"""A bit that is off, or a level that rises or falls."""
_PAIR_PRIOR = 0.05
"""An action taken while a bit is on."""
_PATTERN_PRIOR = 0.01
"""A joint setting of all bits."""


def arrivals(episode: EncodedEpisode) -> np.ndarray:
    """[observation, previous action, previous observation] for each state: (T+1, 2 D + A)."""
    previous = np.concatenate([episode.actions, episode.observations[:-1]], axis=1)
    return np.concatenate([episode.observations, after_zeros(previous)], axis=1)


def after_zeros(rows: np.ndarray) -> np.ndarray:
    """`rows` (N, K) below a row of zeros. `np.pad` takes ten times as long."""
    return np.concatenate([np.zeros((1, rows.shape[1]), rows.dtype), rows])


@dataclass(frozen=True, eq=False)
class Events:
    """Event e happens where `arrival @ weights[:, e] > thresholds[e]`.

    Attributes:
        weights: (2 D + A, E).
        thresholds: (E,).
    """

    weights: np.ndarray
    thresholds: np.ndarray

    def __call__(self, arrived: np.ndarray) -> np.ndarray:
        """Which events happen: (N, 2 D + A) -> (N, E)."""
        return arrived @ self.weights > self.thresholds

    def __getitem__(self, chosen: np.ndarray) -> Events:
        return Events(self.weights[:, chosen], self.thresholds[chosen])


def propose_events(
    episodes: Sequence[EncodedEpisode], target: np.ndarray
) -> tuple[Events, np.ndarray]:
    """The events most likely to explain `target` (N,), and the prior probability of each."""
    events, prior = _candidates(episodes)
    counts = np.array([events(arrivals(episode)).sum(axis=0) for episode in episodes])
    frequency = counts.sum(axis=0) / sum(len(episode) + 1 for episode in episodes)
    # What happens all the time is seldom what a task is about.
    prior = (
        prior
        * ((frequency > 0) & (frequency < _MAX_FREQUENCY))
        / (frequency + _FREQUENCY_OFFSET) ** 2
    )
    relevance = np.maximum(*(squared_correlations(c, target) for c in (counts, counts > 0)))
    # The log-likelihood is capped, so that many correlates of one cause leave room for another.
    scores = np.log(prior + 1e-300) + np.minimum(len(target) * relevance / 2, 3 + relevance)
    scores[np.argmax(relevance * (prior > 0))] += _TOP_EVENT_BONUS  # keep the most relevant event
    chosen = np.argsort(-scores, kind="stable")[: min(MAX_EVENTS, np.count_nonzero(prior))]
    return events[chosen], prior[chosen] / max(prior.sum(), 1e-300)


def squared_correlations(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The squared correlation of each column (N, K) with `target` (N,); 0 for a constant one."""
    centred, target = columns - columns.mean(axis=0), target - target.mean()
    return (target @ centred) ** 2 / ((centred**2).sum(axis=0) * (target @ target) + 1e-30)


def _candidates(episodes: Sequence[EncodedEpisode]) -> tuple[Events, np.ndarray]:
    """Bits on or off, levels that rise or fall, actions while a bit is on, and sets of bits."""
    width, actions = episodes[0].observations.shape[1], episodes[0].actions.shape[1]
    before = width + actions
    two_valued = np.ones(before, bool)
    for episode in episodes:
        two_valued &= np.concatenate(
            [((a == 0) | (a == 1)).all(axis=0) for a in (episode.observations, episode.actions)]
        )
    bits, levels = np.flatnonzero(two_valued[:width]), np.flatnonzero(~two_valued[:width])
    buttons = width + np.flatnonzero(two_valued[width:])
    # Each test is (weights by column, threshold, prior weight).
    tests = [({i: 1}, 0.5, 1.0) for i in (*bits, *buttons)]
    tests += [
        ({i: sign, before + i: -sign}, 1e-6, _CHANGE_PRIOR) for i in levels for sign in (1, -1)
    ]
    tests += [({i: -1}, -0.5, _CHANGE_PRIOR) for i in bits]
    if len(tests) + len(bits) * len(buttons) <= _MAX_CANDIDATES:
        tests += [({before + i: 1, j: 1}, 1.5, _PAIR_PRIOR) for i in bits for j in buttons]
    for pattern in _bit_patterns(episodes, bits):
        tests.append(
            (dict(zip(bits, 2 * pattern - 1, strict=True)), pattern.sum() - 0.5, _PATTERN_PRIOR)
        )
    tests = tests[:_MAX_CANDIDATES]
    weights = np.zeros((before + width, len(tests)), np.float32)
    for event, (terms, _, _) in enumerate(tests):
        weights[list(terms), event] = list(terms.values())
    thresholds, prior = np.array([test[1:] for test in tests]).reshape(-1, 2).T
    return Events(weights, thresholds.astype(np.float32)), prior


def _bit_patterns(episodes: Sequence[EncodedEpisode], bits: np.ndarray) -> np.ndarray:
    """The observed settings of all `bits` together, such as a cell of a grid, if they are few."""
    if len(bits) < 2:
        return np.empty((0, len(bits)))
    seen = np.concatenate([episode.observations[:, bits] for episode in episodes])
    patterns = seen[equal_rows(seen)[0]]
    # With fewer than two bits on, a pattern says little that a single bit does not.
    return patterns[(patterns.sum(axis=1) > 1) & (len(patterns) <= _MAX_BIT_PATTERNS)]
