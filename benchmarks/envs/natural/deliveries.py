"""MO-Gymnasium's tasks that pay for goods when they arrive, with the objectives weighted."""

from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.envs.natural.scored import Start, Step


class _Weighted(gym.Wrapper):
    def __init__(self, env_id: str, weights: tuple[float, ...], **options: Any) -> None:
        import mo_gymnasium

        super().__init__(mo_gymnasium.make(env_id, **options))
        self._weights = np.array(weights)

    def step(self, action: Any) -> Step:
        observation, rewards, terminated, truncated, info = self.env.step(action)
        return observation, float(self._weights @ np.asarray(rewards)), terminated, truncated, info


class Minecart(_Weighted):
    """Drive to a mine and bring two ores home, where each pays 1 a unit. Fuel costs 0.1 a unit."""

    def __init__(self) -> None:
        super().__init__("minecart-v0", (1, 1, 0.1))
        game: Any = self.unwrapped
        self._mine, game.mine = game.mine, self._mine_finitely

    def _mine_finitely(self) -> bool:
        # The package divides by zero if rounding has overfilled the cart and a mine yields nothing.
        cart = self.get_wrapper_attr("cart")
        held = cart.content.copy()
        with np.errstate(divide="ignore", invalid="ignore"):
            has_mined = self._mine()
        cart.content = np.where(np.isnan(cart.content), held, cart.content)
        return has_mined

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        start = self.env.reset(seed=seed, options=options)
        for mine in self.env.get_wrapper_attr("mines"):
            for ore in mine.distributions:
                ore.random_state = self.np_random  # it would draw from numpy's global generator
        return start


def bottles() -> gym.Env:
    """Carry two bottles along eight cells, within 100 steps. Two at once may drop and break."""
    env = _Weighted("breakable-bottles-v0", (1, 1, 1), size=8, max_episode_steps=100)
    return gym.wrappers.FlattenObservation(env)
