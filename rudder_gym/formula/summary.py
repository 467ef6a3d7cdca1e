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

    def search(fold: list[EncodedEpisode]) -> np.ndarray:
        is_paid = any(episode.rewards[:-1].any() for episode in fold)
        return RewardRegression(fold, features).on_time.formula.terms if is_paid else np.zeros(0)

    formula = best.on_time.formula
    earned = np.concatenate([best.on_time.earned(episode)[:-1] for episode in paid])
    shown, share = _stable(
        formula, earned, np.concatenate([e.rewards[:-1] for e in paid]), paid, search
    )
    if share < _MIN_SHARE:
        return [_UNSTABLE]
    return [
        f"A short formula accounts for {share:.0%} of how its credit varies. Its largest terms:",
        *shown,
    ]


def _formula_lines(formula: Formula, episodes: list[EncodedEpisode]) -> list[str]:
    each = [formula.earned(episode.steps(), np.arange(len(episode))) for episode in episodes]
    returns = np.array([episode.total_reward for episode in episodes])
    is_exact = np.var(returns - [part.sum() for part in each]) <= EXACT * returns.var()
    if is_exact and len(episodes) > 2 * len(formula.terms):
        return ["Each step earns", *formula.lines()]

    def search(fold: list[EncodedEpisode]) -> np.ndarray:
        has_variance = not all_equal(np.array([episode.total_reward for episode in fold]))
        return explain_returns(fold, formula.features)[0] if has_variance else np.zeros(0)

    earned = np.concatenate(each)
    shown, share = _stable(formula, earned, earned.sum(axis=1), episodes, search)
    if share < _MIN_SHARE:
        return [_UNSTABLE]
    return [f"Terms that every fold finds make up {share:.0%} of how its credit varies:", *shown]


def _stable(
    formula: Formula,
    earned: np.ndarray,
    credit: np.ndarray,
    episodes: list[EncodedEpisode],
    search: Callable[[list[EncodedEpisode]], np.ndarray],
) -> tuple[list[str], float]:
    """The largest terms that `search` finds in every fold, and their R² for the `credit` (N,).

    `earned` (N, M) is what each term pays on those steps.
    """
    sizes = earned.std(axis=0) / (credit.std() or 1.0)
    shown = [index for index in np.argsort(-sizes) if sizes[index] > _MIN_TERM_SIZE]
    for fold in range(FOLDS):
        if shown:
            found = search([e for i, e in enumerate(episodes) if i % FOLDS != fold]).tolist()
            shown = [index for index in shown if formula.terms[index].tolist() in found]
    if not (shown := shown[:_MAX_TERMS]):
        return [], 0.0
    lines, left = formula.lines(), np.var(credit - earned[:, shown].sum(axis=1))
    return [lines[index] for index in shown], float(1 - left / (credit.var() or 1.0))
