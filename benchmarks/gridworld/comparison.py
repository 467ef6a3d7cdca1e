"""Figures 3 to 6 of Marom and Rosman (2018): beliefs, potentials and advice on CliffJump-v0.

python -m benchmarks.gridworld
"""

import argparse
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from benchmarks import figures
from benchmarks.gridworld import q_learning
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import as_cell, markdown_table, publish
from rudder_gym.sb3.comparison.bootstrap import bootstrap_picks

EPISODES, RUNS, BLOCK = 1000, 50, 10
SEEDS = {"tuning": 1, "reporting": 0}
MEANS, PSEUDO_COUNTS = (0.5, 1, 5, 10, 100), (100, 500, 1000, 5000, 10_000)
CONVERGED = 0.95
"""The share of the way from the lowest return to the highest that counts as convergence."""

METHODS: dict[str, Callable[..., q_learning.Shaping]] = {
    "none": q_learning.potentials,
    "beliefs": q_learning.beliefs,
    "potential": q_learning.potentials,
    "advice": q_learning.potentials,
}
GRIDS: dict[str, list[tuple[float, ...]]] = {
    "beliefs": list(product(MEANS, PSEUDO_COUNTS)),
    "potential": list(product(MEANS, repeat=2)),
    "advice": list(product(MEANS, repeat=3)),
}
Arm = tuple[str, tuple[Any, ...]]
NONE: Arm = ("none", ())
FIGURES: dict[int, list[Arm]] = {
    4: [("beliefs", (1, count)) for count in PSEUDO_COUNTS],
    5: [("beliefs", (100, 10_000)), ("potential", (1, 100))],
    6: [("beliefs", (1, 10_000, clusters)) for clusters in ("3", "12", "45", "123", "345")],
}


def curves(method: str, settings: Sequence[Any], seeds: str) -> Row:
    """Each run's mean true return in each block of episodes."""
    shaping, tables = METHODS[method](*settings), q_learning.world()
    rngs = np.random.default_rng(SEEDS[seeds]).spawn(RUNS)
    returns = np.array([q_learning.train(tables, shaping, EPISODES, rng) for rng in rngs])
    return {"curves": returns.reshape(RUNS, -1, BLOCK).mean(axis=2)}


def episodes_to_converge(mean_curves: np.ndarray) -> np.ndarray:
    """The end of the first block in which each of `mean_curves` (..., blocks) has converged."""
    best, worst = q_learning.best_return(), -q_learning.MAX_STEPS
    is_there = mean_curves >= worst + CONVERGED * (best - worst)
    return np.where(is_there.any(axis=-1), BLOCK * (is_there.argmax(axis=-1) + 1), np.inf)


def _name(arm: Arm) -> str:
    method, settings = arm
    shown = [", ".join(f"B{n}" for n in s) if isinstance(s, str) else f"{s:g}" for s in settings]
    return f"{method} ({'; '.join(shown)})" if shown else method


def _row(figure: int, arm: Arm, runs: np.ndarray) -> Row:
    mean, samples = runs.mean(axis=0), runs[bootstrap_picks(RUNS)].mean(axis=1)
    ends = np.percentile(episodes_to_converge(samples), [2.5, 97.5], method="nearest")
    row: Row = {"figure": figure, "arm": _name(arm)}
    row["converged"] = as_cell([float(episodes_to_converge(mean)), *ends], ".0f")
    for name, part in (("mean", slice(None)), ("last", slice(-100 // BLOCK, None))):
        ends = np.percentile(samples[:, part].mean(axis=1), [2.5, 97.5])
        row[name] = as_cell([mean[part].mean(), *ends], ".1f")
    return row | {"curve": as_cell(mean, ".1f")}


def tables(rows: Sequence[Row]) -> list[str]:
    def with_ends(cell: str) -> str:
        return "{} [{}, {}]".format(*cell.strip("[]").replace("inf", "never").split())

    lines = [
        [row["figure"], row["arm"], *(with_ends(row[key]) for key in ("converged", "mean", "last"))]
        for row in rows
    ]
    header = ["Figure", "Shaping", "Episodes to converge", "Mean return", "In the last 100"]
    return [markdown_table(header, lines)]


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), arguments, "gridworld")

    def run(arms: Sequence[Arm], seeds: str) -> dict[Arm, np.ndarray]:
        cells = [{"method": method, "settings": each, "seeds": seeds} for method, each in arms]
        rows = run_cells(curves, cells, options.store, options.workers, options.scheduler)
        return {arm: np.array(row["curves"]) for arm, row in zip(arms, rows, strict=True)}

    tuned = run([(method, each) for method, grid in GRIDS.items() for each in grid], "tuning")
    best = [max((a for a in tuned if a[0] == m), key=lambda a: tuned[a].mean()) for m in GRIDS]
    shown = {3: best, **FIGURES}
    found = run([NONE, *(arm for arms in shown.values() for arm in arms)], "reporting")

    axes, episodes = figures.panels(4, 2, (5.5, 3.4)), np.arange(BLOCK, EPISODES + 1, BLOCK)
    for ax, (figure, arms) in zip(axes, shown.items(), strict=True):
        for arm, colour in zip([NONE, *arms], ["k", *map("C{}".format, range(9))], strict=False):
            mean, error = found[arm].mean(axis=0), found[arm].std(axis=0) / np.sqrt(RUNS)
            ax.plot(episodes, mean, label=_name(arm), color=colour, linewidth=1.2)
            ax.fill_between(episodes, mean - error, mean + error, color=colour, alpha=0.2)
        ax.set(title=f"Figure {figure}", xlabel="episodes", ylabel="true return")
        ax.legend(fontsize="small")
    rows = [
        _row(n, arm, found[arm]) for n, arms in shown.items() for arm in [NONE] * (n == 3) + arms
    ]
    publish(options.output, "gridworld", rows, tables)
    axes[0].figure.savefig(options.output / "gridworld.png", dpi=90)
