"""Tables 2 and 3 of Marom and Rosman's supplement as beliefs, with the agent as player 1.

They judge the position that a step leads to: an observation of `Backgammon-v0`, or a board.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from rudder_gym.envs.backgammon import tables
from rudder_gym.envs.backgammon.features import FEATURE_NAMES, board_features, decode_board
from rudder_gym.shaping.beliefs import Belief

_OUTPUT_SIGNS = np.array([1.0, 1.0, -1.0, -1.0])


def simple_priors(*, vector: bool = False) -> list[Belief]:
    """Table 2's eight beliefs. With `vector`, a mean c is [c, c, -c, -c], for a `BeliefRule`."""
    return [
        Belief(
            _Exceeds(row.feature, row.above),
            _mean(row.mean, vector),
            tables.PSEUDO_COUNT,
            name=f"{row.feature}>{row.above}",
        )
        for row in tables.SIMPLE
    ]


def complex_priors(*, vector: bool = False) -> list[Belief]:
    """Table 3's eight families of beliefs. `vector` is as in `simple_priors`."""
    return [
        Belief(
            _Exceeds(row.requires, 0),
            {value: _mean(mean, vector) for value, mean in enumerate(row.means)},
            tables.PSEUDO_COUNT,
            name=row.feature,
            index=_Value(row.feature),
        )
        for row in tables.COMPLEX
    ]


# Classes and not closures, so that a wrapped env can be pickled.
@dataclass(frozen=True)
class _Value:
    feature: str

    def __call__(self, observation: Any, action: Any, following: np.ndarray) -> int:
        return _features(following)[self.feature]


@dataclass(frozen=True)
class _Exceeds:
    feature: str
    above: int

    def __call__(self, observation: Any, action: Any, following: np.ndarray) -> bool:
        features = _features(following)
        return features["dc"] > 0 and features[self.feature] > self.above


def _mean(mean: float, vector: bool) -> Any:
    return mean * _OUTPUT_SIGNS if vector else mean


def _features(position: np.ndarray) -> dict[str, int]:
    board = position if position.ndim == 2 else decode_board(position)
    return _features_of_bytes(board.astype(np.int8).tobytes())


@lru_cache(maxsize=1)  # every belief asks about the same board
def _features_of_bytes(cells: bytes) -> dict[str, int]:
    board = np.frombuffer(cells, np.int8).reshape(2, -1).copy()
    return dict(zip(FEATURE_NAMES, board_features(board), strict=True))
