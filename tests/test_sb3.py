"""What stable-baselines3 really does around the wrappers."""

import copy
import re
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

import rudder_gym as rg
from rudder_gym.sb3 import RedistributionCallback, VecRedistribution
from tests.conftest import KEY_CHEST
from tests.learners import learner_of
from tests.tasks import Drift, OneLuckyEpisode, Room, TMaze

ON_POLICY = {"n_steps": 64, "batch_size": 64, "n_epochs": 1}
OFF_POLICY = {"batch_size": 8, "train_freq": 16, "policy_kwargs": {"net_arch": [8]}}


class MaskedMaze(TMaze):
    def action_masks(self):
        return np.array([True, self.t > 0])


@pytest.mark.parametrize("vectorised", [False, True])
@pytest.mark.parametrize(
    ("algorithm", "policy", "task", "settings"),
    [
        (PPO, "MultiInputPolicy", Room, ON_POLICY),
        (A2C, "MlpPolicy", TMaze, {"n_steps": 64}),
        (DQN, "MlpPolicy", TMaze, OFF_POLICY),
        (SAC, "MlpPolicy", Drift, OFF_POLICY),
        (TD3, "MlpPolicy", Drift, OFF_POLICY),
        (
            RecurrentPPO,
            "MlpLstmPolicy",
            TMaze,
            {**ON_POLICY, "policy_kwargs": {"lstm_hidden_size": 4}},
        ),
        (MaskablePPO, "MlpPolicy", MaskedMaze, ON_POLICY),
    ],
)
def test_agents_train_through_the_wrappers(algorithm, policy, task, settings, vectorised):
    env = (
        VecRedistribution(make_vec_env(task, 2), "additive")
        if vectorised
        else rg.RewardRedistribution(task(), "additive")
    )
    agent = algorithm(policy, env, seed=0, **copy.deepcopy(settings))  # SAC adds to them
    before = agent.policy.parameters_to_vector().copy()
    agent.learn(10 * task.steps, callback=RedistributionCallback())
    assert env.model.episodes_fitted >= 4
    assert (agent.policy.parameters_to_vector() != before).any()
    logged = [episode["r"] for episode in agent.ep_info_buffer]
    np.testing.assert_allclose(logged, env.shaper.recent_returns, atol=1e-5)


@pytest.mark.parametrize("vec_env", [DummyVecEnv, SubprocVecEnv])
def test_a_frozen_vec_wrapper_pays_what_single_ones_do(vec_env, model):
    # The module's name in the id registers the env in a fresh subprocess.
    makers = [lambda n=n: gym.make(f"rudder_gym:{KEY_CHEST}", max_episode_steps=n) for n in (9, 32)]
    venv = VecRedistribution(vec_env(makers), model, learn=False)
    singles = DummyVecEnv(
        [lambda m=m: rg.RewardRedistribution(m(), model, learn=False) for m in makers]
    )
    venv.reset(), singles.reset()
    for actions in np.random.default_rng(0).integers(2, size=(70, 2)):
        ours, theirs = venv.step(actions), singles.step(actions)
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-6)
        assert ours[3][0]["original_reward"] == theirs[3][0]["original_reward"]
    venv.set_attr("learn", True)
    venv.reset()
    for _ in range(32):
        venv.step(np.ones(2, int))
    venv.close()
    remembered = learner_of(venv).episodes
    assert [(len(e), e.truncated) for e in remembered] == [(9, True)] * 3 + [(32, False)]
    assert remembered[-1].observations[-1, 3] == 1  # the terminal observation's clock


def test_a_learning_wrapper_warns_in_a_subprocess(capfd):
    venv = SubprocVecEnv([lambda: rg.RewardRedistribution(gym.make(KEY_CHEST))], "spawn")
    venv.reset()
    venv.step(np.zeros(1, int))
    venv.close()
    assert "running in a subprocess" in capfd.readouterr().err


def test_a_job_on_a_dask_worker_is_not_taken_for_one_env_of_many():
    from distributed import Client

    def job():
        with warnings.catch_warnings(record=True) as caught:
            rg.collect(rg.RewardRedistribution(gym.make(KEY_CHEST)), 1)
        return [each for each in caught if "subprocess" in str(each.message)]

    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
        assert client.submit(job).result() == []


class TwoEndings(gym.Env):
    """Pays 3 on its fourth step, and ends with the given flags."""

    observation_space, action_space = spaces.Box(0, 4, (1,)), spaces.Discrete(2)

    def __init__(self, terminated):
        self.terminated = terminated

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        ended = self.t == 4
        return np.full(1, self.t, np.float32), 3.0 * ended, ended and self.terminated, ended, {}


