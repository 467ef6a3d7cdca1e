"""Recognising pictures among observation entries, and pooling them down."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

POOLED_SIDE = 8


def is_picture(space: gym.Space) -> bool:
    """Whether `space` is a Box at least 8 by 8 with channels or bytes, or at least 32 by 32."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2:
        return False
    side = min(space.shape[axis] for axis in _spatial_axes(space.shape))
    return side >= (POOLED_SIDE if len(space.shape) > 2 or space.dtype == np.uint8 else 32)


def pooled_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that `pool` gives one picture of shape `shape`."""
    axes = _spatial_axes(shape)
    return tuple(min(n, POOLED_SIDE) if axis in axes else n for axis, n in enumerate(shape))


def pool(pictures: np.ndarray) -> np.ndarray:
    """Average pictures, shape (N, ...), over 8 by 8 blocks, keeping channels and dtype."""
    sums, cells = pictures, np.ones((1,) * pictures.ndim)
    for axis in (1 + spatial for spatial in _spatial_axes(pictures.shape[1:])):
        size = pictures.shape[axis]
        edges = np.arange(min(size, POOLED_SIDE) + 1) * size // min(size, POOLED_SIDE)
        sums = np.add.reduceat(sums, edges[:-1], axis, dtype=float)
        cells = cells * np.diff(edges).reshape(-1, *[1] * (pictures.ndim - 1 - axis))
    means = sums / cells
    return (means if pictures.dtype.kind == "f" else means.round()).astype(pictures.dtype)


def _spatial_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Height and width are the largest neighbouring pair, wherever the channels are."""
    if len(shape) < 2:
        return ()
    first = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
    return first, first + 1
