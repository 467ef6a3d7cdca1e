"""Board games against random legal moves. The agent moves first; a win pays 1 and a loss -1."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.envs.natural.scored import Start, Step


class _AgainstRandom(gym.Env):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self._begin()
        return self._board(), {}

    def step(self, action: Any) -> Step:
        outcome = self._move(int(action))
        if outcome is None:
            outcome = self._move(int(self.np_random.choice(np.flatnonzero(self.action_masks()))))
        return self._board(), float(outcome or 0), outcome is not None, False, {}

    def action_masks(self) -> np.ndarray:
        """The legal moves of the side to move."""
        raise NotImplementedError

    def _begin(self) -> None:
        raise NotImplementedError

    def _board(self) -> np.ndarray:
        raise NotImplementedError

    def _move(self, action: int) -> float | None:
        """Make a move. Returns the agent's outcome if that ends the game."""
        raise NotImplementedError


class ConnectFour(_AgainstRandom):
    """PettingZoo's connect four."""

    observation_space, action_space = spaces.Box(0, 1, (6 * 7 * 2,)), spaces.Discrete(7)

    def __init__(self) -> None:
        from pettingzoo.classic.connect_four.connect_four import raw_env

        self._game = raw_env()
        self._agent = self._game.possible_agents[0]

    def action_masks(self) -> np.ndarray:
        return np.array(self._game.observe(self._game.agent_selection)["action_mask"], bool)

    def _begin(self) -> None:
        self._game.reset()

    def _board(self) -> np.ndarray:
        return np.ravel(self._game.observe(self._agent)["observation"]).astype(np.float32)

    def _move(self, action: int) -> float | None:
        self._game.step(action)
        return self._game.rewards[self._agent] if self._game.terminations[self._agent] else None


class Hex(_AgainstRandom):
    """OpenSpiel's Hex, on a 7 by 7 board."""

    def __init__(self) -> None:
        import pyspiel

        self._game = pyspiel.load_game("hex", {"board_size": 7, "plain_obs_tensor": True})
        self.observation_space = spaces.Box(0, 1, (self._game.observation_tensor_size(),))
        self.action_space = spaces.Discrete(self._game.num_distinct_actions())

    def action_masks(self) -> np.ndarray:
        return np.array(self._state.legal_actions_mask(), bool)

    def _begin(self) -> None:
        self._state = self._game.new_initial_state()

    def _board(self) -> np.ndarray:
        return np.array(self._state.observation_tensor(0), np.float32)

    def _move(self, action: int) -> float | None:
        self._state.apply_action(action)
        return self._state.returns()[0] if self._state.is_terminal() else None
