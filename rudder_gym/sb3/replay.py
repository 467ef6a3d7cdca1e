"""Rewrites the rewards in an off-policy agent's replay buffer."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from itertools import islice

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from rudder_gym.episodes import Episode
from rudder_gym.models.rewards import settle
from rudder_gym.shaping.redistribution import Redistribution

_SAY_CHANGE = 0.05  # a smaller change in say is not worth rewriting the buffer


@dataclass
class _Span:
    """Where an episode lies: its env, and its steps as counted by `ReplayRows`."""

    env: int
    start: int
    stop: int


class ReplayRows:
    """Addresses a ring buffer's rewards by how many steps had been added before them."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        self.buffer = buffer
        self.added = 0
        self._origin = buffer.pos

    @property
    def in_step(self) -> bool:
        """Whether the buffer has got exactly the steps that were counted here."""
        return self.buffer.pos == (self._origin + self.added) % self.buffer.buffer_size

    @property
    def oldest(self) -> int:
        """The first step that has not been overwritten."""
        return max(0, self.added - self.buffer.buffer_size)

    def read(self, span: _Span) -> np.ndarray:
        """The rewards of the steps of `span` that the buffer still holds."""
        return self.buffer.rewards[self._rows(span), span.env]

    def ended(self, span: _Span) -> bool:
        """Whether the last step of `span` ended an episode."""
        return bool(self.buffer.dones[self._rows(span)[-1], span.env])

    def write(self, span: _Span, rewards: np.ndarray) -> None:
        """Store `rewards`, one for each step of `span`, where the buffer still holds the step."""
        rows = self._rows(span)
        self.buffer.rewards[rows, span.env] = rewards[len(rewards) - len(rows) :]

    def _rows(self, span: _Span) -> np.ndarray:
        steps = np.arange(max(span.start, self.oldest), span.stop)
        return (self._origin + steps) % self.buffer.buffer_size


class ModelRelabeller:
    """Keeps the stored rewards of one rule's episodes equal to its current model's."""

    def __init__(self, rows: ReplayRows, rule: Redistribution, first_env: int) -> None:
        self._rows, self._rule, self._first_env = rows, rule, first_env
        self._arrived: list[tuple[_Span, Episode, np.ndarray]] = []
        self._stored: deque[tuple[_Span, Episode]] = deque()
        self._predictions: deque[np.ndarray] = deque()
        self._version, self._say = -1, 0.0

    def note(self, slot: int, episode: Episode, paid: np.ndarray) -> None:
        """Hear from the rule of an episode whose last step is about to be stored."""
        stop = self._rows.added + 1
        self._arrived.append(
            (_Span(self._first_env + slot, stop - len(episode), stop), episode, paid)
        )

    def update(self) -> None:
        """Relabel new episodes, and all others if the model has changed."""
        if not self._arrived:
            return
        self._take_in_arrivals()
        model, is_fitted = self._rule.model, self._rule.has_fitted_model
        if self._rule.learner.version != self._version:
            self._version = self._rule.learner.version
            self._predictions.clear()
        up_to_date, say = len(self._predictions), model.say if is_fitted else 0.0
        say_moved = say != self._say and (abs(say - self._say) >= _SAY_CHANGE or say in (0, 1))
        if say_moved or not up_to_date:
            self._say, up_to_date = say, 0
        for _, episode in islice(self._stored, len(self._predictions), None):
            self._predictions.append(
                model.predict(episode) if is_fitted else np.zeros(len(episode))
            )
        labelled = zip(self._stored, self._predictions, strict=True)
        for (span, episode), predictions in islice(labelled, up_to_date, None):
            self._rows.write(span, self._rewards(episode, predictions))

    def _rewards(self, episode: Episode, predictions: np.ndarray) -> np.ndarray:
        # A lump at a time limit is no more the last step's doing than any other's. Left there, it
        # is an outlier from which a critic takes thousands of updates to recover.
        is_lump = episode.truncated and not episode.rewards[:-1].any()
        return settle(predictions, episode.rewards, self._say, self._rule.preserve_return, is_lump)

    def _take_in_arrivals(self) -> None:
        for span, episode, paid in self._arrived:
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
        self._arrived.clear()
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
        self._stored: deque[tuple[_Span, float]] = deque()
        self._low, self._high = np.inf, -np.inf
        self.restart()

    def restart(self) -> None:
        """Forget the running episodes, because the envs were reset."""
        self._done_to = self._rows.added
        self._starts = [self._done_to] * self._rows.buffer.n_envs
        self._totals = [0.0] * self._rows.buffer.n_envs

    def update(self) -> None:
        """Relabel the steps that were added since the last call."""
        rows = self._rows
        for step in range(max(self._done_to, rows.oldest), rows.added):
            for env, start in enumerate(self._starts):
                here = _Span(env, step, step + 1)
                self._totals[env] += float(rows.read(here)[0])
                rows.write(here, np.array([0.5]))
                if rows.ended(here):
                    self._finish(_Span(env, start, step + 1), self._totals[env])
                    self._starts[env], self._totals[env] = step + 1, 0.0
        self._done_to = rows.added

    def _finish(self, span: _Span, total: float) -> None:
        self._stored.append((span, total))
        while self._stored[0][0].stop <= self._rows.oldest:
            self._stored.popleft()
        rescaled = not self._low <= total <= self._high
        self._low, self._high = min(self._low, total), max(self._high, total)
        for each, value in self._stored if rescaled else [(span, total)]:
            label = (
                (value - self._low) / (self._high - self._low) if self._high > self._low else 0.5
            )
            self._rows.write(each, np.full(each.stop - each.start, label))
