"""What a comparison found, and the verdict that follows."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from rudder_gym._util.extras import require
from rudder_gym.sb3.comparison import curves as measures
from rudder_gym.sb3.comparison.arms import WRAPPED
from rudder_gym.sb3.comparison.bootstrap import interquartile_mean, resampled

_NEGLIGIBLE = 0.05
"""A lead is negligible below this share of the range of the mean curves."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`. Print it for a table and a verdict.

    Attributes:
        curves: By arm, the true return in training: (seeds, 32 equal parts of the `steps`). The
            arms are "plain", "undiscounted" or "spread", and "wrapped".
        seconds: By arm, the wall time of each seed's training.
        steps: Of each run.
    """

    curves: dict[str, np.ndarray]
    seconds: dict[str, np.ndarray]
    steps: int

    @property
    def best_rival(self) -> str:
        """The unwrapped arm with the highest final return."""
        return list(self._rivals)[measures.best_of(list(self._rivals.values()))]

    @property
    def speed_up(self) -> float | None:
        """The rivals' steps to 95% of the best one's gain, over the wrapped agent's.

        It is 0 if the wrapped agent never gets there, and None if no rival learns.
        """
        found = measures.speed_up(self.curves[WRAPPED], list(self._rivals.values()))
        return found.ratio if found else None

    @property
    def time_cost(self) -> float:
        """The wrapped agent's time for a step, over the best rival's."""
        return float(np.median(self.seconds[WRAPPED]) / np.median(self.seconds[self.best_rival]))

    @property
    def helps(self) -> bool | None:
        """Whether the wrapped agent beats both rivals, or None if the seeds cannot tell.

        It does if it leads each in the mean return or the final one, and trails in neither. It does
        not if it trails one, or if its lead over one is negligible in both. Leads are 95% t
        intervals over paired seeds, since a bootstrap of few seeds is too narrow.
        """
        leads = np.array([self._leads(curves) for curves in self._rivals.values()])
        low, high = leads[..., 0], leads[..., 1]
        extent = np.ptp([curves.mean(axis=0) for curves in self.curves.values()])
        if (high < 0).any() or (high <= _NEGLIGIBLE * extent).all(axis=1).any():
            return False
        return True if (low > 0).any(axis=1).all() else None

    def __str__(self) -> str:
        rows = [["", "final return", "mean return", "seconds"]]
        for arm, curves in self.curves.items():
            figures = map(_with_interval, (measures.final_return(curves), measures.area(curves)))
            rows.append([arm, *figures, f"{np.median(self.seconds[arm]):.0f}"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        seeds = len(self.curves[WRAPPED])
        title = f"True returns in {self.steps:,} steps: interquartile means of {seeds} seeds [95%]"
        return "\n".join([title, *table, textwrap.fill(self._verdict(), 100)])

    def plot(self, ax: Any = None) -> Any:
        """Draw each arm's curve with its 95% band, on given axes or new. Returns the figure."""
        if ax is None:
            ax = require("matplotlib.figure", extra="plot").Figure(layout="constrained").subplots()
        for (arm, curves), colour in zip(self.curves.items(), ("C7", "C3", "C0"), strict=True):
            steps = self.steps * measures.stretch_centres(curves.shape[1])
            low, high = np.percentile([resampled(each) for each in curves.T], [2.5, 97.5], axis=1)
            ax.plot(steps, interquartile_mean(curves.T), color=colour, label=arm)
            ax.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
        ax.set(xlabel="steps", ylabel="true return in training")
        ax.legend(frameon=False)
        return ax.figure.figure

    @property
    def _rivals(self) -> dict[str, np.ndarray]:
        return {arm: curves for arm, curves in self.curves.items() if arm != WRAPPED}

    def _leads(self, rival: np.ndarray) -> np.ndarray:
        """(2, 2) the interval of the wrapped agent's lead, in the mean and in the final return."""
        lead = self.curves[WRAPPED] - rival
        leads = np.array([measures.area(lead), measures.final_return(lead)])
        half = stats.t.ppf(0.975, len(lead) - 1) * leads.std(axis=1, ddof=1) / np.sqrt(len(lead))
        return leads.mean(axis=1)[:, None] + half[:, None] * [-1, 1]

    def _verdict(self) -> str:
        verdict = {
            True: "The wrapper helps.",
            False: "The wrapper does not help.",
            None: "These seeds cannot tell whether the wrapper helps; try more seeds or steps.",
        }[self.helps]
        cost = f"A wrapped step takes {self.time_cost:.1f} times as long"
        if (speed_up := self.speed_up) is None:
            return f"{verdict} No rival learned, so there is no speed-up. {cost}."
        if not speed_up:
            return f"{verdict} It never reaches the return of {self.best_rival!r}. {cost}."
        return (
            f"{verdict} Its speed-up to the return of {self.best_rival!r} is {speed_up:.2f} in "
            f"steps. {cost}, which makes it {speed_up / self.time_cost:.2f} in time."
        )


def _with_interval(values: np.ndarray) -> str:
    low, high = np.percentile(resampled(values), [2.5, 97.5])
    return f"{interquartile_mean(values):.4g} [{low:.4g}, {high:.4g}]"
