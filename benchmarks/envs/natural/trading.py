"""gym-anytrading's stock market, on its own daily prices."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.envs.natural.scored import Start, Step, unbounded


class Stocks(gym.Env):
    """Hold one share or none, for 60 days from a random date. Selling pays the gain in price.

    Prices are in percent of the first one. Shown are their last moves, the position and the time.
    A position that is open at the end pays nothing, as in the package.

    Args:
        shows_profit: Also show what the open position has gained.
    """

    STEPS, WINDOW = 60, 5
    action_space = spaces.Discrete(2)

    def __init__(self, shows_profit: bool = False) -> None:
        self._shows_profit = shows_profit
        self.observation_space = unbounded(self.WINDOW + 2 + shows_profit)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        from gym_anytrading.datasets import STOCKS_GOOGL
        from gym_anytrading.envs import StocksEnv

        super().reset(seed=seed)
        days = self.WINDOW + self.STEPS + 1
        first = self.np_random.integers(len(STOCKS_GOOGL) - days + 1)
        closes = STOCKS_GOOGL["Close"].iloc[first : first + days]
        prices = (100 * closes / closes.iloc[0]).to_frame()
        self.market = StocksEnv(prices, self.WINDOW, (self.WINDOW, days))
        self._step, self._holds, self._bought_at = 0, False, 0.0
        self._paid = self._open = 0.0
        return self._observation(self.market.reset()[0]), {}

    def step(self, action: Any) -> Step:
        window, reward, _, is_over, _ = self.market.step(int(action))
        if action and not self._holds:
            self._bought_at = window[-1, 0]
        self._step, self._holds = self._step + 1, bool(action)
        self._paid += float(reward)
        self._open = self._holds * float(window[-1, 0] - self._bought_at)
        # The package reports a time-out, but the time is shown and nothing follows it.
        return self._observation(window), float(reward), is_over, False, {}

    def score(self) -> float:
        """What has been paid, and until the end what the open position has gained."""
        return self._paid + (self._step < self.STEPS) * self._open

    def _observation(self, window: np.ndarray) -> np.ndarray:
        shown = [*window[:, 1], self._holds, self._step / self.STEPS]
        if self._shows_profit:
            shown.append(self._open)
        return np.array(shown, np.float32)
