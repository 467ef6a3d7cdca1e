"""Writes tables: a user's own with one more column, or episodes in our layout."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rudder_gym._util import trees
from rudder_gym._util.extras import require
from rudder_gym._util.files import FilePath, replacing
from rudder_gym.data.categories import Enum, folded
from rudder_gym.data.episodes import Episodes
from rudder_gym.data.schema import element_names
from rudder_gym.datasets.kinds import suffix_of
from rudder_gym.datasets.tables.files import Table, matches
from rudder_gym.datasets.tables.roles import NEW_COLUMN
from rudder_gym.datasets.tables.spellings import are_missing, are_numbers, as_floats
from rudder_gym.datasets.tables.text import TEXT, as_text, escaped

_MAX_SHEET_ROWS = 2**20


def require_writable(table: Table, path: FilePath) -> None:
    """Raise a ValueError if `table` cannot be written to `path` with one more column."""
    if matches(table.names, NEW_COLUMN):
        raise ValueError(f"the table has a column {NEW_COLUMN!r} already")
    if suffix_of(path) == ".xlsx" and len(table.cells) >= _MAX_SHEET_ROWS:
        raise ValueError(f"a sheet has at most {_MAX_SHEET_ROWS:,} rows; write CSV or Parquet")


def write_with_rewards(table: Table, rewards: np.ndarray, decimal: str, path: FilePath) -> None:
    """Write `table` with `rewards`, one for each of its rows, as a last column."""
    new = pd.Series(pa.array(rewards, from_pandas=True), dtype="float64[pyarrow]")
    if table.separator:
        new = new.astype(TEXT).fillna("").str.replace(".", decimal, regex=False)
    if table.first_row:
        new = new if table.separator else new.astype(object)
        new[table.first_row - 1] = NEW_COLUMN
    cells = pd.concat([table.cells, new], axis=1, ignore_index=True)
    arrow = table.arrow and table.arrow.append_column(NEW_COLUMN, pa.array(new))
    extended = replace(table, cells=cells, names=[*table.names, NEW_COLUMN], arrow=arrow)
    write_table(extended, path, decimal)


def write_table(table: Table, path: FilePath, decimal: str = ".") -> None:
    """Write `table` atomically, in the format that the suffix of `path` names."""
    suffix = suffix_of(path)
    with replacing(path) as partial:
        if suffix == ".parquet":
            pq.write_table(table.arrow or _typed(table, decimal), partial)
        elif suffix == ".jsonl":
            _write_lines(table.arrow or _typed(table, decimal), partial)
        elif suffix == ".xlsx":
            _write_sheet(table, decimal, partial)
        else:
            cells = table.cells
            if table.first_row and not table.separator:  # a sheet
                cells = cells.where(cells.notna(), "")
            cells.apply(escaped).to_csv(
                partial,
                sep=table.separator or ("\t" if suffix.startswith(".tsv") else ","),
                header=not table.first_row and escaped(pd.Series(table.names)).tolist(),
                index=False,
                encoding=table.encoding,
                compression="gzip" if suffix.endswith(".gz") else None,
            )


def _write_lines(table: pa.Table, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for batch in table.to_batches(10_000):
            lines = (json.dumps(row, ensure_ascii=False, default=str) for row in batch.to_pylist())
            file.writelines(f"{line}\n" for line in lines)


def _write_sheet(table: Table, decimal: str, path: Path) -> None:
    book = require("openpyxl", extra="tables").Workbook()
    if table.first_row and not table.separator:
        rows = table.cells.astype(object).where(table.cells.notna(), None).to_numpy().tolist()
    else:
        columns = (table.arrow or _typed(table, decimal)).to_pydict()
        rows = [list(columns), *zip(*columns.values(), strict=True)]
    for row in rows:
        book.active.append(list(map(_for_sheet, row)))
    for row in book.active.iter_rows():
        for cell in row:
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type  # text stays text
    book.save(path)


def _for_sheet(value: Any) -> Any:
    is_rounded = isinstance(value, int) and abs(value) >= 10**15  # a sheet keeps 15 digits
    is_foreign = isinstance(value, list | dict | bytes) or getattr(value, "tzinfo", None)
    return str(value) if is_rounded or is_foreign else None if value == "" else value


def _typed(table: Table, decimal: str) -> pa.Table:
    """The rows under the header. Text becomes numbers where nothing is lost by that."""
    body, columns = table.cells[table.first_row :], {}
    if table.first_row:
        body = body[(body.apply(as_text) != "").any(axis=1)]
    for index, name in enumerate(table.names):
        cells = body.iloc[:, index]
        if name or (as_text(cells) != "").any():
            name = name if name and name not in columns else f"{name or 'Unnamed'}: {index}"
            columns[name] = _as_typed(cells, decimal) if table.first_row else pa.array(cells)
    return pa.table(columns)


def _as_typed(cells: pd.Series, decimal: str) -> pa.Array:
    text = as_text(cells)
    is_missing = are_missing(text)
    if is_missing.all():
        return pa.array(text.where(text != ""))
    numbers = text.where(~is_missing)
    if (text.str.lower().isin(["true", "false"]).to_numpy(bool) | is_missing).all():
        return pa.array(numbers).cast(pa.bool_())
    if (text.str.fullmatch(r"0|-?[1-9]\d{0,18}").to_numpy(bool) | is_missing).all():
        with suppress(pa.ArrowInvalid):  # past the range of int64
            return pa.array(numbers).cast(pa.int64())
    # Leading zeros and signs, and more digits than a float has, belong to codes.
    is_code = text.str.match(r"\+|-?0\d|-?\d{16}").to_numpy(bool)
    if ((are_numbers(text, decimal) & ~is_code) | is_missing).all():
        return pa.array(as_floats(numbers, decimal), from_pandas=True)
    with suppress(pa.ArrowException):  # a sheet's dates
        return pa.array(cells.where(text != "", None), from_pandas=True)
    return pa.array(text.where(text != ""))


def as_table(episodes: Episodes) -> Table:
    """One row for each step, and one without an action for each final observation."""
    counts = np.array([len(episode) + 1 for episode in episodes])
    names = [str(episode.extras.get("name")) for episode in episodes]
    is_named = len(set(map(folded, names)) - {"none", ""}) == len(names)
    columns: list[tuple[str, Any]] = [
        ("episode", np.repeat(names if is_named else np.arange(len(names)), counts))
    ]
    is_step = np.ones(counts.sum(), bool)
    is_step[np.cumsum(counts) - 1] = False
    every, steps = np.arange(len(is_step)), np.flatnonzero(is_step)
    for root, rows in (("observation", every), ("action", steps)):
        leaves = dict(trees.leaves(getattr(episodes, f"{root}_space")))
        is_flat = root == "observation" and all(
            len(p) == 1 and isinstance(p[0], str) for p in leaves
        )
        for path, space in leaves.items():
            parts = [trees.stacked_leaf(getattr(e, f"{root}s"), path, root) for e in episodes]
            values, name = (
                np.concatenate(parts),
                path[0] if is_flat else trees.path_name(root, path),
            )
            values = np.array(space.names)[values] if isinstance(space, Enum) else values
            elements = element_names(str(name), values.shape[1:])
            for element, column in zip(elements, values.reshape(len(rows), -1).T, strict=True):
                dtype = {"f": float, "U": TEXT}.get(values.dtype.kind, "Int64")
                columns.append((element, pd.Series(column, rows).astype(dtype).reindex(every)))
    rewards = pd.Series(np.concatenate([episode.rewards for episode in episodes]), steps)
    columns.append(("reward", rewards.reindex(every)))
    columns.append(("truncated", np.repeat([e.truncated for e in episodes], counts) & ~is_step))
    if len(dict(columns)) < len(columns):
        raise ValueError(
            f"an observation's entry has the name of another column: {list(dict(columns))}"
        )
    return Table(pd.DataFrame(dict(columns)), list(dict(columns)))
