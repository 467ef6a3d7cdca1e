"""Colour quantisation, with a step size and a pixel size that are estimated from the pictures."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rudder_gym.data.frames import Frames

_MAX_LEVELS = 32
"""A channel's range is quantised into at most this many levels."""
_BASE = 3 * _MAX_LEVELS // 2 + 1
"""The radix of colour codes. Rounding `Palette.low` down adds up to half of the range."""
_MAX_COLOURS = 32
"""A sample with more colours than this is shaded or blurred, and gets coarser levels."""
_NOISE_RATIO = 8.0
"""The quantisation step is at least 8 times a pixel's median change, to absorb noise."""
_SAMPLED_STEPS = 6
"""Statistics are taken on this many evenly spaced steps of an episode."""
NO_COLOUR = 2**18 - 1
"""The code of a channel at level 0, where each channel is a layer of its own."""


class PixelStatistics(NamedTuple):
    """How an episode's pictures are drawn, estimated from a few steps.

    Attributes:
        low: The lowest value.
        high: The highest value.
        channels: How many of the last channels are new on each step. The rest are older frames.
        block: The side of the squares in which all pixels are equal, or 0 if nothing is drawn.
        step: The smallest quantisation step that absorbs noise and leaves at most 32 colours.
    """

    low: float
    high: float
    channels: int
    block: int
    step: float

    @classmethod
    def of(cls, frames: Frames) -> PixelStatistics:
        """The statistics of the whole episode that `frames` belong to, cached in its frames."""
        frames = frames.whole
        if "statistics" not in frames.derived:
            frames.derived["statistics"] = cls._compute(frames)
        return frames.derived["statistics"]

    @classmethod
    def _compute(cls, frames: Frames) -> PixelStatistics:
        times = np.unique(np.linspace(0, len(frames) - 2, _SAMPLED_STEPS).astype(int))
        before, after = (_finite(frames.take(times + ahead)) for ahead in (0, 1))
        channels = _new_channels(before, after)
        before, after = before[..., -channels:], after[..., -channels:]
        both = np.concatenate([before, after])
        low, high = float(both.min()), float(both.max())
        rows = (both[:, 1:] != both[:, :-1]).any(axis=0).reshape(both.shape[1] - 1, -1).any(axis=1)
        columns = (both[:, :, 1:] != both[:, :, :-1]).any(axis=(0, 1)).any(axis=1)
        block = int(np.gcd.reduce(np.append(np.flatnonzero(rows), np.flatnonzero(columns)) + 1))
        # Every third pixel is enough for a median and a count of common colours.
        before, after = (part[:, ::3, ::3].astype(np.float32) for part in (before, after))
        noise = _NOISE_RATIO * float(np.median(np.abs(after - before)))
        statistics = cls(low, high, channels, block, noise and _power_of_two(noise))
        while True:
            palette = Palette.of([statistics._replace(block=1)])
            colours = np.count_nonzero(np.bincount(palette.colours(after).ravel()))
            if colours <= _MAX_COLOURS or 2 * palette.step >= high - low:
                return statistics._replace(step=palette.step if high > low else 0.0)
            statistics = statistics._replace(step=2 * palette.step)


class Palette(NamedTuple):
    """Gives each pixel a colour, or one in each channel if it does not have three.

    Its range and step are powers of two, so that it seldom changes as episodes come and go.

    Attributes:
        low: The value of level 0.
        step: The difference between two levels.
        channels: How many of the last channels are read.
        block: One pixel is read in each square of this side.
        is_rgb: Whether the channels make one colour together.
    """

    low: float
    step: float
    channels: int
    block: int
    is_rgb: bool

    @classmethod
    def of(cls, statistics: Sequence[PixelStatistics]) -> Palette:
        """The palette for episodes with these `statistics`."""
        lows, highs, channels, blocks, steps = zip(*statistics, strict=True)
        width = _power_of_two(max(highs) - min(lows) or 1.0)
        median_step = np.quantile(steps, 0.5, method="higher")
        step = float(np.clip(median_step, width / _MAX_LEVELS, width / 2))
        low = float(np.floor(2 * min(lows) / width) * width / 2)
        return cls(low, step, max(channels), int(np.gcd.reduce(blocks)) or 1, max(channels) == 3)

    def colours(self, planes: np.ndarray) -> np.ndarray:
        """Pictures (N, H, W, C) as colours (L, N, H / block, W / block), in L layers."""
        channels = planes[:, :: self.block, :: self.block, -self.channels :].transpose(3, 0, 1, 2)
        if planes.dtype.itemsize == 1:
            levels = _byte_levels(self, planes.dtype).take(channels.view(np.uint8))
        else:
            levels = self._levels(channels)
        if self.is_rgb:
            return ((levels[0] * _BASE + levels[1]) * _BASE + levels[2])[None]
        if self.channels == 1:
            return levels
        firsts = np.arange(self.channels, dtype=np.int32)[:, None, None, None] * _BASE
        return np.where(levels > 0, levels + firsts, NO_COLOUR)

    def name(self, colour: int) -> str:
        """A colour for people to read, by the values at the middle of its levels."""
        if self.is_rgb:
            levels = np.array(np.unravel_index(colour, (_BASE,) * 3))
            return f"colour ({', '.join(f'{v:.3g}' for v in self.low + self.step * levels)})"
        channel, level = divmod(colour, _BASE)
        value = self.low + self.step * level
        if self.channels == 1:
            return f"shade {value:.3g}"
        return f"channel {channel}" + (f" at {value:.3g}" if value != 1 else "")

    def _levels(self, values: np.ndarray) -> np.ndarray:
        levels = np.rint((_finite(values).astype(np.float64) - self.low) / self.step)
        return np.clip(levels, 0, _BASE - 1).astype(np.int32)


@lru_cache(maxsize=16)
def _byte_levels(palette: Palette, dtype: np.dtype) -> np.ndarray:
    return palette._levels(np.arange(256).astype(dtype))


def _finite(values: np.ndarray) -> np.ndarray:
    """Depth pictures have NaN or infinity where nothing is seen."""
    return np.nan_to_num(values, posinf=0, neginf=0) if values.dtype.kind == "f" else values


def _new_channels(before: np.ndarray, after: np.ndarray) -> int:
    """The fewest channels by which each picture of `before` is shifted to give that of `after`."""
    count = before.shape[-1]
    shifts = (shift for shift in range(1, count) if count % shift == 0)
    return next((s for s in shifts if np.array_equal(before[..., s:], after[..., :-s])), count)


def _power_of_two(value: float) -> float:
    return float(2.0 ** np.ceil(np.log2(value)))
