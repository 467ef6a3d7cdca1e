"""Do the outcomes of five seeds hold on fifteen others?

python -m benchmarks.agents.replication
python -m benchmarks.agents.replication --tasks stocks
"""

import argparse
from collections.abc import Sequence

import numpy as np

from benchmarks import headlines
from benchmarks.agents import full_length
from benchmarks.agents.comparison import learning_curve
from benchmarks.agents.late import report
from benchmarks.agents.late.results import groups_of
from benchmarks.agents.late.tasks import ALL_TASKS, DEFAULT_GAMMA, HELD_OUT
from benchmarks.agents.tasks import TASKS, evaluate, trained_agent
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import (
    as_cell,
    from_cell,
    grouped,
    markdown_table,
    publish,
    with_interval,
)
from rudder_gym.sb3.comparison import curves
from rudder_gym.sb3.comparison.bootstrap import interquartile_mean, resampled

SEEDS = range(50_000, 51_500, 100)
LATE = {task: ALL_TASKS[task] for task in (*headlines.LATE, "stocks")}
"""The README's tasks that are late by nature, and the one on which five seeds show a loss."""
WITHHELD = {"lunar-lander": TASKS["lunar-lander"], "walker": full_length.PPO_TASKS["walker"]}
"""The tasks with a withheld reward on which five seeds put the wrapped agent behind."""
ARMS = dict.fromkeys(LATE, ("plain", "undiscounted", "ours")) | {
    "stocks": LATE["stocks"].arms,
    "lunar-lander": WITHHELD["lunar-lander"].arms,
    "walker": ("ours", "dense"),
}


def run(task: str, arm: str, seed: int, steps: int) -> Row:
    """Train one agent. Its final return is measured as in the task's own benchmark."""
    spec = (LATE | WITHHELD)[task]
    agent, played = trained_agent(spec, arm, seed, steps)
    curve = learning_curve(played | {"steps": steps}, curves.POINTS)
    final = float(curves.final_return(curve)) if task in LATE else evaluate(spec, agent)
    return {"final": final, "curve": as_cell(curve, ".5g")}


def _late_table(rows: Sequence[Row]) -> str:
    groups = groups_of([row | {"gamma": DEFAULT_GAMMA} for row in rows if row["task"] in LATE])
    lines = [
        [
            group.task,
            "yes" if group.task in HELD_OUT else "",
            *(
                report.return_cell(group, arm, measure)
                for measure in (curves.final_return, curves.area)
                for arm in (group.best_rival, "ours")
            ),
            report.speed_up_cell(group, "ours"),
        ]
        for group in groups
    ]
    header = ["Best rival's final return", "Our final return", "Its area", "Our area", "Speed-up"]
    return markdown_table(["Task", "Held out", *header], lines)


def _dense_table(rows: Sequence[Row]) -> str:
    lines = []
    for (task, arm), runs in grouped(rows, "task", "arm").items():
        if "dense" in ARMS[task]:
            finals = np.array([run["final"] for run in runs])
            played = np.array([from_cell(run["curve"]) for run in runs])
            measured = finals, curves.final_return(played), curves.area(played)
            digits = 0 if task in WITHHELD else 2
            cells = [with_interval(interquartile_mean(m), resampled(m), digits) for m in measured]
            lines.append([task, arm, *cells])
    header = ["Task", "Arm", "Final true return", "Last quarter of training", "Area"]
    return markdown_table(header, lines)


def tables(rows: Sequence[Row]) -> list[str]:
    """The tasks that are late by nature, and every arm of those on which we trailed."""
    return [_late_table(rows), _dense_table(rows)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=ARMS, default=list(ARMS))
    options = parse_options(parser, arguments, "replication")
    cells = [
        {"task": task, "arm": arm, "seed": seed, "steps": spec.steps}
        for task, spec in (LATE | WITHHELD).items()
        for arm in ARMS[task]
        for seed in SEEDS
    ]
    asked = [cell for cell in cells if cell["task"] in options.tasks]
    runs = run_cells(run, asked, options.store, options.workers, options.scheduler)
    if len(runs) < len(asked):
        raise SystemExit("Seeds are compared in pairs, so the tables need every cell.")
    publish(options.output, "replication", runs, tables)


if __name__ == "__main__":
    main()
