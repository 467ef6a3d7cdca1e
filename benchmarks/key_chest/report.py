"""The tables and figures of the key-chest comparison.

`paper_table_a2.csv` holds the figures of Table A2 of Widrich et al. (2021).
"""

import csv
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import sem

from benchmarks import figures
from benchmarks.runner import Row
from benchmarks.summaries import distinct, grouped, markdown_table, mean_and_spread, select

_RESET_MAX = ("hopfield/reset-max/linear", "hopfield/reset-max/none")
# Each figure shows reset-max and the default, beside the columns that start like this.
_FIGURES = {
    "a1": ("hopfield/max", "hopfield/sum", "hopfield/decaying-max"),
    "a2": ("hopfield/lstm",),
    "a3": ("lstm",),
}


def published_scores() -> dict[tuple[str, str], float]:
    """The paper's rr_score by environment and column."""
    scores = {}
    with Path(__file__).with_name("paper_table_a2.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            env = f"{row['observability']}-nk{row['keys']}-pl{row['loss_percent']}"
            env += "-rnd" if int(row["random_features"]) else ""
            last = row["learning_rate" if row["model"] == "lstm" else "mapping"]
            scores[env, f"{row['model']}/{row['history']}/{last}"] = float(row["rr_score"])
    return scores


def tables(rows: Sequence[Row]) -> list[str]:
    if any(row.get("corridor") for row in rows):
        return [_robustness(rows)]
    # A mean over some of the sizes cannot stand beside one over all.
    columns = grouped(rows, "column").values()
    whole = [row for each in columns if len(each) == max(map(len, columns)) for row in each]
    found = [_by_size(whole), _beside_the_paper(whole), _leads(rows)]
    if default := select(rows, column="default"):
        found.append(_by_environment(default))
    return found


def draw_figures(rows: Sequence[Row], output: Path) -> None:
    """Write Figures A1 to A3 into `output`."""
    for name, others in _FIGURES.items():
        if shown := [r for r in rows if r["column"].startswith(("default", *_RESET_MAX, *others))]:
            _draw(shown, output / f"figure_{name}.png")


def _scores(rows: Sequence[Row], **wanted: Any) -> list[float]:
    return [row["rr_score"] for row in select(rows, **wanted)]


def _over_folds(rows: Sequence[Row], **wanted: Any) -> str:
    """The mean, and the deviation between whole repeats of the chosen cells."""
    chosen = select(rows, **wanted)
    means = [np.mean(_scores(chosen, fold=fold)) for fold in distinct(chosen, "fold")]
    return mean_and_spread(np.array(means)) if means else ""


def _by_size(rows: Sequence[Row]) -> str:
    sizes, paper, lines = distinct(rows, "size"), published_scores(), []
    for column in distinct(rows, "column"):
        chosen = select(rows, column=column)
        theirs = [paper[env, column] for env in distinct(chosen, "env") if (env, column) in paper]
        lines.append(
            [
                column,
                *(_over_folds(chosen, size=size) for size in sizes),
                _over_folds(chosen),
                f"{np.mean(theirs):.1f}" if theirs else "",
                f"{np.mean([row['fit_seconds'] for row in chosen]):.2f}",
            ]
        )
    header = ["Column", *(f"{size} episodes" for size in sizes), "Mean", "Paper", "Seconds a fit"]
    return markdown_table(header, lines)


def _beside_the_paper(rows: Sequence[Row]) -> str:
    columns, paper = distinct(rows, "column"), published_scores()

    def cell(env: str, column: str) -> str:
        theirs = f" ({paper[env, column]:.0f})" if (env, column) in paper else ""
        scores = _scores(rows, env=env, column=column)
        return (f"{np.mean(scores):.0f}" if scores else "failed") + theirs

    lines = [[env, *(cell(env, column) for column in columns)] for env in distinct(rows, "env")]
    return markdown_table(["Ours (paper)", *(c.replace("/", " ") for c in columns)], lines)


def lead(rows: Sequence[Row], column: str, other: str) -> dict[str, list[float]]:
    """By environment, the scores of `column` less those of `other`, on the cells that both have."""
    found: dict[str, list[float]] = {}
    for (env, *_), cell in grouped(rows, "env", "size", "fold").items():
        for ours, theirs in product(_scores(cell, column=column), _scores(cell, column=other)):
            found.setdefault(env, []).append(ours - theirs)
    return found


def _leads(rows: Sequence[Row]) -> str:
    paper, best, lines = published_scores(), _RESET_MAX[0], []
    for other in distinct(rows, "column"):
        if other != best and (found := lead(rows, best, other)):
            means = [np.mean(each) for each in found.values()]
            error = f" ± {sem(means):.1f}" if len(means) > 1 else ""
            theirs = [paper[e, best] - paper[e, other] for e in found if (e, other) in paper]
            published = f"{np.mean(theirs):+.1f}" if theirs else ""
            cells = sum(map(len, found.values()))
            lines.append([other, cells, f"{np.mean(means):+.1f}{error}", published])
    return markdown_table(["Reset-max/linear against", "Cells", "Its lead", "In the paper"], lines)


def _by_environment(rows: Sequence[Row]) -> str:
    sizes = distinct(rows, "size")
    lines = [
        [env, *(_over_folds(rows, env=env, size=size) for size in sizes)]
        for env in distinct(rows, "env")
    ]
    return markdown_table(["The default on", *(f"{size} episodes" for size in sizes)], lines)


def _robustness(rows: Sequence[Row]) -> str:
    seeds, others = _scores(rows, corridor=None), [row for row in rows if row["corridor"]]
    pairs = [
        (size, column) for size in distinct(others, "size") for column in distinct(others, "column")
    ]
    lines = [
        [corridor, *(_over_folds(others, corridor=corridor, size=s, column=c) for s, c in pairs)]
        for corridor in distinct(others, "corridor")
    ]
    return (
        f"Over {len(seeds)} folds of {rows[0]['env']} at {rows[0]['size']} episodes, the default "
        f"scores {mean_and_spread(seeds)}, and at worst {min(seeds):.1f}.\n\n"
    ) + markdown_table(["Corridor", *(f"{column}, {size}" for size, column in pairs)], lines)


def _draw(rows: Sequence[Row], path: Path) -> None:
    envs, sizes = distinct(rows, "env"), sorted(distinct(rows, "size"))
    axes = figures.panels(len(envs), 4, (2.9, 2.1), sharex=True, sharey=True)
    for ax, env in zip(axes, envs, strict=True):
        for index, column in enumerate(distinct(rows, "column")):
            by_size = [_scores(rows, env=env, column=column, size=size) for size in sizes]
            folds = list(zip(*by_size, strict=False))  # a failed cell shortens its size's list
            if folds:
                figures.band(ax, sizes, folds, column, "k" if column == "default" else f"C{index}")
        ax.set(title=env, xscale="log", ylim=(30, 102))
        ax.set_xticks(sizes, map(str, sizes))
        ax.minorticks_off()
    axes[0].figure.supxlabel("training episodes")
    axes[0].figure.supylabel("rr_score")
    figures.save(axes, path)
