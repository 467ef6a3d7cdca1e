"""Matches against pubeval and gnubg. Both come from gnubg-nn, which the library never imports."""

from collections.abc import Callable, Iterable

import gnubg_nn
import numpy as np
from numpy.typing import NDArray

from rudder_gym.envs.backgammon.rules import (
    Board,
    move_checker,
    opening_board,
    points_won,
    roll,
)

Player = Callable[[Board, int, tuple[int, int]], Board]
"""(board, player, dice) -> the board after that player's play."""


def gnubg_board(board: Board, player: int) -> list[list[int]]:
    """Return `board` as gnubg-nn wants it, with the player to move in the second row."""
    return [board[1 - player].tolist(), board[player].tolist()]


def _after(board: Board, player: int, moves: Iterable[tuple[int, int]]) -> Board:
    board = board.copy()
    for source, target in moves:
        move_checker(board, player, source, source - target)
    return board


def pubeval(board: Board, player: int, dice: tuple[int, int]) -> Board:
    """Play as Tesauro's public linear evaluator does."""
    indices = gnubg_nn.pub_best_move(gnubg_board(board, player), *dice)
    moves = zip(indices[::2], indices[1::2], strict=True)
    return _after(board, player, (move for move in moves if move[0] >= 0))


def gnubg(board: Board, player: int, dice: tuple[int, int]) -> Board:
    """Play as gnubg's networks do without look-ahead (0-ply)."""
    moves = gnubg_nn.best_move(gnubg_board(board, player), *dice, 0)
    return _after(board, player, ((source - 1, target - 1) for source, target in moves))


def match(ours: Player, theirs: Player, games: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return the points won by `ours` in each game, from -3 to 3. Sides alternate."""
    points = np.zeros(games, np.int64)
    for game in range(games):
        board, dice = opening_board(), roll(rng, True)
        player = int(dice[1] > dice[0])
        while points[game] == 0:
            our_turn = player == game % 2
            board = (ours if our_turn else theirs)(board, player, dice)
            points[game] = points_won(board, player) * (1 if our_turn else -1)
            player, dice = 1 - player, roll(rng, False)
    return points
