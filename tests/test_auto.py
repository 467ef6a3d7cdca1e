"""The auto model's parts: cross-validation, the weighing of candidates, and timing."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rudder_gym as rg
from benchmarks.envs.late import Lagged, Umbrella
from rudder_gym.core.rewards import Ledger, settle
from rudder_gym.core.trackers import BatchedTracker
from rudder_gym.core.validation import cross_validate
from rudder_gym.data.sampling import folds
from rudder_gym.formula.lateness import lateness
from tests.tasks import episodes_of, play

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def summed(count, seed=0):
    """Episodes of 6 steps that pay the sum of both features at the end."""
    seen = np.random.default_rng(seed).normal(size=(count, 7, 2))
    episodes = (rg.Episode(s, np.zeros(6, int), np.eye(6)[-1] * s[:-1].sum()) for s in seen)
    return episodes_of(episodes, spaces.Discrete(2))


class Weighted:
    """A user's model that pays `weights @ observation`, all on the last step if it is `late`."""

    def __init__(self, weights, late=False):
        self.weights, self.late, self.fits = np.array(weights, float), late, 0

    def fit(self, episodes):
        self.fits += 1

    def tracker(self):
        tracker = Weighted(self.weights, self.late)
        tracker.seen = []
        return tracker

    def step(self, observation, action, reward=0.0, next_observation=None):
        self.seen.append(self.weights @ observation)
        return 0.0 if self.late and len(self.seen) < 6 else sum(self.seen)


class Memorises(rg.ReturnModel):
    """Knows the returns that it was fitted on, and adds the rewards that it sees."""

    def fit(self, episodes):
        self.known = {e.observations.tobytes(): e.total_reward for e in episodes}
        return self

    def tracker(self):
        return BatchedTracker()

    def predict(self, episode):
        return self.known.get(episode.observations.tobytes(), 0) + np.cumsum(episode.rewards)


@pytest.mark.parametrize("count", [2, 5, 41])
def test_folds_hold_out_each_episode_once(count):
    episodes = summed(count)
    splits = [(set(seen.returns), set(unseen.returns)) for seen, unseen in folds(episodes)]
    assert all(seen ^ unseen == set(episodes.returns) for seen, unseen in splits)
    assert sorted(value for _, unseen in splits for value in unseen) == sorted(episodes.returns)


def test_held_out_episodes_and_their_last_reward_are_never_seen():
    result = cross_validate(Memorises(), summed(40))
    np.testing.assert_array_equal(result.curves, np.zeros((40, 6)))
    assert result.error == pytest.approx(1, abs=0.1)


def test_a_users_model_can_win_and_is_left_unchanged(tmp_path):
    own = Weighted([1, 1])
    model = rg.AutoModel(candidates=["milestone", own]).fit(summed(32))
    assert (model.weights, model.say, own.fits) == ({"Weighted": 1}, 1, 0)
    assert model.errors["Weighted"] < 1e-9 < 0.1 < model.errors["milestone"]
    for episode, paid in play(rg.RewardRedistribution(Replay(), model, learn=False), 2):
        np.testing.assert_allclose(paid, episode.observations[:-1].sum(axis=1), atol=1e-9)
    with pytest.raises(TypeError, match="files hold no code"):
        model.save(tmp_path / "model")


class Replay(Lagged):
    """Plays the first of the `summed` episodes of seed 1."""

    STEPS = 6
    (episode,) = summed(1, seed=1)
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,), float), spaces.Discrete(2)

    def _observation(self):
        return self.episode.observations[self._step]

    def _act(self, action):
        return self.episode.rewards[self._step]


def test_two_models_that_each_know_a_part_are_blended():
    model = rg.AutoModel(candidates=[Weighted([2, 0]), Weighted([0, 2])]).fit(summed(64))
    assert list(model.weights.values()) == [0.5, 0.5]
    expected = Replay.episode.observations[:-1].sum(axis=1)
    np.testing.assert_allclose(model.redistribute(Replay.episode), expected, atol=1e-9)


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_exact_models_the_earlier_is_taken(order):
    model = rg.AutoModel(candidates=[Weighted([1, 1], late=True), Weighted([1, 1])][::order])
    assert model.fit(summed(32)).redistribute(Replay.episode)[:-1].all()


