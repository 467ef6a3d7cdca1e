"""When an online learner refits its model."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rudder_gym.data.episodes import Episode
from rudder_gym.shaping.say import Verdict

_GROWTH = 0.5
"""A refit is due when this share of the remembered episodes, or of their steps, is new. A model
with full say waits twice as long."""
_MANY = 128
"""So does any model after this many episodes, or once the buffer is full."""
_LONGEST_REST = 8
"""Refit at least once every 8 buffer lengths, since the held-out error can miss a change."""
_REFRESH_STEPS = 4096
_REFRESH_EPISODES = 16
"""A model's cheap parts follow the policy: they are due after this many steps and episodes."""
_MAX_ROLLOUT_WAIT = 2048
"""Refits are a rollout apart, as the agent learns no sooner, but need not be more steps apart."""
_INITIAL_WORK = 2**19
_WORK_PER_STEP = 2
"""The budget for refits on a full buffer, as `core.work` counts it: a start, and a step's share."""
_WORSE_RATIO = 1.4
"""The factor by which the error must clearly rise to end a rest."""
_EXACT_REMAINDER = 0.01
"""An exact model's remainder stays under this share of the returns' standard deviation."""


@dataclass
class Schedule:
    """Refits come as the buffer grows or turns over, with backoff when they would not help.

    A refit on a full buffer has no more data than the last. So a model with say then rests in
    proportion to all episodes so far, and an exact one longer, unless its error rises. A model
    without say waits in proportion to how long it has had none. Whatever is due, refits keep to a
    budget of work that grows with every step.

    Attributes:
        next_fit: A refit is due once this many episodes have been seen.
        steps_to_next_fit: Or once this is 0.
        episodes_without_say: Those with little or none, since it was last full.
        rest_until: Until this many episodes have been seen, a due refit may be put off.
        tolerated_error: The held-out error that ends the rest.
        tolerated_remainder: The same for the remainder of a single episode.
        steps_to_refresh: The model's cheap parts are due once this is 0.
        steps_since_fit: Infinite before the first.
        steps_since_verdict: The same for the last test of the model's say.
        work_left: What remains of the budget. No refit starts while it is overdrawn.
    """

    next_fit: int
    steps_to_next_fit: float = math.inf
    episodes_without_say: int = 0
    rest_until: int = 0
    tolerated_error: float = 0.0
    tolerated_remainder: float = math.inf
    steps_to_refresh: int = 0
    steps_since_fit: float = math.inf
    steps_since_verdict: float = math.inf
    work_left: float = _INITIAL_WORK

    def note(self, episode: Episode, verdict: Verdict, remainder: float) -> None:
        """Count an episode, with the `verdict` on its model and the `remainder` that it left."""
        if verdict.is_full:
            self.episodes_without_say = 0
        elif verdict.is_weak:
            self.episodes_without_say += 1
        self.steps_to_next_fit -= len(episode)
        self.steps_to_refresh -= len(episode)
        self.steps_since_fit += len(episode)
        self.steps_since_verdict += len(episode)
        self.work_left += _WORK_PER_STEP * len(episode)
        if abs(remainder) > self.tolerated_remainder:
            self.rest_until = 0

    def waits(self, seen: int) -> bool:
        """Whether, after `seen` episodes, too little is new or the budget is spent."""
        return self.work_left < 0 or (seen < self.next_fit and self.steps_to_next_fit > 0)

    def is_verdict_due(self, tests: int) -> bool:
        """Whether a verdict on this many `tests` is paid for, at a step each. If so it is noted."""
        if is_due := self.steps_since_verdict >= tests:
            self.steps_since_verdict = 0
        return is_due

    def is_due(self, seen: int, verdict: Verdict, rollout_steps: int) -> bool:
        """Whether to refit, after `seen` episodes, a model with this `verdict`."""
        if self.waits(seen) or self.steps_since_fit < min(rollout_steps, _MAX_ROLLOUT_WAIT):
            return False
        is_resting = seen < self.rest_until and not verdict.is_weak
        return not (is_resting and verdict.least_error <= self.tolerated_error)

    def plan(self, seen: int, remembered: list[Episode], verdict: Verdict) -> None:
        """Note a fit on the `remembered` episodes."""
        error, count = verdict.error, len(remembered)
        growth = 2 * _GROWTH if verdict.is_full or seen > min(count, _MANY) else _GROWTH
        if verdict.is_weak:
            growth *= np.clip(self.episodes_without_say / count, 1, _LONGEST_REST / growth)
        self.next_fit, self.steps_since_fit = seen + math.ceil(growth * count), 0
        self.steps_to_next_fit = growth * sum(map(len, remembered))
        rest = min(math.ceil(growth * seen), _LONGEST_REST * count) if seen > count else 0
        # If a change has cut the last rest short, this fit still had episodes from before it.
        self.rest_until = 0 if verdict.is_weak or seen < self.rest_until else seen + rest
        self.tolerated_error, self.tolerated_remainder = _WORSE_RATIO * error, math.inf

    def charge(self, seen: int, remembered: list[Episode], work: int) -> None:
        """Take the `work` of a fit on the `remembered` episodes from the budget.

        Fits on a growing buffer are free: each has more data than the last, and as they are spaced
        geometrically, all of them cost only a few times the last.
        """
        if seen > len(remembered):
            self.work_left -= work

    def is_refresh_due(self, say: float) -> bool:
        """Whether to refit the cheap parts of a model with this `say`.

        Without say, the wait doubles each time. With say it never grows, as a value function that
        lags behind the policy misleads the agent.
        """
        return self.steps_to_refresh <= (0 if say else -self.steps_since_fit / 2)

    def plan_refresh(self, remembered: list[Episode]) -> None:
        """Note a refit of the model's cheap parts."""
        self.steps_to_refresh = max(_REFRESH_STEPS, sum(map(len, remembered[-_REFRESH_EPISODES:])))

    def rest_while_exact(self, seen: int, remembered: list[Episode]) -> None:
        """Note that the latest fit has nothing left to learn."""
        self.rest_until = seen + _LONGEST_REST * len(remembered)
        self.tolerated_error = math.inf
        self.tolerated_remainder = _EXACT_REMAINDER * float(
            np.std([e.total_reward for e in remembered])
        )