class HalfAStep:
    total = 0.0

    def fit(self, episodes):
        pass

    def tracker(self):
        return HalfAStep()

    def step(self, *step):
        self.total += 0.5
        return self.total


@pytest.mark.parametrize("terminated", [False, True])
def test_value_targets_hold_the_return_once_and_the_future_once(terminated):
    venv = VecRedistribution(
        DummyVecEnv([lambda: TwoEndings(terminated)]), HalfAStep(), learn=False
    )
    agent = A2C("MlpPolicy", venv, n_steps=4, gamma=1.0, learning_rate=0.0, seed=0).learn(4)
    last = torch.tensor([[4.0]], device=agent.device)
    beyond = 0 if terminated else agent.policy.predict_values(last).item()
    expected = np.array([3, 2.5, 2, 1.5]) + beyond
    np.testing.assert_allclose(agent.rollout_buffer.returns.ravel(), expected, atol=1e-5)


def test_a_second_learn_does_not_join_two_episodes():
    venv = VecRedistribution(make_vec_env(TMaze, 1), "additive")
    agent = A2C("MlpPolicy", venv, n_steps=30, seed=0)
    agent.learn(30).learn(30)
    assert [len(episode) for episode in learner_of(venv).episodes] == [20, 20]


def stored_episodes(buffer, count, env=0):
    """The last `count` episodes of Drift in a buffer, with the rewards that it holds for them."""
    for index in range(count):
        rows = (buffer.pos - 20 * (index + 1) + np.arange(20)) % buffer.buffer_size
        seen = np.vstack([buffer.observations[rows, env], buffer.next_observations[rows[-1], env]])
        rewards = np.append(np.zeros(19), -np.linalg.norm(seen[-1]))
        yield rg.Episode(seen, buffer.actions[rows, env], rewards), buffer.rewards[rows, env]


@pytest.mark.parametrize(
    ("algorithm", "settings", "normalise"),
    [(SAC, {"buffer_size": 710}, False), (TD3, {"n_steps": 3}, False), (SAC, {}, True)],
)
def test_replay_buffers_follow_the_model(algorithm, settings, normalise):
    venv = VecRedistribution(make_vec_env(Drift, 2), "additive")
    quiet = {"learning_starts": 10**6, "train_freq": 4, "buffer_size": 2000, **settings}
    agent = algorithm("MlpPolicy", VecNormalize(venv) if normalise else venv, seed=0, **quiet)
    callback = RedistributionCallback()
    agent.learn(520, callback).learn(680, callback, reset_num_timesteps=False)
    assert venv.model.say == 1
    assert isinstance(agent.replay_buffer, NStepReplayBuffer) == ("n_steps" in settings)
    for episode, held in stored_episodes(agent.replay_buffer, 17, env=1):
        np.testing.assert_allclose(held, venv.model.redistribute(episode), atol=1e-4)


@pytest.mark.parametrize("count", [2, 30])
def test_replay_spreads_what_is_left_at_a_time_limit(count):
    env = rg.RewardRedistribution(rg.DelayedReward(gym.make("Pendulum-v1", max_episode_steps=10)))
    agent = SAC("MlpPolicy", env, learning_starts=10**6, buffer_size=400, seed=0)
    agent.learn(10 * count, RedistributionCallback())
    episode, held = learner_of(env).episodes[0], agent.replay_buffer.rewards[:10, 0]
    assert env.model.say == (count == 30)
    credit = env.model.say * np.diff(env.model.predict(episode), prepend=0)
    np.testing.assert_allclose(held, credit + (episode.total_reward - credit.sum()) / 10, atol=1e-4)


def test_dqn_relabels_its_first_episode_and_a_checkpoint_resumes(env, tmp_path):
    wrapped = rg.HopfieldRedistribution(env)
    agent = DQN("MlpPolicy", wrapped, learning_starts=10**6, buffer_size=2000, seed=0)
    agent.learn(32 * 40, RedistributionCallback())
    expected = wrapped.model.redistribute(learner_of(wrapped).episodes[0])
    assert np.count_nonzero(expected) > 1
    np.testing.assert_allclose(agent.replay_buffer.rewards[:32, 0], expected, atol=1e-6)

    agent.save(tmp_path / "agent")
    wrapped.save_learner(tmp_path / "learner")
    resumed = rg.HopfieldRedistribution(gym.make(KEY_CHEST))
    resumed.load_learner(tmp_path / "learner")
    DQN.load(tmp_path / "agent", resumed).learn(64, RedistributionCallback())
    assert learner_of(resumed).episodes_seen == 42


