"""Counts every event of an episode at once, with a bit for each colour."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from rudder_gym.data.frames import Frames
from rudder_gym.encoding import events
from rudder_gym.encoding.events import BANDS, Event
from rudder_gym.encoding.palette import NO_COLOUR, Palette

_MAX_COLOURS = 64
"""One bit of a uint64 each. If a chunk of frames has more colours, the rarest are ignored."""
_MIN_SIDE = 7
"""The grid is halved for each further scale, while its longer side keeps this many cells."""
_MAX_PAIRED_CELLS = 1200
"""Events of two colours are counted only on grids of up to this many cells, for speed."""


@dataclass(frozen=True, eq=False)
class EventCounts:
    """The events of an episode, as a sparse matrix (steps, events) in CSC format.

    Attributes:
        keys: (U,) the events' keys, sorted.
        edges: (U + 1,) where each event's entries start.
        times: (E,) the step of each entry.
        counts: (E,) its count.
        length: The number of steps.
    """

    keys: np.ndarray
    edges: np.ndarray
    times: np.ndarray
    counts: np.ndarray
    length: int

    @classmethod
    def of(cls, frames: Frames, palette: Palette) -> EventCounts:
        """Count the events in `frames`. The result is cached in them until the palette changes."""
        if frames.derived.get("palette") != palette:
            if frames.whole is frames:
                counts = cls._compute(frames, palette)
            else:
                counts = cls.of(frames.whole, palette)._between(frames.start, len(frames) - 1)
            frames.derived.update(palette=palette, counts=counts)
        return frames.derived["counts"]

    @staticmethod
    def is_cached(frames: Frames, palette: Palette) -> bool:
        """Whether `of` can answer from the cache, without reading the pictures."""
        return frames.whole.derived.get("palette") == palette

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return sum(part.nbytes for part in (self.keys, self.edges, self.times, self.counts))

    def series(self, key: int) -> np.ndarray:
        """One event's count on each step."""
        at, counts = np.searchsorted(self.keys, key), np.zeros(self.length)
        if at < len(self.keys) and self.keys[at] == key:
            entries = slice(*self.edges[at : at + 2])
            counts[self.times[entries]] = self.counts[entries]
        return counts

    def _between(self, start: int, length: int) -> EventCounts:
        inside = np.flatnonzero((self.times >= start) & (self.times < start + length))
        edges = np.searchsorted(inside, self.edges)
        kept = np.flatnonzero(np.diff(edges))
        entries = self.times[inside] - start, self.counts[inside]
        return EventCounts(self.keys[kept], np.append(edges[kept], len(inside)), *entries, length)

    @classmethod
    def _compute(cls, frames: Frames, palette: Palette) -> EventCounts:
        length, parts = len(frames) - 1, []
        for start, pictures in frames.chunks():
            grids, colours = _as_bits(palette.colours(pictures))
            parts += [(k, times + start, n) for k, times, n in _count(grids, colours)]
        keys, times, counts = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        small = np.min_scalar_type(-int(np.abs(counts).max(initial=0)) - 1)
        times, counts = times[order].astype(np.min_scalar_type(length)), counts[order].astype(small)
        return cls(keys[starts], np.append(starts, len(keys)), times, counts, length)


