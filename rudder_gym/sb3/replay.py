"""Rewrites the rewards in an off-policy agent's replay buffer."""

from __future__ import annotations

import warnings
from collections import deque
from itertools import islice

import numpy as np

from rudder_gym.datasets.replay_buffer import ReplayRows, Span
from rudder_gym.episodes import Episode
from rudder_gym.models.base import Inapplicable, ReturnModel
from rudder_gym.models.memory import Recording
from rudder_gym.models.rewards import settle
from rudder_gym.shaping.redistribution import Redistribution

_SAY_CHANGE = 0.05  # a smaller change in say is not worth rewriting the buffer
_MIDDLE = 0.5


def _predictions(model: ReturnModel | None, episode: Episode) -> np.ndarray:
    try:
        return model.predict(episode) if model else np.zeros(len(episode))
    except Inapplicable:  # its pictures were too many to keep
        return np.cumsum(episode.rewards)


class ModelRelabeller:
    """Keeps the stored rewards of one shaper's episodes equal to its current model's.

    Args:
        rows: The buffer. Episodes that it holds already are rebuilt from it.
        shaper: Its listener must be set to `note`.
        envs: Which of the buffer's envs the shaper pays.
    """

    def __init__(self, rows: ReplayRows, shaper: Redistribution, envs: range) -> None:
        self._rows, self._shaper, self._envs = rows, shaper, envs
        self._ending: dict[int, tuple[Episode, np.ndarray]] = {}
        self._arrived: deque[tuple[Span, Episode, np.ndarray]] = deque()
        self._stored: deque[tuple[Span, Episode]] = deque()
        self._predictions: deque[np.ndarray] = deque()
        self._version, self._say, self._unbroken_from = -1, 0.0, rows.added
        self._rebuilt = self._rebuild() if rows.added else []

    def note(self, env_index: int, episode: Episode, paid: np.ndarray) -> None:
        """Hear from the shaper of an episode that has just ended."""
        self._ending[env_index] = episode, paid

    def step_taken(self) -> None:
        """Hear from the agent that it is about to store a step."""
        stop = self._rows.added + 1
        for env_index, (episode, paid) in self._ending.items():
            self._arrived.append(
                (Span(self._envs[env_index], stop - len(episode), stop), episode, paid)
            )
        self._ending.clear()

    def resume(self, is_unbroken: bool) -> None:
        """Go on after a pause. Unless `is_unbroken`, the envs took steps that were not stored."""
        self._ending.clear()
        self._version = -1  # Ctrl-C may have come in the middle of a rewrite
        if not is_unbroken:
            self._arrived = deque(a for a in self._arrived if a[0].stop <= self._rows.added)
            self._take_in_arrivals()
            self._unbroken_from = self._rows.added

    def update(self) -> None:
        """Relabel new episodes, and all others if the model has changed."""
        if not (self._arrived or self._rebuilt or self._version < 0):
            return
        self._take_in_rebuilt()
        self._take_in_arrivals()
        model, is_fitted = self._shaper.model, self._shaper.has_fitted_model
        if self._shaper.learner.version != self._version:
            self._version = self._shaper.learner.version
            self._predictions.clear()
        up_to_date, say = len(self._predictions), model.say if is_fitted else 0.0
        say_moved = say != self._say and (abs(say - self._say) >= _SAY_CHANGE or say in (0, 1))
        if say_moved or not up_to_date:
            self._say, up_to_date = say, 0
        for _, episode in islice(self._stored, len(self._predictions), None):
            self._predictions.append(_predictions(model if is_fitted else None, episode))
        labelled = zip(self._stored, self._predictions, strict=True)
        for (span, episode), predictions in islice(labelled, up_to_date, None):
            self._rows.write(span, self._rewards(episode, predictions), episode.rewards)

    def _rewards(self, episode: Episode, predictions: np.ndarray) -> np.ndarray:
        # A lump at a time limit is no more the last step's doing than any other's. Left there, it
        # is an outlier from which a critic takes thousands of updates to recover.
        is_lump = episode.truncated and not episode.rewards[:-1].any()
        return settle(
            predictions, episode.rewards, self._say, self._shaper.preserve_return, is_lump
        )

    def _rebuild(self) -> list[tuple[Span, Episode]]:
        rows, shaper = self._rows, self._shaper
        spaces = shaper.observation_space, shaper.learner.spaces[1]
        if (rows.buffer.observation_space, rows.buffer.action_space) != spaces:
            warnings.warn(
                "the steps that the replay buffer holds already are not relabelled, because a "
                "wrapper outside the redistribution changes observations or actions",
                stacklevel=2,
            )
            return []
        rebuilt = []
        for span in (span for env in self._envs for span, is_whole in rows.pieces(env) if is_whole):
            observations, actions = rows.steps(span)
            own, record = rows.own_rewards(span), Recording(shaper.learner.memory)
            rewards = (rows.read(span) if own is None else own).tolist()
            for step in zip(observations[:-1], actions, rewards, strict=True):
                record.add(*step)
            episode = record.finish(observations[-1], rows.timed_out(span), spaces[1])
            episode.extras["may_be_moved"] = own is None and any(rewards[:-1])
            rebuilt.append((span, episode))
        return rebuilt

    def _take_in_rebuilt(self) -> None:
        """Early rewards that an old model may have paid wait until the env shows how it pays."""
        returns = self._shaper.returns
        if not returns.episodes and any(e.extras["may_be_moved"] for _, e in self._rebuilt):
            return
        for span, episode in self._rebuilt:
            if episode.extras["may_be_moved"] and not returns.any_early:
                episode.rewards = np.append(np.zeros(len(episode) - 1), episode.total_reward)
            self._stored.append((span, episode))
        if self._rebuilt:
            self._stored, self._rebuilt = deque(sorted(self._stored, key=lambda s: s[0].stop)), []
            self._predictions.clear()

    def _take_in_arrivals(self) -> None:
        while self._arrived and self._arrived[0][0].stop <= self._rows.added:
            span, episode, paid = self._arrived.popleft()
            if (
                span.start < self._unbroken_from
            ):  # its rows are not known; it keeps what it was paid
                continue
            stored = self._rows.read(span)
            if not np.allclose(
                stored, paid[len(paid) - len(stored) :], 1e-4, 1e-6 * np.abs(paid).max()
            ):
                raise ValueError(
                    "the replay buffer does not hold the rewards that the redistribution wrapper "
                    "paid. Move wrappers that change rewards or skip frames inside it "
                    "(VecNormalize may stay outside), or pass relabel=None"
                )
            self._stored.append((span, episode))
        while self._stored and self._stored[0][0].stop <= self._rows.oldest:
            self._stored.popleft()
            if self._predictions:
                self._predictions.popleft()


