"""The promises of the redistribution wrappers."""

import copy
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch

import rudder_gym as rg
from rudder_gym._util import trees
from rudder_gym.data import buffer
from rudder_gym.shaping import say
from tests.learners import learner_of
from tests.tasks import MODELS, Anything, OneLuckyEpisode, ReusesArrays, TMaze, play, random_space

SEEDS = range(24)


def random_task(seed):
    """An env with random spaces, lengths from 1 and returns from 1e-6 to 1e6, and a model."""
    rng = np.random.default_rng(seed)
    scale = rng.choice([-1, 1]) * 10.0 ** (seed % 13 - 6)
    longest, early = rng.choice([1, 2, 12, 12]), rng.choice([0, 0, 0.3])
    env = Anything(random_space(rng), random_space(rng), scale, longest, early)
    return env, list(MODELS.values())[seed % len(MODELS)]()


pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:all .* returns are equal")


@pytest.mark.parametrize("seed", SEEDS)
def test_sums_observations_and_flags_are_kept_while_learning(seed, monkeypatch):
    monkeypatch.setattr(say, "earned_say", lambda *_: 1.0)  # they hold for a useless model too
    env, model = random_task(seed)
    env.longest = max(env.longest, 4)  # shorter episodes leave next to nothing to move
    wrapper, size, moved = rg.RewardRedistribution(env, model), abs(env.scale), 0
    for batch in range(10):  # nothing moves until a model is fitted
        true, wrapped = (rg.collect(each, 10, seed=seed + 100 * batch) for each in (env, wrapper))
        np.testing.assert_allclose(wrapped.returns, true.returns, atol=1e-9 * size)
        for ours, theirs in zip(wrapped, true, strict=True):
            np.testing.assert_equal(ours.observations, theirs.observations)
            assert ours.truncated == theirs.truncated
            moved += np.abs(ours.rewards - theirs.rewards).max() > 0.01 * size
        if moved >= 5:
            break
    assert moved >= 5


@pytest.mark.parametrize("seed", SEEDS)
def test_frozen_rewards_are_causal_and_survive_saving(seed, tmp_path):
    env, model = random_task(seed)
    model.fit(rg.collect(env, 16, seed=99))
    model.say *= 0.75
    model.save(tmp_path / "model")
    close = {"atol": 1e-6 * abs(env.scale), "rtol": 1e-6}
    for episode, paid in play(rg.RewardRedistribution(env, tmp_path / "model", learn=False), 5):
        np.testing.assert_allclose(paid, model.redistribute(episode), **close)
        t = len(episode) // 2
        steps = np.r_[:t, -1]  # the first half, with another future
        parts = trees.at(episode.observations, np.r_[: t + 1, 0]), trees.at(episode.actions, steps)
        other = rg.Episode(*parts, episode.rewards[steps])
        np.testing.assert_allclose(model.predict(other)[:t], model.predict(episode)[:t], **close)


def test_each_episode_is_scored_by_the_model_it_began_with():
    # The short episodes bring refits in the middle of the long ones.
    makers = [
        lambda n=n: rg.DelayedReward(gym.make("Pendulum-v1", max_episode_steps=n)) for n in (3, 40)
    ]
    envs = rg.VectorRedistribution(
        gym.vector.SyncVectorEnv(makers, autoreset_mode="SameStep"), "sparse"
    )
    envs.reset(seed=0)
    differences = []
    for actions in np.random.default_rng(0).uniform(-2, 2, (4, 40, 2, 1)):
        first = envs.model
        paid = [envs.step(each)[1][1] for each in actions]
        episode = learner_of(envs).episodes[-1]
        np.testing.assert_allclose(paid, first.redistribute(episode), atol=1e-5)
        differences.append(np.abs(paid - envs.model.redistribute(episode))[20:].max())
    assert min(differences[:2]) > 0.01


def test_refitting_the_users_model_does_not_reach_a_running_episode(env, episodes):
    model = rg.HopfieldModel().fit(episodes[:8])
    wrapped, episode = rg.RewardRedistribution(env, model, learn=False), episodes[1]
    expected = model.redistribute(episode)
    wrapped.reset()
    paid = [wrapped.step(action)[1] for action in episode.actions[:9]]
    model.fit(episodes)
    paid += [wrapped.step(action)[1] for action in episode.actions[9:]]
    np.testing.assert_allclose(paid, expected, atol=1e-9)


@pytest.mark.parametrize("name", ["auto", "hopfield", "lstm", "additive"])
def test_a_model_that_knows_nothing_passes_rewards_through(name, env):
    for episode, paid in play(rg.RewardRedistribution(env, name, learn=False), 4):
        np.testing.assert_array_equal(paid, episode.rewards)


class Lottery(TMaze):
    def outcome(self):
        return self.np_random.normal()


def test_say_is_earned_only_where_there_is_something_to_learn():
    learnable, noise = rg.HopfieldRedistribution(TMaze()), rg.HopfieldRedistribution(Lottery())
    rg.collect(learnable, 4)
    assert (learnable.model.episodes_fitted, learnable.model.say) == (4, 0)
    says = []
    for seed in range(80):
        for env in (learnable, noise):
            rg.collect(env, 1, seed=seed)
        says.append(noise.model.say)
    assert learnable.model.say == 1
    assert np.mean(says) < 0.1