def _as_bits(layers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Colours (L, N, H, W) as bits (N, H, W), and the colour of each bit."""
    totals = np.bincount(layers.ravel())
    colours = np.flatnonzero(totals[:NO_COLOUR])
    colours = np.sort(colours[np.argsort(-totals[colours], kind="stable")[:_MAX_COLOURS]])
    table = np.zeros(len(totals), np.min_scalar_type(2 ** len(colours) - 1))
    table[colours] = 1 << np.arange(len(colours), dtype=table.dtype)
    return reduce(np.bitwise_or, table.take(layers)), colours


def _count(grids: np.ndarray, colours: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """The keys, steps and counts of the events in `grids` (N + 1, H, W), a few kinds at a time."""
    for scale in range(16):
        counter = _ScaleCounter(grids, colours, scale)
        is_coarsest = max(grids.shape[1:]) < 2 * _MIN_SIDE - 1
        left, entered = counter.of(events.LEAVES), counter.of(events.ENTERS)
        for kind in (events.NET, events.FALLS, events.RISES):
            yield counter.entries(kind, events.of_net_change(kind, entered - left))
        yield counter.entries(events.LEAVES, left)
        yield counter.entries(events.ENTERS, entered)
        yield counter.entries(events.DIFFERS, left + entered)
        shown = (events.SHOWS_NEXT, events.SHOWS) if is_coarsest else ()
        for kind in (events.VANISHES, events.APPEARS, *shown):
            yield counter.entries(kind, counter.of(kind))
        yield from counter.pairs
        if is_coarsest:
            return
        grids = events.halved(grids)


_PAIRED = {
    events.LEAVES: (events.ON_AFTER,),
    events.ENTERS: (events.ON_BEFORE,),
    events.VANISHES: (events.NEAR_BEFORE, events.NEAR_AFTER, events.ON_AFTER),
    events.APPEARS: (events.NEAR_BEFORE, events.NEAR_AFTER, events.ON_BEFORE),
}


class _ScaleCounter:
    """Counts events at one scale. Those that involve a second colour are collected in `pairs`.

    Entries come in the order of their keys, which leaves little for the final sort.
    """

    _PLACES = np.repeat(range(events.COLUMNS + 1), [1, 1, BANDS, BANDS])[:, None]
    _OTHERS = np.array([0, 0, *range(BANDS), *range(BANDS)])[:, None]

    def __init__(self, grids: np.ndarray, colours: np.ndarray, scale: int) -> None:
        self._colours, self._scale, near = colours, scale, events.spread(grids)
        self._grids, self._near = (grids[:-1], grids[1:]), (near[:-1], near[1:])
        self.pairs: list[tuple[np.ndarray, ...]] = []

    def of(self, kind: int) -> np.ndarray:
        """The counts (places, colours, steps) of `kind` anywhere, inside and in each band."""
        found = events.happening(kind, self._grids, self._near)
        cells = np.flatnonzero(found != 0)
        which, colour = _set_bits(found.ravel()[cells])
        cells, (steps, height, width), count = cells[which], found.shape, len(self._colours)
        step, row, column = np.unravel_index(cells, found.shape)
        entry, size = colour * steps + step, count * steps
        places = 2 + np.append(events.bands(height)[row], BANDS + events.bands(width)[column])
        counts = np.bincount(places * size + np.tile(entry, 2), minlength=len(self._PLACES) * size)
        counts[:size] = np.bincount(entry, minlength=size)
        is_inside = events.inside(height, width)[row, column]
        counts[size : 2 * size] = np.bincount(entry[is_inside], minlength=size)
        for place in _PAIRED.get(kind, ()) if height * width <= _MAX_PAIRED_CELLS else ():
            others = (*self._near, *self._grids)[place - events.NEAR_BEFORE]
            which, other = _set_bits(others.ravel()[cells])
            entries, totals = np.unique(other * size + entry[which], return_counts=True)
            keys = self._keys(kind, place, self._colours[:, None])
            self.pairs.append((keys[entries // steps], entries % steps, totals))
        return counts.reshape(len(self._PLACES), count, steps)

    def entries(self, kind: int, counts: np.ndarray) -> tuple[np.ndarray, ...]:
        """The keys, steps and values of the `counts` that are not 0."""
        found = np.flatnonzero(counts != 0)
        event, step = np.divmod(found, counts.shape[-1])
        return self._keys(kind, self._PLACES, self._OTHERS)[event], step, counts.ravel()[found]

    def _keys(self, kind: int, place: Any, other: Any) -> np.ndarray:
        return Event(kind, self._scale, place, other, self._colours).key.ravel()


def _set_bits(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index and the bit of each bit that is set in `values`."""
    little = values.astype(values.dtype.newbyteorder("<"), copy=False)
    bits = np.unpackbits(little.view(np.uint8), bitorder="little").view(bool)
    return np.divmod(np.flatnonzero(bits), 8 * values.itemsize)
