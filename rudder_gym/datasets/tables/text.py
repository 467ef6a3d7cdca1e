"""Cells as text, and the quote that keeps a spreadsheet from running one as a formula."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

TEXT = "string[pyarrow]"
_FORMULA = r"(?s:[=@]|[-+].)"
"""How text begins that a spreadsheet would run, unless all of it is a `_SIGNED_NUMBER`."""
_SIGNED_NUMBER = r"[-+](?:\d+(?:[.,]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"


def as_text(cells: pd.Series) -> pd.Series:
    """`cells` as text without spaces around it; "" where they are empty."""
    return _spelled(cells).fillna("").str.strip()


def escaped(cells: pd.Series) -> pd.Series:
    """`cells`, with a quote before text that starts like a formula."""
    if cells.dtype.kind in "biufM":
        return cells
    text = _spelled(cells)
    is_formula = _are_formulas(text)
    return text.mask(is_formula, "'" + text) if is_formula.any() else text


def unescaped(text: pd.Series) -> pd.Series:
    """The inverse of `escaped`."""
    if not text.str.startswith("'").any():
        return text
    rest = text.str[1:].str.strip()
    is_escaped = text.str.startswith("'").fillna(False).to_numpy(bool) & _are_formulas(rest)
    return text.mask(is_escaped, rest)


def _spelled(cells: pd.Series) -> pd.Series:
    kind = getattr(cells.dtype, "pyarrow_dtype", pa.null())
    if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        values = pa.array(cells).to_pylist()
        cells = pd.Series([value if value is None else str(value) for value in values], cells.index)
    return cells.astype(TEXT)


def _are_formulas(text: pd.Series) -> np.ndarray:
    text = text.fillna("").str.strip()
    found = text.str.match(_FORMULA).to_numpy(bool, copy=True)
    found[found] = ~text[found].str.fullmatch(_SIGNED_NUMBER).to_numpy(bool)
    return found
