"""Aligns successful runs: finds the longest chain of rare events that they share, in order.

An event is a condition that becomes true. First times anchor the alignment, and the gaps between
anchors are then searched for events that recur, as a patience diff does with lines.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rudder_gym.models.alignment.conditions import Conditions

_TIE_BREAK = 0.01
"""An event's weight is 1 / its mean onsets, plus this times the share of steps that it holds."""
_QUORUM = 0.8
"""The share of the runs that must agree on an event, and on the order of two."""
_MAX_ANCHOR_ONSETS = 4
"""An anchor happens at most this many times in a run, on average."""
_MAX_ONSETS = 32
"""The same limit for any other event."""
_MIN_SOONER_CHANCE = 0.75
"""A success must reach an anchor sooner than a failure does with at least this probability."""
_SCHEDULED_WEIGHT = 0.1
"""Multiplies the weight of an event that seems to come on a schedule, as hunger does."""
_MAX_EVENTS = 1024
"""Align at most this many events, the rarest first."""
_MAX_STAGES = 128
"""A longer strategy is thinned evenly to at most this many stages."""


class Strategy(NamedTuple):
    """K stages, in order.

    Attributes:
        conditions: What reaches each stage.
        recurs: (K,) whether that also happens earlier, so that it counts only in its turn.
        needed_until: (K,) the first stage that does not need the condition to be still true.
    """

    conditions: Conditions
    recurs: np.ndarray
    needed_until: np.ndarray


class _Stage(NamedTuple):
    condition: int
    times: np.ndarray  # (N,) the observation of each run at which it is reached, or infinity
    recurs: bool = False


