"""A table's rewards: each step's own, or one outcome an episode."""

from __future__ import annotations

from collections import Counter

import numpy as np

from rudder_gym.datasets.tables.cells import Cells
from rudder_gym.datasets.tables.roles import Roles
from rudder_gym.datasets.tables.rows import Rows

_SETTLE = "Give reward_per (--reward-per) as 'step' or 'episode'"


def read_rewards(
    cells: Cells, roles: Roles, rows: Rows, reward_per: str | None
) -> tuple[np.ndarray, str | None]:
    """Each step's reward, and what the cells were `per`: None if all are equal, and a step's."""
    column, lasts = roles.reward, rows.step_edges[1:] - 1
    if (numbers := cells.numbers(column)) is None or column in cells.kinds:
        cells.refuse((~cells.are_blank(column)).argmax(), column, "it must be a number")
    values, starts = numbers[rows.ranked], rows.edges[:-1]
    low, high = (reduce.reduceat(values, starts) for reduce in (np.fmin, np.fmax))
    if np.isnan(low).any() and reward_per != "step":
        cause = (
            "its episode has no reward at all. If its outcome is unknown, leave it out. If blanks "
            "are steps that pay 0, give reward_per (--reward-per) as 'step'"
        )
        cells.refuse(rows.ranked[starts[np.isnan(low).argmax()]], column, cause)
    if reward_per is None and not _is_our_layout(values, roles, rows):
        reward_per = _inferred(cells, column, rows, values, low, high)
    elif reward_per is None:
        reward_per = "step"

    if reward_per != "episode":
        rewards = np.nan_to_num(values[rows.is_step])
        rewards[lasts] += (np.nan_to_num(values) * ~rows.is_step)[rows.edges[1:] - 1]
        return rewards, reward_per
    if (low < high).any():
        cause = "an outcome must be the same in all rows of its episode that have it"
        cells.refuse(_odd_row(rows, values, (low < high).argmax()), column, cause)
    rewards = np.zeros(lasts[-1] + 1)
    rewards[lasts] = low
    return rewards, reward_per


def _is_our_layout(values: np.ndarray, roles: Roles, rows: Rows) -> bool:
    """Whether `datasets.save` wrote it: each step has a reward, and each final row has none."""
    has_finals = not rows.is_step[rows.edges[1:] - 1].any()
    return "truncated" in roles.flags and has_finals and (np.isnan(values) != rows.is_step).all()


def _inferred(
    cells: Cells, column: int, rows: Rows, values: np.ndarray, low: np.ndarray, high: np.ndarray
) -> str | None:
    starts, is_filled = rows.edges[:-1], ~np.isnan(values)
    counts, varies = np.add.reduceat(is_filled, starts, dtype=int), low < high
    if varies.any():
        levels = low[~varies & (counts > 1)]
        # A task that charges the same for most steps has constant episodes too.
        is_step_cost = (
            len(set(levels)) == 1 and levels[0] in values[np.repeat(varies, np.diff(rows.edges))]
        )
        if np.count_nonzero(levels) >= varies.sum() and not is_step_cost:
            cause = (
                "most episodes repeat one outcome in their rows, but this one does not. Correct "
                f"it, or the rewards are those of steps. {_SETTLE}"
            )
            cells.refuse(_odd_row(rows, values, varies.argmax()), column, cause)
        return "step"
    if np.ptp(low) == 0 and counts.max() > 1:  # as in CartPole
        return None if is_filled.all() else "step"
    if is_filled.all() or _stand_at_an_end(rows, is_filled, counts):
        return "episode"
    cause = (
        "it may be its episode's outcome, to be paid at the end, or this step's reward, with "
        f"blanks for 0. {_SETTLE}"
    )
    is_partial = np.repeat(counts < np.diff(rows.edges), np.diff(rows.edges))
    is_last = np.isin(np.arange(len(values)), rows.edges[1:] - 1)
    cells.refuse(rows.ranked[(is_filled & is_partial & ~is_last).argmax()], column, cause)


def _stand_at_an_end(rows: Rows, is_filled: np.ndarray, counts: np.ndarray) -> bool:
    """Whether each episode has one cell, and all stand in first rows or all in last ones."""
    starts, lasts = rows.edges[:-1], rows.edges[1:] - 1
    in_table = (reduce.reduceat(rows.ranked, starts) for reduce in (np.minimum, np.maximum))
    ends = [
        *in_table,
        *(rows.ranked[each] for each in (starts, lasts, lasts - ~rows.is_step[lasts])),
    ]
    return counts.max() == 1 and any((rows.ranked[is_filled] == each).all() for each in ends)


def _odd_row(rows: Rows, values: np.ndarray, episode: int | np.integer) -> int:
    span = slice(*rows.edges[episode : episode + 2])
    own = values[span]
    ((usual, _),) = Counter(own[~np.isnan(own)].tolist()).most_common(1)
    return int(rows.ranked[span][((own != usual) & ~np.isnan(own)).argmax()])
