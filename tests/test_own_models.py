"""Models written outside the package: by name, in files, in cross-validation, and checked."""

import subprocess
import sys
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

import rudder_gym as rg
from rudder_gym.core.registry import model_names
from rudder_gym.core.validation import cross_validate
from rudder_gym.sb3 import RedistributionCallback
from tests.learners import learner_of

BUILT_IN = ["auto", "hopfield", "milestone", "sparse", "picture", "alignment", "additive", "lstm"]
BUILT_IN += ["value"]


@dataclass
class LinearSum(rg.Predictor):
    weights: np.ndarray

    def start(self):
        return np.zeros(1)

    def advance(self, states, steps):
        totals = states[:, 0] + rows(steps) @ self.weights
        return totals[:, None], totals


def rows(steps):
    return np.column_stack([np.ones(len(steps.rewards)), steps.next_observations, steps.actions])


@rg.register("test-linear")
class Linear(rg.FeatureModel):
    predictor_class = LinearSum

    def __init__(self, scale=1.0, **options):
        super().__init__(**options)
        self.scale = scale

    def train(self, episodes, encoders):
        sums = np.array([rows(episode.steps()).sum(axis=0) for episode in episodes])
        returns = [episode.total_reward for episode in episodes]
        return LinearSum(self.scale * np.linalg.lstsq(sums, returns, 1e-6)[0])


class Halved(rg.SparseModel):
    def predict(self, episode):
        return super().predict(episode) / 2


@rg.register("test-halved")
class RegisteredHalved(Halved):
    pass


def cart_pole():
    return rg.DelayedReward(gym.make("CartPole-v1"))


@pytest.fixture(scope="module")
def played():
    return rg.collect(cart_pole(), 24)


def test_the_built_in_models_are_all_listed_here():
    assert sorted(n for n in model_names() if not n.startswith(("test-", "my-", "quad"))) == sorted(
        BUILT_IN
    )


@pytest.mark.parametrize("name", [*BUILT_IN, "test-linear"])
def test_registered_models_keep_the_contract(name):
    rg.check_model(rg.LSTMModel(updates=5) if name == "lstm" else name)


def test_a_registered_model_loads_with_its_class_and_settings(played, tmp_path):
    for model in (Linear(scale=0.5, seed=3), RegisteredHalved(seed=3)):
        model.fit(played).save(tmp_path / "model")
        loaded = rg.load_model(tmp_path / "model")
        assert (type(loaded), loaded.seed) == (type(model), 3)
        assert getattr(loaded, "scale", 0.5) == 0.5
        # CartPole pays 1 a step, and both models halve that.
        np.testing.assert_allclose(loaded.predict(played[0])[-1], len(played[0]) / 2, rtol=1e-3)


def test_a_registered_model_is_used_by_name_and_resumed_from_an_agents_file(tmp_path):
    first, second = (rg.RewardRedistribution(cart_pole(), "test-linear") for _ in range(2))
    agent = PPO("MlpPolicy", first, n_steps=512, n_epochs=1, seed=0)
    agent.learn(512, callback=RedistributionCallback()).save(tmp_path / "agent")
    assert first.model.say == 1
    PPO.load(tmp_path / "agent", second, n_steps=64).learn(1)
    assert type(second.model) is Linear
    assert learner_of(second).episodes_seen >= learner_of(first).episodes_seen


def test_a_registered_candidate_is_chosen_and_saved(played, tmp_path):
    rg.AutoModel(candidates=["test-linear"]).fit(played).save(tmp_path / "model")
    assert rg.load_model(tmp_path / "model").choice == "test-linear"


def test_a_file_of_an_unknown_model_names_the_remedy(played, tmp_path):
    Linear().fit(played).save(tmp_path / "model")
    script = "import sys, rudder_gym; rudder_gym.load_model(sys.argv[1])"
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True)
    assert b"no model is registered as 'test-linear'. Import the module" in run.stderr


def test_what_could_not_be_loaded_is_not_saved(played, tmp_path):
    class Named(Linear):
        name = "test-linear"

    @rg.register("test-forgetful")
    class Forgetful(Linear):
        def __init__(self, depth=2):
            super().__init__()

    @rg.register("test-other-predictor")
    class OtherPredictor(Linear):
        predictor_class = type("Other", (LinearSum,), {})

    @rg.register("test-tuple")
    class WithTuple(Linear):
        def train(self, episodes, encoders):
            return LinearSum((1, 2))

    for model, message in (
        (Halved(), "@rudder_gym.register"),
        (Named(), "@rudder_gym.register"),
        (rg.AutoModel(candidates=[Halved()]), "@rudder_gym.register"),
        (Forgetful(), "keep each of its arguments"),
        (OtherPredictor(), "would load as a Other"),
        (WithTuple(), "cannot hold LinearSum.weights"),
    ):
        with pytest.raises(TypeError, match=message):
            model.fit(played).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["sparse", "test-linear"])
def test_a_name_cannot_be_taken_over(name):
    with pytest.raises(ValueError, match="is taken by"):
        rg.register(name)(Halved)


def test_cross_validation_uses_a_subclasss_own_predict(played):
    result = cross_validate(Halved(), played)
    np.testing.assert_allclose(result.misses(), -result.returns / 2, rtol=1e-6)


class Counter:
    """Credit of 1 a step, from an object that is no `ReturnModel`."""

    def __init__(self):
        self.count = 0

    def fit(self, episodes):
        pass

    def tracker(self):
        return type(self)()

    def peek(self, observation, action):
        return self.count + 1

    def step(self, observation, action, reward=0.0, next_observation=None):
        self.count += 1
        return self.count


def test_an_adopted_object_keeps_its_own_methods(played, tmp_path):
    class Complete(Counter):
        episodes_fitted = 7

        def predict(self, episode):
            return np.full(len(episode), 3)

        def save(self, path):
            path.write_text("mine")

    model = rg.RewardRedistribution(cart_pole(), Complete()).model
    model.save(tmp_path / "model")
    assert (tmp_path / "model").read_text() == "mine"
    assert (model.episodes_fitted, model.predict(played[0])[0]) == (7, 3)


class Advancing(Counter):
    def peek(self, observation, action):
        return self.step(observation, action)


class Sharing(Counter):
    def tracker(self):
        self.count = 0
        return self


class Spoiling(Counter):
    def fit(self, episodes):
        episodes[0].observations[0] += 1


class Infinite(Counter):
    def step(self, *step):
        return np.inf


class Unseeded(Linear):
    def train(self, episodes, encoders):
        return LinearSum(
            np.random.default_rng().random(super().train(episodes, encoders).weights.shape)
        )


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (Advancing, "peek must not advance"),
        (Sharing, "side by side"),
        (Spoiling, "fit must not change"),
        (Infinite, "must be finite"),
        (Halved, "a tracker must return what predict does"),
        (Unseeded, "one seed"),
    ],
)
def test_check_model_names_the_broken_promise(broken, message):
    rg.check_model(Counter())
    with pytest.raises(AssertionError, match=message):
        rg.check_model(broken())
