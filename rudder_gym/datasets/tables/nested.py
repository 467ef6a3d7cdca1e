"""Vectors and records in cells, as a column for each of their numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rudder_gym.datasets.tables.files import Table, matches
from rudder_gym.datasets.tables.text import as_text
from rudder_gym.encoding.entries import MAX_FEATURES

_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|True|False)"
_VECTOR = rf"(?:array\()?[\[(][\s\[(]*{_NUMBER}(?:[\s,;\[\]()]+(?:{_NUMBER}|\.\.\.))*[\s,\])]*[\])]"
"""A list, tuple or array of numbers, as Python prints it."""
_Column = tuple[str, pd.Series]


def flattened(table: Table, skipped: Sequence[str]) -> Table:
    """`table` with columns `name[0]`, `name[1]` and `name.key`, but for those `skipped`."""
    kept = {column for name in skipped for column in matches(table.names, name)}
    columns: list[_Column] = []
    for index, name in enumerate(table.names):
        cells = table.cells.iloc[:, index]
        parts = None if index in kept else _parts(name, cells, table.first_row)
        columns += [(name, cells)] if parts is None else parts
    names = [name for name, _ in columns]
    if names == table.names:
        return table
    cells = pd.concat([cells for _, cells in columns], axis=1, ignore_index=True)
    return replace(table, cells=cells, names=names)


def _parts(name: str, cells: pd.Series, first_row: int) -> list[_Column] | None:
    if cells.dtype.kind in "biufMm":
        return None
    body = cells[first_row:]
    first = next((each for each in body if _is_filled(each)), None)
    if isinstance(first, str):
        array = (
            _parsed(as_text(body))
            if as_text(pd.Series([first])).str.fullmatch(_VECTOR)[0]
            else None
        )
    elif isinstance(first, list | tuple | dict | np.ndarray):
        array = _as_arrow(name, body)
    else:
        return None
    if array is None:
        return None
    return [
        (each, pd.Series(pd.arrays.ArrowExtensionArray(values), body.index).reindex(cells.index))
        for each, values in _leaves(name, array, first_row)
    ]


def _is_filled(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(cell.strip())
    return isinstance(cell, list | tuple | dict | np.ndarray) or not pd.isna(cell)


def _as_arrow(name: str, cells: pd.Series) -> pa.Array:
    if cells.dtype == object:
        cells = cells.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) else cell)
    with suppress(pa.ArrowException):
        return pa.array(cells, from_pandas=True)
    raise ValueError(f"the cells of column {name!r} differ in kind; make them alike, or exclude it")


def _parsed(text: pd.Series) -> pa.Array | None:
    """Lists of numbers, unless some cell is other text."""
    if not (text.str.fullmatch(_VECTOR) | (text == "")).all():
        return None
    if text.str.contains("...", regex=False).any():
        raise ValueError("a vector was shortened with '...' on saving; save the table as Parquet")
    bare = text.where(text != "").str.replace(r"array|[\s,;\[\]()]+", " ", regex=True).str.strip()
    bare = bare.str.replace("True", "1").str.replace("False", "0")
    return pc.utf8_split_whitespace(pa.array(bare)).cast(pa.list_(pa.float64()))


def _leaves(name: str, array: pa.Array, first_row: int) -> Iterator[tuple[str, pa.Array]]:
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if pa.types.is_struct(array.type):
        for field, values in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", values, first_row)
    elif _holds_numbers(array.type) and array.null_count < len(array):
        lengths = pc.list_value_length(array).to_numpy(zero_copy_only=False).astype(float)
        length = int(pd.Series(lengths).mode()[0])
        if (is_odd := (lengths != length) & ~np.isnan(lengths)).any():
            row = is_odd.argmax()
            raise ValueError(
                f"row {first_row + row + 1}, column {name!r} has {lengths[row]:.0f} numbers, where "
                f"other rows have {length}; make them equally long, or exclude the column"
            )
        if length > MAX_FEATURES:
            raise ValueError(
                f"column {name!r} is past the limit of {MAX_FEATURES:,} numbers a cell"
            )
        for index in range(length):
            element = f"{name[:-1]}, {index}]" if name.endswith("]") else f"{name}[{index}]"
            yield from _leaves(element, pc.list_element(array, index), first_row)
    else:
        yield name, array


def _holds_numbers(kind: pa.DataType) -> bool:
    """Whether it is a list of numbers, or of such lists."""
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    return pa.types.is_primitive(kind.value_type) or _holds_numbers(kind.value_type)
