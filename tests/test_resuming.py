"""Checkpoints, and replay buffers across loading, stopping and changing envs."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, DQN, SAC
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import rudder_gym as rg
from rudder_gym.sb3 import RedistributionCallback, VecRedistribution
from tests.learners import learner_of
from tests.tasks import Counting, Room
from tests.test_sb3 import Pessimist

QUIET = {"learning_starts": 10**6, "buffer_size": 1000, "seed": 0}


def wrapped(task=Counting):
    return rg.RewardRedistribution(task(), "sparse")


def held(agent, env=0):
    """The rewards and actions in a buffer that has not wrapped around."""
    buffer = agent.replay_buffer
    return buffer.rewards[: buffer.pos, env], buffer.actions[: buffer.pos, env, 0]


def test_whatever_saves_the_agent_saves_the_learner(tmp_path):
    first = VecRedistribution(make_vec_env(Counting, 2), "sparse")
    callbacks = [CheckpointCallback(150, tmp_path), RedistributionCallback()]
    A2C("MlpPolicy", first, n_steps=50, seed=0).learn(300, callbacks)
    for checkpoint, episodes in ((True, 40), (False, 10)):
        second = VecRedistribution(make_vec_env(Counting, 2), "sparse")
        agent = A2C.load(tmp_path / "rl_model_300_steps", second)
        agent.learn(100, RedistributionCallback(checkpoint=checkpoint))
        assert learner_of(second).episodes_seen == episodes


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with an agent whose learner has seen 30 episodes, and a model of 8 others."""
    folder = tmp_path_factory.mktemp("saved")
    A2C("MlpPolicy", wrapped(), n_steps=50).learn(300, RedistributionCallback()).save(
        folder / "agent"
    )
    rg.AdditiveModel().fit(rg.collect(Counting(), 8)).save(folder / "model")
    return folder


def episodes_in_a_new_file(agent, folder):
    """How many episodes a new wrapper's learner has seen after resuming a new save of `agent`."""
    agent.save(folder / "again")
    env = wrapped()
    A2C.load(folder / "again", env).learn(0, RedistributionCallback())
    return learner_of(env).episodes_seen


@pytest.mark.parametrize("callback", [None, RedistributionCallback])
@pytest.mark.parametrize("case", ["evaluated", "frozen", "from a file"])
def test_a_saved_learner_is_resumed_and_saved_again(case, callback, saved, tmp_path):
    model = saved / "model" if case == "from a file" else "sparse"
    env = rg.RewardRedistribution(Counting(), model, learn=case != "frozen")
    agent = A2C.load(saved / "agent", env)
    if case == "evaluated":
        evaluate_policy(agent, agent.get_env(), 5)
    agent.learn(50, callback and callback())
    assert isinstance(env.model, rg.SparseModel) and env.model.say == 1
    assert episodes_in_a_new_file(agent, tmp_path) == (30 if case == "frozen" else 35)


@pytest.mark.filterwarnings("ignore:the agent is saved without")
def test_a_learner_that_cannot_be_resumed_stays_in_the_file(saved, tmp_path):
    agent = A2C.load(saved / "agent", rg.RewardRedistribution(Counting(), Pessimist()))
    with pytest.warns(UserWarning, match="not resumed"):
        agent.learn(50, RedistributionCallback())
    assert episodes_in_a_new_file(agent, tmp_path) == 30


def test_a_wrapper_that_has_trained_on_is_not_set_back(tmp_path):
    env = wrapped()
    agent = A2C("MlpPolicy", env, n_steps=50).learn(100, RedistributionCallback())
    agent.save(tmp_path / "early")
    agent.learn(100)
    loaded = A2C.load(tmp_path / "early", env).learn(50)
    assert episodes_in_a_new_file(loaded, tmp_path) == 25
    assert len(A2C.load(tmp_path / "again").rudder_gym_learners) == 1


def test_an_agents_file_holds_no_episodes_unless_that_is_asked_for(tmp_path):
    agent = A2C("MlpPolicy", wrapped(), n_steps=50).learn(100)
    assert episodes_in_a_new_file(agent, tmp_path) == 0


def test_an_agent_says_so_if_its_learner_cannot_be_saved(tmp_path):
    agent = A2C("MlpPolicy", rg.RewardRedistribution(Counting(), Pessimist()))
    agent.learn(10, RedistributionCallback())
    with pytest.warns(UserWarning, match="without its learner"):
        agent.save(tmp_path / "agent")
    assert A2C.load(tmp_path / "agent").num_timesteps == 10


def test_load_model_opens_a_learners_file(tmp_path):
    env = wrapped()
    episode = rg.collect(env, 24)[0]
    env.save_learner(tmp_path / "learner")
    model = rg.load_model(tmp_path / "learner")
    assert model.say == 1
    np.testing.assert_array_equal(model.predict(episode), env.model.predict(episode))


class AlsoOnTime(Counting):
    def act(self, action):
        super().act(action)
        return 2.0 * action


