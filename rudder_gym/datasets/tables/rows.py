"""From a table's rows to episodes' steps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rudder_gym.datasets.ends import Flags, differ, find_ends
from rudder_gym.datasets.tables.cells import Cells
from rudder_gym.datasets.tables.roles import Roles

_TRUE, _FALSE = ("1", "true", "yes"), ("0", "false", "no", "")


@dataclass(frozen=True)
class Rows:
    """The rows that belong to episodes.

    Attributes:
        ranked: (R,) their positions in `Cells.rows`, by episode and in order.
        edges: (E + 1,) where each episode begins among them.
        names: Of the episodes.
        truncated: (E,) whether a time limit ended each.
        is_step: (R,) false for a row that is only an episode's final observation.
    """

    ranked: np.ndarray
    edges: np.ndarray
    names: list[str]
    truncated: np.ndarray
    is_step: np.ndarray

    @cached_property
    def step_edges(self) -> np.ndarray:
        """(E + 1,) where each episode begins among the steps."""
        return np.append(0, np.cumsum(self.is_step))[self.edges]

    @cached_property
    def shown_edges(self) -> np.ndarray:
        """(E + 1,) where each episode begins among the observations."""
        return self.step_edges + np.arange(len(self.edges))

    def observed(self, values: np.ndarray, following: np.ndarray | None = None) -> np.ndarray:
        """A column as observations. A final one without a row is the last row's `following`."""
        stops = self.edges[1:][self.is_step[self.edges[1:] - 1]]
        finals = (values if following is None else following)[self.ranked[stops - 1]]
        return np.insert(values[self.ranked], stops, finals)


def find_rows(cells: Cells, roles: Roles, final_rows: bool | None, notes: list[str]) -> Rows:
    """Group and order the rows. End flags leave `roles.observation`, and remarks go to `notes`.

    `final_rows` is whether a last row without an action is the final observation, if that is known.
    """
    codes, names = _episode_codes(cells, roles.episode)
    ranked = np.argsort(codes, kind="stable")
    if roles.order is not None:
        ranked, times = cells.ranked(roles.order, codes)
        is_tied = (np.diff(times[ranked]) == 0) & (np.diff(codes[ranked]) == 0)
        if is_tied.any() and not roles.episode:
            cause = "so does another row, and there is no episode column to tell them apart"
            cells.refuse(ranked[is_tied.argmax() + 1], roles.order, cause)
        if is_tied.any():
            notes.append(f"{is_tied.sum():,} rows tie in their order, and stay as in the table")
    flags = {name: _flag(cells, column) for name, column in roles.flags.items()}
    found = {name: values[ranked] for name, values in flags.items() if values is not None}

    if roles.episode:
        edges = np.append(0, np.cumsum(np.bincount(codes)))
        is_step = _are_steps(cells, roles, ranked, edges, final_rows)
        truncated = _truncated(found, edges, is_step, notes)
    elif found:
        is_reset = _resets(cells, roles, ranked)
        stops, truncated, remarks = find_ends(Flags.of(found, len(ranked)), is_reset)
        ranked, edges, names = (
            ranked[: stops[-1]],
            np.append(0, stops),
            [*map(str, range(len(stops)))],
        )
        is_step = np.ones(len(ranked), bool)
        notes += remarks
    else:
        raise ValueError(
            "there is no column 'episode', and none such as 'done' that marks where episodes end; "
            f"the columns are {cells.table.names[:50]}"
        )
    roles.flags = {name: roles.flags[name] for name in found}
    roles.observation = [c for c in roles.observation if c not in roles.flags.values()]
    return Rows(ranked, edges, names, truncated, is_step)


def _episode_codes(cells: Cells, columns: list[int]) -> tuple[np.ndarray, list[str]]:
    """Each row's episode, numbered as they first appear, and their names."""
    codes, parts = np.zeros(len(cells.rows), int), []
    for column in columns:
        own, texts = cells.names(column)
        names = pd.Series(texts, dtype=str)
        for is_bad, cause in (
            (names == "", "each row needs its episode"),
            (
                names.str.casefold().str.rstrip(".").duplicated(),
                "another episode's name differs only by letter case or a full stop",
            ),
            (names.str.fullmatch(r"\d[.,]\d+[eE]\+\d+"), "that is rounded; save the names as text"),
        ):
            if is_bad.any():
                cells.refuse((own == is_bad.argmax()).argmax(), column, cause)
        codes = pd.factorize(codes * len(texts) + own)[0]
        parts.append((own, texts))
    firsts = np.unique(codes, return_index=True)[1]
    return codes, list(map("/".join, zip(*(t[own[firsts]] for own, t in parts), strict=True)))


def _flag(cells: Cells, column: int) -> np.ndarray | None:
    text = cells.categories(column)
    return np.isin(text, _TRUE) if set(text) <= {*_TRUE, *_FALSE} else None


def _are_steps(
    cells: Cells, roles: Roles, ranked: np.ndarray, edges: np.ndarray, final_rows: bool | None
) -> np.ndarray:
    is_blank = np.all([cells.are_blank(column)[ranked] for column in roles.action], axis=0)
    is_last = np.zeros(len(ranked), bool)
    is_last[edges[1:][np.diff(edges) > 1] - 1] = True
    if final_rows is None:  # blanks in other rows mean "no action", and then these do too
        final_rows = bool(is_blank[is_last].all() or not is_blank[~is_last].any())
    return ~(is_last & is_blank & final_rows)


def _truncated(
    flags: dict[str, np.ndarray], edges: np.ndarray, is_step: np.ndarray, notes: list[str]
) -> np.ndarray:
    """Whether each episode was cut short. What is set before an end is dropped from `flags`."""
    lasts = edges[1:] - 1
    is_end = np.isin(np.arange(edges[-1]), [*lasts, *(lasts - ~is_step[lasts])])
    for name, values in list(flags.items()):
        if name != "truncated" and (values & ~is_end).any():
            notes.append(f"column {name!r} is set inside episodes, so it is not read as their end")
            del flags[name]
    ever = {name: np.logical_or.reduceat(values, edges[:-1]) for name, values in flags.items()}
    terminal, timeout, _ = Flags.of(ever, len(lasts))
    # A flag that is never set may be a feature that this batch does not have.
    return ~terminal if terminal is not None and terminal.any() else timeout


def _resets(cells: Cells, roles: Roles, ranked: np.ndarray) -> np.ndarray | None:
    found = []
    for pair in roles.following.items():
        now, then = map(cells.numbers, pair)
        if now is not None and then is not None:
            found.append(differ(then[ranked[:-1]], now[ranked[1:]]))
    return np.any(found, axis=0) if found else None
