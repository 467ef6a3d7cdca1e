"""Steps and episodes in an off-policy agent's ring buffer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.trees import Tree

if TYPE_CHECKING:
    from stable_baselines3.common.buffers import ReplayBuffer

_REWARDS_ATTRIBUTE = "rudder_gym_rewards"
"""The buffer's attribute that holds the env's rewards, and those written in their place."""
_BLOCK_ROWS = 1024
"""Compare this many rows of observations at a time, to bound the memory used."""


class Span(NamedTuple):
    """Where some steps lie: their env, and their numbers as counted by `ReplayRows`."""

    env: int
    start: int
    stop: int


class ReplayRows:
    """Addresses a ring buffer's rows by how many steps had been added before them.

    The env's own rewards are noted on the buffer, so that they are saved and loaded with it.

    Attributes:
        added: The steps that the buffer held at first, and those that `catch_up` has seen since.
    """

    def __init__(self, buffer: ReplayBuffer) -> None:
        self.buffer, self.added = buffer, buffer.size()
        self._origin = buffer.pos - self.added
        # For each row: the env's reward, and the one that was written in its place.
        if _REWARDS_ATTRIBUTE not in vars(buffer):
            setattr(
                buffer, _REWARDS_ATTRIBUTE, np.full((2, *buffer.rewards.shape), np.nan, np.float32)
            )
        self._own, self._written = getattr(buffer, _REWARDS_ATTRIBUTE)

    @property
    def unseen(self) -> int:
        """How many steps were added since the last `catch_up`."""
        return (self.buffer.pos - self._origin - self.added) % self.buffer.buffer_size

    @property
    def oldest(self) -> int:
        """The first step that has not been overwritten."""
        return max(0, self.added - self.buffer.buffer_size)

    def catch_up(self) -> None:
        """Count the steps that the agent has stored."""
        self.added += self.unseen

    def read(self, span: Span) -> np.ndarray:
        """The rewards of the steps of `span` that the buffer still holds."""
        return self.buffer.rewards[self._rows(span), span.env]

    def own_rewards(self, span: Span) -> np.ndarray:
        """What the env paid for `span`, if that was noted, and otherwise the stored rewards."""
        return self._own[self._rows(span), span.env] if self.is_noted(span) else self.read(span)

    def is_noted(self, span: Span) -> bool:
        """Whether `span` was relabelled, so that the env's own rewards were noted."""
        return bool((self._written[self._rows(span), span.env] == self.read(span)).all())

    def ended(self, span: Span) -> bool:
        """Whether the last step of `span` ended an episode."""
        return bool(self.buffer.dones[self._rows(span)[-1], span.env])

    def timed_out(self, span: Span) -> bool:
        """Whether the last step of `span` met a time limit."""
        return bool(self.buffer.timeouts[self._rows(span)[-1], span.env])

    def write(self, span: Span, rewards: np.ndarray, own: np.ndarray | None = None) -> None:
        """Store `rewards` and note the env's `own`, for the steps of `span` that are still held."""
        rows = self._rows(span)
        held = slice(len(rewards) - len(rows), None)
        self.buffer.rewards[rows, span.env] = self._written[rows, span.env] = rewards[held]
        if own is not None:
            self._own[rows, span.env] = own[held]

    def segments(self, env: int) -> Iterator[tuple[Span, bool]]:
        """The runs of steps of `env` between resets, and whether each is a whole episode."""
        rows = self._rows(Span(env, 0, self.added))
        is_last = self.buffer.dones[rows, env] > 0
        is_last[-1:] = True
        if not self.buffer.optimize_memory_usage:
            is_last[:-1] |= self._is_cut(rows, env)
        start = self.oldest
        for stop in (self.oldest + 1 + np.flatnonzero(is_last)).tolist():
            span = Span(env, start, stop)
            yield span, self.ended(span) and not (start == self.oldest and self.buffer.full)
            start = stop

    def episodes(self, envs: range) -> list[Span]:
        """The whole episodes of `envs`, in the order in which they ended."""
        spans = [span for env in envs for span, is_whole in self.segments(env) if is_whole]
        return sorted(spans, key=lambda span: span.stop)

    def steps(self, span: Span, is_scaled: bool = True) -> tuple[list[Tree], list[Tree]]:
        """The T+1 observations and the T actions of `span`, in the env's shapes and units.

        SB3's agents store continuous actions scaled to [-1, 1]. Other training loops do not.
        """
        buffer, rows = self.buffer, self._rows(span)
        # To save memory, a buffer may drop an episode's last observation.
        final = buffer.observations if buffer.optimize_memory_usage else buffer.next_observations
        sources = [(buffer.observations, row) for row in rows] + [(final, rows[-1])]
        shapes = {path: leaf.shape for path, leaf in trees.leaves(buffer.observation_space)}
        observations = [
            trees.from_leaves(
                buffer.observation_space,
                {p: leaf[row, span.env].reshape(shapes[p]) for p, leaf in trees.leaves(source)},
            )
            for source, row in sources
        ]
        actions = buffer.actions[rows, span.env].reshape(
            len(rows), *buffer.action_space.shape or ()
        )
        if isinstance(box := buffer.action_space, spaces.Box) and is_scaled:
            actions = box.low + 0.5 * (actions + 1) * (box.high - box.low)
        return observations, list(actions)

    def shows_resets(self) -> bool:
        """Whether some row leads to another observation than the next row has."""
        if self.buffer.optimize_memory_usage:
            return False
        rows = self._rows(Span(0, 0, self.added))
        return any(self._is_cut(rows, env).any() for env in range(self.buffer.n_envs))

    def _is_cut(self, rows: np.ndarray, env: int) -> np.ndarray:
        """Whether each row but the last leads to another observation than the next row has."""
        is_cut = np.zeros(max(len(rows) - 1, 0), bool)
        leaves = trees.leaves(self.buffer.observations), trees.leaves(self.buffer.next_observations)
        for (_, current), (_, following) in zip(*leaves, strict=True):
            for start in range(0, len(is_cut), _BLOCK_ROWS):
                part = rows[start : start + _BLOCK_ROWS + 1]
                after, before = following[part[:-1], env], current[part[1:], env]
                differs = ((after != before) & (after == after)).reshape(len(after), -1)  # not NaN
                is_cut[start : start + len(after)] |= differs.any(axis=1)
        return is_cut

    def _rows(self, span: Span) -> np.ndarray:
        steps = np.arange(max(span.start, self.oldest), span.stop)
        return (self._origin + steps) % self.buffer.buffer_size