@pytest.mark.parametrize("filled_by", ["plain", "detached", "attached"])
def test_a_loaded_buffer_is_relabelled(filled_by, tmp_path):
    env = rg.RewardRedistribution(Counting(), "sparse", attach=filled_by == "attached")
    old = DQN("MlpPolicy", Counting() if filled_by == "plain" else env, **QUIET).learn(204)
    old.save_replay_buffer(tmp_path / "buffer")
    agent = DQN("MlpPolicy", wrapped(), **QUIET)
    agent.load_replay_buffer(tmp_path / "buffer")
    rewards, actions = held(agent.learn(300))
    whole = np.r_[:200, 204:504]
    np.testing.assert_allclose(rewards[whole], actions[whole], atol=1e-4)


def test_a_saved_buffer_keeps_the_rewards_that_came_on_time(tmp_path):
    def agent():
        return DQN("MlpPolicy", rg.RewardRedistribution(AlsoOnTime()), **QUIET)

    agent().learn(400, RedistributionCallback()).save_replay_buffer(tmp_path / "buffer")
    resumed = agent()
    resumed.load_replay_buffer(tmp_path / "buffer")
    rewards, actions = held(resumed.learn(400, RedistributionCallback()))
    np.testing.assert_allclose(rewards, 3 * actions, atol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "policy", "task", "size"),
    [
        (
            SAC,
            "MlpPolicy",
            lambda: rg.DelayedReward(gym.make("Pendulum-v1", max_episode_steps=10)),
            10,
        ),
        (DQN, "MultiInputPolicy", Room, 60),
    ],
)
def test_episodes_are_rebuilt_from_a_full_buffer_of_many_envs(algorithm, policy, task, size):
    model = rg.AdditiveModel().fit(rg.collect(task(), 32))
    recorder = VecRedistribution(make_vec_env(task, 2), Pessimist())
    quiet = {**QUIET, "buffer_size": 2 * (3 * size - 4), "train_freq": 1}
    agent = algorithm(policy, recorder, **quiet).learn(2 * 4 * size)
    agent.set_env(VecRedistribution(make_vec_env(task, 2), model, learn=False))
    agent.learn(0, RedistributionCallback())
    episode, buffer = learner_of(recorder).episodes[-1], agent.replay_buffer
    rewards = buffer.rewards[np.arange(buffer.pos - size, buffer.pos), 1]
    credit = np.diff(model.predict(episode), prepend=0)
    np.testing.assert_allclose(np.diff(rewards)[:-1], np.diff(credit)[:-1], atol=1e-3)
    assert rewards.sum() == pytest.approx(episode.total_reward, abs=1e-3)


def test_a_buffer_of_other_observations_is_left_alone_with_a_warning():
    agent = DQN("MlpPolicy", rg.RecentSteps(Counting()), **QUIET).learn(20)
    agent.set_env(rg.RecentSteps(wrapped()))
    with pytest.warns(UserWarning, match="not relabelled"):
        agent.learn(20, RedistributionCallback())


class Stops(BaseCallback):
    def __init__(self, at, error=None):
        super().__init__()
        self.at, self.error = at, error

    def _on_step(self):
        if self.n_calls == self.at and self.error:
            raise self.error
        return self.n_calls != self.at


@pytest.mark.parametrize("at", [37, 40])
@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_episodes_from_before_a_stop_are_still_relabelled(at, reset, error):
    # Behind RecentSteps, episodes cannot be rebuilt from the buffer.
    agent, callback = DQN("MlpPolicy", rg.RecentSteps(wrapped()), **QUIET), RedistributionCallback()
    try:
        agent.learn(100, [callback, Stops(at, error)])
    except KeyboardInterrupt:
        if reset:
            evaluate_policy(agent, agent.env, 2)
    rewards, actions = held(agent.learn(300, callback, reset_num_timesteps=reset))
    whole = np.r_[:30, 50:330]
    np.testing.assert_allclose(rewards[whole], actions[whole], atol=1e-4)


def test_ircr_does_not_join_episodes_across_set_env_or_loading(tmp_path):
    agent, callback = DQN("MlpPolicy", Counting(), **QUIET), RedistributionCallback("ircr")
    agent.learn(48, callback).set_env(Counting())
    agent.learn(40, callback, reset_num_timesteps=False).save_replay_buffer(tmp_path / "buffer")
    resumed = DQN("MlpPolicy", Counting(), **QUIET)
    resumed.load_replay_buffer(tmp_path / "buffer")
    for each in (agent, resumed.learn(40, RedistributionCallback("ircr"))):
        rewards, actions = (np.delete(part, np.r_[40:48]).reshape(-1, 10) for part in held(each))
        returns = actions.sum(axis=1, keepdims=True)
        scaled = (returns - returns.min()) / np.ptp(returns)
        np.testing.assert_allclose(rewards, np.tile(scaled, 10), atol=1e-6)
        assert (held(each)[0][40:48] == 0.5).all()
