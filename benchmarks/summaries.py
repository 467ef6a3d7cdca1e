"""Summaries of seeds, and the tables that show them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.runner import Row


def select(rows: Iterable[Row], **wanted: Any) -> list[Row]:
    """The rows that have the `wanted` values. A missing value is None."""
    return [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]


def distinct(rows: Iterable[Row], key: str) -> list[Any]:
    """The values of `key`, in order of appearance."""
    return list(dict.fromkeys(row[key] for row in rows))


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
