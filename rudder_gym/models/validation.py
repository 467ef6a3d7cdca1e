"""Cross-validation of any model: each fold refits a copy, with all that it chooses from data."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rudder_gym.episodes import Episodes, all_equal
from rudder_gym.models.base import ReturnModel

FOLDS = 4
# Further folds are skipped after this many held-out episodes, and this many unusual returns.
_ENOUGH_EPISODES, _ENOUGH_UNUSUAL = 96, 12

Fold = tuple[Episodes, Episodes]


def folds(
    episodes: Episodes, testable: np.ndarray | None = None, every: bool = False
) -> Iterator[Fold]:
    """Training and held-out episodes, each with their share of low and high returns.

    If `testable` (N,) is given, only those episodes are held out. Unless `every` fold is asked
    for, they stop once they have told enough.
    """
    returns = episodes.returns
    ranked, unusual = np.argsort(returns, kind="stable"), returns != np.median(returns)
    ranked = ranked if testable is None else ranked[testable[ranked]]
    held_out = np.zeros(len(returns), bool)
    for fold in range(min(FOLDS, len(ranked))):
        is_unseen = np.zeros(len(returns), bool)
        # The highest return comes first, so that a rare success is in the first fold.
        is_unseen[ranked[::-1][fold::FOLDS]] = True
        yield episodes.subset(~is_unseen), episodes.subset(is_unseen)
        held_out |= is_unseen
        is_enough = (
            held_out.sum() >= _ENOUGH_EPISODES and unusual[held_out].sum() >= _ENOUGH_UNUSUAL
        )
        if is_enough and not every:
            return


def sample_for_fit(episodes: Episodes, steps: int, least: int, seed: int) -> Episodes:
    """About `steps` steps of `episodes`, or `least` of them, with rare returns among those."""
    shuffled = np.random.default_rng(seed).permutation(len(episodes))
    count = max(least, steps * len(episodes) // sum(map(len, episodes)))
    rare = shuffled[(episodes.returns != np.median(episodes.returns))[shuffled]][
        : max(1, count // 4)
    ]
    return episodes.subset(np.isin(np.arange(len(episodes)), [*rare, *shuffled[:count]]))


def fitted_copy(model: ReturnModel, episodes: Episodes) -> ReturnModel:
    """A copy of `model`, fitted on `episodes`."""
    copied = copy.deepcopy(model)
    fitted = copied.fit(episodes)
    return fitted if isinstance(fitted, ReturnModel) else copied


@dataclass
class OutOfFold:
    """A model's credit on episodes that it was not fitted on. It never sees their last reward.

    Attributes:
        curves: Cumulative credit (T,), for each episode.
        returns: Each episode's return.
        guesses: The return if the last reward were the mean one of the fold's training episodes.
    """

    curves: list[np.ndarray] = field(default_factory=list)
    returns: np.ndarray = field(default_factory=lambda: np.zeros(0))
    guesses: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def add_fold(self, model: ReturnModel, fold: Fold) -> None:
        """Fit a copy of `model` on the fold's training episodes, and predict the others."""
        seen, unseen = fold
        usual = np.mean([episode.rewards[-1] for episode in seen])
        guesses = [episode.rewards[:-1].sum() + usual for episode in unseen]
        fitted = None if all_equal(seen.returns) else fitted_copy(model, seen)
        if fitted is None or not fitted.has_credit:
            self.curves += map(np.full, map(len, unseen), guesses)
        else:
            hidden = [each.with_rewards(np.append(each.rewards[:-1], 0)) for each in unseen]
            self.curves += fitted.predict_all(hidden)
        self.returns = np.append(self.returns, unseen.returns)
        self.guesses = np.append(self.guesses, guesses)

    def misses(self, step: int = -1) -> np.ndarray:
        """(N,) the prediction at `step`, counted from the end, minus the return."""
        return np.array([curve[max(step, -len(curve))] for curve in self.curves]) - self.returns

    @property
    def naive_misses(self) -> np.ndarray:
        """(N,) the guess that the last reward is the usual one, minus the return."""
        return self.guesses - self.returns

    @property
    def error(self) -> float:
        """The squared error of the final predictions, as a share of the naive guess's."""
        return float((self.misses() ** 2).sum() / max((self.naive_misses**2).sum(), 1e-300))


def cross_validate(model: ReturnModel, episodes: Episodes) -> OutOfFold:
    """The out-of-fold credit of `model`, which is left unchanged."""
    result = OutOfFold()
    for fold in folds(episodes):
        result.add_fold(model, fold)
    return result
