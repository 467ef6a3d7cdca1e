"""Finds the few statistics of an episode that explain its return.

A statistic is a feature's last, highest, lowest or summed value, or a milestone. They are added
greedily while their gain in log-likelihood exceeds their description length, both in nats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.models.hopfield.events import (
    Events,
    after_zeros,
    arrivals,
    propose_events,
)

MAX_COUNT = 8
"""A milestone counts at most this many occurrences of an event."""
NEVER = -1
"""The event index of a milestone that has no reset."""
MAX_UNEXPLAINED = 0.05
"""Statistics determine the return if they leave at most this share of its variance."""

_MAX_STATISTICS = 6
_MAX_EPISODES = 256
"""Search at most this many episodes: those with the highest and the lowest targets."""
_UNEXPLAINED_FLOOR = 1e-3
"""A smaller unexplained share of variance counts as none. It bounds an exact fit's likelihood."""
_KIND_COSTS = {"last": 1.5, "highest": 2.0, "lowest": 3.0, "sum": 3.0}
"""The description length of each kind of summary, in nats."""
_RESET_COST = 0.5
"""Nats to state that a milestone has a reset."""
_REPEAT_COST = 0.5
"""Nats to state that a milestone counts its own trigger."""
_MIN_LAST_REWARD_STD = 0.1
"""The target is the last reward if its standard deviation exceeds this share of the return's."""


class Milestone(NamedTuple):
    """Event `trigger` came after `counted` had come `needed` times since the last `reset`."""

    trigger: int
    reset: int
    counted: int
    needed: int


class Summary(NamedTuple):
    """The "last", "highest", "lowest" or "sum" of one column of [observation, action]."""

    kind: str
    column: int


class Explanation(NamedTuple):
    """What the search found. It `is_partial` if over 5% of the variance is left."""

    events: Events
    milestones: list[Milestone]
    summaries: list[Summary]
    is_partial: bool


class _Subset(NamedTuple):
    chosen: list[int]
    unexplained: float  # as a share of the variance
    score: float  # the gain in log-likelihood minus the description length, in nats


def explain_returns(episodes: Sequence[EncodedEpisode]) -> Explanation:
    """Search `episodes`, whose returns differ."""
    episodes, target = _sample_and_target(episodes)
    values = np.array([_summarise(episode) for episode in episodes])
    width = values.shape[2]
    summaries = [Summary(kind, column) for kind in _KIND_COSTS for column in range(width)]
    columns = values.reshape(len(values), -1)
    costs = np.repeat(list(_KIND_COSTS.values()), width) + np.log(width)
    best = _select(columns, costs, target, look_ahead=True)
    events = Events(np.zeros((width + episodes[0].observations.shape[1], 0)), np.zeros(0))
    milestones: list[Milestone] = []
    if len(best.chosen) > 1 or best.unexplained > _UNEXPLAINED_FLOOR:
        events, prior = propose_events(episodes, target)
        reached, milestone_costs = _milestones_reached(episodes, events), _milestone_costs(prior)
        with_milestones = _select(
            np.concatenate([columns, reached], axis=1, dtype=np.float32),
            np.concatenate([costs, milestone_costs.ravel()]),
            target,
        )
        # A greedy search can be led astray by one milestone that mimics several plain statistics.
        best = max(best, with_milestones, key=lambda selection: selection.score)
        for index in (i - len(summaries) for i in best.chosen if i >= len(summaries)):
            trigger, reset, counted, extra = map(
                int, np.unravel_index(index, milestone_costs.shape)
            )
            milestones.append(Milestone(trigger, reset + NEVER, counted, extra + 1))
    chosen, unexplained, _ = best
    found = [summaries[index] for index in chosen if index < len(summaries)]
    return Explanation(events, milestones, found, unexplained > MAX_UNEXPLAINED)


