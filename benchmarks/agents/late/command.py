"""Does the wrapper learn sooner than the best unwrapped agent, where reward is late by nature?

python -m benchmarks.agents.late                    # every task that is not held out
python -m benchmarks.agents.late --arms ours        # the other arms come from results/late.csv
python -m benchmarks.agents.late --seeds tuning --tasks wear loan
python -m benchmarks.agents.late --held-out         # only for a finished design
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.agents.late import report, results, tasks
from benchmarks.runner import parse_options, run_cells
from benchmarks.summaries import publish, select


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=tasks.ALL_TASKS, metavar="TASK", help="of %(choices)s")
    add("--held-out", action="store_true", help="allow the held-out tasks, and add them by default")
    add("--arms", nargs="*", choices=tasks.ARMS, default=tasks.ARMS, help="the arms to train")
    add("--known", type=Path, default=results.PUBLISHED, help="a CSV file with the other arms")
    add("--gammas", nargs="+", choices=tasks.GAMMAS, default=tasks.GAMMAS)
    add("--seeds", choices=tasks.SEEDS, default="reporting")
    options = parse_options(parser, arguments, "late")
    if options.tasks is None:
        options.tasks = [*tasks.DEVELOPMENT, *(tasks.HELD_OUT if options.held_out else ())]
    if not options.held_out and (named := tasks.HELD_OUT.keys() & options.tasks):
        parser.error(f"held-out tasks need --held-out: {', '.join(sorted(named))}")
    if not options.known.is_file():
        parser.error(f"--known: there is no file {options.known}")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = _options(arguments)
    names, gammas = (list(dict.fromkeys(given)) for given in (options.tasks, options.gammas))
    cells = tasks.cells(names, gammas, tasks.SEEDS[options.seeds])
    known = [row for row in results.read_rows(options.known) if row["arm"] not in options.arms]
    to_run = [cell for cell in cells if cell["arm"] in options.arms]
    runs = run_cells(tasks.run, to_run, options.store, options.workers, options.scheduler)
    known += map(results.summarised, runs)
    rows = [row for cell in cells for row in select(known, **cell)]
    if missing := len(cells) - len(rows):
        print(f"{missing} of {len(cells)} runs are missing from the tables.", file=sys.stderr)

    name = "late" if options.seeds == "reporting" else f"late_{options.seeds}"
    if rows:
        publish(options.output, name, rows, report.tables)
    if groups := results.complete_groups(rows, cells):
        report.draw(groups, options.output / f"{name}.png")
    if len(runs) < len(to_run):
        raise SystemExit(1)
