"""When an online learner refits its model."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rudder_gym.episodes import Episode
from rudder_gym.shaping import say

_GROWTH = 0.5
"""A refit is due when this share of the remembered episodes, or of their steps, is new."""
_SETTLED = 0.3
"""A model whose error is under this share of the last rewards' deviation waits twice as long."""
_LONGEST_REST = 8
"""In memories: a change that the held-out error does not show is still learned after so many."""
_BY_CHANCE = 0.5
"""Even a useless model gets up to this much say now and then."""
_WORSE = 1.4
"""The factor by which the error must rise to end a rest. Chance seldom doubles a mean square."""
_EXACT = 0.01
"""An exact model's remainder stays under this share of the returns' deviation."""


@dataclass
class Schedule:
    """Refits come as the memory grows or turns over, unless the model rests.

    A refit on a full memory has no more to learn from than the last. So a model with full say then
    rests in proportion to all episodes so far, and an exact one longer, unless it gets worse. One
    without say waits in proportion to how long it has had none.

    Attributes:
        next_fit: A refit is due once this many episodes have been seen.
        steps_to_next_fit: Or once this is 0.
        episodes_without_say: Those with little or none, since it was last full.
        rest_until: Until this many episodes have been seen, a due refit may be put off.
        tolerated_error: The held-out error that ends the rest.
        tolerated_remainder: The same for the remainder of a single episode.
    """

    next_fit: int
    steps_to_next_fit: float = math.inf
    episodes_without_say: int = 0
    rest_until: int = 0
    tolerated_error: float = 0.0
    tolerated_remainder: float = math.inf

    def note(self, episode: Episode, its_say: float, remainder: float) -> None:
        """Count an episode, with the model's say and the `remainder` that it left."""
        if its_say == 1:
            self.episodes_without_say = 0
        elif its_say < _BY_CHANCE:
            self.episodes_without_say += 1
        self.steps_to_next_fit -= len(episode)
        if abs(remainder) > self.tolerated_remainder:
            self.rest_until = 0

    def waits(self, seen: int) -> bool:
        """Whether, after `seen` episodes, too little is new for any model to be refitted."""
        return seen < self.next_fit and self.steps_to_next_fit > 0

    def is_due(self, seen: int, earned: float, scores: list[say.HeldOutScore]) -> bool:
        """Whether to refit, after `seen` episodes, a model that has `earned` this say."""
        if self.waits(seen):
            return False
        is_resting = seen < self.rest_until and earned == 1
        return not (is_resting and say.held_out_error(scores) <= self.tolerated_error)

    def plan(
        self, seen: int, remembered: list[Episode], earned: float, scores: list[say.HeldOutScore]
    ) -> None:
        """Note a fit on the `remembered` episodes."""
        error, count = say.held_out_error(scores), len(remembered)
        last_rewards = np.array([score.last_reward for score in scores])
        is_settled = earned == 1 and error < _SETTLED * last_rewards.std()
        growth = 2 * _GROWTH if is_settled else _GROWTH
        if earned < _BY_CHANCE:
            growth *= np.clip(self.episodes_without_say / count, 1, _LONGEST_REST / _GROWTH)
        self.next_fit = seen + math.ceil(growth * count)
        self.steps_to_next_fit = growth * sum(map(len, remembered))
        rest = min(math.ceil(growth * seen), _LONGEST_REST * count) if seen > count else 0
        self.rest_until = seen + rest if earned == 1 else 0
        self.tolerated_error, self.tolerated_remainder = _WORSE * error, math.inf

    def rest_while_exact(self, seen: int, remembered: list[Episode]) -> None:
        """Note that the latest fit has nothing left to learn."""
        self.rest_until = seen + _LONGEST_REST * len(remembered)
        self.tolerated_error = math.inf
        self.tolerated_remainder = _EXACT * float(np.std([e.total_reward for e in remembered]))