class Pessimist:
    def fit(self, episodes):
        pass

    def tracker(self):
        return self

    def step(self, *step):
        return 0.0


@pytest.mark.parametrize(("relabel", "say"), [("model", 1), (None, 0)])
def test_foretelling_equal_returns_counts_only_where_rewards_can_be_taken_back(relabel, say):
    env = rg.RewardRedistribution(OneLuckyEpisode(), Pessimist())
    DQN("MlpPolicy", env, **OFF_POLICY).learn(200, RedistributionCallback(relabel))
    assert env.model.say == say


def test_ircr_gives_each_step_its_episodes_scaled_return():
    agent = SAC("MlpPolicy", Drift(), learning_starts=10**6, buffer_size=500, seed=0)
    agent.learn(200, RedistributionCallback("ircr"))
    episodes, held = zip(*stored_episodes(agent.replay_buffer, 10), strict=True)
    returns = np.array([episode.total_reward for episode in episodes])
    scaled = (returns - returns.min()) / np.ptp(returns)
    np.testing.assert_allclose(held, np.tile(scaled[:, None], 20), atol=1e-5)


def test_relabelling_refuses_rewards_that_were_changed_on_the_way(env):
    scaled = gym.wrappers.TransformReward(rg.RewardRedistribution(env), lambda r: r + 1)
    with pytest.raises(ValueError, match="does not hold the rewards"):
        DQN("MlpPolicy", scaled, buffer_size=100).learn(64, RedistributionCallback())


@pytest.mark.parametrize("vectorised", [False, True])
def test_her_is_refused_with_the_reason(vectorised):
    env = BitFlippingEnv(3, max_steps=3)
    env = (
        VecRedistribution(DummyVecEnv([lambda e=env: e]))
        if vectorised
        else rg.RewardRedistribution(env)
    )
    agent = DQN("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, learning_starts=8)
    with pytest.raises(NotImplementedError, match=r"HER.*bypasses"):
        agent.learn(20)


def test_the_callback_logs_true_return_error_and_say(tmp_path):
    venv = VecRedistribution(make_vec_env(KEY_CHEST, 4))
    agent = PPO("MlpPolicy", venv, n_steps=384, n_epochs=1, seed=0)
    agent.set_logger(configure(str(tmp_path), ["csv"]))
    agent.learn(1, RedistributionCallback())
    names, values = (line.split(",") for line in (tmp_path / "progress.csv").read_text().split())
    logged = dict(zip(names, values, strict=True))
    assert float(logged["rudder/true_return"]) == pytest.approx(
        float(logged["rollout/ep_rew_mean"])
    )
    assert 0 < float(logged["rudder/held_out_error"]) < 0.5
    assert float(logged["rudder/say"]) == venv.model.say > 0
    assert logged["rudder/choice"] == '"hopfield"'


def test_vec_normalize_goes_outside_and_evaluation_uses_a_frozen_twin():
    def stack(**options):
        return VecNormalize(VecRedistribution(make_vec_env(KEY_CHEST, 1), **options))

    training, twin = stack(), stack(learn=False)
    PPO("MlpPolicy", training, **ON_POLICY).learn(64, EvalCallback(twin, eval_freq=64, verbose=0))
    assert (learner_of(training).episodes_seen, learner_of(twin).episodes_seen) == (2, 0)
    assert twin.stats()["episodes"] == 5
    with pytest.warns(UserWarning, match="belongs outside"):
        VecRedistribution(VecNormalize(make_vec_env(KEY_CHEST, 1)))


def test_the_rl_zoo_config_runs_and_resumes_its_learner(tmp_path):
    def train(more):
        config = Path(__file__).parents[1] / "examples" / "rl_zoo.yml"
        arguments = f"--env {KEY_CHEST} --gym-packages rudder_gym -n 1000 --seed 0 {more}"
        command = [sys.executable, "-m", "rl_zoo3.train", "--conf-file", config, *arguments.split()]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return float(re.findall(r"fits +\| (\S+)", result.stdout)[-1])

    fits = train("--eval-freq 800")
    assert list(tmp_path.rglob("best_model.zip"))
    assert train(f"--eval-freq -1 -i logs/ppo/{KEY_CHEST}_1/{KEY_CHEST}.zip") > fits > 0
