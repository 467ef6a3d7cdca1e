"""Which actions helped: their mean credit over a log, and the conditions under which it differs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from rudder_gym._util import trees
from rudder_gym._util.extras import require
from rudder_gym.core.model import out_of_fold
from rudder_gym.core.rewards import step_credits
from rudder_gym.data.episodes import Episodes
from rudder_gym.data.sampling import sample_of_log
from rudder_gym.data.schema import element_names
from rudder_gym.evaluation.reasons import named
from rudder_gym.saved.loading import as_model

_MAX_ACTIONS = 24
"""The table has this many of the most frequent actions."""
_MAX_CONDITIONS = 2
_MIN_GAIN = 0.1
"""An action gets up to 2 conditions, each of which explains 10% of the variance of its credit."""
_MIN_STEPS = 10
"""A condition must hold on this many of the action's steps, and fail on as many."""


class ActionRow(NamedTuple):
    """The mean `credit` of the `steps` that took an `action` under a `condition`, which may be "".

    `low` and `high` bound its 95% interval. They are infinite if only one episode has such steps.
    """

    action: str
    condition: str
    steps: int
    episodes: int
    credit: float
    low: float
    high: float


@dataclass(frozen=True)
class ActionCredit:
    """What `action_credit` found. Print it, plot it, or make a `pandas.DataFrame` of its `rows`."""

    rows: list[ActionRow]

    def __str__(self) -> str:
        if not self.rows:
            return "The model gives no credit, so no action is known to help."
        width = max(len("action"), *(len(_label(row)) for row in self.rows))
        lines = [f"{'action':{width}}  {'steps':>7}  {'credit':>9}  95% interval"]
        for row in self.rows:
            figures = f"{row.steps:7,}  {row.credit:+9.3g}  [{row.low:+.3g}, {row.high:+.3g}]"
            lines.append(f"{_label(row):{width}}  {figures}")
        return "\n".join(lines)

    def plot(self, ax: Any = None) -> Any:
        """Draw each row with its interval, on matplotlib axes or new ones. Returns the figure."""
        if ax is None:
            figures = require("matplotlib.figure", extra="plot")
            ax = figures.Figure((8, 1.2 + 0.25 * len(self.rows)), layout="constrained").subplots()
        for position, row in enumerate(self.rows):
            colour = "tab:gray" if row.condition else "tab:blue"
            ax.plot([row.low, row.high], [position] * 2, color=colour)
            ax.plot(row.credit, position, "o", color=colour, markersize=4)
        labels = [f"{row.action} if {row.condition}".removesuffix(" if ") for row in self.rows]
        ax.set_yticks(range(len(labels)), labels, fontsize=8, parse_math=False)
        ax.axvline(0, color="0.6", linewidth=0.5)
        ax.set(xlabel="credit a step, with 95% intervals", ylim=(max(len(labels), 1) - 0.5, -0.5))
        return ax.figure.figure


class _Column(NamedTuple):
    name: str
    labels: Sequence[str]
    values: np.ndarray

    def equal_to(self, value: Any) -> str:
        return f"{self.name}={self.labels[value] or 'empty' if self.labels else f'{value:g}'}"


def action_credit(model: Any, episodes: Episodes) -> ActionCredit:
    """The mean credit of each action, best first, and under the conditions that matter most.

    Credit is out of fold, as in `relabel`, and has neither the first step's constant nor the last
    one's remainder. A quantity counts as two actions, above its median and not. An interval covers
    the spread over episodes, and what their unexplained returns leave open. Of a long log, a sample
    is read.

    Args:
        model: A fitted model or a saved file.
        episodes: The log.

    Examples:
        >>> import numpy as np, pandas as pd, rudder_gym as rg
        >>> log = pd.DataFrame({"episode": np.arange(400) // 8})
        >>> log["action"] = np.random.default_rng(0).choice(["rest", "walk"], 400)
        >>> log["reward"] = (log.action == "walk").groupby(log.episode).transform("sum")
        >>> episodes = rg.datasets.load(log)
        >>> rg.action_credit(rg.SparseModel().fit(episodes), episodes).rows[0].action
        'action=walk'
    """
    model = as_model(model)
    if not isinstance(episodes, Episodes):
        raise TypeError(f"action_credit needs Episodes, got a {type(episodes).__name__}")
    if not (model.say and model.has_credit):
        return ActionCredit([])
    episodes = sample_of_log(episodes, getattr(model, "seed", 0))
    read, scorers = out_of_fold(model, episodes)
    curves = [each.predict(episode) for each, episode in zip(scorers, read, strict=True)]
    credit = model.say * np.concatenate(step_credits(curves))
    residuals = read.returns - [curve[-1] for curve in curves]
    owners = np.repeat(np.arange(len(read)), list(map(len, read)))
    seen = _columns(episodes, "observation")

    def row(action: str, condition: str, is_taken: np.ndarray) -> ActionRow:
        return ActionRow(action, condition, *_estimate(is_taken, credit, owners, residuals))

    groups = []
    for action, is_taken in _actions(_columns(episodes, "action")):
        parts = [row(action, text, steps) for text, steps in _conditions(seen, credit, is_taken)]
        groups.append([row(action, "", is_taken), *parts])
    groups.sort(key=lambda group: -group[0].credit)
    return ActionCredit([each for group in groups for each in group])


