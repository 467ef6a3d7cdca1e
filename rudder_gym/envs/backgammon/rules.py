"""The rules of backgammon without the doubling cube, compiled with numba.

A board is an int8 array of shape (2, 25), one row a player. Each player counts from their own
side: `board[player, i]` holds their checkers on their point `i + 1`, and `board[player, 24]` those
on the bar. So checkers move towards index 0, and index `i` is the opponent's index `23 - i`.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Board = NDArray[np.int8]

BAR = 24
CHECKERS = 15
HOME_POINTS = 6
# Positions after 0 to 4 moves of a double, when all 15 checkers stand apart.
_MAX_POSITIONS = 1 + 15 + 120 + 680 + 3060


@njit(cache=True)
def opening_board() -> Board:
    """Return the starting position, shape (2, 25)."""
    board = np.zeros((2, 25), np.int8)
    for index, checkers in ((5, 5), (7, 3), (12, 5), (23, 2)):
        board[0, index] = board[1, index] = checkers
    return board


@njit(cache=True)
def roll(rng: np.random.Generator, opening: bool) -> tuple[int, int]:
    """Return two dice. The opening roll is never a double: each player throws one of its dice."""
    while True:
        first, second = divmod(int(rng.random() * 36), 6)
        if first != second or not opening:
            return first + 1, second + 1


@njit(cache=True, inline="always")
def rearmost(board: Board, player: int) -> int:
    """Return the highest index that holds a checker of `player`, or -1 if all are borne off."""
    index = BAR
    while index >= 0 and board[player, index] == 0:
        index -= 1
    return index


@njit(cache=True, inline="always")
def _can_move(board: Board, player: int, source: int, die: int, rear: int) -> bool:
    if board[player, source] == 0 or (rear == BAR and source != BAR):
        return False
    target = source - die
    if target >= 0:
        return board[1 - player, 23 - target] < 2
    return rear < HOME_POINTS and (target == -1 or source == rear)


@njit(cache=True, inline="always")
def move_checker(board: Board, player: int, source: int, die: int) -> None:
    """Move one checker in place, hitting or bearing off as it lands. The move must be legal."""
    board[player, source] -= 1
    target = source - die
    if target >= 0:
        board[player, target] += 1
        board[1 - player, BAR] += board[1 - player, 23 - target]
        board[1 - player, 23 - target] = 0


@njit(cache=True)
def _extend(
    pool: Board, ceilings: Board, parents: tuple[int, int], size: int, player: int, die: int
) -> int:
    """Append every position one move on from `pool[start:stop]`; return the pool's new size."""
    for parent in range(*parents):
        board = pool[parent]
        rear = rearmost(board, player)
        for source in range(min(rear, ceilings[parent]), -1, -1):
            if _can_move(board, player, source, die, rear):
                for side in range(2):
                    for index in range(25):
                        pool[size, side, index] = board[side, index]
                move_checker(pool[size], player, source, die)
                ceilings[size] = source
                size += 1
    return size


@njit(cache=True)
def _distinct(boards: Board) -> Board:
    cells = boards.reshape(len(boards), 50)
    keep = np.ones(len(boards), np.bool_)
    for later in range(len(boards)):
        for earlier in range(later):
            cell = 0
            while cell < 50 and cells[earlier, cell] == cells[later, cell]:
                cell += 1
            if cell == 50:
                keep[later] = False
                break
    return boards[keep]


@njit(cache=True)
def legal_plays(board: Board, player: int, first_die: int, second_die: int) -> Board:
    """Return the distinct boards that `player` can reach with a roll, shape (plays, 2, 25).

    A play uses as many dice as possible, and the higher die if either but not both can be used.
    A player who cannot move has one play, the unchanged board.
    """
    pool = np.empty((_MAX_POSITIONS, 2, 25), np.int8)
    ceilings = np.empty(_MAX_POSITIONS, np.int8)
    for side in range(2):
        for index in range(25):
            pool[0, side, index] = board[side, index]
    ceilings[0] = BAR
    high, low = max(first_die, second_die), min(first_die, second_die)
    start, stop = 0, 1
    if high == low:
        # Moving from back to front reaches each position exactly once.
        for _ in range(4):
            size = _extend(pool, ceilings, (start, stop), stop, player, high)
            if size == stop:
                break
            start, stop = stop, size
        return pool[start:stop].copy()

    after_high = _extend(pool, ceilings, (start, stop), stop, player, high)
    after_low = _extend(pool, ceilings, (start, stop), after_high, player, low)
    ceilings[:after_low] = BAR
    size = _extend(pool, ceilings, (stop, after_high), after_low, player, low)
    size = _extend(pool, ceilings, (after_high, after_low), size, player, high)
    if size > after_low:
        return _distinct(pool[after_low:size])
    if after_high > stop:
        return pool[stop:after_high].copy()
    if after_low > after_high:
        return pool[after_high:after_low].copy()
    return pool[:1].copy()


@njit(cache=True)
def _has_move(board: Board, player: int, die: int) -> bool:
    rear = rearmost(board, player)
    for source in range(rear + 1):  # noqa: SIM110  (numba has no generator expressions)
        if _can_move(board, player, source, die, rear):
            return True
    return False


@njit(cache=True)
def legal_moves(board: Board, player: int, high: int, low: int) -> NDArray[np.bool_]:
    """Return the single moves that begin a legal play: shape (2, 25), by die and source index.

    Row 0 is for the die `high` and row 1 for `low`. Pass `low=0` if only one value is left to play,
    as in a double, where the order of moves never changes how many can be made.
    """
    possible = np.zeros((2, 25), np.bool_)
    uses_both = np.zeros((2, 25), np.bool_)
    rear = rearmost(board, player)
    for row, (die, other) in enumerate(((high, low), (low, high))):
        for source in range(rear + 1):
            if die and _can_move(board, player, source, die, rear):
                possible[row, source] = True
                after = board.copy()
                move_checker(after, player, source, die)
                uses_both[row, source] = other > 0 and _has_move(after, player, other)
    if uses_both.any():
        return uses_both
    if possible[0].any():
        possible[1] = False
    return possible


@njit(cache=True)
def points_won(board: Board, player: int) -> int:
    """Return what `player` has won: 0 (nothing yet), 1, 2 (gammon) or 3 (backgammon)."""
    if rearmost(board, player) >= 0:
        return 0
    if board[1 - player].sum() < CHECKERS:
        return 1
    return 3 if rearmost(board, 1 - player) >= BAR - HOME_POINTS else 2
