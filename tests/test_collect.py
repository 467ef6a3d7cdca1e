"""`collect` plays as `evaluate_policy` does."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import rudder_gym as rg
from tests.tasks import Anything


@pytest.mark.parametrize(
    ("space", "mask", "played"),
    [
        (spaces.Discrete(3, start=5), [1, 0, 1], {(5,), (7,)}),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], {(1, 0), (1, 2)}),
        (spaces.MultiBinary(3), [1, 0, 0, 1, 1, 1], {(0, 1, 0), (0, 1, 1)}),
    ],
)
def test_random_play_keeps_to_the_masks(space, mask, played):
    env = Anything(spaces.Discrete(2), space)
    env.action_masks = lambda: np.array(mask, bool)
    episodes = rg.collect(gym.Wrapper(env), 8)
    assert {tuple(np.ravel(action)) for e in episodes for action in e.actions} == played


class Line(gym.Env):
    """A walk far from 0, which always starts alike. An action is masked just after it is taken."""

    observation_space, action_space = spaces.Box(0, 2000, (2,)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.seen, self.last = np.array([1000, 1000], np.float32), 0
        return self.seen, {}

    def step(self, action):
        self.seen, self.last = self.seen + np.float32([1, action - 1.5]), action
        return self.seen, float(action * (self.seen[0] - 1000)), self.seen[0] == 1012, False, {}

    def action_masks(self):
        return np.arange(4) != self.last


@pytest.mark.parametrize(
    ("algorithm", "policy", "evaluate"),
    [
        (PPO, "MlpPolicy", evaluate_policy),
        (MaskablePPO, "MlpPolicy", evaluate_masked),
        (RecurrentPPO, "MlpLstmPolicy", evaluate_policy),
    ],
)
def test_an_agent_earns_what_it_earns_in_evaluate_policy(algorithm, policy, evaluate):
    venv = VecNormalize(make_vec_env(Line))
    venv.obs_rms.mean[:], venv.obs_rms.var[:], venv.training = [1004, 1000], 4, False
    agent = algorithm(policy, venv, seed=0)
    expected, _ = evaluate(agent, venv, 2, return_episode_rewards=True)
    assert rg.collect(Line(), 2, agent, deterministic=True).returns.tolist() == expected
    assert len(set(rg.collect(Line(), 4, agent).returns)) > 1
