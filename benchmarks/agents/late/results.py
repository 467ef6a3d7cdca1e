"""Runs as rows of the CSV file, and rows as groups of arms that can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.agents.comparison import learning_curve
from benchmarks.agents.late import tasks
from benchmarks.agents.tasks import RIVALS
from benchmarks.runner import RESULTS, Row, read_csv
from benchmarks.summaries import as_cell, distinct, from_cell, select
from rudder_gym.sb3.comparison import curves as measures

PUBLISHED = RESULTS / "late.csv"


def summarised(run: Row) -> Row:
    """A run as a row of the CSV file."""
    curve = learning_curve(run, measures.POINTS)
    return {
        **{key: run[key] for key in ("task", "arm", "gamma", "seed", "steps")},
        "final": float(measures.final_return(curve)),
        "area": float(measures.area(curve)),
        "curve": as_cell(curve, ".5g"),
    }


def read_rows(path: Path) -> list[Row]:
    """The rows of a CSV file that this benchmark wrote."""
    return [row | {"gamma": str(row["gamma"])} for row in read_csv(path)]


@dataclass(frozen=True)
class Group:
    """The curves of each arm on one task at one discount, in the same order of seeds."""

    task: str
    gamma: str
    steps: int
    curves: dict[str, np.ndarray]

    @property
    def rivals(self) -> dict[str, np.ndarray]:
        return {arm: curves for arm, curves in self.curves.items() if arm in RIVALS}

    @property
    def best_rival(self) -> str:
        return list(self.rivals)[measures.best_of(list(self.rivals.values()))]

    def speed_up(self, arm: str) -> measures.SpeedUp | None:
        return measures.speed_up(self.curves[arm], list(self.rivals.values()))


def complete_groups(rows: Sequence[Row], cells: Sequence[Row]) -> list[Group]:
    """The groups of `cells` whose rivals are all in `rows`, with each arm that has every seed."""
    groups = []
    for gamma, task in dict.fromkeys((cell["gamma"], cell["task"]) for cell in cells):
        wanted, curves = select(cells, task=task, gamma=gamma), {}
        arms = distinct(wanted, "arm")
        for arm in arms:
            found = [select(rows, **cell) for cell in select(wanted, arm=arm)]
            if all(found):
                curves[arm] = np.array([from_cell(row["curve"]) for row, *_ in found])
        if all(arm in curves for arm in arms if arm in RIVALS):
            groups.append(Group(task, gamma, wanted[0]["steps"], curves))
    return groups


def groups_of(rows: Sequence[Row]) -> list[Group]:
    """The complete groups of the tasks, discounts and seeds that occur in `rows`."""
    rows = [row | {"gamma": str(row["gamma"])} for row in rows]
    axes = (distinct(rows, key) for key in ("task", "gamma", "seed"))
    return complete_groups(rows, tasks.cells(*axes))
