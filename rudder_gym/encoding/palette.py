"""From pixels to colours: a few discrete values, at the coarseness that the pictures call for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rudder_gym.data.frames import Frames

_LEVELS = 32
"""The most levels in the range of a channel. An offset of up to half the range is added."""
_BASE = 3 * _LEVELS // 2 + 1
_ENOUGH_COLOURS = 32
"""A sample with more colours than this is shaded or blurred, and gets coarser levels."""
_NOISE_WIDTHS = 8.0
"""A level is at least this many times a pixel's median change, so that noise stays inside it."""
_SAMPLED_STEPS = 6
NO_COLOUR = 2**18 - 1


class PixelStatistics(NamedTuple):
    """What a few steps of one episode show of how its pictures are drawn.

    Attributes:
        low: The lowest value.
        high: The highest value.
        channels: How many of the last channels are new on each step. The others are a stack.
        block: The side of the squares in which all pixels are equal, or 0 if nothing is drawn.
        step: The finest levels that leave few colours and no noise.
    """

    low: float
    high: float
    channels: int
    block: int
    step: float

    @classmethod
    def of(cls, frames: Frames) -> PixelStatistics:
        """The survey of the episode that `frames` are of. It is kept with them."""
        frames = frames.whole
        if "survey" not in frames.derived:
            frames.derived["survey"] = cls._take(frames)
        return frames.derived["survey"]

    @classmethod
    def _take(cls, frames: Frames) -> PixelStatistics:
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
        noise = _NOISE_WIDTHS * float(np.median(np.abs(after - before)))
        survey = cls(low, high, channels, block, noise and _power_of_two(noise))
        while True:
            palette = Palette.of([survey._replace(block=1)])
            colours = np.count_nonzero(np.bincount(palette.colours(after).ravel()))
            if colours <= _ENOUGH_COLOURS or 2 * palette.step >= high - low:
                return survey._replace(step=palette.step if high > low else 0.0)
            survey = survey._replace(step=2 * palette.step)


class Palette(NamedTuple):
    """Gives each pixel a colour, or one in each channel if it does not have three.

    Its numbers are round, so that it seldom changes as episodes come and go.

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
    def of(cls, surveys: Sequence[PixelStatistics]) -> Palette:
        """The palette for the episodes of which these are the `surveys`."""
        lows, highs, channels, blocks, steps = zip(*surveys, strict=True)
        width = _power_of_two(max(highs) - min(lows) or 1.0)
        step = float(np.clip(np.quantile(steps, 0.5, method="higher"), width / _LEVELS, width / 2))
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
