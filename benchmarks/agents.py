"""Do agents learn from redistributed reward as they would from the dense one?

python -m benchmarks.agents                        # every task, its table and curves
python -m benchmarks.agents --tasks pendulum-sac
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import figures
from benchmarks.agent_tasks import TASKS, evaluate, train
from benchmarks.runner import Row, parse_options, run_cells, write_csv
from benchmarks.summaries import (
    distinct,
    interquartile_mean,
    markdown_table,
    publish,
    resampled,
    select,
    with_interval,
)

SUCCESS_WINDOW, SUCCESS_RATE = 20, 0.9
_CURVE_POINTS = 16
_COLOURS = {"plain": "C7", "ours": "C0", "limit": "k", "hopfield": "C9", "rrd": "C1", "ircr": "C2"}
_COLOURS |= {"unsettled": "C4", "no-bootstrap": "C5"}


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


def _finals(runs: Sequence[Row], task: str, arm: str) -> np.ndarray:
    return np.array([run["final"] for run in select(runs, task=task, arm=arm)])


def _summary(values: np.ndarray) -> str:
    digits = 0 if np.abs(values).max() >= 100 else 2
    return with_interval(interquartile_mean(values), resampled(values), digits)


def _return_table(runs: Sequence[Row]) -> str:
    lines = []
    for task in distinct(runs, "task"):
        spec = TASKS[task]
        low, high = _finals(runs, task, "plain"), _finals(runs, task, "limit")
        if "limit" not in spec.arms:  # no reward is withheld, so plain is the agent to match
            low, high = np.full(len(low), evaluate(spec, None)), low
        for index, arm in enumerate(spec.arms):
            finals = _finals(runs, task, arm)
            judged = arm not in ("plain", "limit") and not spec.is_key_chest
            name = "" if index else f"{task} ({spec.steps:,} steps, {spec.seeds} seeds)"
            during = np.array([_curve(run).mean() for run in select(runs, task=task, arm=arm)])
            share = share_of_gain(finals, low, high) if judged else ""
            lines.append([name, arm, _summary(finals), share, _summary(during)])
    header = ["Task", "Arm", "Final true return", "Share of the gain", "Mean over training"]
    return markdown_table(header, lines)


def _key_chest_table(runs: Sequence[Row]) -> str:
    lines = []
    for task in (task for task in distinct(runs, "task") if TASKS[task].is_key_chest):
        for index, arm in enumerate(TASKS[task].arms):
            chosen = select(runs, task=task, arm=arm)
            steps = sorted(map(steps_to_success, chosen))
            median, *each = (
                f"{n:,.0f}" if n < np.inf else "never" for n in (np.median(steps), *steps)
            )
            late = np.sort([last_quarter(run) for run in chosen])
            lines.append(
                [
                    "" if index else task,
                    arm,
                    f"{median} ({'; '.join(each)})",
                    f"{late.mean():.0%} ({', '.join(f'{100 * rate:.0f}' for rate in late)})",
                ]
            )
    header = ["Steps to 90% success: median (seeds)", "Success in the last quarter: mean (seeds)"]
    return markdown_table(["Task", "Arm", *header], lines)


def _draw(runs: Sequence[Row], path: Path) -> None:
    tasks = distinct(runs, "task")
    axes = figures.panels(len(tasks), 4, (3.2, 2.4))
    for ax, task in zip(axes, tasks, strict=True):
        edges = _edges(TASKS[task].steps)
        for arm in TASKS[task].arms:
            curves = [_curve(run) for run in select(runs, task=task, arm=arm)]
            figures.band(ax, edges[1:] / 1000, curves, arm, _COLOURS[arm])
        ax.set_title(task)
    axes[0].figure.supxlabel("thousands of steps")
    axes[0].figure.supylabel("true return in training")
    figures.save(axes, path)


def _edges(steps: int) -> np.ndarray:
    return np.linspace(0, steps, _CURVE_POINTS + 1)


def _curve(run: Row) -> np.ndarray:
    """The mean true return in each of equal stretches of training."""
    edges = _edges(run["steps"])
    counts, totals = (
        np.histogram(run["ends"], edges, weights=w)[0] for w in (None, run["returns"])
    )
    return np.interp(edges[1:], edges[1:][counts > 0], totals[counts > 0] / counts[counts > 0])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options = parse_options(parser, arguments, "agents")
    cells = [
        {"task": task, "arm": arm, "seed": seed, "steps": TASKS[task].steps}
        for task in options.tasks
        for arm in TASKS[task].arms
        for seed in range(TASKS[task].seeds)
    ]
    runs = run_cells(train, cells, options.store, options.workers, options.scheduler)
    if len(runs) < len(cells):
        raise SystemExit("Seeds are compared in pairs, so the tables need every cell.")
    rows = [
        {
            **{key: run[key] for key in ("task", "arm", "seed", "steps", "final")},
            "last_quarter": last_quarter(run),
            "steps_to_90": steps_to_success(run) if TASKS[run["task"]].is_key_chest else "",
        }
        for run in runs
    ]
    write_csv(options.output / "agents.csv", rows)
    _draw(runs, options.output / "agents.png")
    publish(options.output / "agents.md", f"{_return_table(runs)}\n\n{_key_chest_table(runs)}")


if __name__ == "__main__":
    main()
