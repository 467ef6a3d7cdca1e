"""What a table's columns hold: numbers, times or categories."""

from __future__ import annotations

from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd

from rudder_gym.data.categories import folded
from rudder_gym.datasets.tables import spellings
from rudder_gym.datasets.tables.files import Table
from rudder_gym.datasets.tables.spellings import are_missing, are_numbers, as_floats, without_unit
from rudder_gym.datasets.tables.text import as_text, unescaped

_AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
"""A number such as 1,234, whose mark may be decimal or separate thousands."""
_SAMPLED_ROWS = 10_000
"""Look for the decimal mark in this many rows first, and only then in all."""
_WHICH_FIRST = "the day or the month may come first; write dates as 2024-01-31"
_TRUTHS = {"true": 1.0, "false": 0.0}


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
        self.kinds: dict[int, str] = {}
        """What each column that `numbers` has read held, if that was not plain numbers."""
        self.rows = np.arange(table.first_row, len(table.cells))
        empty = self.rows
        for column in range(len(table.names)):
            empty = empty[_are_blank(table.cells.iloc[empty, column])]
        self.rows = np.setdiff1d(self.rows, empty, assume_unique=True)
        if not self.rows.size:
            raise ValueError("the table has no rows")

    def refuse(self, index: int | np.integer, column: int, cause: str) -> NoReturn:
        """Raise a ValueError about the cell of `column` in the row at `index`."""
        row = self.rows[index]
        value = self.table.cells.iloc[row, column]
        raise ValueError(f"{self.table.place(row, column)} holds {str(value)[:60]!r}: {cause}")

    def text(self, column: int, count: int | None = None) -> pd.Series:
        """The first `count` cells without spaces around them; "" where they are empty."""
        return unescaped(as_text(self._given(column, count)))

    def are_blank(self, column: int) -> np.ndarray:
        """Which cells are empty."""
        return _are_blank(self._given(column))

    def names(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's index among the distinct texts, and those. 1 and 1.0 are one text."""
        codes, texts = pd.factorize(self.text(column))
        texts = texts.str.normalize("NFKC")
        merged, texts = pd.factorize(texts.str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True))
        return merged[codes], texts.to_numpy(object)

    def categories(self, column: int) -> np.ndarray:
        """The cells as strings in lower case."""
        codes, texts = self.names(column)
        return np.array(list(map(folded, texts)), object)[codes]

    def numbers(self, column: int) -> np.ndarray | None:
        """Floats, with NaN where one is missing; or None if the column is text."""
        if not (readings := self._readings(column)):
            return None
        first, *others = readings
        for other in others:
            if (differs := (other != first) & ~np.isnan(other)).any():
                self.refuse(differs.argmax(), column, _WHICH_FIRST)
        return first

    def ranked(self, column: int, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows by their `episodes` and then by `column`, and its numbers. Ties keep order."""
        readings = self._readings(column) or self._dates(column, self.text(column))
        if np.isnan(readings[0]).any():
            self.refuse(np.isnan(readings[0]).argmax(), column, "each row needs its order")
        ranked, *others = (np.lexsort((each, episodes)) for each in readings)
        for other in others:
            if (other != ranked).any():
                self.refuse(ranked[(other != ranked).argmax()], column, _WHICH_FIRST)
        return ranked, readings[0]

    @cached_property
    def decimal(self) -> str:
        """The decimal mark. Only a number such as 1,234 can be read both ways."""
        if self._decimal:
            return self._decimal
        ambiguous = None
        columns = [c for c in self._numeric if self._given(c, 1).dtype.kind not in "biufMm"]
        for count in (_SAMPLED_ROWS, None):
            for column in columns:
                text = without_unit(self.text(column, count))
                fits = {mark: are_numbers(text, mark) for mark in ".,"}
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

    def _given(self, column: int, count: int | None = None) -> pd.Series:
        return self.table.cells.iloc[self.rows[:count], column].reset_index(drop=True)

    def _readings(self, column: int) -> list[np.ndarray]:
        """The column as numbers, in each way in which it can be read. None if it is text."""
        given = self._given(column)
        if given.dtype.kind in "biuf":
            readings = [given.to_numpy(float, na_value=np.nan)]
        elif given.dtype.kind == "M":
            readings, self.kinds[column] = [spellings.as_days(given)], "date"
        elif given.dtype.kind == "m":
            readings, self.kinds[column] = [spellings.as_seconds(given)], "duration"
        else:
            readings = self._parsed(column, self.text(column))
        if readings and np.isinf(readings[0]).any():
            self.refuse(np.isinf(readings[0]).argmax(), column, "it is not finite")
        return readings

    def _parsed(self, column: int, text: pd.Series) -> list[np.ndarray]:
        is_filled = text != ""
        if text.str.fullmatch(spellings.PLAIN_NUMBER).all():  # the fast path
            other_mark = "," if self.decimal == "." else "."
            if not text.str.contains(other_mark, regex=False).any():
                return [as_floats(text.where(is_filled), self.decimal)]
        is_missing = are_missing(text)
        if (text.str.lower().isin(list(_TRUTHS)).to_numpy(bool) | is_missing).all():
            return [text.str.lower().map(_TRUTHS).to_numpy(float, na_value=np.nan)]
        if _are_mostly(text.str.fullmatch(spellings.DATE).to_numpy(bool), text):
            self.kinds[column] = "date"
            return self._dates(column, text.where(~is_missing))
        if (text.str.fullmatch(spellings.DURATION).to_numpy(bool) | is_missing).all():
            self.kinds[column] = "duration"
            return [spellings.as_seconds(text.where(~is_missing))]

        text = without_unit(text)
        is_number = are_numbers(text, ".") | are_numbers(text, ",")
        is_near = text.str.fullmatch(f"{spellings.CENSORED}|{spellings.QUANTITY}").to_numpy(bool)
        if not (is_number.any() and _are_mostly(is_number | is_near, text)):
            return []
        is_number = are_numbers(text, self.decimal)
        if (is_other := ~is_number & ~is_missing).any():
            cause = f"other cells are numbers, with {self.decimal!r} as decimal mark"
            if text[is_other.argmax()].lower() == "none":
                cause = "among numbers, that may be 0 or missing"
            remedy = "Write a number or nothing, or name the column as categorical"
            self.refuse(is_other.argmax(), column, f"{cause}. {remedy}")
        return [as_floats(text.where(is_number), self.decimal)]

    def _dates(self, column: int, text: pd.Series) -> list[np.ndarray]:
        codes, texts = pd.factorize(text)
        readings = [np.append(each, np.nan)[codes] for each in spellings.dates(pd.Series(texts))]
        unread = [np.isnan(each) & (codes >= 0) for each in readings]
        if all(map(np.any, unread)):
            cause = "it must be a number, or a date that is spelled like the others"
            self.refuse(min(unread, key=np.count_nonzero).argmax(), column, cause)
        return [each for each, bad in zip(readings, unread, strict=True) if not bad.any()]


def _are_blank(cells: pd.Series) -> np.ndarray:
    return (cells.isna() if cells.dtype.kind in "biufMm" else as_text(cells) == "").to_numpy(bool)


def _are_mostly(is_such: np.ndarray, text: pd.Series) -> bool:
    """Whether that holds for most filled cells, or for most of their distinct texts."""
    is_filled = ~are_missing(text)
    if is_such.sum() > is_filled.sum() / 2:
        return True
    return bool(is_such.any() and text[is_such].nunique() > text[is_filled].nunique() / 2)
