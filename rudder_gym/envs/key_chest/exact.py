"""Exact action values, and the perfect model that those of the random policy make."""

from __future__ import annotations

from collections.abc import Callable

import gymnasium as gym
import numpy as np

from rudder_gym._util.trees import Tree
from rudder_gym.core.model import ReturnModel, Tracker
from rudder_gym.data.episodes import Episodes
from rudder_gym.envs.key_chest.env import rules_of
from rudder_gym.envs.key_chest.rules import LEFT, RIGHT, Rules, State

_DISCOUNT = 0.99


def action_values(env: gym.Env) -> np.ndarray:
    """The chance of success of each action when random ones follow, by dynamic programming.

    Returns:
        Shape (horizon, length, keys + 1, 2, 2): step, position, keys held, chest opened, action.
    """
    return _backward_induction(rules_of(env), np.mean, 1.0)


def optimal_values(env: gym.Env) -> np.ndarray:
    """As `action_values`, but the best actions follow, and opening the chest sooner is better.

    Without that discount, all actions would be optimal for as long as there is time to spare.
    """
    return _backward_induction(rules_of(env), np.max, _DISCOUNT)


def _backward_induction(
    rules: Rules, backup: Callable[..., np.ndarray], gamma: float
) -> np.ndarray:
    position, held, opened = np.indices((rules.length, rules.keys + 1, 2))
    every_state = State(position, held, opened, False)
    outcomes = ((True, rules.loss_probability), (False, 1 - rules.loss_probability))
    values = np.zeros((rules.horizon, *position.shape, 2))
    following = opened.astype(float)
    for step in reversed(range(rules.horizon)):
        for action in (LEFT, RIGHT):
            for unlucky, chance in outcomes:
                after = rules.move(every_state, action, unlucky)
                values[step, ..., action] += chance * following[after[:3]]
        following = np.where(opened, 1, gamma * backup(values[step], axis=-1))
    return values


class ExactModel(ReturnModel):
    """Predicts `action_values(env)`: the oracle against which learned models are judged.

    It reads the env's own observations, so it goes inside `RecentSteps`.
    """

    def __init__(self, env: gym.Env) -> None:
        self._rules = rules_of(env)
        self._values = action_values(env)

    def fit(self, episodes: Episodes) -> ExactModel:
        """Do nothing: there is nothing left to learn."""
        return self

    def tracker(self) -> Tracker:
        """Start following a new episode."""
        return _ExactTracker(self._rules, self._values)


class _ExactTracker:
    def __init__(self, rules: Rules, values: np.ndarray) -> None:
        self._rules, self._values = rules, values
        self._step, self._previous, self._previous_action = 0, rules.start, LEFT

    def step(
        self, observation: Tree, action: Tree, reward: float = 0.0, next_observation: Tree = None
    ) -> float:
        prediction = self.peek(observation, action)
        self._previous, self._previous_action = self._state(observation), int(action)
        self._step += 1
        return prediction

    def peek(self, observation: Tree, action: Tree) -> float:
        position, held, opened, _ = self._state(observation)
        return float(self._values[self._step, position, held, int(opened), int(action)])

    def _state(self, observation: np.ndarray) -> State:
        if self._step == 0:
            return self._rules.start
        return self._rules.infer(self._previous, self._previous_action, observation)
