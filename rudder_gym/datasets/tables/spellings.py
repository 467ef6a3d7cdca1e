"""The numbers, quantities, dates and durations that text stands for."""

from __future__ import annotations

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd

PLAIN_NUMBER = r"(?:-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)?"
"""A number as a program writes it, or nothing."""
QUANTITY = r"[-+]?[$€£¥] ?[-+]?[\d., ]+|[-+]?[\d., ]+[^\d., ]\D{0,7}"
"""A number with a currency sign or a unit, such as "$5" or "3 kg"."""
CENSORED = r"[<>≤≥]=? ?[-+]?[\d.,]+"
_MISSING = ["", "na", "n/a", "#n/a", "n.a.", "nan", "nat", "<na>", "null", "-", "?", "."]
_NUMBER = r"[-+]?(?:\d{{1,3}}(?:{group}\d{{3}})+|\d*)(?:{mark}\d*)?(?:[eE][-+]?\d+)?"
_PATTERNS = {
    mark: _NUMBER.format(mark=re.escape(mark), group=f"[{other} '\u00a0\u202f]")
    for mark, other in (".,", ",.")
}
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    rf"(?:\d{{4}}[-/]\d\d?[-/]\d\d?|\d\d?[-/]\d\d?[-/]\d{{2,4}}|\d\d?\.\d\d?\.\d{{4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}}|\d\d?[- ]{_MONTH}[- ]\d{{2,4}})(?:[ T,].*)?"
)
DURATION = r"(?:-?\d+ days?,? \+?)?\d+:\d\d(?::\d\d(?:\.\d+)?)?"


def are_numbers(text: pd.Series, decimal: str) -> np.ndarray:
    """Which cells are numbers with this `decimal` mark."""
    is_grouped_oddly = text.str.match(r"[-+]?0\d*[^\deE]\d{3}") & ~text.str.contains(
        decimal, regex=False
    )
    is_number = text.str.fullmatch(_PATTERNS[decimal]) & text.str.match(r"[-+]?[.,]?\d")
    return (is_number & ~is_grouped_oddly).to_numpy(bool)


def are_missing(text: pd.Series) -> np.ndarray:
    """Which cells say that a number is missing."""
    return text.str.lower().isin(_MISSING).to_numpy(bool)


def as_floats(numbers: pd.Series, decimal: str) -> np.ndarray:
    """Cells that `are_numbers`, or NaN where they are null."""
    if not numbers.str.fullmatch(r"-?\d+(?:\.\d+)?" if decimal == "." else r"-?\d+").all():
        numbers = numbers.str.replace(f"[^-+\\deE{decimal}]", "", regex=True)
        numbers = numbers.str.replace(",", ".").str.removeprefix("+")
    return numbers.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def without_unit(text: pd.Series) -> pd.Series:
    """`text` without the unit or the currency sign, if all of its numbers have the same."""
    text = text.str.replace("\u2212", "-")
    is_filled = ~are_missing(text)
    first = text[is_filled][:1].tolist()
    unit = first and re.fullmatch(r"[-+]?([$€£¥]?)[-+\d.,\s]*\d\s?([^-+\d.,\s]\D{0,7})?", first[0])
    if not (unit and (mark := unit[1] or unit[2])):
        return text
    bare = text.str.replace(mark, "", n=1, regex=False).str.strip()
    is_number = are_numbers(bare, ".") | are_numbers(bare, ",")
    return bare if (is_number | ~is_filled).all() else text


def as_days(times: pd.Series) -> np.ndarray:
    """Dates and times as days since 1970."""
    since = pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC")
    return (since / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def as_seconds(durations: pd.Series) -> np.ndarray:
    """Durations as seconds. Text such as 12:30 is hours and minutes."""
    if durations.dtype.kind != "m":
        durations = durations.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    seconds = pd.to_timedelta(durations, errors="coerce") / pd.Timedelta(seconds=1)
    return seconds.to_numpy(float, na_value=np.nan)


def dates(text: pd.Series) -> list[np.ndarray]:
    """`as_days` of ISO 8601, or else of each format that fits the first: day first or month."""
    parses = [pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)]
    for is_day_first in () if parses[0].notna().any() else (False, True):
        with warnings.catch_warnings(), suppress(ValueError, OverflowError):
            warnings.simplefilter("ignore")  # pandas warns where the order is not the one asked for
            parses.append(pd.to_datetime(text, dayfirst=is_day_first, errors="coerce", utc=True))
    return list(map(as_days, parses))
