"""Run a benchmark's cells, here or on a Dask cluster, and keep each result as it arrives."""

from __future__ import annotations

import argparse
import csv
import hashlib
import json
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from tqdm import tqdm

RUNS = Path(__file__).parent / "runs"
"""Finished cells, recordings and output. Git ignores the folder."""

RESULTS = Path(__file__).parent / "results"
"""The CSV files and figures behind the docs."""

Row = dict[str, Any]
CellFunction = Callable[..., Mapping[str, Any]]
_ONE_CELL_AT_A_TIME = threading.Lock()  # a Dask worker's threads share the global random state
_Outcomes = Iterator[tuple[Path, Row | str]]  # a cell's file, and its result or why it failed


def parse_options(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None, name: str
) -> argparse.Namespace:
    """Parse `arguments`, with the options that every benchmark has added to `parser`."""
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--store", type=Path, default=RUNS / name, help="finished cells")
    parser.add_argument(
        "--output", type=Path, default=RUNS / "output", help="CSV, tables and figures"
    )
    parser.add_argument(
        "--workers",
        type=int,
        default=os.cpu_count() or 1,
        help="local processes (default: one a core)",
    )
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler"
    )
    return parser.parse_args(arguments)


def run_cells(
    function: CellFunction,
    cells: Sequence[Row],
    store: Path,
    workers: int = 1,
    scheduler: str | None = None,
) -> list[Row]:
    """Call `function(**cell)` for each cell that `store` does not hold yet.

    Args:
        function: A module-level function that returns a dict of JSON or numpy values.
        cells: Dicts of JSON values. A cell is the key of its result, so it must hold every
            setting that the result depends on, the seed included.
        store: A folder that gets one file a finished cell.
        workers: Local processes. With 1, cells run in this process.
        scheduler: The address of a Dask scheduler, used in place of local processes.

    Returns:
        `{**cell, **result}` for each finished cell, in the order of `cells`. A cell that
        fails is reported on stderr and left out, and the next run tries it again.
    """
    if workers < 1:
        raise ValueError(f"workers must be at least 1, got {workers}")
    store = Path(store)
    store.mkdir(parents=True, exist_ok=True)
    paths = [_cell_path(store, function, cell) for cell in cells]
    cell_at = dict(zip(paths, cells, strict=True))
    rows = {path: row for path in cell_at if (row := _stored_row(path)) is not None}
    pending = {path: cell for path, cell in cell_at.items() if path not in rows}

    outcomes: _Outcomes
    if scheduler is not None:
        outcomes = _run_on_cluster(function, pending, scheduler)
    elif workers == 1:
        outcomes = ((path, _run_cell(function, cell)) for path, cell in pending.items())
    else:
        outcomes = _run_on_processes(function, pending, workers)

    for path, outcome in tqdm(
        outcomes, desc=store.name, total=len(cell_at), initial=len(rows), unit="cell", disable=None
    ):
        if isinstance(outcome, str):
            tqdm.write(f"Cell {cell_at[path]} failed:\n{outcome}", file=sys.stderr)
        else:
            rows[path] = outcome
            _replace_file(path, json.dumps(outcome))
    if failed := len(cell_at) - len(rows):
        print(f"{failed} of {len(cell_at)} cells failed and are left out.", file=sys.stderr)
    return [rows[path] for path in paths if path in rows]


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows as CSV. Columns are the keys in order of appearance; floats keep 6 digits."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: _csv_field(value) for key, value in row.items()} for row in rows)


def read_csv(path: Path) -> list[Row]:
    """The rows that `write_csv` wrote. An empty cell is None."""
    table = pd.read_csv(path, keep_default_na=False, na_values="")
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _csv_field(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return "'" + value  # a spreadsheet would run it as a formula
    return value


def _as_json(value: Any, sort_keys: bool = False) -> str:
    return json.dumps(value, sort_keys=sort_keys, default=lambda array: array.tolist())


def _cell_path(store: Path, function: CellFunction, cell: Row) -> Path:
    digest = hashlib.sha256(_as_json(cell, sort_keys=True).encode()).hexdigest()
    return store / f"{function.__name__}-{digest[:20]}.json"


def _stored_row(path: Path) -> Row | None:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (FileNotFoundError, ValueError):  # a power cut can leave a renamed file empty
        return None


def _replace_file(path: Path, text: str) -> None:
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def _run_cell(function: CellFunction, cell: Row) -> Row | str:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        # Through JSON, so that a fresh row is the same as a stored one.
        return dict(json.loads(_as_json({**cell, **function(**cell)})))
    except Exception:
        return traceback.format_exc()
    finally:
        torch.set_num_threads(threads)


def _exit_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run_on_processes(function: CellFunction, pending: dict[Path, Row], workers: int) -> _Outcomes:
    # One pool a process: a process that dies breaks its pool, and must take only its cell along.
    waiting = list(pending)[::-1]
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[Row | str], tuple[Path, ProcessPoolExecutor]] = {}
    spawn = multiprocessing.get_context("spawn")
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                path = waiting.pop()
                pool = idle.pop() if idle else ProcessPoolExecutor(1, spawn, _exit_with_parent)
                running[pool.submit(_run_cell, function, pending[path])] = path, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                path, pool = running.pop(future)
                if isinstance(future.exception(), BrokenProcessPool):
                    pool.shutdown()
                    yield path, "Its process died."
                else:
                    idle.append(pool)
                    yield path, future.result()
    finally:
        for pool in idle + [pool for _, pool in running.values()]:
            pool.shutdown()


def _run_on_cluster(function: CellFunction, pending: dict[Path, Row], scheduler: str) -> _Outcomes:
    from rudder_gym._util.extras import require

    distributed = require("distributed", extra="cluster")
    with distributed.Client(scheduler) as client:
        # The cell travels as JSON, because Dask reads a dict argument as a graph of tasks.
        path_of = {
            client.submit(_run_json_cell, function, _as_json(cell), pure=False): path
            for path, cell in pending.items()
        }
        for future in distributed.as_completed(path_of):
            error = future.exception()
            yield path_of[future], future.result() if error is None else repr(error)


def _run_json_cell(function: CellFunction, cell: str) -> Row | str:
    with _ONE_CELL_AT_A_TIME:
        return _run_cell(function, json.loads(cell))
