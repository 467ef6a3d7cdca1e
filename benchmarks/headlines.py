"""The README's two tables: a few tasks of each agent benchmark, with its worst among them."""

from collections.abc import Sequence

import numpy as np

from benchmarks.agents.comparison import best_rival
from benchmarks.agents.late.results import groups_of
from benchmarks.agents.late.tasks import DEFAULT_GAMMA, HELD_OUT
from benchmarks.runner import Row
from benchmarks.summaries import markdown_table, select
from rudder_gym.sb3.comparison.bootstrap import clearly_above, interquartile_mean
from rudder_gym.sb3.comparison.curves import final_return

WITHHELD = {
    "pendulum-ppo": "Pendulum",
    "half-cheetah-ppo": "HalfCheetah",
    "walker-ppo": "Walker2d",
    "lunar-lander": "LunarLander",
    "repeat-previous": "POPGym RepeatPrevious",
    "long-catch-ppo": "Catch, from pictures",
    "minatar-invaders": "MinAtar SpaceInvaders",
}
LATE = {
    "job-shop": "Job shop",
    "logp": "A molecule's logP",
    "connect-four": "Connect four",
    "minecart": "Minecart",
    "coating": "Optical coating",
    "network": "Network design",
    "packing": "Rectangle packing",
    "hex": "Hex",
    "bottles": "Breakable bottles",
}


def withheld(rows: Sequence[Row]) -> list[str]:
    """From agents.csv."""
    lines = []
    for task, name in WITHHELD.items():
        arms = best_rival(rows, task), "ours", "dense"
        finals = [np.array([row["final"] for row in select(rows, task=task, arm=a)]) for a in arms]
        lines.append([name, *map(_figure, finals), _outcome(*finals[:2])])
    return [markdown_table(["Task", "Best rival", "Wrapped", "Dense reward", "Outcome"], lines)]


def late(rows: Sequence[Row]) -> list[str]:
    """From late.csv."""
    groups = {group.task: group for group in groups_of(select(rows, gamma=DEFAULT_GAMMA))}
    lines = []
    for task, name in LATE.items():
        group, speed_up = groups[task], groups[task].speed_up("ours")
        finals = [final_return(group.curves[arm]) for arm in (group.best_rival, "ours")]
        sooner = f"{speed_up.ratio:.2f}" if speed_up and speed_up.ratio else "never"
        held_out = "yes" if task in HELD_OUT else ""
        lines.append([name, held_out, *map(_figure, finals), sooner, _outcome(*finals)])
    header = ["Task", "Held out", "Best rival", "Wrapped", "Speed-up", "Outcome"]
    return [markdown_table(header, lines)]


def _figure(values: np.ndarray) -> str:
    mean = float(interquartile_mean(values))
    return f"{mean:,.0f}" if abs(mean) >= 100 else f"{mean:#.3g}"


def _outcome(rival: np.ndarray, ours: np.ndarray) -> str:
    if clearly_above(rival, ours):
        return "**loss**"
    return "win" if clearly_above(ours, rival) else "within the spread"
