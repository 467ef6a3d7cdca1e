"""Describes a black-box model by a surrogate: the short formula that best fits its credit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rudder_gym.core.feature_model import FeatureModel
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.core.rewards import step_credits
from rudder_gym.data.episodes import all_equal
from rudder_gym.data.sampling import spread_over_returns
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders
from rudder_gym.formula.step_features import StepFeatures
from rudder_gym.formula.step_rewards import RewardRegression

_MAX_STEPS = 4096
_MAX_NUMBERS = 2**19
"""The surrogate is fitted on about min(4096, 2^19 / observation width) steps."""
_MAX_TERMS = 8
"""At most this many terms are printed."""
_MIN_TERM_SIZE = 0.02
"""A term is printed if its standard deviation exceeds this share of the credit's."""


class SummarisedModel(FeatureModel):
    """A model whose `describe` prints the short formula that best approximates its credit."""

    def _summary(self, fit: PredictorFit, episodes: list[EncodedEpisode]) -> Iterable[str]:
        if fit.predictor.describe(fit.encoders):
            return ()
        return _LazySummary(fit, _sample_of(episodes))


@dataclass(frozen=True, eq=False)
class _LazySummary:
    """Most fits are never described, so the regression waits until the lines are read."""

    fit: PredictorFit
    sample: Sequence[EncodedEpisode]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    @cached_property
    def _lines(self) -> list[str]:
        return _summary_of(self.fit.predictor, self.fit.encoders, self.sample)


def _sample_of(episodes: Sequence[EncodedEpisode]) -> list[EncodedEpisode]:
    """A few of `episodes`, from the lowest return to the highest."""
    steps = min(_MAX_STEPS, _MAX_NUMBERS / episodes[0].observations.shape[1])
    count = max(2, int(steps * len(episodes) / sum(map(len, episodes))))
    returns = np.array([episode.total_reward for episode in episodes])
    return [episodes[index] for index in spread_over_returns(returns, count)]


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
    regressions = [
        RewardRegression(
            [replace(e, rewards=credit) for e, credit in zip(episodes, each, strict=True)], features
        )
        for each in versions
        if any(credit[:-1].any() for credit in each)
    ]
    best = min(regressions, key=lambda each: each.error / (each.variance or 1.0))
    paid = np.concatenate([best.on_time.earned(episode) for episode in episodes])
    sizes = paid.std(axis=0) / np.sqrt(best.variance or 1.0)
    shown = [index for index in np.argsort(-sizes)[:_MAX_TERMS] if sizes[index] > _MIN_TERM_SIZE]
    if not shown:
        return ["No short formula of a step comes near its credit."]
    lines, share = best.on_time.formula.lines(), 1 - best.error / best.variance
    return [
        f"A short formula accounts for {share:.0%} of how its credit varies. Its largest terms:",
        *(lines[index] for index in shown),
    ]
