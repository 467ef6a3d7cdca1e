"""What the benchmarks' figures share."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike


def panels(count: int, columns: int, size: tuple[float, float], **shared: Any) -> list[Any]:
    """`count` axes of `size` inches each, on a new figure."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((max(6, size[0] * columns), size[1] * rows + 0.5), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for unused in axes[count:]:
        unused.remove()
    return axes[:count]


def band(ax: Any, x: ArrayLike, runs: ArrayLike, label: str, colour: str) -> None:
    """Draw the mean of `runs` (seeds, points), and one standard deviation around it."""
    mean, spread = np.mean(np.asarray(runs), axis=0), np.std(np.asarray(runs), axis=0)
    ax.plot(x, mean, label=label, color=colour, linewidth=1.4)
    ax.fill_between(x, mean - spread, mean + spread, color=colour, alpha=0.15, linewidth=0)


def save(axes: list[Any], path: Path) -> None:
    """Write the figure, with one legend for all of its `axes`."""
    lines = {line.get_label(): line for ax in axes for line in ax.get_legend_handles_labels()[0]}
    figure = axes[0].figure
    columns = int(figure.get_figwidth() / 2.6)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=columns, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