def _label(row: ActionRow) -> str:
    return f"  if {row.condition}" if row.condition else row.action


def _columns(episodes: Episodes, root: str) -> list[_Column]:
    """Each scalar outside pictures, with a value for each step."""
    columns = []
    for path, _ in trees.leaves(getattr(episodes, f"{root}_space")):
        parts = [trees.stacked_leaf(getattr(e, f"{root}s"), path, root)[: len(e)] for e in episodes]
        if parts[0].dtype.kind in "biuf" and parts[0].ndim <= 2:
            values, (name, labels) = np.concatenate(parts), named(episodes[0], root, path)
            names = element_names(name, values.shape[1:])
            elements = zip(names, values.reshape(len(values), -1).T, strict=True)
            columns += [_Column(name, labels, column) for name, column in elements]
    return columns


def _actions(columns: list[_Column]) -> list[tuple[str, np.ndarray]]:
    found: list[tuple[str, np.ndarray]] = []
    for column in columns:
        values, counts = np.unique(column.values, return_counts=True)
        if column.labels or len(values) <= _MAX_ACTIONS:
            frequent = values[np.argsort(-counts, kind="stable")[:_MAX_ACTIONS]]
            found += [(column.equal_to(value), column.values == value) for value in frequent]
        else:
            found += _halves(column, min(np.median(column.values), values[-2]))
    return sorted(found, key=lambda each: -each[1].sum())[:_MAX_ACTIONS]


def _halves(column: _Column, threshold: float) -> list[tuple[str, np.ndarray]]:
    is_above = column.values > threshold
    return [
        (f"{column.name} > {threshold:.4g}", is_above),
        (f"{column.name} <= {threshold:.4g}", ~is_above),
    ]


def _conditions(
    columns: list[_Column], credit: np.ndarray, is_taken: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Both sides of each split of boosted regression stumps on the action's credit."""
    left = credit[is_taken] - credit[is_taken].mean()
    least, columns = _MIN_GAIN * (left @ left) + 1e-9 * (credit @ credit), list(columns)
    for _ in range(min(_MAX_CONDITIONS, len(columns))):
        splits = [_split(column, credit, is_taken, left) for column in columns]
        gain, sides = splits[best := int(np.argmax([gain for gain, _ in splits]))]
        if gain <= least:
            return
        del columns[best]
        for text, holds in sides:
            left[holds[is_taken]] -= left[holds[is_taken]].mean()
            yield text, holds & is_taken


def _split(
    column: _Column, credit: np.ndarray, is_taken: np.ndarray, left: np.ndarray
) -> tuple[float, list[tuple[str, np.ndarray]]]:
    """The sum of squares of `left` that a split on `column` explains, and its two sides."""
    gain, value = _best_split(column.values[is_taken], left, bool(column.labels))
    if column.labels:
        text, holds = column.equal_to(value), column.values == value
        sides = [(text, holds), (f"not {text}", ~holds)]
    else:
        sides = _halves(column, value)
    others = [credit[holds & ~is_taken] for _, holds in sides]
    if gain and all(map(len, others)):  # what holds for every action is no condition of this one
        own = np.subtract(*(left[holds[is_taken]].mean() for _, holds in sides))
        gain *= min((1 - (others[0].mean() - others[1].mean()) / own) ** 2, 1)
    return gain, sides


def _best_split(values: np.ndarray, targets: np.ndarray, is_category: bool) -> tuple[float, Any]:
    """The sum of squares of centred `targets` that `== value` or `<= value` explains, and it."""
    distinct, codes = np.unique(values, return_inverse=True)
    counts, sums = np.bincount(codes), np.bincount(codes, targets)
    if not is_category:
        counts, sums = np.cumsum(counts), np.cumsum(sums)
    others = len(values) - counts
    gains = sums**2 * len(values) / np.maximum(counts * others, 1)
    gains *= np.minimum(counts, others) >= _MIN_STEPS
    return float(gains.max()), distinct[gains.argmax()]


def _estimate(
    is_taken: np.ndarray, credit: np.ndarray, owners: np.ndarray, residuals: np.ndarray
) -> tuple[int, int, float, float, float]:
    """The steps and episodes that are counted, their mean credit, and its interval."""
    counts, sums = np.bincount(owners, is_taken), np.bincount(owners, credit * is_taken)
    steps, episodes = int(counts.sum()), int(np.count_nonzero(counts))
    mean = float(sums.sum() / steps)
    if episodes < 2:
        return steps, episodes, mean, -np.inf, np.inf
    # Episodes are the samples. The model's own error is what a regression of the unexplained
    # returns on the counts would add: the interval reaches from the credit to that correction.
    sampling = np.sum((sums - mean * counts) ** 2) / steps**2 * episodes / (episodes - 1)
    weights = np.linalg.pinv(np.column_stack([counts, np.bincount(owners) - counts]))[0]
    residuals = residuals - residuals.mean()
    error = np.sqrt(sampling + residuals.var(ddof=1) * (weights @ weights))
    half = float(stats.t.ppf(0.975, episodes - 1) * error)
    low, high = sorted([mean, mean + float(weights @ residuals)])
    return steps, episodes, mean, low - half, high + half
