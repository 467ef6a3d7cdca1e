"""What can happen to a colour from one picture to the next, wherever in the picture that is.

The functions here work on grids (..., H, W) of booleans, or of integers with a bit for each colour.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rudder_gym.encoding.palette import NO_COLOUR, Palette

BANDS = 8
"""Rows, and columns, are grouped into this many bands."""

# The first three kinds compare how many cells have the colour. The others test each cell.
KINDS = (
    "changes in amount",
    "decreases",
    "increases",
    "leaves",
    "enters",
    "enters or leaves",
    "vanishes",
    "appears",
    "shows after the step",
    "shows",
)
NET, FALLS, RISES, LEAVES, ENTERS, DIFFERS, VANISHES, APPEARS, SHOWS_NEXT, SHOWS = range(len(KINDS))
# INSIDE leaves out the edge, where objects appear and vanish just by moving into or out of view.
ANYWHERE, INSIDE, ROWS, COLUMNS, NEAR_BEFORE, NEAR_AFTER, ON_BEFORE, ON_AFTER = range(8)
_PLACES = (
    "",
    " away from the edge",
    " in row band {}",
    " in column band {}",
    " next to where {} was",
    " next to {}",
    " where {} was",
    " where {} is",
)
_KEY_SHAPE = (len(KINDS), 16, len(_PLACES), NO_COLOUR + 1, NO_COLOUR + 1)


class Event(NamedTuple):
    """Something that is counted on each step. With arrays as its fields, it is many events.

    Attributes:
        kind: An index of `KINDS`.
        scale: The picture is cut into cells with a side of 2 to this power.
        place: Which cells count: all, those inside, a band, or those at or beside another colour.
        other: The band's number, or the other colour.
        colour: What it happens to.
    """

    kind: Any
    scale: Any
    place: Any
    other: Any
    colour: Any

    @classmethod
    def from_key(cls, key: int | np.ndarray) -> Event:
        """The inverse of `key`."""
        return cls(*np.unravel_index(key, _KEY_SHAPE))

    @property
    def key(self) -> Any:
        """The event as one integer."""
        return np.ravel_multi_index(self, _KEY_SHAPE)

    def cells(self, colours: np.ndarray) -> np.ndarray:
        """Where it happens, as booleans (N, H, W) at its scale.

        Args:
            colours: (L, 2, N, H, W) before and after N steps, as `Palette.colours` gives them.
        """
        grids = self._grids(colours, self.colour)
        kind = (DIFFERS, LEAVES, ENTERS)[self.kind] if self.kind <= RISES else self.kind
        near = spread(grids) if kind in (VANISHES, APPEARS) else grids
        return happening(kind, list(grids), list(near)) & self._places(colours, grids)

    def counts(self, colours: np.ndarray) -> np.ndarray:
        """How often it happens on each of the N steps of `colours`."""
        if self.kind > RISES:
            return self.cells(colours).sum(axis=(1, 2))
        grids = self._grids(colours, self.colour)
        before, after = (grids & self._places(colours, grids)).sum(axis=(2, 3))
        return of_net_change(self.kind, after - before)

    def name(self, palette: Palette) -> str:
        """The event in words."""
        other = self.other if self.place <= COLUMNS else palette.name(self.other)
        side = palette.block << self.scale
        text = f"{palette.name(self.colour)} {KINDS[self.kind]}{_PLACES[self.place].format(other)}"
        return text + (f", in cells of {side} pixels" if side > 1 else "")

    def _grids(self, colours: np.ndarray, colour: int) -> np.ndarray:
        grids = (colours == colour).any(axis=0)
        for _ in range(self.scale):
            grids = halved(grids)
        return grids

    def _places(self, colours: np.ndarray, like: np.ndarray) -> np.ndarray | bool:
        if self.place == ANYWHERE:
            return True
        if self.place == INSIDE:
            return inside(*like.shape[-2:])
        if self.place == ROWS:
            return (bands(like.shape[-2]) == self.other)[:, None]
        if self.place == COLUMNS:
            return bands(like.shape[-1]) == self.other
        grid = self._grids(colours[:, int(self.place in (NEAR_AFTER, ON_AFTER))], self.other)
        return grid if self.place >= ON_BEFORE else spread(grid)


def happening(kind: int, grids: Sequence[np.ndarray], near: Sequence[np.ndarray]) -> np.ndarray:
    """The cells in which an event of single cells happens.

    A thing that moves by a cell leaves one and enters another. It vanishes only if none of its
    colour is left beside where it was.

    Args:
        kind: An index of `KINDS`.
        grids: Before the steps, and after them.
        near: Both of them, `spread`.
    """
    if kind in (SHOWS, SHOWS_NEXT):
        return grids[1 if kind == SHOWS_NEXT else 0]
    if kind == DIFFERS:
        return grids[0] ^ grids[1]
    present = 0 if kind in (LEAVES, VANISHES) else 1
    return grids[present] & ~(near if kind in (VANISHES, APPEARS) else grids)[1 - present]


def of_net_change(kind: int, change: np.ndarray) -> np.ndarray:
    """The counts of `NET`, `FALLS` or `RISES`, from the `change` in the number of cells."""
    return change if kind == NET else np.maximum(change if kind == RISES else -change, 0)


def halved(grids: np.ndarray) -> np.ndarray:
    """2 x 2 pooling by bitwise OR, so that no single pixel is lost."""
    rows = grids[..., ::2, :].copy()
    rows[..., : grids.shape[-2] // 2, :] |= grids[..., 1::2, :]
    cells = rows[..., ::2].copy()
    cells[..., : grids.shape[-1] // 2] |= rows[..., 1::2]
    return cells


def spread(grids: np.ndarray) -> np.ndarray:
    """3 x 3 dilation: each cell gets the colours of its eight neighbours too."""
    rows = grids.copy()
    rows[..., 1:, :] |= grids[..., :-1, :]
    rows[..., :-1, :] |= grids[..., 1:, :]
    # Shifting all rows as one line is several times faster. It wraps, so the edges are redone.
    cells = rows.copy()
    cells.ravel()[1:] |= rows.ravel()[:-1]
    cells.ravel()[:-1] |= rows.ravel()[1:]
    inner = min(1, grids.shape[-1] - 1)
    cells[..., 0] = rows[..., 0] | rows[..., inner]
    cells[..., -1] = rows[..., -1] | rows[..., -1 - inner]
    return cells


def inside(height: int, width: int) -> np.ndarray:
    """Which cells of a grid are not at its edge."""
    cells = np.zeros((height, width), bool)
    cells[1:-1, 1:-1] = True
    return cells


def bands(size: int) -> np.ndarray:
    """The band of each of `size` rows or columns."""
    return np.arange(size) * BANDS // size
