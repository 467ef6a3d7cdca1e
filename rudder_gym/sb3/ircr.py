"""Iterative relative credit refinement (IRCR), a baseline that relabels a replay buffer."""

from collections import deque

import numpy as np

from rudder_gym.wrappers.agent.replay_rows import ReplayRows, Span

_MIDDLE = 0.5
"""The reward of a step whose scaled return is not known."""


class IRCRRelabeller:
    """Gives each step its episode's return, scaled from 0 to 1 (Gangwani et al. 2020).

    Steps of an episode that is still running get the middle of the scale.
    """

    def __init__(self, rows: ReplayRows) -> None:
        self.rows = rows
        self._stored: deque[tuple[Span, float]] = deque()
        self._low, self._high = np.inf, -np.inf
        segments = [segment for env in range(rows.buffer.n_envs) for segment in rows.segments(env)]
        for span, is_whole in sorted(segments, key=lambda segment: segment[0].stop):
            own = rows.own_rewards(span)
            rows.write(span, np.full(len(own), _MIDDLE), own)
            if is_whole:
                self._finish(span, float(own.sum()))
        self._done_to = rows.added
        self.resume(is_unbroken=False)

    def resume(self, is_unbroken: bool) -> None:
        """Go on after a pause. Unless `is_unbroken`, the running episodes are forgotten."""
        if not is_unbroken:
            self.update()
            self._starts = [self._done_to] * self.rows.buffer.n_envs
            self._totals = [0.0] * self.rows.buffer.n_envs

    def update(self) -> None:
        """Relabel the steps that were added since the last call."""
        rows = self.rows
        rows.catch_up()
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
        while self._stored[0][0].stop <= self.rows.oldest:
            self._stored.popleft()
        rescaled = not self._low <= total <= self._high
        self._low, self._high = min(self._low, total), max(self._high, total)
        width = self._high - self._low
        for each, value in self._stored if rescaled else [(span, total)]:
            label = (value - self._low) / width if width else _MIDDLE
            self.rows.write(each, np.full(each.stop - each.start, label))
