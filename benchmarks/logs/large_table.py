"""What does `rudder-gym relabel` cost on a large table, from file to relabelled file?

python -m benchmarks.logs.large_table
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import markdown_table, publish

STEPS, MARKERS = 50, 15
_COMMAND = "from rudder_gym.cli import main; raise SystemExit(main())"


def made_up_log(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The treatment task as 20 columns, with episodes interleaved, and each row's true reward."""
    rng, patients = np.random.default_rng(0), rows // STEPS
    markers, drugs = rng.normal(size=(rows, MARKERS)).round(4), rng.integers(3, size=rows)
    earned = (drugs > 0) * np.where(markers[np.arange(rows), drugs - 1] > 0.5, 1.0, -0.5)
    columns = {
        "episode": np.tile([f"patient {index}" for index in range(patients)], STEPS),
        "day": np.repeat(np.arange(STEPS), patients),
        **{f"marker {index}": markers[:, index] for index in range(MARKERS)},
        "ward": rng.choice(["east", "west", "north"], rows),
        "action": np.array(["none", "A", "B"])[drugs],
        "reward": np.tile(earned.reshape(STEPS, patients).sum(axis=0), STEPS),
    }
    return pd.DataFrame(columns), earned


def measure(rows: int, suffix: str) -> Row:
    """Run the command in a process of its own, with one thread."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = (Path(folder, name + suffix) for name in ("log", "relabelled"))
        is_csv, (table, earned) = suffix == ".csv", made_up_log(rows)
        (table.to_csv if is_csv else table.to_parquet)(source, index=False)
        del table  # a child's peak memory starts from its parent's size
        arguments = ["relabel", str(source), "--order-column", "day", "-o", str(output)]
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-c", _COMMAND, *arguments], env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        paid = (pd.read_csv if is_csv else pd.read_parquet)(output)["redistributed_reward"]
    inner = slice(rows // STEPS, -rows // STEPS)  # the first and last days carry the rest
    return {
        "seconds": seconds,
        "peak_megabytes": usage.ru_maxrss / 1024,
        "correlation": np.corrcoef(paid[inner], earned[inner])[0, 1],
    }


def tables(rows: Sequence[Row]) -> list[str]:
    formats = {"suffix": "", "rows": ",", "seconds": ".0f", "peak_megabytes": ",.0f"}
    formats["correlation"] = ".3f"
    table = [[format(row[key], spec) for key, spec in formats.items()] for row in rows]
    header = ["File", "Rows", "Seconds", "Peak MB", "Correlation with the true reward"]
    return [markdown_table(header, table)]


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), arguments, "large_table")
    cells = [{"rows": n, "suffix": end} for end in (".csv", ".parquet") for n in (10**5, 10**6)]
    rows = run_cells(measure, cells, options.store)
    publish(options.output, "large_table", rows, tables)


if __name__ == "__main__":
    main()
