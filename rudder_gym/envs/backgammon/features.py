"""Two descriptions of a board: the inputs of a network, and the features that priors speak of."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rudder_gym.envs.backgammon.rules import BAR, CHECKERS, HOME_POINTS, Board

UNITS_PER_PLAYER = 4 * 24 + 2
BOARD_UNITS = 2 * UNITS_PER_PLAYER

FEATURE_NAMES = (
    "dc",
    *(f"{side}_{name}" for name in ("bl", "ipt", "pt", "pr", "iopp") for side in ("p1", "p2")),
)


@njit(cache=True)
def board_features(board: Board) -> tuple[int, ...]:
    """Return the eleven features of Marom and Rosman's Table 1, in the order of `FEATURE_NAMES`.

    `dc`, the degree of contact, counts the pairs of opposing checkers that have yet to pass each
    other, so it is 0 in a pure race. For each player (p1 is row 0): `bl` blots, `ipt` points held
    in the inner board, `pt` points held, `pr` the longest run of held points, and `iopp` opposing
    checkers in that player's inner board or on the bar.
    """
    contact, still_to_pass = 0, int(board[1, BAR])
    for index in range(BAR):
        contact += board[0, index] * still_to_pass
        still_to_pass += board[1, 23 - index]
    contact += board[0, BAR] * still_to_pass
    one, two = _side_features(board, 0), _side_features(board, 1)
    return contact, one[0], two[0], one[1], two[1], one[2], two[2], one[3], two[3], one[4], two[4]


@njit(cache=True)
def _side_features(board: Board, player: int) -> tuple[int, int, int, int, int]:
    blots = inner_points = points = prime = run = intruders = 0
    for index in range(BAR):
        held = int(board[player, index] >= 2)
        blots += int(board[player, index] == 1)
        points += held
        inner_points += held * (index < HOME_POINTS)
        run = (run + 1) * held
        prime = max(prime, run)
    for index in range(BAR - HOME_POINTS, BAR + 1):
        intruders += board[1 - player, index]
    return blots, inner_points, points, prime, intruders


@njit(cache=True, fastmath=True)
def encode_board(board: Board, units: NDArray[np.float32]) -> None:
    """Write TD-Gammon's encoding of `board` into `units[:196]`, 98 units a player.

    A point with n checkers has four units: n >= 1, n >= 2, n >= 3 and max(n - 3, 0) / 2. After the
    24 points come checkers on the bar / 2 and checkers borne off / 15.
    """
    for player in range(2):
        offset = player * UNITS_PER_PLAYER
        borne_off = CHECKERS - board[player, BAR]
        for index in range(BAR):
            checkers = board[player, index]
            borne_off -= checkers
            unit = np.uint32(offset + 4 * index)
            units[unit] = checkers >= 1
            units[unit + 1] = checkers >= 2
            units[unit + 2] = checkers >= 3
            units[unit + 3] = max(checkers - 3, 0) * 0.5
        units[offset + 4 * BAR] = board[player, BAR] * 0.5
        units[offset + 4 * BAR + 1] = borne_off / CHECKERS


@njit(cache=True)
def decode_board(observation: NDArray[np.float32]) -> Board:
    """Return the (2, 25) board that an observation of `Backgammon-v0` shows; the agent is row 0."""
    if observation.ndim != 1 or len(observation) < BOARD_UNITS:
        raise ValueError("expected one observation of Backgammon-v0")
    board = np.empty((2, 25), np.int8)
    for player in range(2):
        units = observation[player * UNITS_PER_PLAYER :]
        for index in range(BAR):
            board[player, index] = units[4 * index : 4 * index + 3].sum() + 2 * units[4 * index + 3]
        board[player, BAR] = 2 * units[4 * BAR]
    return board
