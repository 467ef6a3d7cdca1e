"""The tables and curves of the late tasks."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import figures
from benchmarks.agents.comparison import COLOURS, share_of_gain
from benchmarks.agents.late.results import Group, groups_of
from benchmarks.agents.late.tasks import DEFAULT_GAMMA, HELD_OUT
from benchmarks.agents.tasks import RIVALS
from benchmarks.runner import Row
from benchmarks.summaries import markdown_table, with_interval
from rudder_gym.sb3.comparison import curves as measures
from rudder_gym.sb3.comparison.bootstrap import clearly_above, interquartile_mean, resampled

_HEADER = ["Task (steps)", "Arm", "Final return", "Area", "Speed-up", "Share of gap"]


def tables(rows: Sequence[Row]) -> list[str]:
    """One table for each discount, with the held-out tasks apart."""
    sections: dict[str, list[Group]] = {}
    for group in groups_of(rows):
        title = "Default gamma" if group.gamma == DEFAULT_GAMMA else f"Gamma {group.gamma}"
        sections.setdefault(title + ", held out" * (group.task in HELD_OUT), []).append(group)
    return ["\n\n".join(f"### {title}\n\n{_section(part)}" for title, part in sections.items())]


def _section(groups: Sequence[Group]) -> str:
    lines = [line for group in groups for line in _lines(group)]
    used = [column for column in range(len(_HEADER)) if any(line[column] for line in lines)]
    header, *body = ([line[column] for column in used] for line in (_HEADER, *lines))
    table = markdown_table(header, body)
    speed_ups = [group.speed_up("ours") for group in groups if "ours" in group.curves]
    if ratios := [speed_up.ratio for speed_up in speed_ups if speed_up]:
        median = f"Median speed-up of `ours`, over the {len(ratios)} tasks that have one"
        return f"{median}: **{np.median(ratios):.2f}**.\n\n{table}"
    return table


def _lines(group: Group) -> list[list[str]]:
    finals = {arm: measures.final_return(curves) for arm, curves in group.curves.items()}
    best = group.best_rival
    has_gap = "dense" in finals and clearly_above(finals["dense"], finals[best])
    lines = []
    for index, arm in enumerate(group.curves):
        is_marked = arm == best and len(group.rivals) > 1
        has_share = has_gap and arm == "ours"
        lines.append(
            [
                "" if index else f"{group.task} ({group.steps:,})",
                arm + (" (best rival)" if is_marked else ""),
                return_cell(group, arm, measures.final_return),
                return_cell(group, arm, measures.area),
                "" if arm in RIVALS else speed_up_cell(group, arm),
                share_of_gain(finals[arm], finals[best], finals["dense"]) if has_share else "",
            ]
        )
    return lines


def return_cell(group: Group, arm: str, measure: Callable[[np.ndarray], np.ndarray]) -> str:
    """An arm's `measure` with its interval. Ours is marked if it is a clear win or loss."""
    values = measure(group.curves[arm])
    largest = max(np.abs(curves).max() for curves in group.curves.values())
    digits = 1 if largest >= 30 else 2 if largest >= 3 else 3
    text = with_interval(interquartile_mean(values), resampled(values), digits)
    if arm == "ours":
        rivals = [measure(curves) for curves in group.rivals.values()]
        if any(clearly_above(rival, values) for rival in rivals):
            return f"{text} **loss**"
        if all(clearly_above(values, rival) for rival in rivals):
            return f"{text} **win**"
    return text


def speed_up_cell(group: Group, arm: str) -> str:
    """An arm's speed-up with its interval, and how many of its seeds get there."""
    if (speed_up := group.speed_up(arm)) is None:
        return "rival does not learn"
    ratio, low, high = (f"{x:.2f}" if x else "never" for x in (speed_up.ratio, *speed_up.interval))
    return f"{ratio} [{low}, {high}], {speed_up.seeds_reaching}/{len(group.curves[arm])}"


def draw(groups: Sequence[Group], path: Path) -> None:
    """A panel for each group."""
    axes = figures.panels(len(groups), 5, (2.8, 2.1))
    for ax, group in zip(axes, groups, strict=True):
        for arm, curves in group.curves.items():
            thousands = measures.stretch_centres(curves.shape[1]) * group.steps / 1000
            figures.band(ax, thousands, curves, arm, COLOURS[arm])
        gamma = "" if group.gamma == DEFAULT_GAMMA else f", gamma {group.gamma}"
        ax.set_title(f"{group.task}{gamma}", fontsize="medium")
    axes[0].figure.supxlabel("thousands of steps")
    axes[0].figure.supylabel("true return in training")
    figures.save(axes, path)
