"""A picture of one episode's credit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rudder_gym._util.extras import require
from rudder_gym.data.episodes import Episode
from rudder_gym.evaluation.credit import step_credit, top_steps
from rudder_gym.evaluation.frames import draw_frames, shown_picture
from rudder_gym.saved.loading import as_model

_MAX_REWARD_MARKS = 100
"""With more non-zero rewards than this, draw a curve in place of vertical lines."""


def plot_credit(
    model: Any,
    episode: Episode,
    *,
    plain: Episode | None = None,
    top: int = 5,
    labels: Mapping[int, str] | None = None,
    ax: Any = None,
) -> Any:
    """Draw credit over time in blue, and the env's own rewards in red. Returns the figure.

    The env's rewards are `episode.extras["env_rewards"]` if a reader kept them there. The first
    step's constant and the last step's remainder are left out. If the observation has a picture,
    the labelled steps' frames are shown under the curve, before and after each step, with outlines
    around what earned the credit.

    Args:
        model: A model or a saved file.
        episode: The episode as the model reads it.
        plain: The same play with readable observations, from which the labels are taken.
        top: How many of the steps with most credit to label with what changed.
        labels: Text by step, in place of those labels.
        ax: Matplotlib axes to draw on. By default a new figure is made, without pyplot. Frames
            are then drawn too; on given axes they are left out.
    """
    model = as_model(model)
    if labels is None:
        labels = {step.step: step.changes for step in top_steps(model, episode, top, plain)}
    if ax is None:
        figure = require("matplotlib.figure", extra="plot").Figure((10, 4), layout="constrained")
        if labels and (path := shown_picture(model, episode, labels)) is not None:
            figure.set_figheight(7)
            upper, lower = figure.subfigures(2, height_ratios=(2, 5))
            draw_frames(lower, model, episode, path, labels)
            ax, labels = upper.subplots(), {step: str(step) for step in labels}
        else:
            ax = figure.subplots()
    credit = step_credit(model, episode)
    rewards = np.asarray(episode.extras.get("env_rewards", episode.rewards))
    paid = np.flatnonzero(rewards)
    red = {"color": "tab:red", "alpha": 0.5, "linewidth": 1, "label": "the env's reward"}
    if len(paid) > _MAX_REWARD_MARKS:
        ax.plot(rewards, **red)
    elif len(paid):
        ax.vlines(paid, 0, 1, transform=ax.get_xaxis_transform(), linestyle="--", **red)
    ax.plot(credit, color="tab:blue", linewidth=1.2, label="credit")
    for step in labels:
        ax.plot(step, credit[step], "o", color="tab:blue", markersize=3)
    ax.margins(y=0.3)
    _annotate(ax, credit, labels)
    ax.set(xlabel="step", ylabel="credit")
    ax.legend(loc="lower left", fontsize=8)
    return ax.figure.figure  # the whole figure, also if the axes are in a subfigure


def _annotate(ax: Any, credit: np.ndarray, labels: Mapping[int, str]) -> None:
    """Put each label on the nearest free line of text above or below its point."""
    low, high = ax.get_ylim()
    line, character = (high - low) / 16, len(credit) * 0.065 / (ax.bbox.width / ax.figure.dpi)
    placed: list[tuple[float, float, float]] = []
    for step in sorted(labels, key=lambda step: abs(credit[step])):
        half, away = len(labels[step]) * character / 2, line if credit[step] >= 0 else -line
        x, y = min(max(step, half), len(credit) - half), credit[step] + away
        while any(abs(x - x2) < half + h2 and abs(y - y2) < 0.99 * line for x2, y2, h2 in placed):
            y += away
        placed.append((x, y, half))
        low, high = min(low, y - line), max(high, y + line)
        ax.annotate(
            labels[step],
            (step, credit[step]),
            (x, y),
            ha="center",
            va="center",
            fontsize=8,
            parse_math=False,  # entry names may hold dollar signs
            arrowprops={"arrowstyle": "-", "color": "0.6", "linewidth": 0.5},
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.5},
        )
    ax.set_ylim(low, high)