class IRCRRelabeller:
    """Gives each step its episode's return, scaled from 0 to 1 (Gangwani et al. 2020).

    Steps of an episode that is still running get the middle of the scale.
    """

    def __init__(self, rows: ReplayRows) -> None:
        self._rows = rows
        self._stored: deque[tuple[Span, float]] = deque()
        self._low, self._high = np.inf, -np.inf
        pieces = [piece for env in range(rows.buffer.n_envs) for piece in rows.pieces(env)]
        for span, is_whole in sorted(pieces, key=lambda piece: piece[0].stop):
            own = rows.own_rewards(span)
            own = rows.read(span) if own is None else own
            rows.write(span, np.full(len(own), _MIDDLE), own)
            if is_whole:
                self._finish(span, float(own.sum()))
        self._done_to = rows.added
        self.resume(is_unbroken=False)

    def step_taken(self) -> None:
        """It reads all that it needs from the buffer."""

    def resume(self, is_unbroken: bool) -> None:
        """Go on after a pause. Unless `is_unbroken`, the running episodes are forgotten."""
        if not is_unbroken:
            self.update()
            self._starts = [self._done_to] * self._rows.buffer.n_envs
            self._totals = [0.0] * self._rows.buffer.n_envs

    def update(self) -> None:
        """Relabel the steps that were added since the last call."""
        rows = self._rows
        for step in range(max(self._done_to, rows.oldest), rows.added):
            for env, start in enumerate(self._starts):
                here = Span(env, step, step + 1)
                own = rows.read(here)
                self._totals[env] += float(own[0])
                rows.write(here, np.array([_MIDDLE]), own)
                if rows.ended(here):
                    self._finish(Span(env, start, step + 1), self._totals[env])
                    self._starts[env], self._totals[env] = step + 1, 0.0
            self._done_to = step + 1

    def _finish(self, span: Span, total: float) -> None:
        self._stored.append((span, total))
        while self._stored[0][0].stop <= self._rows.oldest:
            self._stored.popleft()
        rescaled = not self._low <= total <= self._high
        self._low, self._high = min(self._low, total), max(self._high, total)
        width = self._high - self._low
        for each, value in self._stored if rescaled else [(span, total)]:
            label = (value - self._low) / width if width else _MIDDLE
            self._rows.write(each, np.full(each.stop - each.start, label))
