"""Do agents learn from redistributed reward as they would from the dense one?

python -m benchmarks.agents                        # every task, its table and curves
python -m benchmarks.agents --tasks pendulum-sac
python -m benchmarks.agents --arms ours            # the other arms come from results/agents.csv
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import figures
from benchmarks.agents.tasks import RIVALS, TASKS, train
from benchmarks.runner import RESULTS, Row, parse_options, read_csv, run_cells
from benchmarks.summaries import (
    as_cell,
    distinct,
    from_cell,
    markdown_table,
    publish,
    select,
    with_interval,
)
from rudder_gym.sb3.comparison.bootstrap import clearly_above, interquartile_mean, resampled
from rudder_gym.sb3.comparison.curves import learning_curve as curve_of

SEEDS = 5
PUBLISHED = RESULTS / "agents.csv"
SUCCESS_WINDOW, SUCCESS_RATE = 20, 0.9
_CURVE_POINTS = 16
COLOURS = {"plain": "C7", "ours": "C0", "dense": "k", "hopfield": "C9", "rrd": "C1", "ircr": "C2"}
COLOURS |= {"unsettled": "C4", "no-bootstrap": "C5", "undiscounted": "C3", "spread": "C3"}
_LABELS = {"rrd": "rrd-style"}  # it has our learner, and not the published one


def steps_to_success(run: Row) -> float:
    """The step by which 90% of the last 20 training episodes succeeded, or infinity."""
    totals = np.cumsum([0, *run["returns"]])
    reached = totals[SUCCESS_WINDOW:] - totals[:-SUCCESS_WINDOW] >= SUCCESS_RATE * SUCCESS_WINDOW
    return run["ends"][SUCCESS_WINDOW - 1 + reached.argmax()] if reached.any() else np.inf


def last_quarter(run: Row) -> float:
    """The mean true return of the episodes that ended in the last quarter of training."""
    return float(np.array(run["returns"])[np.array(run["ends"]) > 0.75 * run["steps"]].mean())


def share_of_gain(ours: np.ndarray, low: np.ndarray, high: np.ndarray) -> str:
    """(ours - low) / (high - low) of interquartile means, with seeds resampled together."""
    centre, samples = (
        (summary(ours) - summary(low)) / (summary(high) - summary(low))
        for summary in (interquartile_mean, resampled)
    )
    return with_interval(centre, samples, 2)


def summarised(run: Row) -> Row:
    """A run as a row of the CSV file."""
    return {
        **{key: run[key] for key in ("task", "arm", "seed", "steps", "final")},
        "last_quarter": last_quarter(run),
        "steps_to_90": steps_to_success(run) if TASKS[run["task"]].is_key_chest else "",
        "curve": as_cell(learning_curve(run), ".4g"),
    }


def _column(rows: Sequence[Row], task: str, arm: str, key: str = "final") -> np.ndarray:
    return np.array([row[key] for row in select(rows, task=task, arm=arm)])


def _summary(values: np.ndarray) -> str:
    largest = np.abs(values).max()
    digits = 0 if largest >= 100 else 3 if np.ptp(values) < 0.03 and largest < 1 else 2
    return with_interval(interquartile_mean(values), resampled(values), digits)


def best_rival(rows: Sequence[Row], task: str) -> str:
    """The arm with the highest final return among those that need no wrapper."""
    rivals = [arm for arm in TASKS[task].arms if arm in RIVALS]
    return max(rivals, key=lambda arm: float(interquartile_mean(_column(rows, task, arm))))


def has_helped(rows: Sequence[Row], task: str) -> bool:
    """Whether the wrapped agent ended clearly above its best rival."""
    return clearly_above(_column(rows, task, "ours"), _column(rows, task, best_rival(rows, task)))


def _return_table(rows: Sequence[Row]) -> str:
    lines = []
    for task in distinct(rows, "task"):
        spec = TASKS[task]
        finals = {arm: _column(rows, task, arm) for arm in spec.arms}
        best = best_rival(rows, task)
        has_room = "dense" in finals and clearly_above(finals["dense"], finals[best])
        for index, arm in enumerate(spec.arms):
            share = "best rival" if arm == best else ""
            if arm not in (*RIVALS, "dense") and has_room:
                share = share_of_gain(finals[arm], finals[best], finals["dense"])
            name = ["", ""] if index else [f"{task} ({spec.steps:,} steps)", "yes"]
            late = _summary(_column(rows, task, arm, "last_quarter"))
            lines.append([*name, _LABELS.get(arm, arm), _summary(finals[arm]), share, late])
    header = ["Arm", "Final true return", "Recovery", "Last quarter of training"]
    return markdown_table(["Task", "Used in development", *header], lines)


def _key_chest_table(rows: Sequence[Row]) -> str:
    lines = []
    for task in (task for task in distinct(rows, "task") if TASKS[task].is_key_chest):
        for index, arm in enumerate(TASKS[task].arms):
            steps = np.sort(_column(rows, task, arm, "steps_to_90"))
            median, *each = (
                f"{n:,.0f}" if n < np.inf else "never" for n in (np.median(steps), *steps)
            )
            finals = ", ".join(f"{rate:.0%}" for rate in np.sort(_column(rows, task, arm)))
            lines.append(["" if index else task, arm, f"{median} ({'; '.join(each)})", finals])
    header = ["Steps to 90% success: median (seeds)", "Final success of each seed"]
    return markdown_table(["Task", "Arm", *header], lines)


def tables(rows: Sequence[Row]) -> list[str]:
    return [_return_table(rows), _key_chest_table(rows)]


def _draw(rows: Sequence[Row], path: Path) -> None:
    tasks = [t for t in distinct(rows, "task") if all(r["curve"] for r in select(rows, task=t))]
    if not tasks:
        return
    axes = figures.panels(len(tasks), 4, (3.2, 2.4))
    for ax, task in zip(axes, tasks, strict=True):
        edges = _edges(TASKS[task].steps)
        for arm in TASKS[task].arms:
            curves = list(map(from_cell, _column(rows, task, arm, "curve")))
            label = _LABELS.get(arm, arm)
            figures.band(ax, edges[1:] / 1000, np.array(curves, float), label, COLOURS[arm])
        ax.set_title(task)
    axes[0].figure.supxlabel("thousands of steps")
    axes[0].figure.supylabel("true return in training")
    figures.save(axes, path)


def _edges(steps: int, points: int = _CURVE_POINTS) -> np.ndarray:
    return np.linspace(0, steps, points + 1)


def learning_curve(run: Row, points: int = _CURVE_POINTS) -> np.ndarray:
    """The mean true return in each of equal stretches of training."""
    return curve_of(run["ends"], run["returns"], run["steps"], points)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--arms", nargs="*", choices=COLOURS, default=list(COLOURS))
    options = parse_options(parser, arguments, "agents")
    cells = [
        {"task": task, "arm": arm, "seed": seed, "steps": TASKS[task].steps}
        for task in options.tasks
        for arm in TASKS[task].arms
        for seed in range(SEEDS)
    ]
    kept = [row for row in read_csv(PUBLISHED) if row["arm"] not in options.arms]
    to_run = [cell for cell in cells if not select(kept, **cell)]
    runs = run_cells(train, to_run, options.store, options.workers, options.scheduler)
    if len(runs) < len(to_run):
        raise SystemExit("Seeds are compared in pairs, so the tables need every cell.")
    known = [*kept, *map(summarised, runs)]
    rows = [select(known, **cell)[0] for cell in cells]
    publish(options.output, "agents", rows, tables)
    _draw(rows, options.output / "agents.png")
