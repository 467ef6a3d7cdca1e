"""Keeps the rewards in a replay buffer equal to those of the current model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rudder_gym.core.capabilities import timing_of
from rudder_gym.core.model import Inapplicable, ReturnModel
from rudder_gym.core.rewards import settle
from rudder_gym.data.episodes import Episode
from rudder_gym.shaping.redistribution import Redistribution
from rudder_gym.shaping.shaper import Transitions
from rudder_gym.wrappers.agent.earlier_episodes import earlier_episodes
from rudder_gym.wrappers.agent.replay_rows import ReplayRows, Span

REWRITES_PER_STEP = 10
"""Each new step adds this many old steps to the rewrite budget, which bounds the amortised cost."""
_FREE_REWRITES = 20_000
"""The initial rewrite budget in steps, so that a small buffer never lags."""
_ON_TIME_ERROR = 0.1
"""A reward is on time if the model's credit for its step is within this share of it."""


@dataclass
class _StoredEpisode:
    """An episode whose steps numbered `steps` lie at `span`, and the predictions of a `version`."""

    episode: Episode
    span: Span
    steps: np.ndarray
    version: int = -1
    predictions: np.ndarray | None = None


class Relabeller:
    """Relabels the episodes of one shaper: each as it ends, and all in turn when the model changes.

    Args:
        rows: The buffer. Episodes that it holds already are rebuilt from it.
        shaper: What pays the rewards.
        envs: Which of the buffer's envs the shaper pays.
    """

    def __init__(self, rows: ReplayRows, shaper: Redistribution, envs: range) -> None:
        self._rows, self._shaper, self._envs = rows, shaper, envs
        # Episodes are numbered as they arrive, and `_cursor` goes round those that are left.
        self._stored: dict[int, _StoredEpisode] = {}
        self._first = self._cursor = self._outdated = 0
        self._budget, self._labelled_by = _FREE_REWRITES, self._model_state()
        # A stop in mid-episode leaves a step unstored, so each row notes which step it holds.
        self._step_of_row = np.zeros((rows.buffer.buffer_size, len(envs)), np.int32)
        self._episode_ids, self._starts = np.full(len(envs), -1), np.full(len(envs), rows.added)
        self._paid: np.ndarray | None = None  # for the step that is yet to be stored
        self._paid_at = -1
        self._ending: list[tuple[_StoredEpisode, np.ndarray]] = []
        self._skips_frames = False
        self._earlier = earlier_episodes(rows, shaper, envs)

    def rewards(self, transitions: Transitions, time: int) -> np.ndarray:
        """The shaper's rewards for a step that the agent takes at its `time`, and will store."""
        rows, shaper = self._rows, self._shaper
        is_new = (shaper.episode_ids != self._episode_ids) | (shaper.steps_taken == 0)
        self._skips_frames |= self._paid is not None and time == self._paid_at and not is_new.all()
        self._episode_ids, self._starts[is_new] = shaper.episode_ids.copy(), rows.added
        self._step_of_row[rows.added % len(self._step_of_row)] = shaper.steps_taken
        self._paid, self._ending, ended = None, [], dict[int, Episode]()
        paid = shaper.score(transitions, ended.__setitem__)
        self._paid, self._paid_at = np.full(len(self._envs), np.nan), time
        self._paid[transitions.envs] = paid
        if not self._skips_frames:
            self.update()
            # A callback may stop training before this step is stored, so the rest is written now.
            for env_index, episode in ended.items():
                self._add_ending(env_index, episode)
        return paid

    def note_stored(self, is_by_agent: bool) -> bool:
        """Finish the row that was just added. False if it does not hold what was paid for it."""
        paid, ending, self._paid, self._ending = self._paid, self._ending, None, []
        if paid is None or not is_by_agent:
            self._starts[:] = self._rows.added
            return True
        stored = self._rows.buffer.rewards[self._rows.buffer.pos - 1, self._envs]
        differs = np.abs(stored - paid) > 1e-4 * np.abs(paid) + np.finfo(np.float32).tiny
        if self._skips_frames or differs.any():
            for each, before in ending:
                self._rows.write(each.span, before)
            return False
        self._budget += REWRITES_PER_STEP * len(self._envs)
        for each, _ in ending:
            each.span = each.span._replace(stop=self._rows.added)
            each.steps = np.append(each.steps, len(each.episode) - 1)
            self._relabel(each)
        return True

    def update(self) -> None:
        """Rewrite the episodes that an older model labelled, as far as the budget allows."""
        self._add_earlier()
        while self._stored and self._stored[self._first].span.stop < self._rows.oldest:
            del self._stored[self._first]
            self._first += 1
        if (state := self._model_state()) != self._labelled_by:
            self._labelled_by, self._outdated = state, len(self._stored)
        while self._stored and self._outdated and self._budget > 0:
            if self._cursor not in self._stored:
                self._cursor = self._first
            self._relabel(stored := self._stored[self._cursor])
            self._budget -= len(stored.episode)
            self._cursor, self._outdated = self._cursor + 1, self._outdated - 1

    def _model_state(self) -> tuple[int, float]:
        _, say, version = self._shaper.learner.scorer
        return version, say

    def _add_ending(self, env_index: int, episode: Episode) -> None:
        start, stop = max(int(self._starts[env_index]), self._rows.oldest), self._rows.added
        steps = self._step_of_row[np.arange(start, stop) % len(self._step_of_row), env_index]
        stored = _StoredEpisode(episode, Span(self._envs[env_index], start, stop), steps)
        self._ending.append((stored, self._rows.read(stored.span)))
        self._add(stored)

    def _add_earlier(self) -> None:
        """Add the buffer's earlier episodes.

        A reward before the last step may be an old model's. If there is one, wait for a finished
        episode, which shows whether the env itself pays early.
        """
        returns = self._shaper.returns
        if not returns.episodes and any(each.may_be_redistributed for each in self._earlier):
            return
        for span, episode, may_be_redistributed in self._earlier:
            if may_be_redistributed and not returns.any_early:
                episode.rewards = np.append(np.zeros(len(episode) - 1), episode.total_reward)
            self._add(_StoredEpisode(episode, span, np.arange(len(episode))))
        self._earlier = []

    def _add(self, stored: _StoredEpisode) -> None:
        self._stored[self._first + len(self._stored)] = stored
        self._outdated += bool(self._outdated)  # the cursor must pass it to reach the oldest
        self._relabel(stored)

    def _relabel(self, stored: _StoredEpisode) -> None:
        (model, say, version), episode = self._shaper.learner.scorer, stored.episode
        if stored.predictions is None or stored.version != version:
            stored.predictions, stored.version = _predict(model, episode), version
        spread = _should_spread(model, episode, stored.predictions)
        preserve_return = self._shaper.preserve_return
        rewards = settle(stored.predictions, episode.rewards, say, preserve_return, spread)
        self._rows.write(stored.span, rewards[stored.steps], episode.rewards[stored.steps])


def _should_spread(model: ReturnModel | None, episode: Episode, predictions: np.ndarray) -> bool:
    """Whether the episode's only reward came at a time limit, and may have been withheld.

    Left on the last step, such a return is an outlier from which a critic takes thousands of
    updates to recover. So what the model does not assign is shared among all steps.
    """
    if not episode.truncated or episode.rewards[:-1].any():
        return False
    if model is None:
        return True
    last = episode.rewards[-1]
    unexplained = last - np.diff(predictions[-2:], prepend=0)[-1]
    is_explained = model.has_credit and abs(unexplained) < _ON_TIME_ERROR * abs(last)
    return not (is_explained or timing_of(model).is_on_time())


def _predict(model: ReturnModel | None, episode: Episode) -> np.ndarray:
    if model is None:
        return np.zeros(len(episode))
    try:
        return model.predict(episode)
    except Inapplicable:  # its pictures were too many to keep
        return np.cumsum(episode.rewards)
