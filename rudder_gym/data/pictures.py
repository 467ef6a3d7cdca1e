"""Recognising pictures among observation entries, finding their axes, and pooling them down."""

import math
from functools import cache
from itertools import pairwise

import gymnasium as gym
import numpy as np
from gymnasium import spaces

POOLED_SIDE = 8
"""Pictures are average-pooled to at most this many rows and columns."""
MAX_PIXELS = 256 * 256
"""Larger pictures are subsampled before their events are counted."""
_MIN_GRID_SIDE = 5
"""A bounded array with at least this many rows and columns may be a small picture."""
_POOLED_AT_ONCE = 16
_POOLED_NUMBERS = 2**16
"""Over 2^16 values are pooled 16 pictures at a time, so that their float64 copy fits the cache."""


def is_picture(space: gym.Space) -> bool:
    """Whether `space` is a Box at least 8 by 8 with channels or bytes, or at least 32 by 32."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2:
        return False
    side = min(space.shape[axis] for axis in _spatial_axes(space.shape))
    return side >= (POOLED_SIDE if len(space.shape) > 2 or space.dtype == np.uint8 else 32)


def is_grid(space: gym.Space) -> bool:
    """Whether `space` is a picture, or may be a small one: at least 5 by 5, with bounded values."""
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) < 2:
        return False
    is_bounded = isinstance(space, spaces.MultiBinary) or space.is_bounded()
    side = max(map(min, pairwise(space.shape)))
    return is_picture(space) or (is_bounded and side >= _MIN_GRID_SIDE)


@cache
def pooled_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that `pool` gives one picture of shape `shape`."""
    axes = _spatial_axes(shape)
    return tuple(min(n, POOLED_SIDE) if axis in axes else n for axis, n in enumerate(shape))


def pool(pictures: np.ndarray) -> np.ndarray:
    """Average pictures, shape (N, ...), down to 8 by 8 pixels, keeping channels and dtype."""
    if len(pictures) > _POOLED_AT_ONCE and pictures.size > _POOLED_NUMBERS:
        parts = np.split(pictures, range(_POOLED_AT_ONCE, len(pictures), _POOLED_AT_ONCE))
        return np.concatenate(list(map(pool, parts)))
    rows, columns = (1 + axis for axis in _spatial_axes(pictures.shape[1:]))
    height, width = pictures.shape[rows], pictures.shape[columns]
    with np.errstate(invalid="ignore"):  # infinite pixels become NaN, which a reader refuses
        sums = _blocks(height) @ pictures.reshape(-1, height, math.prod(pictures.shape[columns:]))
        sums = _blocks(width) @ sums.reshape(len(sums), sums.shape[1], width, -1)
    means = sums / np.outer(_blocks(height).sum(axis=1), _blocks(width).sum(axis=1))[..., None]
    means = means.reshape(len(pictures), *pooled_shape(pictures.shape[1:]))
    return (means if pictures.dtype.kind == "f" else means.round()).astype(pictures.dtype)


@cache
def _blocks(size: int) -> np.ndarray:
    """(blocks, size), with a 1 where a row or column is in a block."""
    count = min(size, POOLED_SIDE)
    edges = np.arange(count + 1) * size // count
    return np.eye(count).repeat(np.diff(edges), axis=1)


def as_planes(pictures: np.ndarray) -> np.ndarray:
    """Pictures (N, ...) as (N, height, width, channels), with a stack's frames as more channels.

    Of a picture past `MAX_PIXELS`, evenly spaced rows and columns are taken.
    """
    axes, stride = _order_and_stride(pictures.shape[1:])
    moved = pictures.transpose(axes)[:, ::stride, ::stride]
    return moved.reshape(*moved.shape[:3], -1)


@cache
def _order_and_stride(shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    sides = [(min(pair), pair[0] == pair[1]) for pair in pairwise(shape)]
    first = 1 + sides.index(max(sides))
    axes = (0, first, first + 1, *range(1, first), *range(first + 2, 1 + len(shape)))
    return axes, math.ceil(math.sqrt(shape[first - 1] * shape[first] / MAX_PIXELS))


def planes_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The height, width and channels that `as_planes` gives one picture of shape `shape`."""
    return as_planes(np.empty((1, *shape), bool)).shape[1:]


@cache
def _spatial_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Height and width are the largest neighbouring pair, wherever the channels are."""
    if len(shape) < 2:
        return ()
    first = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
    return first, first + 1
