"""Backgammon without the cube, and the features that Marom and Rosman's priors speak of."""

from rudder_gym._util.extras import require

require("numba", extra="backgammon")

from rudder_gym.envs.backgammon.env import BackgammonEnv, random_opponent  # noqa: E402
from rudder_gym.envs.backgammon.features import (  # noqa: E402
    FEATURE_NAMES,
    board_features,
    decode_board,
)
from rudder_gym.envs.backgammon.priors import complex_priors, simple_priors  # noqa: E402

__all__ = [
    "FEATURE_NAMES",
    "BackgammonEnv",
    "board_features",
    "complex_priors",
    "decode_board",
    "random_opponent",
    "simple_priors",
]
