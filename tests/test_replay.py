"""Replay buffers follow the model with the wrapper alone, at a bounded cost."""

import copy
import gc
import pickle
import weakref
from itertools import cycle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from sb3_contrib import QRDQN, TQC, CrossQ
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.callbacks import (
    CallbackList,
    EvalCallback,
    StopTrainingOnMaxEpisodes,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

import rudder_gym as rg
from rudder_gym.sb3 import RedistributionCallback, VecRedistribution
from rudder_gym.shaping.say import Judge, Verdict
from rudder_gym.wrappers.agent import relabelling
from rudder_gym.wrappers.agent.replay_rows import ReplayRows
from tests.picture_tasks import RGB, Coins
from tests.tasks import Counting, Task
from tests.test_resuming import QUIET, Stops, held, wrapped


class Pushing(Counting):
    """`Counting`, with continuous actions."""

    action_space = spaces.Box(-1, 1, (1,))

    def act(self, action):
        self.total += action[0]


class Adapter(VecEnv):
    """A Gymnasium vector env for SB3, as users write it."""

    def __init__(self, envs):
        self.inner = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self):
        return self.inner.reset()[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, terminated, truncated, _ = self.inner.step(self.actions)
        return observations, rewards, terminated | truncated, [{}] * self.num_envs

    def get_attr(self, name, indices=None):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None


def gymnasiums(task):
    envs = SyncVectorEnv([task] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    return Adapter(rg.VectorRedistribution(envs, "sparse"))


KINDS = {
    "single": wrapped,
    "each": lambda task: make_vec_env(lambda: wrapped(task), 2),
    "vec": lambda task: VecRedistribution(make_vec_env(task, 2), "sparse"),
    "vector": gymnasiums,
}


@pytest.fixture
def writes(monkeypatch):
    """The number of steps of each write to a replay buffer."""
    sizes, write = [], ReplayRows.write

    def counted(rows, span, rewards, *own):
        sizes.append(len(rewards))
        write(rows, span, rewards, *own)

    monkeypatch.setattr(ReplayRows, "write", counted)
    return sizes


@pytest.mark.parametrize(
    ("algorithm", "kind"),
    [
        *((DQN, kind) for kind in KINDS),
        *((each, "single") for each in (SAC, TD3, QRDQN, TQC, CrossQ)),
    ],
)
def test_the_wrapper_alone_relabels_every_step(algorithm, kind):
    env = KINDS[kind](Counting if algorithm in (DQN, QRDQN) else Pushing)
    agent = algorithm("MlpPolicy", env, **QUIET)
    agent.learn(280 * agent.n_envs)
    for column in range(agent.n_envs):
        np.testing.assert_allclose(*held(agent, column), atol=1e-4)


def test_the_callback_changes_nothing_and_relabels_nothing_twice(writes):
    results = []
    for callback in (None, RedistributionCallback(), CallbackList([RedistributionCallback()] * 2)):
        writes.clear()
        agent = DQN("MlpPolicy", wrapped(), **{**QUIET, "learning_starts": 200})
        agent.learn(300, callback)
        results.append((held(agent)[0], agent.policy.parameters_to_vector(), list(writes)))
    np.testing.assert_equal(results[1:], results[:2])


@pytest.mark.parametrize(("attach", "relabel"), [(False, "no callback"), (True, None)])
def test_it_can_be_turned_off(attach, relabel):
    env = rg.RewardRedistribution(Counting(), "sparse", attach=attach)
    callback = RedistributionCallback(None) if relabel is None else None
    rewards, actions = held(DQN("MlpPolicy", env, **QUIET).learn(280, callback))
    np.testing.assert_array_equal(rewards[:10], [0] * 9 + [actions[:10].sum()])


def test_the_callback_links_a_wrapper_that_does_not_attach():
    env = rg.RewardRedistribution(Counting(), "sparse", attach=False)
    agent = DQN("MlpPolicy", env, **QUIET).learn(280, RedistributionCallback())
    np.testing.assert_allclose(*held(agent), atol=1e-4)


def test_evaluation_is_not_taken_for_training(recwarn):
    env, other = make_vec_env(wrapped, 1), make_vec_env(wrapped, 1)
    callbacks = [EvalCallback(each, eval_freq=100, verbose=0) for each in (env, other)]
    agent = DQN("MlpPolicy", env, **QUIET).learn(280, callbacks)
    np.testing.assert_allclose(*held(agent), atol=1e-4)
    assert not [warning for warning in recwarn if "replay buffer" in str(warning.message)]


class Doubles(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Repeats(gym.Wrapper):
    def step(self, action):
        first = self.env.step(action)[1]
        observation, second, *rest = self.env.step(action)
        return observation, first + second, *rest


@pytest.mark.parametrize("outer", [Doubles, Repeats])
def test_a_buffer_that_gets_other_rewards_keeps_them(outer):
    def stored(attach):
        env = rg.DelayedReward(gym.make("CartPole-v1", max_episode_steps=6))
        env = outer(rg.RewardRedistribution(env, "sparse", attach=attach))
        return held(DQN("MlpPolicy", env, **QUIET).learn(120))[0]

    with pytest.warns(UserWarning, match="does not hold the rewards"):
        np.testing.assert_array_equal(stored(True), stored(False))


def test_the_link_is_not_copied_saved_or_kept_alive(tmp_path):
    env = wrapped()
    agent = DQN("MlpPolicy", env, **QUIET).learn(40)
    assert b"rudder_gym." not in pickle.dumps(agent.replay_buffer)
    twin = copy.deepcopy(agent.replay_buffer)
    twin.add(*np.zeros((2, 1, 2)), *np.zeros((3, 1)), [{}])
    assert (twin.pos, agent.replay_buffer.pos) == (41, 40)
    buffer = weakref.ref(agent.replay_buffer)
    del agent
    gc.collect()
    assert buffer() is None and copy.deepcopy(env).stats() == env.stats()


class WinOrLose(Counting):
    steps = 3

    def outcome(self):
        return float(self.np_random.random() < 0.3 + self.total / 10)


def test_the_rewrites_of_a_step_are_bounded_however_often_say_moves(writes, monkeypatch):
    monkeypatch.setattr(relabelling, "_FREE_REWRITES", 0)
    says = cycle([0.6, 0.7])
    monkeypatch.setattr(Judge, "verdict", lambda *_: Verdict(next(says)))
    env = rg.RewardRedistribution(WinOrLose(), "sparse")
    DQN("MlpPolicy", env, **{**QUIET, "buffer_size": 3000}).learn(3000)
    own_labels = 2  # as an episode ends, and once its last step is stored
    assert (
        2 * own_labels * 3000 < sum(writes) <= (relabelling.REWRITES_PER_STEP + own_labels) * 3000
    )


def test_a_full_buffer_catches_up_with_the_model_within_its_budget(monkeypatch):
    monkeypatch.setattr(relabelling, "_FREE_REWRITES", 0)
    monkeypatch.setattr(relabelling, "REWRITES_PER_STEP", 1)
    agent = DQN("MlpPolicy", wrapped(), **{**QUIET, "buffer_size": 255}).learn(400)
    buffer = agent.replay_buffer
    np.testing.assert_allclose(buffer.rewards[:, 0], buffer.actions[:, 0, 0], atol=1e-4)


@pytest.mark.parametrize("callback", [None, RedistributionCallback])
def test_nothing_is_rewritten_while_the_model_stays_the_same(callback, writes):
    agent = DQN("MlpPolicy", wrapped(), **QUIET).learn(280, callback and callback())
    writes.clear()
    for _ in range(20):
        agent.learn(1, callback and callback())
    assert not writes


@pytest.mark.parametrize("callback", [None, RedistributionCallback()])
def test_episodes_whose_last_step_stops_training_are_relabelled(callback):
    agent = DQN("MlpPolicy", wrapped(), **QUIET)
    for _ in range(30):
        agent.learn(1000, [StopTrainingOnMaxEpisodes(1), *filter(None, [callback])])
    assert agent.replay_buffer.pos == 30 * 9
    np.testing.assert_allclose(*held(agent), atol=1e-4)


def test_an_episode_that_goes_on_after_a_stop_is_relabelled():
    agent = DQN("MlpPolicy", wrapped(), **QUIET).learn(100, Stops(at=14))
    agent.learn(276, reset_num_timesteps=False)
    assert agent.replay_buffer.pos == 289
    np.testing.assert_allclose(*held(agent), atol=1e-4)


class AtTheLimit(Task):
    """Pays 1 for action 1: on the last step, or on any step that shows a light."""

    steps = 26
    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self, lights):
        self.lights = lights

    def begin(self):
        pass

    def observe(self):
        self.is_lit = self.t == 24 or self.np_random.random() < self.lights
        return np.array([self.is_lit, self.np_random.random()], np.float32)

    def act(self, action):
        return float(self.is_lit and action)

    def outcome(self):
        return 0


@pytest.mark.parametrize(("lights", "model"), [(0, "auto"), (0.04, "auto"), (0.04, "sparse")])
def test_a_reward_that_is_on_time_at_the_limit_is_stored_as_it_was_paid(lights, model):
    env = rg.RewardRedistribution(gym.wrappers.TimeLimit(AtTheLimit(lights), 25), model)
    agent = DQN("MlpPolicy", env, **QUIET).learn(900, RedistributionCallback())
    rewards, actions = held(agent)
    np.testing.assert_allclose(
        rewards, agent.replay_buffer.observations[:900, 0, 0] * actions, atol=1e-4
    )


def test_a_loaded_buffer_of_channel_last_pictures_is_relabelled(tmp_path):
    def agent(env):
        return DQN("MlpPolicy", env, **QUIET)

    agent(rg.DelayedReward(Coins())).learn(120).save_replay_buffer(tmp_path / "buffer")
    resumed = agent(rg.RewardRedistribution(rg.DelayedReward(Coins())))
    resumed.load_replay_buffer(tmp_path / "buffer")
    stored = resumed.learn(480).replay_buffer
    assert stored.observations.shape[2:] == (3, 24, 24)
    coins = (stored.next_observations[:120, 0, 1] == RGB[1][1]).any(axis=(1, 2))
    np.testing.assert_allclose(stored.rewards[:120, 0], coins, atol=1e-5)
