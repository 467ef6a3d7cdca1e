"""The public sparse model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rudder_gym.core.feature_model import FeatureModel
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.core.registry import register
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders
from rudder_gym.formula.formula import Formula, SparsePredictor
from rudder_gym.formula.search import explain_returns
from rudder_gym.formula.selection import EXACT
from rudder_gym.formula.step_features import StepFeatures
from rudder_gym.formula.summary import summary_of_formula
from rudder_gym.formula.thresholds import THRESHOLD_ERROR_RATIO, find_thresholds

_MAX_EPISODES = 2048
"""Of more episodes, a fit takes this many, evenly spaced in the order of their returns."""


@register("sparse")
class SparseModel(FeatureModel):
    """Fits the return as a short formula of each step, and pays it on that step.

    A term is a product of up to three features of the step, or a function of the final
    observation, which is paid as it changes. A feature may be a threshold that it finds.
    `describe()` prints the terms that are stable across folds. Like every built-in model, it takes
    `keys`, `features`, `seed` and `device`.

    Examples:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> episodes = rg.collect(rg.DelayedReward(gym.make("CartPole-v1")), 32)
        >>> print(rg.SparseModel().fit(episodes).describe())
        SparseModel(fitted on 32 episodes, say 1.00)
        Each step earns
                  +1
    """

    predictor_class = SparsePredictor
    _complexity = 2

    def train(self, episodes: list[EncodedEpisode], encoders: Encoders) -> Predictor:
        if len(episodes) > _MAX_EPISODES:
            ranked = sorted(episodes, key=lambda episode: episode.total_reward)
            episodes = [
                ranked[i] for i in np.linspace(0, len(ranked) - 1, _MAX_EPISODES, dtype=int)
            ]
        features = StepFeatures.fit(episodes, encoders, history=True)
        terms, weights, unexplained = explain_returns(episodes, features)
        seen = encoders.observation
        if unexplained > EXACT and (found := find_thresholds(episodes, features, terms, seen)):
            extended = replace(features, observation=features.observation.with_thresholds(found))
            *with_indicators, left = explain_returns(episodes, extended)
            if left < THRESHOLD_ERROR_RATIO * unexplained:
                features, (terms, weights) = extended, with_indicators
        return SparsePredictor(Formula(features, terms, weights))

    def _summary(self, fit: PredictorFit, episodes: list[EncodedEpisode]) -> Iterable[str]:
        if not isinstance(fit.predictor, SparsePredictor):
            return ()
        return summary_of_formula(fit.predictor.formula, episodes)