def _sample_and_target(
    episodes: Sequence[EncodedEpisode],
) -> tuple[list[EncodedEpisode], np.ndarray]:
    returns = np.array([episode.total_reward for episode in episodes])
    last_rewards = np.array([episode.rewards[-1] for episode in episodes])
    # Earlier rewards are only noise in a search for the cause of the last one.
    target = last_rewards if last_rewards.std() > _MIN_LAST_REWARD_STD * returns.std() else returns
    order = np.argsort(target, kind="stable")
    if len(order) > _MAX_EPISODES:  # both extremes, so that a rare outcome is not lost
        order = np.concatenate([order[: _MAX_EPISODES // 2], order[-_MAX_EPISODES // 2 :]])
    return [episodes[i] for i in order], (target[order] - target.mean()) / target.std()


def _summarise(episode: EncodedEpisode) -> np.ndarray:
    """Each kind of summary of each column: (4, D + A)."""
    parts = (episode.observations, episode.actions)
    values = np.hstack([[a[-1], a.max(axis=0), a.min(axis=0), a.sum(axis=0)] for a in parts])
    values[0, parts[0].shape[1] :] = 0  # a state pattern cannot hold the last action
    return values


def _milestones_reached(episodes: Sequence[EncodedEpisode], events: Events) -> np.ndarray:
    """Whether each episode reached each milestone, in the order of `_milestone_costs`."""
    count = len(events.thresholds)
    best = np.zeros((len(episodes), count, count + 1, count), np.uint8)
    for index, episode in enumerate(episodes):
        happened = events(arrivals(episode))
        happened = after_zeros(happened[happened.any(axis=1)])
        totals = np.cumsum(happened, axis=0, dtype=np.int32)
        resets = np.zeros((len(happened), count + 1), np.intp)
        resets[:, 1:] = happened * np.arange(len(happened))[:, None]
        since_reset = totals.take(np.maximum.accumulate(resets), axis=0)
        np.subtract(totals[:, None], since_reset, out=since_reset)
        since_reset = np.minimum(since_reset, MAX_COUNT, out=since_reset).astype(np.uint8)
        for trigger in np.flatnonzero(totals[-1]):
            best[index, trigger] = since_reset.compress(happened[:, trigger], axis=0).max(axis=0)
    return (best[..., None] > np.arange(MAX_COUNT, dtype=np.uint8)).reshape(len(episodes), -1)


def _milestone_costs(prior: np.ndarray) -> np.ndarray:
    """Each milestone's description length in nats: (trigger, reset + 1, counted, needed - 1)."""
    cost = -np.log(prior)
    reset = np.append(0.0, cost + _RESET_COST)
    counted = np.where(np.eye(len(cost), dtype=bool), _REPEAT_COST, cost)
    events = 1 + cost[:, None, None] + reset[None, :, None] + counted[:, None, :]
    return events[..., None] + np.log(np.arange(1, MAX_COUNT + 1))


def _select(
    columns: np.ndarray, costs: np.ndarray, target: np.ndarray, look_ahead: bool = False
) -> _Subset:
    """Forward selection. With `look_ahead`, go past a negative score and keep the best prefix."""
    columns = columns - columns.mean(axis=0)
    norms = np.einsum("nk,nk->k", columns, columns)
    smallest = 1e-4 * norms + 1e-9  # less than this is rounding left by the projections
    residual = (target - target.mean()).astype(columns.dtype)
    residual /= np.linalg.norm(residual)
    basis = np.zeros((0, len(target)), columns.dtype)
    chosen: list[int] = []
    left, score, selection = 1.0, 0.0, _Subset([], 1.0, 0.0)
    while left > _UNEXPLAINED_FLOOR and len(chosen) < _MAX_STATISTICS:
        explained = (residual @ columns) ** 2 / np.maximum(norms, smallest) * (norms > smallest)
        dof = len(target) - 2 - len(chosen)
        scores = dof / 2 * np.log(left / np.maximum(left - explained, _UNEXPLAINED_FLOOR)) - costs
        best = int(scores.argmax())
        if explained[best] <= 0 or (scores[best] <= 0 and not look_ahead):
            break
        direction = columns[:, best] - basis.T @ (basis @ columns[:, best])
        direction /= np.linalg.norm(direction)
        basis = np.vstack([basis, direction])
        norms = norms - (direction @ columns) ** 2
        residual = residual - direction * (direction @ residual)
        left = float(residual @ residual)
        chosen, score = [*chosen, best], score + float(scores[best])
        if score > selection.score:
            selection = _Subset(chosen, left, score)
    return selection
