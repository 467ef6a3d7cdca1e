"""The public value model."""

from __future__ import annotations

from dataclasses import replace

import gymnasium as gym
import numpy as np

from rudder_gym.core.model import Traits
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.registry import register
from rudder_gym.core.value import ValuePredictor, fit_value
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders
from rudder_gym.formula.summary import SummarisedModel


@register("value")
class ValueModel(SummarisedModel):
    """Predicts the return from the latest observation and the time, and pays each change of it.

    This suits tasks whose observation shows how the episode stands, as in a board game. If returns
    take two values, it predicts a probability. Like every built-in model, it takes `keys`,
    `features`, `seed` and `device`.
    """

    predictor_class = ValuePredictor
    _complexity = 4

    def train(self, episodes: list[EncodedEpisode], encoders: Encoders) -> Predictor:
        found = fit_value(episodes, [np.zeros(len(episode)) for episode in episodes], self.seed)
        return replace(found.predictor, link=found.link)

    def traits(self, observation_space: gym.Space, action_space: gym.Space) -> Traits:
        own = super().traits(observation_space, action_space)
        return replace(own, foresees=True, is_cheap=True, is_fallback=True)
