"""A user's table, as it is in a DataFrame, a file or a folder of Parquet files."""

from __future__ import annotations

import csv
import gzip
import io
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.json
import pyarrow.parquet as pq

from rudder_gym._util.extras import require
from rudder_gym.data.categories import folded
from rudder_gym.datasets.kinds import parquet_files, suffix_of
from rudder_gym.datasets.tables.text import TEXT, as_text, unescaped

MAX_BYTES = 4 * 2**30
"""A file that has, or unpacks to, more than 4 GiB is refused."""
MAX_CELLS = 500_000_000
"""So are Parquet files with more cells, since small ones can unpack to many."""
_SEPARATORS = ",;\t|"
_SEARCHED_ROWS = 100
_SEARCHED_CHARACTERS = 2**22
"""The header must lie within this many rows and characters of the top."""
_CHUNK_ROWS = 50_000
"""Parse a CSV file this many rows at a time."""
_UNREADABLE = (ValueError, csv.Error, EOFError, gzip.BadGzipFile, zipfile.BadZipFile, KeyError)


@dataclass(frozen=True)
class Table:
    """A table as it was given.

    Attributes:
        cells: All of it. Of a CSV file or a spreadsheet, the title and the header are rows.
        names: The name of each column.
        first_row: The position of the first row under the header.
        separator: That of a CSV file, whose cells are all text; or None.
        encoding: That of a CSV file.
        arrow: The same with its exact types and metadata, if the file has such.
    """

    cells: pd.DataFrame
    names: list[str]
    first_row: int = 0
    separator: str | None = None
    encoding: str = "utf-8"
    arrow: pa.Table | None = None

    def find(self, wanted: str) -> list[int]:
        """The column called `wanted`, in any letter case, or else `wanted[0]`, `wanted.x`, ..."""
        exact = [index for index, name in enumerate(self.names) if name == wanted]
        found = exact or matches(self.names, wanted)
        if not found:
            raise ValueError(f"there is no column {wanted!r}; the columns are {self.names[:50]}")
        if len({folded(self.names[index]) for index in found}) < len(found):
            raise ValueError(f"more than one column is called {wanted!r}")
        return found

    def place(self, row: int, column: int) -> str:
        """Where a cell is, for people: in a CSV file, rows count from 1 at the top of the file."""
        return f"row {row + 1}, column {self.names[column]!r}"


def matches(names: Sequence[str], wanted: str) -> list[int]:
    """The positions of `wanted` among `names`, or else of its elements and its parts."""
    names, wanted = list(map(folded, names)), folded(wanted)
    same = [index for index, name in enumerate(names) if name == wanted]
    parts = (f"{wanted}[", f"{wanted}.")
    return same or [index for index, name in enumerate(names) if name.startswith(parts)]


def read_table(source: Any, needed: Sequence[str], encoding: str | None = None) -> Table:
    """`source` as a table. In a CSV file or a sheet, the header is the first row with `needed`."""
    if isinstance(source, pd.DataFrame):
        if any(name is not None for name in source.index.names):
            source = source.reset_index()
        return Table(source.reset_index(drop=True), [str(name).strip() for name in source.columns])
    path, encoding = Path(source).expanduser(), encoding or "utf-8"
    suffix = ".parquet" if path.is_dir() else suffix_of(path)
    try:
        _require_within_limit(path, suffix)
        if suffix == ".parquet":
            return _from_arrow(_read_parquet(path))
        if suffix == ".jsonl":
            return _from_arrow(pyarrow.json.read_json(path))
        return _read_sheet(path, needed) if suffix == ".xlsx" else _read_csv(path, needed, encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} cannot be read as {encoding} ({error}). Save it as CSV UTF-8, or name its "
            "encoding, such as cp1252 or utf-16"
        ) from None
    except (*_UNREADABLE, LookupError, pa.ArrowException) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _require_within_limit(path: Path, suffix: str) -> None:
    size = sum(file.stat().st_size for file in (parquet_files(path) if path.is_dir() else [path]))
    if suffix == ".xlsx":
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    elif suffix.endswith(".gz") and size <= MAX_BYTES:
        with gzip.open(path) as file:
            size = file.seek(MAX_BYTES + 1)
    if size > MAX_BYTES:
        raise ValueError(f"it is past the limit of {MAX_BYTES:,} bytes")


