"""`collect` plays as `evaluate_policy` does."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked
from stable_baselines3 import DQN, PPO, SAC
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


class Drift(gym.Env):
    """A continuous walk around `centre`, which pays its action."""

    def __init__(self, centre=0.0, bound=np.inf, dtype=np.float32, is_discrete=False):
        self.centre, self.observation_space = centre, spaces.Box(-bound, bound, (3,), dtype)
        self.action_space = spaces.Discrete(3) if is_discrete else spaces.Box(-1, 1, (1,))

    def seen(self):
        noise = self.np_random.uniform(-0.01, 0.01, 3)
        return (self.centre + noise).astype(self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.seen(), {}

    def step(self, action):
        self.t += 1
        return self.seen(), float(np.sum(action)), self.t == 8, False, {}


def trained_and_loaded(algorithm, venv, folder, steps=32):
    options = {"n_steps": 32, "batch_size": 32} if algorithm is PPO else {"buffer_size": 99}
    agent = algorithm("MlpPolicy", venv, seed=0, **options).learn(steps)
    agent.save(folder / "agent")
    return agent, algorithm.load(folder / "agent")


def returns(env, agent, **options):
    return rg.collect(env, 3, agent, deterministic=True, **options).returns.tolist()


@pytest.mark.parametrize("algorithm", [PPO, SAC, DQN])
@pytest.mark.parametrize("task", [{"centre": 50}, {"bound": 0.01}, {"dtype": np.float64}])
def test_a_loaded_agent_plays_with_its_statistics_or_is_refused(algorithm, task, tmp_path):
    env = Drift(**task, is_discrete=algorithm is DQN)
    venv = VecNormalize(make_vec_env(lambda: env))
    agent, loaded = trained_and_loaded(algorithm, venv, tmp_path)
    for play in (returns, lambda env, agent: rg.diagnose(env, policy=agent)):
        with pytest.raises(ValueError, match=r"under VecNormalize.*vec_normalize="):
            play(env, loaded)
    venv.save(tmp_path / "statistics")
    statistics = VecNormalize.load(tmp_path / "statistics", make_vec_env(lambda: env))
    assert returns(env, loaded, vec_normalize=statistics) == returns(env, agent)
    assert returns(env, algorithm.load(tmp_path / "agent", statistics)) == returns(env, agent)
    assert returns(env, loaded, vec_normalize=False) != returns(env, agent)
    with pytest.raises(TypeError, match="pickle"):
        returns(env, loaded, vec_normalize=tmp_path / "statistics")


def test_an_agent_loaded_onto_a_plain_env_still_needs_its_statistics(tmp_path):
    trained_and_loaded(PPO, VecNormalize(make_vec_env(Drift)), tmp_path)
    with pytest.raises(ValueError, match="under VecNormalize"):
        returns(Drift(), PPO.load(tmp_path / "agent", Drift()))


@pytest.mark.parametrize(
    ("algorithm", "normalises_rewards", "task"),
    [
        *((algorithm, False, {}) for algorithm in (PPO, SAC, DQN)),
        (SAC, False, {"bound": 0.009}),  # the env leaves its bounds
        (SAC, True, {}),
        (PPO, True, {"centre": 50}),
        (PPO, True, {"dtype": np.float64}),
    ],
)
@pytest.mark.parametrize("steps", [32, 36])  # at a reset, and within an episode
def test_an_agent_of_raw_observations_needs_nothing(
    algorithm, normalises_rewards, task, steps, tmp_path
):
    env = Drift(**task, is_discrete=algorithm is DQN)
    venv = make_vec_env(lambda: env)
    venv = VecNormalize(venv, norm_obs=False) if normalises_rewards else venv
    agent, loaded = trained_and_loaded(algorithm, venv, tmp_path, steps)
    assert returns(env, loaded) == returns(env, agent)


@pytest.mark.parametrize("play", [lambda env: rg.collect(env, 1), rg.diagnose])
def test_a_vector_reward_is_named_with_its_remedy(play):
    with pytest.raises(ValueError, match=r"vector of 2 rewards.*LinearReward"):
        play(gym.wrappers.TransformReward(Line(), lambda reward: np.array([reward, 1])))


def test_a_reward_in_an_array_of_one_is_a_number():
    env = gym.wrappers.TransformReward(Line(), lambda reward: np.array([2.0]))
    assert rg.collect(env, 1).returns.tolist() == [24]


@pytest.mark.parametrize("make", [make_vec_env, gym.make_vec])
def test_diagnose_names_a_vector_env_and_the_remedy(make):
    with pytest.raises(TypeError, match=r"diagnose plays a single.*vector env.*gymnasium\.make"):
        rg.diagnose(make("CartPole-v1", 2))
