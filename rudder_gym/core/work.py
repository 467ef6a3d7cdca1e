"""Counts the work of fits by the data that they read, which unlike time repeats with the seed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from contextvars import ContextVar

_STEPS_PER_EPISODE = 64
"""An episode costs a fit about as much as this many steps, on top of its own."""
_counts: ContextVar[list[int] | None] = ContextVar("counts", default=None)


@contextmanager
def counting_work() -> Iterator[list[int]]:
    """A list that gets the work, in steps, of each fit in this context."""
    token = _counts.set(counts := list[int]())
    try:
        yield counts
    finally:
        _counts.reset(token)


def count_fit(episodes: Sequence[Sized]) -> None:
    """Note a fit on `episodes`, if work is being counted."""
    if (counts := _counts.get()) is not None:
        counts.append(sum(map(len, episodes)) + _STEPS_PER_EPISODE * len(episodes))
