"""Summaries of seeds, and the tables that show them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.runner import Row

_RESAMPLES = 2000


def select(rows: Iterable[Row], **wanted: Any) -> list[Row]:
    """The rows that have the `wanted` values. A missing value is None."""
    return [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]


def distinct(rows: Iterable[Row], key: str) -> list[Any]:
    """The values of `key`, in order of appearance."""
    return list(dict.fromkeys(row[key] for row in rows))


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean of the middle half along the last axis. Values at its edges count in part."""
    ordered = np.sort(np.asarray(values, dtype=float), axis=-1)
    weights = np.diff(np.clip(np.linspace(0, 1, ordered.shape[-1] + 1), 0.25, 0.75))
    return ordered @ weights * 2


def bootstrap_picks(count: int) -> np.ndarray:
    """Indices of bootstrap samples, one sample a row. They depend on `count` alone."""
    return np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))


def resampled(values: ArrayLike) -> np.ndarray:
    """Interquartile means of bootstrap samples. Equally many values are resampled in pairs."""
    values = np.asarray(values, dtype=float)
    return interquartile_mean(values[bootstrap_picks(len(values))])


def with_interval(centre: float | np.ndarray, samples: np.ndarray, digits: int) -> str:
    """`centre` with the central 95% of `samples`."""
    low, high = np.percentile(samples, [2.5, 97.5])
    return f"{centre:,.{digits}f} [{low:,.{digits}f}, {high:,.{digits}f}]"


def mean_and_spread(values: Sequence[float] | np.ndarray, digits: int = 1) -> str:
    """The mean and the sample standard deviation."""
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish(path: Path, tables: str) -> None:
    """Print `tables`, and write them to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(tables + "\n", encoding="utf-8")
    print(tables)
