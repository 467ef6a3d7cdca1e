"""Where episodes end in a long run of steps, from the flags that logs use for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

_TERMINAL = ("terminals", "terminal", "terminations", "termination", "terminated", "is_terminal")
_TIMEOUT = ("timeouts", "timeout", "truncations", "truncation", "truncated", "timelimit.truncated")
_DONE = ("dones", "done", "next.done")
"""Either kind of end, as in stable-baselines3."""
_LAST = ("episode_terminals", "is_last")
"""Either kind of end, and nothing else: terminals between these are no ends."""
FLAG_NAMES = (*_TERMINAL, *_TIMEOUT, *_DONE, *_LAST)
_MIN_REPEATED = 1 / 3
_REPEATS_BY_CHANCE = 4
"""A terminal flag stays on near a goal if a third of the flags follow another, and 4 times as
many as would if episodes ended at a constant rate."""


class Flags(NamedTuple):
    """For each step, whether it is terminal, timed out, or marked as last. None if not logged."""

    terminal: np.ndarray | None
    timeout: np.ndarray
    last: np.ndarray | None

    @classmethod
    def of(cls, flags: Mapping[str, np.ndarray], count: int) -> Flags:
        """From booleans (count,) by names among `FLAG_NAMES`."""

        def merged(names: Iterable[str]) -> np.ndarray | None:
            found = [flags[name] for name in names if name in flags]
            return np.any(found, axis=0) if found else None

        terminal, timeout, done, last = map(merged, (_TERMINAL, _TIMEOUT, _DONE, _LAST))
        timeout = np.zeros(count, bool) if timeout is None else timeout
        if terminal is None and (ended := last if done is None else done) is not None:
            terminal = ended & ~timeout
        return cls(terminal, timeout, last)


class Ends(NamedTuple):
    """The index after each episode's last step, whether it was `truncated`, and remarks."""

    stops: np.ndarray
    truncated: np.ndarray
    notes: list[str]


def find_ends(flags: Flags, is_reset: np.ndarray | None) -> Ends:
    """Cut at the `flags`, and wherever the next observation is not that of the next step.

    Args:
        flags: For N steps.
        is_reset: (N - 1,) where the two differ, or None if next observations are not logged.
    """
    count, notes = len(flags.timeout), []
    terminal = np.zeros(count, bool) if flags.terminal is None else flags.terminal
    resets = np.append(np.zeros(count - 1, bool) if is_reset is None else is_reset, False)
    is_end = flags.timeout | (terminal if flags.last is None else flags.last)
    if np.count_nonzero(resets & ~is_end) > max(1, np.count_nonzero(~is_end) / 2):
        raise ValueError(
            "most next observations are not the observation of the next step, so the steps are "
            "shuffled, or several envs take turns. Put each episode's steps together, in order"
        )
    if flags.last is None and _stays_on(terminal, resets | flags.timeout):
        if not resets.any():
            raise ValueError(
                f"the terminal flag is on for runs of steps, as at index "
                f"{np.argmax(terminal[:-1] & terminal[1:])}: those are episodes of one step, or "
                "steps near a goal. Add 'episode_terminals', true on each episode's last step"
            )
        is_end = flags.timeout | (terminal & (resets | (np.arange(count) == count - 1)))
        notes.append("the terminal flag stays on near a goal, so only resets end episodes")
    if unflagged := np.count_nonzero(resets & ~is_end):
        is_end = np.append((is_end | resets)[:-1], True)
        notes.append(f"{unflagged:,} resets have no flag, and are read as time-outs")
    stops = np.flatnonzero(is_end) + 1
    if not stops.size:
        raise ValueError("no episode ends: 'terminals' or 'timeouts' must mark their last steps")
    if left := count - stops[-1]:
        notes.append(f"the last {left:,} steps end no episode, and are left out")
    return Ends(stops, ~terminal[stops - 1], notes)


def differ(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """(N,) which rows differ by more than the rounding to float32."""
    is_float = "f" in (after.dtype.kind, before.dtype.kind)
    same = np.isclose(after, before, 1e-5, 1e-7, equal_nan=True) if is_float else after == before
    return ~same.all(axis=tuple(range(1, same.ndim)))


def _stays_on(terminal: np.ndarray, is_end: np.ndarray) -> bool:
    repeats = np.count_nonzero(terminal[1:] & terminal[:-1] & ~is_end[:-1])
    share = repeats / (terminal.sum() or 1)
    return bool(repeats > 2 and share >= max(_MIN_REPEATED, _REPEATS_BY_CHANCE * terminal.mean()))
