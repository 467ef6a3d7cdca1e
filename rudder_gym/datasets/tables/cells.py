"""What a table's cells mean: numbers, categories or times, however they are spelled."""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd

from rudder_gym.datasets.tables.files import PLAIN_NUMBER, TEXT, Table, folded, unescaped

MAX_CATEGORIES = 1000
_MISSING = ["", "na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "-", "?"]
_MIN_NUMERIC_SHARE = 0.5
"""A column is numeric if more than this share of its filled cells are numbers."""
_NUMBER = r"[-+]?(?:\d{{1,3}}(?:{group}\d{{3}})+|\d*)(?:{mark}\d*)?(?:[eE][-+]?\d+)?"
_PATTERNS = {
    mark: _NUMBER.format(mark=re.escape(mark), group=f"[{other} '\u00a0\u202f]")
    for mark, other in (".,", ",.")
}
_AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
"""A number such as 1,234, whose mark may be decimal or separate thousands."""
_SAMPLED_ROWS = 10_000
"""Look for the decimal mark in this many rows first, and only then in all."""


class Cells:
    """Reads the rows of `table` that are not empty. Arrays have one entry for each of `rows`.

    Args:
        table: The table.
        decimal: "." or ",", or None to infer it from the numbers in `numeric`.
        numeric: The columns that may be read as numbers.
    """

    def __init__(self, table: Table, decimal: str | None, numeric: list[int]) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
        self.table, self._decimal, self._numeric = table, decimal, numeric
        self.rows = np.arange(table.first_row, len(table.cells))
        empty = self.rows
        for column in range(len(table.names)):
            empty = empty[(_stripped(table.cells.iloc[empty, column]) == "").to_numpy(bool)]
        self.rows = np.setdiff1d(self.rows, empty, assume_unique=True)
        if not self.rows.size:
            raise ValueError("the table has no rows")

    def refuse(self, index: int, column: int, cause: str) -> NoReturn:
        """Raise a ValueError about the cell of `column` in the row at `index`."""
        row = self.rows[index]
        value = self.table.cells.iloc[row, column]
        raise ValueError(f"{self.table.place(row, column)} holds {str(value)[:60]!r}: {cause}")

    def text(self, column: int) -> pd.Series:
        """The cells without spaces around them; "" where they are empty."""
        return unescaped(_stripped(self._given(column)))

    def numbers(self, column: int) -> np.ndarray | None:
        """Floats, with NaN where one is missing; or None if the column is not of numbers."""
        given = self._given(column)
        if given.dtype.kind in "biuf":
            values = given.to_numpy(float, na_value=np.nan)
        elif (values := self._parsed(column)) is None:
            return None
        if np.isinf(values).any():
            self.refuse(np.isinf(values).argmax(), column, "it is not finite")
        return values

    def categories(self, column: int) -> tuple[np.ndarray, list[str]]:
        """Each cell's index among the sorted names, in lower case. An empty cell's name is ""."""
        codes, spellings = pd.factorize(self.text(column))
        names, merged = np.unique(list(map(folded, spellings)), return_inverse=True)
        if len(names) > MAX_CATEGORIES:
            raise ValueError(
                f"column {self.table.names[column]!r} has {len(names):,} different texts, past the "
                f"limit of {MAX_CATEGORIES:,} categories; name the observation's columns without it"
            )
        return merged[codes], names.tolist()

    def times(self, column: int) -> list[np.ndarray]:
        """Numbers that sort the rows: one array for each way in which the column can be read."""
        given = self._given(column)
        is_typed = given.dtype.kind in "Mm"
        if not is_typed and (numbers := self.numbers(column)) is not None:
            parses = [pd.Series(numbers)]
        else:
            codes, spellings = pd.factorize(self.text(column))
            parses = [given] if is_typed else [each[codes] for each in _dates(spellings)]
        whole = [each.rank(method="dense").to_numpy() for each in parses if each.notna().all()]
        if not whole:
            best = min(parses, key=lambda each: each.isna().sum())
            cause = "the order must be numbers, or dates that are all spelled alike"
            self.refuse(best.isna().to_numpy().argmax(), column, cause)
        return whole

    @cached_property
    def decimal(self) -> str:
        """The decimal mark. Only a number such as 1,234 can be read both ways."""
        if self._decimal:
            return self._decimal
        ambiguous = None
        columns = [c for c in self._numeric if self._given(c).dtype.kind not in "biuf"]
        for rows in (_SAMPLED_ROWS, None):
            for column in columns:
                text = self.text(column)[:rows]
                fits = {mark: _are_numbers(text, mark) for mark in _PATTERNS}
                if not _are_mostly(fits["."] | fits[","], text):
                    continue
                votes = {mark: (fits[mark] & ~fits[other]).sum() for mark, other in (".,", ",.")}
                if any(votes.values()):
                    return max(votes, key=votes.__getitem__)
                is_ambiguous = text.str.fullmatch(_AMBIGUOUS).to_numpy(bool)
                if self.table.separator in (",", None):  # there, 1.234 is a decimal
                    is_ambiguous = is_ambiguous & text.str.contains(",").to_numpy(bool)
                ambiguous = ambiguous or (is_ambiguous.any() and (is_ambiguous.argmax(), column))
        if ambiguous:
            self.refuse(
                *ambiguous, "that may be a decimal or a thousand; give decimal as '.' or ','"
            )
        return "."

    def _given(self, column: int) -> pd.Series:
        return self.table.cells.iloc[self.rows, column].reset_index(drop=True)

    def _parsed(self, column: int) -> np.ndarray | None:
        text = self.text(column).str.replace("\u2212", "-")
        if (values := self._if_plain(text)) is not None:
            return values
        if not _are_mostly(_are_numbers(text, ".") | _are_numbers(text, ","), text):
            return None
        is_number = _are_numbers(text, self.decimal)
        if (is_other := ~is_number & ~_are_missing(text)).any():
            cause = f"the column's other cells are numbers, with {self.decimal!r} as decimal mark"
            self.refuse(is_other.argmax(), column, cause)
        plain = text.where(is_number).str.replace(f"[^-+\\deE{self.decimal}]", "", regex=True)
        plain = plain.str.replace(",", ".").str.removeprefix("+")
        return _as_floats(plain)

    def _if_plain(self, text: pd.Series) -> np.ndarray | None:
        """The numbers, if all are spelled as a program writes them. This is the fast path."""
        if not (text.str.fullmatch(PLAIN_NUMBER).all() and (is_filled := text != "").any()):
            return None
        if text.str.contains("," if self.decimal == "." else ".", regex=False).any():
            return None
        return _as_floats(text.where(is_filled).str.replace(",", "."))


def _as_floats(plain: pd.Series) -> np.ndarray:
    return plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def _stripped(cells: pd.Series) -> pd.Series:
    return cells.astype(TEXT).fillna("").str.strip()


def _are_numbers(text: pd.Series, decimal: str) -> np.ndarray:
    is_grouped_oddly = text.str.match(r"[-+]?0\d*[^\deE]\d{3}") & ~text.str.contains(
        decimal, regex=False
    )
    is_number = text.str.fullmatch(_PATTERNS[decimal]) & text.str.match(r"[-+]?[.,]?\d")
    return (is_number & ~is_grouped_oddly).to_numpy(bool)


def _are_missing(text: pd.Series) -> np.ndarray:
    return text.str.lower().isin(_MISSING).to_numpy(bool)


def _are_mostly(is_number: np.ndarray, text: pd.Series) -> bool:
    return bool(is_number.sum() > _MIN_NUMERIC_SHARE * np.count_nonzero(~_are_missing(text)))


def _dates(spellings: pd.Index) -> list[pd.Series]:
    """The dates as ISO 8601, or else as each format that fits the first: day first or month."""
    text = pd.Series(spellings)
    parses = [pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)]
    if parses[0].notna().any():
        return parses
    for is_day_first in (False, True):
        with warnings.catch_warnings(), suppress(ValueError, OverflowError):
            warnings.simplefilter("ignore")  # pandas warns where the order is not the one asked for
            parses.append(pd.to_datetime(text, dayfirst=is_day_first, errors="coerce", utc=True))
    return parses
