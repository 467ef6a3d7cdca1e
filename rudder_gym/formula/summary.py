"""Describes a model by a formula, where one is short and the same in every fold.

A black-box model gets a surrogate: the formula that best fits its credit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from rudder_gym.core.feature_model import FeatureModel
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.core.rewards import step_credits
from rudder_gym.data.episodes import all_equal
from rudder_gym.data.sampling import FOLDS, spread_over_returns
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders
from rudder_gym.formula.formula import Formula
from rudder_gym.formula.search import explain_returns
from rudder_gym.formula.selection import EXACT
from rudder_gym.formula.step_features import StepFeatures
from rudder_gym.formula.step_rewards import RewardRegression

_MAX_STEPS = 4096
_MAX_NUMBERS = 2**19
"""The surrogate is fitted on about min(4096, 2^19 / observation width) steps."""
_MAX_TERMS = 8
"""At most this many terms are printed, unless the formula is exact."""
_MIN_TERM_SIZE = 0.02
"""A term is printed if its standard deviation exceeds this share of the credit's."""
_MIN_SHARE = 0.5
"""The printed terms must account for this share of the variance of the credit."""
_MAX_OUTSIDE_SPAN = 0.01
"""A fold has found a term if its own terms leave less than this share of its variance."""
_UNSTABLE = "No short formula of its credit is stable across folds."


class SummarisedModel(FeatureModel):
    """A model whose `describe` prints the short formula that best approximates its credit."""

    def _summary(self, fit: PredictorFit, episodes: list[EncodedEpisode]) -> Iterable[str]:
        if fit.predictor.describe(fit.encoders):
            return ()
        sample = _sample_of(episodes, _MAX_STEPS)
        return _Lazy(partial(_summary_of, fit.predictor, fit.encoders, sample))


def summary_of_formula(formula: Formula, episodes: Sequence[EncodedEpisode]) -> Iterable[str]:
    """The terms of `formula`, fitted on the returns of `episodes`, that every fold finds too."""
    return _Lazy(partial(_formula_lines, formula, _sample_of(episodes, np.inf)))


@dataclass(frozen=True, eq=False)
class _Lazy:
    """Most fits are never described, so the regressions wait until the lines are read."""

    compute: Callable[[], list[str]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    @cached_property
    def _lines(self) -> list[str]:
        return self.compute()


def _sample_of(episodes: Sequence[EncodedEpisode], steps: float) -> list[EncodedEpisode]:
    """A few of `episodes`, from the lowest return to the highest."""
    steps = min(steps, _MAX_NUMBERS / episodes[0].observations.shape[1])
    count = max(2, int(steps * len(episodes) / sum(map(len, episodes))))
    returns = np.array([episode.total_reward for episode in episodes])
    return [episodes[index] for index in spread_over_returns(returns, min(count, len(returns)))]


def _summary_of(
    predictor: Predictor, encoders: Encoders, episodes: Sequence[EncodedEpisode]
) -> list[str]:
    """What `predictor` gives credit for in `episodes`, as lines of text."""
    credits = step_credits([predictor.predict(episode) for episode in episodes])
    if max(map(len, credits)) < 3 or all_equal(np.concatenate([c[:-1] for c in credits])):
        return ["Its credit does not tell the steps before the last apart."]
    features = StepFeatures.fit(episodes, encoders, history=False)
    # Most models see what an action did only on the next step.
    versions = [credits, [np.append(credit[1:], 0) for credit in credits]]
    targets = [
        [replace(e, rewards=credit) for e, credit in zip(episodes, each, strict=True)]
        for each in versions
        if any(credit[:-1].any() for credit in each)
    ]
    fits = [(RewardRegression(each, features), each) for each in targets]
    best, paid = min(fits, key=lambda each: each[0].error / (each[0].variance or 1.0))

    def search(fold: list[EncodedEpisode]) -> Formula | None:
        is_paid = any(episode.rewards[:-1].any() for episode in fold)
        return RewardRegression(fold, features).on_time.formula if is_paid else None

    shown, share = _stable(best.on_time.formula, paid, search, are_credited=True)
    if share < _MIN_SHARE:
        return [_UNSTABLE]
    return [
        f"A short formula accounts for {share:.0%} of how its credit varies. Its largest terms:",
        *shown,
    ]


def _formula_lines(formula: Formula, episodes: list[EncodedEpisode]) -> list[str]:
    returns = np.array([episode.total_reward for episode in episodes])
    misses = returns - [_earned(formula, episode).sum() for episode in episodes]
    if misses.var() <= EXACT * returns.var() and len(episodes) > 2 * len(formula.terms):
        return ["Each step earns", *formula.lines()]

    def search(fold: list[EncodedEpisode]) -> Formula | None:
        if all_equal(np.array([episode.total_reward for episode in fold])):
            return None
        return Formula(formula.features, *explain_returns(fold, formula.features)[:2])

    shown, share = _stable(formula, episodes, search, are_credited=False)
    if share < _MIN_SHARE:
        return [_UNSTABLE]
    return [f"Terms that every fold finds make up {share:.0%} of how its credit varies:", *shown]


def _earned(formula: Formula, episode: EncodedEpisode) -> np.ndarray:
    return formula.earned(episode.steps(), np.arange(len(episode)))


def _stable(
    formula: Formula,
    episodes: list[EncodedEpisode],
    search: Callable[[list[EncodedEpisode]], Formula | None],
    are_credited: bool,
) -> tuple[list[str], float]:
    """The largest terms that `search` finds in every fold, and their R² for the credit.

    That is the formula's own, or the rewards before the last if the episodes `are_credited`. A
    term counts as found if it lies in the span of a fold's terms, since there are many ways to
    write a sum of one-hot columns.
    """
    steps = slice(-1 if are_credited else None)

    def values(formula: Formula) -> np.ndarray:
        earned = np.concatenate([_earned(formula, episode)[steps] for episode in episodes])
        return earned - earned.mean(axis=0)

    earned = values(formula)
    credit = np.concatenate([e.rewards[steps] for e in episodes]) if are_credited else earned.sum(1)
    sizes = earned.std(axis=0) / (credit.std() or 1.0)
    shown = np.argsort(-sizes)[: np.count_nonzero(sizes > _MIN_TERM_SIZE)]
    for fold in range(FOLDS):
        training = [episode for index, episode in enumerate(episodes) if index % FOLDS != fold]
        if not (len(shown) and (found := search(training)) and len(found.terms)):
            return [], 0.0
        basis, own = values(found), earned[:, shown]
        left = own - basis @ np.linalg.lstsq(basis, own, rcond=None)[0]
        shown = shown[left.var(axis=0) < _MAX_OUTSIDE_SPAN * own.var(axis=0)]
    lines, left = formula.lines(), credit - earned[:, shown[:_MAX_TERMS]].sum(axis=1)
    return [lines[index] for index in shown[:_MAX_TERMS]], float(1 - left.var() / credit.var())