def _read_parquet(path: Path) -> pa.Table:
    files = parquet_files(path) if path.is_dir() else [path]
    if sum(m.num_rows * m.num_columns for m in map(pq.read_metadata, files)) > MAX_CELLS:
        raise ValueError(f"it is past the limit of {MAX_CELLS:,} cells")
    if not path.is_dir():
        return pq.ParquetFile(path).read()
    place = {"source": list(map(str, files)), "partitioning": "hive"}
    found = ds.dataset(**place, partition_base_dir=str(path)).schema
    # By itself, pyarrow would drop the columns that the first file lacks.
    every = pa.unify_schemas([*map(pq.read_schema, files), found], promote_options="permissive")
    return ds.dataset(**place, partition_base_dir=str(path), schema=every).to_table()


def _from_arrow(table: pa.Table) -> Table:
    cells = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    return Table(cells, [name.strip() for name in table.column_names], arrow=table)


def _read_sheet(path: Path, needed: Sequence[str]) -> Table:
    require("openpyxl", extra="tables")
    sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
    tops = {
        name: cells[:_SEARCHED_ROWS].map(str).to_numpy().tolist() for name, cells in sheets.items()
    }
    if len(fitting := [n for n, rows in tops.items() if _headers(rows, needed)[0] == 0]) > 1:
        raise ValueError(f"the sheets {fitting} all have the columns; keep one, or join them")
    name, header = _find_header(tops, needed)
    return Table(sheets[name], _names(sheets[name].iloc[header]), header + 1)


def _read_csv(path: Path, needed: Sequence[str], encoding: str) -> Table:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=encoding, newline="") as file:
        top = file.read(_SEARCHED_CHARACTERS)
    encoding = "utf-8-sig" if top.startswith("\ufeff") and encoding == "utf-8" else encoding
    top = top.removeprefix("\ufeff")
    tops = {
        mark: list(islice(csv.reader(io.StringIO(top, None), delimiter=mark), _SEARCHED_ROWS))
        for mark in _SEPARATORS
    }
    separator, header = _find_header(tops, needed)
    as_it_is = {"dtype": TEXT, "na_filter": False, "skip_blank_lines": False}
    columns = range(max(map(len, tops[separator])))
    with pd.read_csv(
        path, sep=separator, names=columns, encoding=encoding, chunksize=_CHUNK_ROWS, **as_it_is
    ) as chunks:
        cells = pd.concat(chunks, ignore_index=True)
    return Table(cells, _names(cells.iloc[header]), header + 1, separator, encoding)


def _names(header: Iterable[Any]) -> list[str]:
    return unescaped(as_text(pd.Series(list(header), dtype=object))).tolist()


def _headers(rows: list[list[str]], needed: Sequence[str]) -> tuple[int, int, int, list[str]]:
    """The row most like a header: how many names it lacks, -its width, its index, and those."""
    tried = []
    for index, row in enumerate(rows):
        names = _names(row) if "'" in "".join(row) else row
        if not (lacking := [name for name in needed if not matches(names, name)]):
            return 0, 0, index, []
        tried.append((len(lacking), -len(row), index, lacking))
    return min(tried, default=(len(needed) + 1, 0, 0, []))


def _find_header(tops: dict[str, list[list[str]]], needed: Sequence[str]) -> tuple[str, int]:
    """Which of the ways to read the top rows has the header, and in which row."""
    found = {way: _headers(rows, needed) for way, rows in tops.items()}
    way = min(found, key=lambda way: found[way][:3])
    *_, index, lacking = found[way]
    if not tops[way]:
        raise ValueError("the file is empty")
    if lacking:
        raise ValueError(
            f"there is no column {lacking[0]!r}; row {index + 1} has {tops[way][index][:50]}"
        )
    return way, index
