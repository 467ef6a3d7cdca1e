"""From a table's columns to the entries of observations and actions."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from rudder_gym._util import trees
from rudder_gym.data.schema import MISSING, Field, element_names, filled
from rudder_gym.datasets.tables.cells import Cells
from rudder_gym.datasets.tables.roles import Roles
from rudder_gym.datasets.tables.rows import Rows
from rudder_gym.datasets.tables.spellings import QUANTITY
from rudder_gym.datasets.tables.suspects import why_no_feature

MAX_CATEGORIES = 1000
NO_ACTION = "no action"
_ELEMENT = r"(.+?)\[(\d+(?:, \d+)*)\]"


class Column(NamedTuple):
    """A column's `values`: floats, whole numbers that are choices, or indices into `labels`."""

    values: np.ndarray
    labels: tuple[str, ...] = ()
    fill: float | None = None


Entries = dict[Field, np.ndarray]


def read_actions(cells: Cells, roles: Roles, rows: Rows) -> Entries:
    """The action's entries, with a value for each step."""
    columns, steps = {}, rows.ranked[rows.is_step]
    for column in roles.action:
        name = cells.table.names[column]
        numbers = None if column in roles.categorical else cells.numbers(column)
        if numbers is None or np.isnan(numbers).all():
            text = cells.categories(column)[steps]
            columns[name] = _categorical(np.where(text == "", NO_ACTION, text), name)
        elif np.isnan(values := numbers[steps]).any():
            cause = (
                "only an episode's last row, its final observation, may lack a numeric action. "
                "Write 0 for none, or name the column as categorical"
            )
            cells.refuse(steps[np.isnan(values).argmax()], column, cause)
        else:
            is_choice = (
                values % 1 == 0
            ).all() and 0 <= values.min() <= values.max() < MAX_CATEGORIES
            columns[name] = Column(values.astype(int) if is_choice else values)
    return _grouped("action", columns)


def read_observations(
    cells: Cells, roles: Roles, rows: Rows, notes: list[str]
) -> tuple[Entries, dict[str, np.ndarray]]:
    """The observation's entries, and the values of columns that a model may still ask for.

    Columns that are no features go to `roles.left_out`, and remarks to `notes`.
    """
    columns: dict[str, Column] = {}
    names, edges = cells.table.names, rows.shown_edges
    starts = np.repeat(edges[:-1], np.diff(edges))
    has_row = rows.observed(np.ones(len(cells.rows), bool), np.zeros(len(cells.rows), bool))
    unread = {names[c]: _observed(cells, roles, rows, c) for c in roles.flags.values()}
    for column in roles.observation:
        name, values = names[column], _observed(cells, roles, rows, column)
        if name in columns:
            raise ValueError(f"more than one column is called {name!r}")
        why = why_no_feature(values, edges, MAX_CATEGORIES)
        is_wanted = roles.is_chosen or column in roles.categorical or name.endswith("]")
        if why and (why == "empty" or not is_wanted):
            roles.left_out[column], unread[name] = why, values
        elif values.dtype == object:
            columns[name] = _categorical(values, name)
            labels = [label for label in columns[name].labels if label]
            if len(labels) > 2 and all(re.fullmatch(QUANTITY, label) for label in labels):
                notes.append(f"column {name!r} is read as categories, since its units differ")
        else:
            goes_back = (np.diff(values) < 0) & (np.diff(starts) == 0)
            if cells.kinds.get(column) == "date" and roles.order is None and goes_back.any():
                notes.append(f"dates in column {name!r} go back in an episode; is it the order?")
            fill = float(np.nanmedian(values[has_row]))
            columns[name] = Column(values, fill=fill)
            if (is_missing := np.isnan(values)).any():
                columns[name] = Column(filled(values, starts, fill), fill=fill)
                columns[name + MISSING] = Column(is_missing.astype(float))
    roles.observation = [column for column in roles.observation if column not in roles.left_out]
    if not columns:
        columns["step"] = Column((np.arange(edges[-1]) - starts).astype(float))
    return _grouped("observation", columns), unread


def _observed(cells: Cells, roles: Roles, rows: Rows, column: int) -> np.ndarray:
    pair = [column, *([roles.following[column]] if column in roles.following else [])]
    numbers = [None if column in roles.categorical else cells.numbers(each) for each in pair]
    if any(each is None for each in numbers):
        return rows.observed(*map(cells.categories, pair))
    return rows.observed(*numbers)  # type: ignore[arg-type]


def _categorical(text: np.ndarray, name: str) -> Column:
    codes, labels = pd.factorize(text, sort=True)
    if len(labels) > MAX_CATEGORIES:
        raise ValueError(
            f"column {name!r} has {len(labels):,} different texts, past the limit of "
            f"{MAX_CATEGORIES:,} categories"
        )
    return Column(codes, tuple(labels))


def _grouped(root: str, columns: dict[str, Column]) -> Entries:
    """Columns `x[0]`, `x[1]` become one vector, and those named after the `root` its parts."""
    groups: dict[str, dict[str, Column]] = {}
    for name, column in columns.items():
        element = None if column.labels else re.fullmatch(_ELEMENT, name)
        groups.setdefault(element[1] if element else name, {})[name] = column
    entries: dict[str, tuple[tuple[int, ...], list[Column]]] = {}
    for name, group in groups.items():
        if shape := _shape(name, list(group)):
            entries[name] = shape, [group[each] for each in element_names(name, shape)]
        else:
            entries |= {each: ((), [column]) for each, column in group.items()}

    paths = _paths(root, list(entries))
    return dict(_entry(path, *item) for path, item in zip(paths, entries.items(), strict=True))


def _paths(root: str, names: list[str]) -> list[trees.Path]:
    keys: dict[trees.Path, str] = {(name,): name for name in names}
    are_parts = all(name.startswith(f"{root}.") for name in names)
    if are_parts and not any(other.startswith(f"{name}.") for name in names for other in names):
        keys = {tuple(name.split(".")[1:]): name for name in names}
    elif names == [root] or (root == "action" and len(names) == 1):
        keys = {(): names[0]}
    path_of = {name: path for path, name in trees.leaves(trees.from_paths(keys), (root,))}
    return [path_of[name] for name in names]


def _shape(name: str, elements: list[str]) -> tuple[int, ...]:
    """The shape whose columns are exactly `elements`, or () if there is none."""
    indices = [tuple(map(int, re.findall(r"\d+", each[len(name) :]))) for each in elements]
    shape = tuple(index + 1 for index in max(indices))
    is_whole = np.prod(shape, dtype=float) == len(elements)
    return shape if is_whole and set(element_names(name, shape)) == set(elements) else ()


def _entry(
    path: trees.Path, name: str, entry: tuple[tuple[int, ...], list[Column]]
) -> tuple[Field, np.ndarray]:
    shape, columns = entry
    values = np.stack([each.values for each in columns], axis=1) if shape else columns[0].values
    sizes = [len(c.labels) or int(c.values.max()) + 1 for c in columns if values.dtype.kind == "i"]
    fills = tuple(each.fill for each in columns if each.fill is not None)
    field = Field(path, name, shape, tuple(sizes), columns[0].labels, fills)
    return field, values.reshape(-1, *shape)
