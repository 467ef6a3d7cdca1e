"""Inputs on which moving reward can make things worse, and the right result for each."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rudder_gym as rg
from rudder_gym.core.bound import HEADROOM
from tests.tasks import MODELS, Apples, Task, episodes_of, play

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

BINARY = spaces.Discrete(2)


def on_the_clock(actions, rewards):
    clock = np.arange(len(actions) + 1, dtype=np.float32)[:, None]
    return rg.Episode(clock, np.array(actions), np.array(rewards, float))


def paid_twice(actions):
    return on_the_clock(actions, [*actions[:-1], actions[-1] + sum(actions)])


def coin_flips(count, steps, seed=0):
    return np.random.default_rng(seed).integers(2, size=(count, steps))


def test_a_late_bonus_is_added_to_the_on_time_reward_that_it_repeats():
    model = rg.AutoModel().fit(episodes_of(map(paid_twice, coin_flips(200, 10)), BINARY))
    actions = np.array([1, 0, 0, 1, 0, 1, 0, 0, 1, 0])
    np.testing.assert_allclose(model.redistribute(paid_twice(actions)), 2 * actions, atol=0.02)


@pytest.mark.parametrize("ends_early", [False, True])
def test_with_on_time_rewards_the_prediction_ends_at_the_return(ends_early):
    rng = np.random.default_rng(0)
    actions = [a[: rng.integers(4, 11) if ends_early else 10] for a in coin_flips(100, 10)]
    episodes = episodes_of(map(paid_twice, actions), BINARY)
    model = rg.AutoModel().fit(episodes[:90])
    assert model.say == 1
    for episode in episodes[90:]:
        assert model.predict(episode)[-1] == pytest.approx(episode.total_reward)


def test_a_live_tracker_also_ends_at_the_return():
    model = rg.AutoModel().fit(rg.collect(Apples(), 64))
    env = rg.RewardRedistribution(Apples(), model, learn=False, preserve_return=False)
    for episode, paid in play(env, 3, seed=1):
        assert not np.allclose(paid, episode.rewards)
        assert paid.sum() == pytest.approx(episode.total_reward)


def flagged(actions):
    flag = (np.arange(101) > 2) * actions[2]
    seen = np.column_stack([np.arange(101) / 100, flag]).astype(np.float32)
    return rg.Episode(seen, actions, np.eye(100)[-1] * actions[2])


@pytest.mark.parametrize("seed", range(3))
def test_the_action_that_sets_a_flag_is_paid_and_not_the_steps_that_show_it(seed):
    model = rg.AutoModel().fit(episodes_of(map(flagged, coin_flips(80, 100, seed)), BINARY))
    (actions,) = coin_flips(1, 100, seed=9)
    off, on = (model.redistribute(flagged(np.r_[actions[:2], a, actions[3:]])) for a in (0, 1))
    np.testing.assert_allclose(on - off, np.eye(100)[2], atol=0.1)


@pytest.mark.parametrize("lag", [2, 7])
def test_a_reward_that_lags_is_paid_on_its_action(lag):
    def lagging(actions):
        return on_the_clock(actions, np.append(np.zeros(lag), actions[:-lag]))

    model = rg.AutoModel().fit(episodes_of(map(lagging, coin_flips(32, 20)), BINARY))
    (actions,) = coin_flips(1, 20, seed=9)
    # The last actions fall due after the end, and so earn nothing.
    expected = np.append(actions[:-lag], np.zeros(lag))
    np.testing.assert_allclose(model.redistribute(lagging(actions)), expected, atol=1e-6)
    assert f"paid {lag} steps later" in model.describe()


def noise(count, seed):
    rng = np.random.default_rng(seed)
    return episodes_of(
        (
            rg.Episode(rng.normal(size=(13, 4)), actions, np.eye(12)[-1] * rng.normal())
            for actions in coin_flips(count, 12, seed)
        ),
        BINARY,
    )


def test_noise_moves_nothing_and_the_model_says_so():
    errors = []
    for seed, count in enumerate([16, 16, 48, 48, 160]):
        episodes = noise(count, seed)
        model = rg.AutoModel().fit(episodes)
        assert (model.say, model.choice) == (0, "none")
        assert "nothing is moved" in model.describe()
        np.testing.assert_array_equal(model.redistribute(episodes[0]), episodes[0].rewards)
        errors.append(list(model.errors.values()))
    assert np.mean(errors, axis=0).min() > 0.9


def test_a_reward_for_ending_the_episode_soon_stays_on_its_step():
    rng, episodes = np.random.default_rng(0), []
    for steps in np.minimum(rng.geometric(0.02, 64), 30):
        rewards = np.eye(steps)[-1] * (steps < 30) * (1 - 0.9 * steps / 30)
        seen, actions = rng.normal(size=(steps + 1, 2)), rng.integers(2, size=steps)
        episodes.append(rg.Episode(seen, actions, rewards, truncated=steps == 30))
    model = rg.AutoModel().fit(episodes_of(episodes, BINARY))
    assert model.errors["sparse"] < 0.01
    assert model.say == 0


def test_an_outcome_in_the_last_observation_does_not_hide_its_cause():
    rng, episodes = np.random.default_rng(0), []
    for actions in coin_flips(256, 10):
        seen = np.column_stack([np.arange(11) == 2, np.zeros(11)])
        seen[-1, 1] = actions[2] + rng.normal(0, 0.3)
        episodes.append(rg.Episode(seen, actions, np.eye(10)[-1] * seen[-1, 1]))
    model = rg.AutoModel().fit(episodes_of(episodes, BINARY))
    paid = np.array([model.redistribute(episode)[2] for episode in episodes])
    assert np.corrcoef(paid, [episode.actions[2] for episode in episodes])[0, 1] > 0.9


def test_small_step_rewards_are_found_beside_a_large_fine_for_falling():
    rng, episodes = np.random.default_rng(0), []
    for steps in np.minimum(rng.geometric(0.03, 64) + 4, 30):
        seen, actions = rng.normal(size=(steps + 1, 2)), rng.integers(2, size=steps)
        rewards = np.eye(steps)[-1] * (actions.sum() - 100 * (steps < 30))
        episodes.append(rg.Episode(seen, actions, rewards, truncated=steps == 30))
    paid = rg.AutoModel().fit(episodes_of(episodes[1:], BINARY)).redistribute(episodes[0])
    np.testing.assert_allclose(paid[:-1], episodes[0].actions[:-1], atol=1e-3)


class Votes(Task):
    """Each action votes for a cue or against it. The end pays `sign * votes + offset`."""

    steps, sign, offset = 10, 1, 0
    observation_space = spaces.Box(-1, 1, (1,))

    def begin(self):
        self.votes = 0

    def observe(self):
        self.cue = self.np_random.uniform(-1, 1)
        return np.array([self.cue], np.float32)

    def act(self, action):
        self.votes += self.cue * (2 * action - 1)

    def outcome(self):
        return self.sign * self.votes + self.offset


def pays_each_vote(env):
    ((episode, paid),) = play(env, 1, seed=77)
    votes = env.unwrapped.sign * episode.observations[:-1, 0] * (2 * episode.actions - 1)
    return np.corrcoef(paid[1:-1], votes[1:-1])[0, 1] > 0.95


def test_say_comes_back_after_one_outlier():
    task = Votes()
    env = rg.RewardRedistribution(task)
    rg.collect(env, 200, seed=0)
    fits = env.stats()["fits"]
    for seed, (count, task.offset) in enumerate([(1, 100), (100, 0)], 1):
        rg.collect(env, count, seed=seed)
    assert env.model.say == 1
    rg.collect(env, 150, seed=3)
    assert env.stats()["fits"] > fits  # with the outlier among the episodes
    assert env.model.say == 1 and pays_each_vote(env)


def test_episodes_of_a_task_that_has_changed_age_out():
    task = Votes()
    env = rg.RewardRedistribution(task, rg.AutoModel(candidates=["sparse"]))
    for seed, (count, task.sign, task.offset) in enumerate([(330, 1, 100), (900, -1, 0)]):
        rg.collect(env, count, seed=seed)
    assert env.model.say == 1 and pays_each_vote(env)


class Glitch(gym.ObservationWrapper):
    """Adds a feature that is 0 ± 1e-9. `readings` replace both features on the fourth step."""

    readings = None

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def observation(self, observation):
        if self.readings and self.env.t == 3:
            return np.array(self.readings)
        return np.append(observation, self.np_random.normal(0, 1e-9))


@pytest.mark.parametrize("name", MODELS)
def test_credit_is_bounded_by_the_returns_seen_whatever_is_read(name):
    task = Glitch(Votes())
    episodes = rg.collect(task, 40)
    model = MODELS[name]().fit(episodes)
    model.say = 1
    env = rg.RewardRedistribution(task, model, learn=False)
    for task.readings in ([0.1, 0.5], [1e9, 0.0], [-1e9, 1e9]):
        ((episode, paid),) = play(env, 1)
        limit = HEADROOM * np.abs(episodes.returns).max()
        assert np.abs(np.cumsum(paid)[:-1]).max() <= limit + 1e-9
        assert paid.astype(np.float32).sum() == pytest.approx(episode.total_reward, abs=1e-4)


def test_one_wild_reading_in_training_does_not_flatten_its_feature():
    task = Glitch(Votes())
    clean, task.readings = rg.collect(task, 64), [1e9, 0.0]
    episodes = clean.replaced([*clean, *rg.collect(task, 1, seed=1)])
    task.readings = None
    assert pays_each_vote(rg.RewardRedistribution(task, rg.AutoModel().fit(episodes), learn=False))
