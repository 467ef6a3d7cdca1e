"""Does the verdict of `diagnose` agree with what the agents benchmark measured?

python -m benchmarks.logs.diagnosis
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import asdict

import rudder_gym as rg
from benchmarks.agents import comparison
from benchmarks.agents.tasks import TASKS
from benchmarks.runner import Row, parse_options, read_csv, run_cells
from benchmarks.summaries import markdown_table, publish

_WORDS = {True: "helps", False: "does not help", None: "too early to say"}


def examine(task: str, seed: int) -> Row:
    """Diagnose, from random play, the env that the wrapper would be given."""
    spec = TASKS[task]
    env = rg.DelayedReward(spec.make()) if spec.delay else spec.make()
    start = time.process_time()
    found = rg.diagnose(env if spec.wraps_each_env else spec.observed(env), seed=seed)
    return {"helps": found.helps, **asdict(found), "seconds": time.process_time() - start}


def tables(rows: Sequence[Row]) -> list[str]:
    table = [
        [row["task"], _WORDS[row["helps"]], _WORDS[row["has_helped"]], f"{row['seconds']:.0f}"]
        for row in rows
    ]
    agreed = sum(row["helps"] == row["has_helped"] for row in rows)
    text = markdown_table(["Task", "Verdict", "Measured", "Seconds"], table)
    return [f"{text}\n\nThey agree on {agreed} of {len(rows)}."]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parse_options(parser, arguments, "diagnosis")
    cells = [{"task": task, "seed": seed} for task in options.tasks for seed in options.seeds]
    rows = run_cells(examine, cells, options.store, options.workers, options.scheduler)
    trained = read_csv(comparison.PUBLISHED)
    rows = [{**row, "has_helped": comparison.has_helped(trained, row["task"])} for row in rows]
    publish(options.output, "diagnosis", rows, tables)


if __name__ == "__main__":
    main()
