"""Small tasks that each isolate one difficulty: a noisy outcome, or a discount that misleads."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.envs.natural.scored import Scored, Start, Step, unbounded


class Contest(Scored):
    """Answer 60 questions. The end pays 1 if the number right beats a draw from U(10, 60).

    Each of 8 kinds of question has one right answer out of 4. The kind and the time are shown.
    """

    STEPS, KINDS, ANSWERS, LOWEST_BAR = 60, 8, 4, 10
    observation_space, action_space = unbounded(KINDS + 1), spaces.Discrete(ANSWERS)

    def score(self) -> float:
        """The chance of winning, continued below 0. It knows more than the agent is ever told."""
        return (self._right - self.LOWEST_BAR) / (self.STEPS - self.LOWEST_BAR)

    def _final_reward(self) -> float:
        return float(self._right > self.np_random.uniform(self.LOWEST_BAR, self.STEPS))

    def _begin(self) -> None:
        self._right = 0
        self._kinds = self.np_random.integers(self.KINDS, size=self.STEPS + 1)

    def _observe(self) -> Any:
        return np.append(np.arange(self.KINDS) == self._kinds[self._step], self._step / self.STEPS)

    def _act(self, action: Any) -> None:
        self._right += int(action == self._kinds[self._step] % self.ANSWERS)


class Wear(Scored):
    """Action 1 yields 0.1 more now, and 0.001 less on every later step. The end pays the output."""

    STEPS, GAIN, WEAR, NOISE = 300, 0.1, 0.001, 0.02
    observation_space, action_space = unbounded(3), spaces.Discrete(2)

    def score(self) -> float:
        return self._output

    def _begin(self) -> None:
        self._wear = self._output = 0.0

    def _observe(self) -> Any:
        return [self._step / self.STEPS, self._wear, self._output]

    def _act(self, action: Any) -> None:
        self._output += self.GAIN * int(action) - self._wear + self.np_random.normal(0, self.NOISE)
        self._wear += self.WEAR * int(action)


class Loan(Scored):
    """The first step may borrow 1, and the others then repay 2 evenly. The end pays the cash."""

    STEPS, BORROWED, OWED, NOISE = 20, 1.0, 2.0, 0.1
    observation_space, action_space = unbounded(3), spaces.Discrete(2)

    def score(self) -> float:
        return self._cash

    def _begin(self) -> None:
        self._debt = self._cash = 0.0

    def _observe(self) -> Any:
        return [self._step / self.STEPS, self._debt, self._cash]

    def _act(self, action: Any) -> None:
        instalment = self._debt / (self.STEPS - self._step)
        self._debt -= instalment
        self._cash += self.np_random.normal(0, self.NOISE) - instalment
        if self._step == 0 and action:
            self._debt, self._cash = self.OWED, self._cash + self.BORROWED


class DiscountingChain(gym.Env):
    """bsuite's: the first action picks 1 after 1, 3, 10 or 30 steps, or 1.1 after 100."""

    observation_space, action_space = unbounded(2), spaces.Discrete(5)

    def __init__(self) -> None:
        from bsuite.environments import discounting_chain

        self._chain = discounting_chain.DiscountingChain(mapping_seed=4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        return self._chain.reset().observation.ravel(), {}

    def step(self, action: Any) -> Step:
        step = self._chain.step(int(action))
        return step.observation.ravel(), float(step.reward), step.last(), False, {}