@pytest.mark.parametrize("name", ["auto", "hopfield", "additive"])
def test_one_lucky_episode_earns_no_say(name):
    wrapped = rg.RewardRedistribution(OneLuckyEpisode(), name)
    for episode, paid in play(wrapped, 30):
        np.testing.assert_array_equal(paid, episode.rewards)
    assert wrapped.model.episodes_fitted > 4


def test_a_fitted_model_that_proves_wrong_loses_its_say(env, episodes):
    flipped = [rg.Episode(e.observations, e.actions, -e.rewards) for e in episodes]
    wrong = rg.HopfieldModel().fit(rg.Episodes(flipped, env.observation_space, env.action_space))
    wrapped = rg.RewardRedistribution(env, wrong)
    rg.collect(wrapped, 35)
    assert (learner_of(wrapped).fits, wrapped.model.say, wrong.say) == (0, 0, 1)


class Disconnects(gym.Wrapper):
    def step(self, action):
        observation, reward, *_ = self.env.step(action)
        return observation, reward + 1, True, False, {"error": "lost connection"}


def test_abandoned_and_faulty_episodes_are_not_learned_from(env):
    abandoned, faulty = rg.HopfieldRedistribution(env), rg.HopfieldRedistribution(Disconnects(env))
    for wrapped in (abandoned, faulty) * 6:
        wrapped.reset()
        wrapped.step(0)
    assert learner_of(abandoned).episodes_seen == learner_of(faulty).episodes_seen == 0
    rg.collect(abandoned, 1)
    assert learner_of(abandoned).episodes_seen == 1


@pytest.mark.parametrize("name", MODELS)
def test_a_trackers_state_does_not_grow(name, episodes):
    tracker = MODELS[name]().fit(episodes[:8]).tracker()
    sizes = []
    for _ in range(5):
        for step in episodes[1].steps():
            tracker.step(*step)
        sizes.append(len(pickle.dumps(tracker)))
    assert max(sizes) <= sizes[0] + 16  # larger counts take a few bytes more


def test_memory_and_the_work_of_refits_stay_bounded(env):
    sizes = []

    class Counting(rg.AdditiveModel):
        def fit(self, episodes):
            sizes.append(len(episodes))
            return super().fit(episodes)

    short = Anything(env.observation_space, env.action_space, longest=3)
    wrapped, held = rg.RewardRedistribution(short, Counting(), max_episodes=16), []
    for seed in range(2):
        rg.collect(wrapped, 200, seed=seed)
        held.append(len(pickle.dumps(learner_of(wrapped)._buffer)))
    assert max(sizes) == 16
    assert sum(sizes) <= 2.1 * 400
    assert held[1] < 1.2 * held[0]


def test_the_buffer_keeps_rare_successes_and_its_step_limit(episodes, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_STEPS", 40 * 32)
    memory = buffer.EpisodeBuffer(100)
    for episode in [episodes[1]] + [episodes[0]] * 200:
        memory.add(episode)
    assert [episode.total_reward for episode in memory.episodes] == [1] + [0] * 39


def global_state():
    state = random.getstate(), np.random.get_state()[1:], torch.get_rng_state().numpy()  # noqa: NPY002
    return *state, torch.get_num_threads()


@pytest.mark.parametrize("name", MODELS)
def test_same_seed_same_numbers_and_no_global_state_is_touched(name, env, episodes):
    runs = []
    for mode in (torch.no_grad, torch.inference_mode):
        torch.manual_seed(len(runs))
        before, wrapped = global_state(), rg.RewardRedistribution(env, MODELS[name]())
        with mode():
            rg.collect(wrapped, 10)
        assert wrapped.model.episodes_fitted
        runs.append(wrapped.model.predict(episodes[0]))
        np.testing.assert_equal(global_state(), before)
    np.testing.assert_array_equal(*runs)


def test_fits_in_several_threads_give_the_same_numbers(episodes):
    def predictions(_):
        return rg.AdditiveModel(network="mlp", updates=50).fit(episodes).predict(episodes[0])

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(predictions, range(3))), [predictions(0)] * 3)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_in_mid_episode_goes_on_alike(name, clone, env, episodes):
    wrapped = rg.RewardRedistribution(env, MODELS[name]().fit(episodes[:4]))
    wrapped.reset(seed=0)
    for action in episodes[1].actions[:10]:
        wrapped.step(action)
    twin = clone(wrapped)
    paid = [[each.step(a)[1] for a in episodes[1].actions[10:]] for each in (wrapped, twin)]
    assert paid[0] == paid[1]


def test_an_env_that_reuses_its_array_teaches_the_same(env, episodes):
    plain, reusing = rg.HopfieldRedistribution(env), rg.HopfieldRedistribution(ReusesArrays(env))
    for wrapped in (plain, reusing):
        rg.collect(wrapped, 12)
    np.testing.assert_array_equal(*(w.model.predict(episodes[1]) for w in (plain, reusing)))
