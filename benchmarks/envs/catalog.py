"""The environments of the agents benchmark that `gym.make` does not give as they are."""

from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.envs import late
from benchmarks.envs.natural import (
    deliveries,
    engineering,
    games,
    molecules,
    probes,
    scheduling,
    trading,
)


class NoisyReturn(gym.Env):
    """Pays 0.1 for each action that matches the sign of the first cue, and noise at the end."""

    STEPS, NOISE = 50, 3.0
    observation_space = spaces.Box(-1, 1, (4,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._step = 0
        return self._draw_cues(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._step += 1
        ended = self._step == self.STEPS
        noise = self.np_random.normal(0, self.NOISE)
        reward = (0.1 if action == (self._cues[0] > 0) else 0) + (noise if ended else 0)
        return self._draw_cues(), float(reward), ended, False, {}

    def _draw_cues(self) -> np.ndarray:
        self._cues = self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self._cues


class Catch(gym.Env):
    """Balls fall in turn through a 16 by 16 picture. Each that the paddle meets pays 1."""

    CELLS = 8
    observation_space = spaces.Box(0, 1, (2 * CELLS, 2 * CELLS, 1))
    action_space = spaces.Discrete(3)

    def __init__(self, balls: int = 5) -> None:
        self._balls = balls

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._paddle, self._fallen = self.CELLS // 2, 0
        self._row, self._column = 0, self.np_random.integers(self.CELLS)
        return self._picture(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._paddle = int(np.clip(self._paddle + action - 1, 0, self.CELLS - 1))
        self._row += 1
        caught = False
        if self._row == self.CELLS - 1:
            caught = bool(abs(self._paddle - self._column) <= 1)
            self._fallen += 1
            self._row, self._column = 0, self.np_random.integers(self.CELLS)
        return self._picture(), float(caught), self._fallen == self._balls, False, {}

    def _picture(self) -> np.ndarray:
        cells = np.zeros((self.CELLS, self.CELLS, 1), np.float32)
        cells[self._row, self._column], cells[-1, self._paddle] = 1, 0.5
        return cells.repeat(2, axis=0).repeat(2, axis=1)


def door_key() -> gym.Env:
    """MiniGrid's smallest DoorKey, without the mission text."""
    env = gym.make("minigrid:MiniGrid-DoorKey-5x5-v0")
    return gym.wrappers.FilterObservation(env, ["image", "direction"])


def minatar(game: str, max_episode_steps: int = 1000) -> gym.Env:
    """A MinAtar game (Young and Tian 2019): a 10 by 10 boolean grid, a channel for each object."""
    from minatar.gym import BaseEnv

    return gym.wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), max_episode_steps)


def icu_sepsis() -> gym.Env:
    """ICU-Sepsis (Choudhary et al. 2024), a tabular task built from hospital records."""
    return gym.make("icu_sepsis:Sepsis/ICU-Sepsis-v2", params=_sepsis_tables())


@cache
def _sepsis_tables() -> Any:
    from icu_sepsis.utils.io import MDPParameters

    return MDPParameters(Path(str(files("icu_sepsis") / "envs" / "assets")))


def sepsis_value(policy: np.ndarray) -> float:
    """The exact chance of survival under `policy`, (716, 25) probabilities of actions."""
    env: Any = icu_sepsis().unwrapped
    dynamics = env.dynamics
    moves = np.einsum("sa,san->sn", policy, dynamics["tx_mat"])
    rewards = np.einsum("sa,san,san->s", policy, dynamics["tx_mat"], dynamics["r_mat"])
    alive = slice(-3)  # the last three states are terminal
    values = np.linalg.solve(np.eye(len(rewards) - 3) - moves[alive, alive], rewards[alive])
    return float(dynamics["d_0"][alive] @ values)


MAKERS: dict[str, Callable[..., gym.Env]] = {
    "NoisyReturn": NoisyReturn,
    "Catch": Catch,
    "LongCatch": partial(Catch, 20),
    **{
        f"MinAtar/{game}": partial(minatar, game)
        for game in ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
    },
    "DoorKey": door_key,
    "ICU-Sepsis": icu_sepsis,
    **{env.__name__: env for env in late.FixedLength.__subclasses__()},
    "JobShop": scheduling.JobShop,
    "Dispatching": scheduling.Dispatching,
    "LogP": partial(molecules.Molecule, "logp"),
    "QED": partial(molecules.Molecule, "qed"),
    "RNA": molecules.RnaDesign,
    "Minecart": deliveries.Minecart,
    "Bottles": deliveries.bottles,
    "Stocks": trading.Stocks,
    "StocksOpenProfit": partial(trading.Stocks, shows_profit=True),
    "ConnectFour": games.ConnectFour,
    "Hex": games.Hex,
    "DiscountingChain": probes.DiscountingChain,
    "Contest": probes.Contest,
    "Wear": probes.Wear,
    "Loan": probes.Loan,
    "Coating": engineering.Coating,
    "Packing": engineering.Packing,
    "Network": engineering.Network,
}


def make(env_id: str, **options: Any) -> gym.Env:
    """One of `MAKERS`, or a registered environment."""
    return MAKERS[env_id](**options) if env_id in MAKERS else gym.make(env_id, **options)
