"""Summaries of seeds, and the tables that show them."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.runner import Row, read_csv, write_csv


def select(rows: Iterable[Row], **wanted: Any) -> list[Row]:
    """The rows that have the `wanted` values. A missing value is None."""
    return [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]


def distinct(rows: Iterable[Row], key: str) -> list[Any]:
    """The values of `key`, in order of appearance."""
    return list(dict.fromkeys(row[key] for row in rows))


def grouped(rows: Iterable[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    """The rows by their values of `keys`, in order of appearance."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def as_cell(values: Iterable[float], spec: str) -> str:
    """A curve as one cell of a CSV file, with each number formatted by `spec`."""
    return f"[{' '.join(format(value, spec) for value in values)}]"


def from_cell(cell: str) -> np.ndarray:
    """The inverse of `as_cell`."""
    return np.array(cell.strip("[]").split(), float)


def with_interval(centre: float | np.ndarray, samples: np.ndarray, digits: int) -> str:
    """`centre` with the central 95% of `samples`."""
    # Or the processor's last bit would decide how a tie such as 0.675 is printed.
    centre, low, high = np.round([centre, *np.percentile(samples, [2.5, 97.5])], 9)
    return f"{centre:,.{digits}f} [{low:,.{digits}f}, {high:,.{digits}f}]"


def mean_and_spread(values: Sequence[float] | np.ndarray, digits: int = 1) -> str:
    """The mean and the sample standard deviation."""
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    text = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    return re.sub(r"-(?=0\.0+\b)", "", text)  # a small negative number is rounded to -0.0


def publish(
    output: Path, name: str, rows: Sequence[Row], tables: Callable[[list[Row]], list[str]]
) -> None:
    """Write `rows` to `name`.csv in `output`, and print the `tables` of that file."""
    write_csv(path := output / f"{name}.csv", rows)
    print("\n\n".join(tables(read_csv(path))))