def align(
    proposed: Iterable[Conditions], successes: Sequence[np.ndarray], failures: Sequence[np.ndarray]
) -> Strategy:
    """The strategy in runs of observations (T+1, D). `failures` show what happens anyway."""
    conditions = _shared(proposed, successes)
    truths = [conditions.along(run) for run in successes]
    counts = np.array([_onsets(truth).sum(axis=0) for truth in truths])
    times = np.array([_first_times(truth) for truth in truths])
    # Of events that come together, the one that lasts longest is the likeliest to matter.
    lasting = np.mean([truth.mean(axis=0) for truth in truths], axis=0)
    weights = 1 / np.maximum(counts, 1).mean(axis=0) + _TIE_BREAK * lasting
    weights *= np.where(_is_scheduled(conditions, successes), _SCHEDULED_WEIGHT, 1)
    is_anchor = counts.mean(axis=0) <= _MAX_ANCHOR_ONSETS
    if failures:
        failure_times = np.array([_first_times(conditions.along(run)) for run in failures])[:, None]
        sooner = (
            np.mean(times < failure_times, axis=(0, 1))
            + np.mean(times == failure_times, axis=(0, 1)) / 2
        )
        is_anchor &= sooner >= _MIN_SOONER_CHANCE
    anchors = [_Stage(index, times[:, index]) for index in _chain(times, weights * is_anchor)]
    ends = _Stage(-1, np.array([len(truth) for truth in truths], float))
    stages = []
    for left, right in pairwise([*anchors, ends]):
        stages += [left, *_between(left, right, truths, counts, weights)]
    # An event that comes and goes at will says little, and paying it once is hard to learn from.
    is_kept = _needed_until(stages, truths) > np.arange(len(stages))
    is_regular = np.ptp(counts, axis=0) == 0
    stages = [
        stage
        for stage, kept in zip(stages, is_kept, strict=True)
        if kept or not stage.recurs or is_regular[stage.condition]
    ]
    stages = stages[:: 1 + len(stages) // _MAX_STAGES]
    return Strategy(
        conditions.subset(np.array([stage.condition for stage in stages], int)),
        np.array([stage.recurs for stage in stages], bool),
        _needed_until(stages, truths),
    )


def _quorum(runs: int) -> int:
    return math.ceil(_QUORUM * runs)


def _onsets(truth: np.ndarray) -> np.ndarray:
    return truth[1:] & ~truth[:-1]


def _first_times(truth: np.ndarray) -> np.ndarray:
    """(K,) the first row at which each condition holds; infinity if never, or from the start."""
    first = truth.argmax(axis=0)
    return np.where(first > 0, first, np.inf)


def _is_scheduled(conditions: Conditions, runs: Sequence[np.ndarray]) -> np.ndarray:
    """(K,) whether a condition's feature first changes on the same step in most `runs`."""
    firsts = np.array([_first_times(run != run[0]) for run in runs])
    is_same = np.count_nonzero(firsts == np.median(firsts, axis=0), axis=0) >= _quorum(len(runs))
    return np.append(is_same, np.zeros(len(conditions.jumps), bool))[conditions.columns]


def _shared(proposed: Iterable[Conditions], runs: Sequence[np.ndarray]) -> Conditions:
    """The rarest of the conditions that become true in a quorum of `runs`."""
    before, after = (np.concatenate([run[part] for run in runs]) for part in np.s_[:-1, 1:])
    earlier = np.concatenate([np.concatenate([run[:1], run[:-2]]) for run in runs])
    starts = np.cumsum([0, *(len(run) - 1 for run in runs[:-1])])
    kept, frequencies = [], []
    for part in proposed:
        onsets = part(before, after) & ~part(earlier, before)
        counts = np.add.reduceat(onsets, starts, dtype=int)
        is_shared = np.count_nonzero(counts, axis=0) >= _quorum(len(runs))
        is_kept = is_shared & (counts.mean(axis=0) <= _MAX_ONSETS)
        kept.append(part.subset(is_kept))
        frequencies.append(counts.mean(axis=0)[is_kept])
    rarest = np.argsort(np.concatenate(frequencies), kind="stable")[:_MAX_EVENTS]
    return Conditions.joined(kept).subset(np.sort(rarest))


def _chain(times: np.ndarray, weights: np.ndarray) -> list[int]:
    """The heaviest sequence of events, given their `times` (N, K), that keeps its order."""
    quorum, happened = _quorum(len(times)), np.isfinite(times)
    events = np.flatnonzero((weights > 0) & (happened.sum(axis=0) >= quorum))
    if not events.size:
        return []
    times, happened = times[:, events], happened[:, events]
    precedes = np.zeros((len(events),) * 2, int)
    for run, is_seen in zip(times, happened, strict=True):
        precedes += (run[:, None] < run) & is_seen
    order = np.argsort((precedes - precedes.T).sum(axis=0), kind="stable")
    best, previous = np.zeros(len(events)), np.full(len(events), -1)
    for event in order:
        reachable = best * (precedes[:, event] >= quorum)
        previous[event] = reachable.argmax() if reachable.any() else -1
        best[event] = reachable.max() + weights[events[event]] * happened[:, event].mean()
    chain = [int(best.argmax())]
    while previous[chain[-1]] >= 0:
        chain.append(previous[chain[-1]])
    return events[chain[::-1]].tolist()


def _between(
    left: _Stage,
    right: _Stage,
    truths: Sequence[np.ndarray],
    counts: np.ndarray,
    weights: np.ndarray,
) -> list[_Stage]:
    """The recurring events that lie between two stages in too many runs for chance."""
    times, surprisal = np.full(counts.shape, np.inf), np.zeros(len(weights))
    for run in np.flatnonzero((left.times + 1 < right.times) & np.isfinite(right.times)).tolist():
        start, stop = int(left.times[run]), int(right.times[run])
        times[run] = start + _first_times(truths[run][start:stop])
        by_chance = -np.expm1(-np.maximum(counts[run], 1) * (stop - start) / len(truths[run]))
        surprisal -= np.log(np.where(np.isfinite(times[run]), by_chance, 1 - by_chance + 1e-9))
    is_regular = (np.ptp(counts, axis=0) == 0) & (len(truths) > 2)
    is_significant = (is_regular | (surprisal > np.log(len(weights)) + 1)) & (
        counts.mean(axis=0) > 1
    )
    is_significant[left.condition] = False  # or doing one thing over again would pay
    is_significant[right.condition] &= right.condition < 0
    return [
        _Stage(index, times[:, index], True) for index in _chain(times, weights * is_significant)
    ]


def _needed_until(stages: Sequence[_Stage], truths: Sequence[np.ndarray]) -> np.ndarray:
    """A stage needs a condition that is still true whenever a run is about to leave the stage."""
    conditions = [stage.condition for stage in stages]
    is_lost = np.zeros((len(stages), len(stages)), bool)  # by stage that is left, and condition
    for run, truth in enumerate(truths):
        reached = np.array([stage.times[run] for stage in stages])
        leaves = np.append(reached, len(truth))[1:]
        for index in np.flatnonzero(np.isfinite(leaves)):
            moment = int(leaves[index]) - 1
            is_lost[index] |= ~truth[moment, conditions] & (reached <= moment)
    return np.argmax(np.vstack([np.tril(is_lost), np.ones(len(stages), bool)]), axis=0)