def test_built_in_candidates_are_saved_with_their_settings(tmp_path):
    candidates = ["sparse", rg.AdditiveModel(network="mlp", updates=3)]
    rg.AutoModel(candidates=candidates).fit(summed(24)).save(tmp_path / "model")
    loaded = rg.load_model(tmp_path / "model")
    assert (loaded.choice, loaded.candidates[0], loaded.candidates[1].updates) == (
        "sparse",
    ) * 2 + (3,)
    assert set(loaded.fit(summed(24, seed=1)).errors) == {"sparse", "additive"}


@pytest.mark.parametrize(
    ("candidates", "message"),
    [([], "list of models"), ("sparse", "list of models"), (["spars"], "spars"), ([3], "fit and")],
)
def test_bad_candidates_are_refused_at_once(candidates, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rg.AutoModel(candidates=candidates)


def test_lateness_rises_with_the_step_that_pays():
    outcomes = np.random.default_rng(0).normal(size=20)
    values = [lateness(np.outer(outcomes, np.arange(10) >= t), outcomes) for t in range(10)]
    assert values[0] == 0 and (np.diff(values) > 0).all()


@pytest.mark.parametrize("size", [1, 1e-3])
def test_a_late_reward_of_any_size_is_found_beside_noisy_ones(size):
    played = rg.collect(Umbrella(), 72)
    episodes = played.replaced(
        e.with_rewards(np.append(e.rewards[:-1], size * e.rewards[-1])) for e in played
    )
    model = rg.AutoModel().fit(episodes[:64])
    right, wrong = (next(e for e in episodes[64:] if e.rewards[-1] * sign > 0) for sign in (1, -1))
    gain, loss = (model.redistribute(episode) - episode.rewards for episode in (right, wrong))
    np.testing.assert_allclose((gain - loss)[:-1] / size, 2 * np.eye(39)[0], atol=0.1)


def test_lags_earn_say_online_and_match_the_on_time_task():
    env = rg.RewardRedistribution(Lagged())
    rg.collect(env, 20)
    ((_, paid),), (on_time,) = play(env, 1, seed=1), rg.collect(Lagged(on_time=True), 1, seed=1)
    np.testing.assert_allclose(paid, on_time.rewards, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_live_and_replayed_rewards_follow_one_rule(seed):
    rng = np.random.default_rng(seed)
    (predictions, rewards), say = rng.normal(size=(2, 9, 3)), rng.random(3)
    ledger = Ledger(3)
    for row in range(3):
        ledger.restart(row, say[row])
    live = np.array([ledger.pay(slice(None), *s) for s in zip(predictions, rewards, strict=True)])
    live[-1] += ledger.remainder
    for row in range(3):
        episode = predictions[:, row], rewards[:, row], say[row]
        np.testing.assert_allclose(settle(*episode), live[:, row])
        assert settle(*episode, spread=True).sum() == pytest.approx(rewards[:, row].sum())


@pytest.mark.parametrize("is_noise", [False, True])
def test_a_long_vector_is_screened_within_each_fold(is_noise):
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(96, 7, 3000)).astype(np.float32)
    returns = rng.normal(size=96) if is_noise else seen[:, :-1, 2345].sum(axis=1)
    played = [
        rg.Episode(each, np.zeros(6, int), np.append(np.zeros(5), total))
        for each, total in zip(seen, returns, strict=True)
    ]
    episodes = rg.Episodes(played, gym.spaces.Box(-9, 9, (3000,)), gym.spaces.Discrete(2))
    model = rg.AutoModel(candidates=["sparse", "additive"]).fit(episodes)
    assert len(model.encoded(episodes)[0].observations.T) == 128
    if is_noise:
        assert min(model.errors.values()) > 0.9
    else:
        assert "+1 * observation[2345]" in model.describe()


@pytest.mark.parametrize("width", [200, 1000])
def test_a_number_that_pays_only_with_an_action_survives_screening(width):
    rng = np.random.default_rng(0)
    played = []
    for seen in rng.normal(size=(96, 7, width)).astype(np.float32):
        actions = rng.permutation([0, 1] * 3)
        total = seen[:-1, [150, 170, 190]].sum(axis=1) @ (2 * actions - 1)
        played.append(rg.Episode(seen, actions, np.append(np.zeros(5), total)))
    episodes = rg.Episodes(played, gym.spaces.Box(-9, 9, (width,)), gym.spaces.Discrete(2))
    assert rg.AutoModel(candidates=["sparse"]).fit(episodes).errors["sparse"] < 1e-4
