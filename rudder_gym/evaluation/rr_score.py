"""The reward-redistribution score on key-chest."""

from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym.core.trackers import TrackerPool
from rudder_gym.data.episodes import Episodes
from rudder_gym.data.steps import ALL, Steps
from rudder_gym.envs.key_chest import sample_episodes
from rudder_gym.envs.key_chest.env import rules_of
from rudder_gym.envs.key_chest.exact import optimal_values
from rudder_gym.envs.key_chest.rules import LEFT, RIGHT, State
from rudder_gym.saved.loading import as_model

# Far from the small seeds that people use for their training episodes.
_TEST_SEED = 2_021_000


def rr_score(model: Any, env: gym.Env, episodes: Episodes | None = None) -> float:
    """How often `model` predicts more for the better action than for the other, from 0 to 100.

    This is Equation 6 of Widrich et al. (2021). The better action has the higher exact optimal
    value, and equal predictions count half. Chance is 50.

    Steps on which both actions are equally good are left out of each episode's mean. Counted as 50,
    as the equation reads, they would cap the score at 89.8 on `nk1-pl0`, where the paper has 93.1.

    Args:
        model: A model or a saved file.
        env: The key-chest environment that the episodes come from.
        episodes: Episodes that the model was not fitted on; by default 200 balanced random ones.
    """
    rules, model = rules_of(env), as_model(model)
    if episodes is None:
        episodes = sample_episodes(env, 200, balanced=True, seed=_TEST_SEED)
    expected_shape = (rules.horizon + 1, rules.observation_size)
    for index, episode in enumerate(episodes):
        if np.shape(episode.observations) != expected_shape:
            raise ValueError(
                f"episode {index} has observations of shape {np.shape(episode.observations)}, "
                f"but this environment's have {expected_shape}"
            )
    observations = np.stack([episode.observations for episode in episodes], axis=1)
    actions = np.stack([episode.actions for episode in episodes], axis=1)
    rewards = np.stack([episode.rewards for episode in episodes], axis=1)
    if_left, if_right = np.moveaxis(optimal_values(env), -1, 0)
    preferences = np.sign(if_right - if_left) * ~np.isclose(if_left, if_right, 1e-12, 0)

    trackers = TrackerPool(len(episodes))
    for row in range(len(episodes)):
        trackers.start(row, model.tracker())
    state = State(*(np.full(len(episodes), field) for field in rules.start))
    points, counted = np.zeros(len(episodes)), np.zeros(len(episodes))
    for t in range(rules.horizon):
        preference = preferences[t, state.position, state.held, state.opened.astype(int)]
        scored = np.flatnonzero(preference)
        seen, unpaid = observations[t, scored], np.zeros(len(scored))
        left, right = (
            trackers.step(scored, Steps(seen, [action] * len(scored), unpaid), peek=True)
            for action in (LEFT, RIGHT)
        )
        points[scored] += (1 + np.sign(right - left) * preference[scored]) / 2
        counted[scored] += 1
        trackers.step(ALL, Steps(observations[t], actions[t], rewards[t], observations[t + 1]))
        state = rules.infer(state, actions[t], observations[t + 1])
    if not counted.any():
        raise ValueError("no step can be scored: success is impossible in this environment")
    return float(100 * np.mean(points[counted > 0] / counted[counted > 0]))
