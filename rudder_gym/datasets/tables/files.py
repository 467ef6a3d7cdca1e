"""A user's table, from a DataFrame, a CSV file or a Parquet file, and back to a file."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from rudder_gym._util.files import replacing

MAX_BYTES = 4 * 2**30
"""A file of more than 4 GiB is refused."""
MAX_CELLS = 500_000_000
"""So is a Parquet file with more cells, since a small one can unpack to many."""
TEXT = "string[pyarrow]"
_SEPARATORS = ",;\t|"
_SEARCHED_ROWS = 100
_SEARCHED_CHARACTERS = 2**22
"""The header must lie within this many rows and characters of the top."""
_CHUNK_ROWS = 50_000
"""Parse a CSV file this many rows at a time."""
PLAIN_NUMBER = r"(?:-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)?"
"""A number as a program writes it, or nothing."""
_FORMULA = r"(?s:[=@]|[-+].)"
"""How text begins that a spreadsheet would run, unless all of it is a `_SIGNED_NUMBER`."""
_SIGNED_NUMBER = r"[-+](?:\d+(?:[.,]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class Table:
    """A table as it was given.

    Attributes:
        cells: All of it. Of a CSV file these are text, with its title and header as rows.
        names: The name of each column.
        first_row: The position of the first row under the header.
        separator: That of a CSV file, or None.
        encoding: That of a CSV file.
    """

    cells: pd.DataFrame
    names: list[str]
    first_row: int = 0
    separator: str | None = None
    encoding: str = "utf-8"

    def find(self, wanted: str) -> list[int]:
        """The column called `wanted`, in any letter case, or else `wanted[0]`, `wanted.x`, ..."""
        exact = [index for index, name in enumerate(self.names) if name == wanted]
        found = exact or _matches(self.names, wanted)
        if not found:
            raise ValueError(f"there is no column {wanted!r}; the columns are {self.names}")
        if len({folded(self.names[index]) for index in found}) < len(found):
            raise ValueError(f"more than one column is called {wanted!r}")
        return found

    def place(self, row: int, column: int) -> str:
        """Where a cell is, for people: in a CSV file, rows count from 1 at the top of the file."""
        return f"row {row + 1}, column {self.names[column]!r}"

    def with_column(self, name: str, values: np.ndarray, decimal: str) -> Table:
        """The same table with one more column. `values` has one for each of `cells`' rows."""
        if _matches(self.names, name):
            raise ValueError(f"the table has a column {name!r} already")
        cells = self.cells.copy(deep=False)
        if self.separator is None:
            cells[name] = values
        else:
            text = pd.Series(values).astype("float64[pyarrow]").astype(TEXT).fillna("")
            text = text.str.replace(".", decimal, regex=False)
            text[self.first_row - 1] = name
            cells[len(self.names)] = text
        return Table(cells, [*self.names, name], self.first_row, self.separator, self.encoding)


def folded(name: str) -> str:
    """`name` case-folded, with its whitespace normalised."""
    return " ".join(name.split()).casefold()


def _matches(names: Sequence[str], wanted: str) -> list[int]:
    names, wanted = list(map(folded, names)), folded(wanted)
    same = [index for index, name in enumerate(names) if name == wanted]
    parts = (f"{wanted}[", f"{wanted}.")
    return same or [index for index, name in enumerate(names) if name.startswith(parts)]


def read_table(source: Any, needed: Sequence[str], encoding: str | None = None) -> Table:
    """`source` as a table. A CSV file's header is its first row that has the `needed` names."""
    if not isinstance(source, pd.DataFrame):
        path = Path(source).expanduser()
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"{path} has {size:,} bytes, past the limit of {MAX_BYTES:,}")
        if path.suffix.lower() != ".parquet":
            return _read_csv(path, needed, encoding or "utf-8")
        shape = pq.read_metadata(path)
        if shape.num_rows * shape.num_columns > MAX_CELLS:
            raise ValueError(f"{path} is past the limit of {MAX_CELLS:,} cells")
        source = pd.read_parquet(path)
    if any(name is not None for name in source.index.names):
        source = source.reset_index()
    return Table(source.reset_index(drop=True), [str(name).strip() for name in source.columns])


def _read_csv(path: Path, needed: Sequence[str], encoding: str) -> Table:
    try:
        with path.open(encoding=encoding, newline="") as file:
            top = file.read(_SEARCHED_CHARACTERS)
        encoding = "utf-8-sig" if top.startswith("\ufeff") and encoding == "utf-8" else encoding
        separator, header, width = _find_header(top.removeprefix("\ufeff"), needed)
        as_it_is = {"dtype": TEXT, "na_filter": False, "skip_blank_lines": False}
        with pd.read_csv(
            path,
            sep=separator,
            names=range(width),
            encoding=encoding,
            chunksize=_CHUNK_ROWS,
            **as_it_is,
        ) as chunks:
            cells = pd.concat(chunks, ignore_index=True)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} cannot be read as {encoding} ({error}). Save it as CSV UTF-8, or name its "
            "encoding, such as cp1252 or utf-16"
        ) from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    names = [name.strip() for name in unescaped(cells.iloc[header].astype(TEXT))]
    return Table(cells, names, header + 1, separator, encoding)


def _find_header(top: str, needed: Sequence[str]) -> tuple[str, int, int]:
    """The separator, the header's position, and the most cells in a row."""
    tried = []
    for separator in _SEPARATORS:
        rows = list(islice(csv.reader(io.StringIO(top, None), delimiter=separator), _SEARCHED_ROWS))
        for index, row in enumerate(rows):
            names = unescaped(pd.Series(row, dtype=TEXT)).tolist() if "'" in "".join(row) else row
            lacking = [name for name in needed if not _matches(names, name)]
            if not lacking:
                return separator, index, max(map(len, rows))
            tried.append((len(lacking), -len(row), index, lacking, row))
    if not tried:
        raise ValueError("the file is empty")
    *_, index, lacking, row = min(tried)
    raise ValueError(f"there is no column {lacking[0]!r}; row {index + 1} has {row[:50]}")


def unescaped(text: pd.Series) -> pd.Series:
    """`text` without the quote that `write_table` puts before a formula."""
    if not text.str.startswith("'").any():
        return text
    rest = text.str[1:].str.strip()
    is_escaped = text.str.startswith("'").fillna(False).to_numpy(bool) & _are_formulas(rest)
    return text.mask(is_escaped, rest)


def _are_formulas(text: pd.Series) -> np.ndarray:
    text = text.fillna("").str.strip()
    found = text.str.match(_FORMULA).to_numpy(bool, copy=True)
    found[found] = ~text[found].str.fullmatch(_SIGNED_NUMBER).to_numpy(bool)
    return found


def write_table(table: Table, path: str | os.PathLike[str]) -> None:
    """Write `table` atomically, as Parquet or as CSV by the suffix of `path`."""
    cells, suffix = table.cells, Path(path).suffix.lower()
    with replacing(path) as partial:
        if suffix == ".parquet":
            body = cells[table.first_row :]
            body.set_axis(table.names, axis=1).to_parquet(partial, index=False)
            return
        header = table.separator is None and _escaped(pd.Series(table.names)).tolist()
        cells.apply(_escaped).to_csv(
            partial,
            sep=table.separator or ("\t" if suffix == ".tsv" else ","),
            header=header,
            index=False,
            encoding=table.encoding,
        )


def _escaped(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biufM":
        return column
    text = column.astype(TEXT)
    is_formula = _are_formulas(text)
    return text.mask(is_formula, "'" + text) if is_formula.any() else text
