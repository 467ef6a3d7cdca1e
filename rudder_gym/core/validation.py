"""Cross-validation of any model. Each fold refits a copy, feature selection included."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rudder_gym.core.estimator import predict_all
from rudder_gym.core.model import ReturnModel, fitted_copy
from rudder_gym.data.episodes import Episodes, all_equal
from rudder_gym.data.sampling import Fold, folds

_RECENT = 96
"""Of an agent's own episodes, the baseline is the mean of this many of the latest."""


@dataclass
class OutOfFold:
    """A model's credit on episodes that it was not fitted on. It never sees their last reward.

    Attributes:
        curves: Cumulative credit (T,), for each episode.
        returns: Each episode's return.
        baselines: The rewards before the last, plus the mean last reward of the training fold.
    """

    curves: list[np.ndarray] = field(default_factory=list)
    returns: np.ndarray = field(default_factory=lambda: np.zeros(0))
    baselines: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def add_fold(self, model: ReturnModel, fold: Fold) -> ReturnModel | None:
        """Predict the fold's unseen episodes. Returns the copy of `model` that did, if it could."""
        seen, unseen = fold
        # An agent's returns drift, and following that explains nothing.
        recent = seen if seen.curated else seen[-_RECENT:]
        mean_last = np.mean([episode.rewards[-1] for episode in recent])
        baselines = [episode.rewards[:-1].sum() + mean_last for episode in unseen]
        fitted = None if all_equal(seen.returns) else fitted_copy(model, seen)
        if fitted is None or not fitted.has_credit:
            fitted = None
            self.curves += map(np.full, map(len, unseen), baselines)
        else:
            hidden = [each.with_rewards(np.append(each.rewards[:-1], 0)) for each in unseen]
            self.curves += predict_all(fitted, hidden)
        self.returns = np.append(self.returns, unseen.returns)
        self.baselines = np.append(self.baselines, baselines)
        return fitted

    def misses(self, step: int = -1) -> np.ndarray:
        """(N,) the prediction at `step`, counted from the end, minus the return."""
        return np.array([curve[max(step, -len(curve))] for curve in self.curves]) - self.returns

    @property
    def naive_misses(self) -> np.ndarray:
        """(N,) the baseline minus the return."""
        return self.baselines - self.returns

    @property
    def error(self) -> float:
        """The squared error of the final predictions, divided by the baseline's."""
        return float((self.misses() ** 2).sum() / max((self.naive_misses**2).sum(), 1e-300))


def cross_validate(model: ReturnModel, episodes: Episodes) -> OutOfFold:
    """The out-of-fold credit of `model`, which is left unchanged."""
    result = OutOfFold()
    for fold in folds(episodes):
        result.add_fold(model, fold)
    return result


def held_out_sentence(error: float) -> str:
    """An `OutOfFold.error` in words."""
    return f"On unseen episodes it explains {max(1 - error, 0):.0%} of the late reward's variance."
