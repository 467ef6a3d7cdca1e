"""The whole pictures of an episode, compressed if they are to be kept."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from rudder_gym.data.pictures import as_planes

_CHUNK_NUMBERS = 2**21
_MAX_CHUNK_STEPS = 512
"""To bound memory, frames are read in chunks of up to 2^21 pixel values and 512 steps."""


def pack(planes: np.ndarray) -> bytes:
    """One picture, compressed without loss."""
    return zlib.compress(planes.tobytes(), 1)


class Frames:
    """T+1 pictures of one `shape`: height, width and channels.

    Args:
        pictures: An array, or a list of what `pack` makes of each.
        shape: Of one picture.
        dtype: Of its values.

    Attributes:
        derived: A cache of results computed from them, which refits reuse.
        start: Their first step, if they are a segment of a `whole` episode's.
    """

    def __init__(self, pictures: Any, shape: Iterable[int], dtype: Any) -> None:
        self._pictures, self.shape, self.dtype = pictures, tuple(shape), np.dtype(dtype)
        self.derived: dict[str, Any] = {}
        self.start = 0
        self._whole: Frames | None = None

    @classmethod
    def of(cls, pictures: np.ndarray) -> Frames:
        """The frames of an observation entry (T+1, ...), whatever the order of its axes."""
        planes = as_planes(pictures)
        return cls(planes, planes.shape[1:], planes.dtype)

    def __len__(self) -> int:
        return len(self._pictures)

    @property
    def whole(self) -> Frames:
        """The frames of which these are a segment, or else these."""
        return self._whole or self

    @property
    def is_packed(self) -> bool:
        """Whether they are compressed, and not a view of an episode's observations."""
        return isinstance(self._pictures, list)

    @property
    def nbytes(self) -> int:
        """The memory that they take beside the episode's observations, with what is derived."""
        own = sum(map(len, self._pictures)) if self.is_packed else 0
        return own + sum(getattr(value, "nbytes", 0) for value in self.derived.values())

    def packed(self) -> Frames:
        """The same frames, compressed."""
        return Frames(list(map(pack, self.take(np.arange(len(self))))), self.shape, self.dtype)

    def between(self, start: int, stop: int) -> Frames:
        """The frames of the steps from `start` up to `stop`."""
        segment = Frames(self._pictures[start : stop + 1], self.shape, self.dtype)
        segment._whole, segment.start = self.whole, self.start + start
        return segment

    def take(self, times: np.ndarray) -> np.ndarray:
        """The pictures at `times` (N,), as an array (N, height, width, channels)."""
        if not self.is_packed:
            return self._pictures[times]
        size = math.prod(self.shape) * self.dtype.itemsize
        data = b"".join(zlib.decompressobj().decompress(self._pictures[t], size) for t in times)
        return np.frombuffer(data, self.dtype).reshape(len(times), *self.shape)

    def chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        """The pictures of a few steps at a time, with the first step's index. Ends overlap."""
        steps = int(np.clip(_CHUNK_NUMBERS // math.prod(self.shape), 1, _MAX_CHUNK_STEPS))
        for start in range(0, len(self) - 1, steps):
            yield start, self.take(np.arange(start, min(start + steps + 1, len(self))))

    def to_state(self) -> dict[str, Any]:
        """Packed frames as plain values and arrays."""
        data = np.frombuffer(b"".join(self._pictures), np.uint8)
        sizes = np.array(list(map(len, self._pictures)))
        return {"data": data, "sizes": sizes, "shape": self.shape, "dtype": self.dtype.str}

    @classmethod
    def from_state(cls, state: dict[str, Any], count: int) -> Frames:
        """The inverse of `to_state`, for `count` pictures."""
        if len(state["sizes"]) != count:
            raise ValueError(f"an episode of {count} observations has {len(state['sizes'])} frames")
        edges = pairwise([0, *np.cumsum(state["sizes"])])
        return cls([state["data"][a:b].tobytes() for a, b in edges], state["shape"], state["dtype"])
