"""Backgammon against an opponent, as a Gymnasium environment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym.envs.backgammon import rules
from rudder_gym.envs.backgammon.features import BOARD_UNITS, encode_board
from rudder_gym.envs.backgammon.rules import BAR, CHECKERS, Board

Opponent = Callable[[Board, Board, tuple[int, int], np.random.Generator], int]
"""(plays, board, dice, rng) -> the index of one of `plays` (N, 2, 25). It sees itself in row 0."""

_SOURCES = BAR + 1


def random_opponent(
    plays: Board, board: Board, dice: tuple[int, int], rng: np.random.Generator
) -> int:
    """Choose any of the legal plays."""
    return int(rng.integers(len(plays)))


class Afterstate(NamedTuple):
    """One way to finish the turn: the `actions` to take in order, and the `board` (2, 25) after."""

    actions: tuple[int, ...]
    board: Board


class BackgammonEnv(gym.Env[np.ndarray, int]):
    """One game of backgammon without the cube. A step moves one checker.

    ## Description
    The agent is row 0 of `board`; see `rules` for the layout. When its dice are used up the
    opponent plays, and turns in which the agent cannot move are skipped.

    ## Action Space
    `Discrete(50)`: actions 0 to 24 move a checker from that index (24 is the bar) by the higher
    remaining die, and 25 to 49 by the lower. `action_masks()` tells the legal ones. An illegal
    action is replaced by the first legal one, and `info["illegal_action"]` says so.

    ## Observation Space
    202 float32: TD-Gammon's 196 board units, then how often each die value is left to play, / 4.

    ## Rewards
    On the last step 1, 2 (gammon) or 3 (backgammon), negative for a loss. Otherwise 0.

    ## Episode End
    `terminated` when a player has borne off all checkers.

    ## Arguments
    `opponent(plays, board, dice, rng)` returns the index of its choice among `plays`, seeing
    itself in row 0; by default it plays at random. `render_mode` is None or "ansi".
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012

    def __init__(
        self, opponent: Opponent = random_opponent, render_mode: str | None = None
    ) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f"render_mode must be None or 'ansi', got {render_mode!r}")
        self.observation_space = spaces.Box(0, CHECKERS / 2, (BOARD_UNITS + 6,), np.float32)
        self.action_space = spaces.Discrete(2 * _SOURCES)  # type: ignore[assignment]
        self.opponent, self.render_mode = opponent, render_mode
        self.board = rules.opening_board()
        self.dice: tuple[int, ...] = ()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.board = rules.opening_board()
        ours, theirs = rules.roll(self.np_random, True)
        self.dice = _to_play(ours, theirs)
        if theirs > ours:
            self._opponent_plays((theirs, ours))
            self.dice = _to_play(*rules.roll(self.np_random, False))
        self._play_until_agent_can()
        return self._observe(), {"illegal_action": False, "is_success": False}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in range(2 * _SOURCES):
            raise ValueError(f"action {action!r} is outside the space {self.action_space}")
        legal = self.action_masks()
        if not legal.any():
            raise gym.error.ResetNeeded("no game is under way; call reset()")
        info: dict[str, Any] = {"illegal_action": not legal[action]}
        chosen = int(action if legal[action] else legal.argmax())
        self.board, self.dice = _after_move(self.board, self.dice, chosen)
        self._play_until_agent_can()
        points = self._points()
        info["is_success"] = points > 0
        return self._observe(), float(points), points != 0, False, info

    def action_masks(self) -> np.ndarray:
        """Which actions are legal now, shape (50,)."""
        return _legal(self.board, self.dice)

    def afterstates(self) -> list[Afterstate]:
        """Each distinct board that the rest of this turn can lead to, before the opponent rolls."""
        found: dict[bytes, Afterstate] = {}
        level: dict[Any, Any] = {None: (self.board, self.dice, ())}
        while level:
            current, level = level, {}
            for board, dice, actions in current.values():
                legal = np.flatnonzero(_legal(board, dice)).tolist()
                if not legal:
                    found.setdefault(board.tobytes(), Afterstate(actions, board.copy()))
                for action in legal:
                    after, left = _after_move(board, dice, action)
                    level.setdefault((after.tobytes(), left), (after, left, (*actions, action)))
        return list(found.values())

    def render(self) -> Any:
        """The points as the agent (X) counts them, moving from 24 to 1; the opponent is O."""
        if self.render_mode is None:
            return None
        counts = self.board[0, :BAR] - self.board[1, BAR - 1 :: -1]
        lines = []
        for half in (range(12, 24), range(11, -1, -1)):
            cells = [
                f"{abs(counts[i])}{'XO'[int(counts[i] < 0)]}" if counts[i] else "." for i in half
            ]
            lines += ["".join(f"{i + 1:>4}" for i in half), "".join(f"{c:>4}" for c in cells)]
        bar, off = self.board[:, BAR], CHECKERS - self.board.sum(axis=1)
        lines.append(f"bar {bar[0]}X {bar[1]}O  off {off[0]}X {off[1]}O  dice {list(self.dice)}")
        return "\n".join(lines) + "\n"

    def _play_until_agent_can(self) -> None:
        while not self._points() and not self.action_masks().any():
            self._opponent_plays(rules.roll(self.np_random, False))
            self.dice = _to_play(*rules.roll(self.np_random, False))
        if self._points():
            self.dice = ()

    def _opponent_plays(self, dice: tuple[int, int]) -> None:
        seen = self.board[::-1].copy()
        plays = rules.legal_plays(seen, 0, *dice)
        choice = self.opponent(plays.copy(), seen, dice, self.np_random)
        if not isinstance(choice, int | np.integer) or not 0 <= choice < len(plays):
            raise ValueError(
                f"the opponent chose {choice!r}, not one of {len(plays)} plays' indices"
            )
        self.board = plays[choice, ::-1].copy()

    def _points(self) -> int:
        return int(rules.points_won(self.board, 0) - rules.points_won(self.board, 1))

    def _observe(self) -> np.ndarray:
        observation = np.zeros(BOARD_UNITS + 6, np.float32)
        encode_board(self.board, observation)
        for die in self.dice:
            observation[BOARD_UNITS + die - 1] += 0.25
        return observation


def _to_play(first: int, second: int) -> tuple[int, ...]:
    """The moves that a roll gives, highest first."""
    return (first,) * 4 if first == second else (max(first, second), min(first, second))


def _legal(board: Board, dice: tuple[int, ...]) -> np.ndarray:
    high, low = (dice[0], 0 if dice[-1] == dice[0] else dice[-1]) if dice else (0, 0)
    return rules.legal_moves(board, 0, high, low).ravel()


def _after_move(board: Board, dice: tuple[int, ...], action: int) -> tuple[Board, tuple[int, ...]]:
    uses_lower, source = divmod(action, _SOURCES)
    board = board.copy()
    rules.move_checker(board, 0, source, dice[-uses_lower])
    return board, dice[:-1] if uses_lower else dice[1:]
