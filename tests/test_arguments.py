"""A bad argument fails where it is given, and a usual form of a good one works."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import rudder_gym as rg
from tests.conftest import KEY_CHEST
from tests.tasks import MODELS, TMaze


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rg.HopfieldModel(history="typo"), "history 'typo'"),
        (lambda: rg.HopfieldModel(mapping="typo"), "mapping 'typo'"),
        (lambda: rg.LSTMModel(preset="typo"), "preset 'typo'"),
        (lambda: rg.AdditiveModel(network="typo"), "network 'typo'"),
        (lambda: rg.RewardRedistribution(TMaze(), model="typo"), "model 'typo'"),
        (lambda: rg.AutoModel(device="gpu"), "device 'gpu'"),
        (lambda: rg.AutoModel(features="inventory"), "features must be a function"),
        (lambda: rg.AutoModel(seed=1.5), "seed .* 1.5"),
        (lambda: rg.HopfieldModel(updates=2.5), "updates .* 2.5"),
        (lambda: rg.LSTMModel(updates=-1), "updates .* -1"),
        (lambda: rg.LSTMModel(learning_rate=np.nan), "learning_rate .* nan"),
        (lambda: rg.AdditiveModel(updates=-1), "updates .* -1"),
        (lambda: rg.RewardRedistribution(TMaze(), seed="0"), "seed .* '0'"),
        (lambda: rg.RewardRedistribution(TMaze(), max_episodes=None), "max_episodes .* None"),
        (lambda: rg.PotentialShaping(TMaze(), {0: 1.0}), "potential must be a function"),
        (lambda: rg.Belief(any, {0: 1.0}, index="cell"), "index must be a function"),
        (lambda: rg.collect(TMaze(), 2, policy="random"), "policy must be a function"),
    ],
)
def test_a_bad_value_is_named_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_missing_gpu_is_named_at_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="no CUDA GPU"):
        rg.HopfieldRedistribution(TMaze(), device="cuda:0")


def test_the_wrong_kind_of_env_is_named():
    with pytest.raises(TypeError, match="expected a Gymnasium vector env"):
        rg.VectorRedistribution(TMaze())
    with pytest.raises(TypeError, match="this is a vector env"):
        rg.collect(gym.make_vec(KEY_CHEST, 2), 1)


@pytest.mark.parametrize("name", MODELS)
def test_a_numpy_seed_is_the_same_as_a_plain_one(name, env, episodes):
    wrappers = []
    for seed in (3, np.arange(5)[3]):
        wrappers.append(rg.RewardRedistribution(env, MODELS[name](seed=seed), seed=seed))
        rg.collect(wrappers[-1], 8, seed=seed)
        assert wrappers[-1].model.episodes_fitted
    np.testing.assert_array_equal(*(each.model.predict(episodes[0]) for each in wrappers))


def test_no_seed_draws_one_that_repeats_the_fit(episodes):
    first, second = (rg.AdditiveModel(seed=None).fit(episodes) for _ in range(2))
    again = rg.AdditiveModel(seed=first.seed).fit(episodes)
    assert first.seed != second.seed
    np.testing.assert_array_equal(first.predict(episodes[0]), again.predict(episodes[0]))


@pytest.mark.parametrize("seed", [None, -1, 2**70])
def test_a_wrapper_learns_with_any_seed(seed, env):
    wrapped = rg.RewardRedistribution(env, seed=seed, max_episodes=1e3)
    rg.collect(wrapped, 12)
    assert wrapped.model.episodes_fitted


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (lambda seen: np.flatnonzero(seen), "equally many numbers"),
        (lambda seen: {"seen": seen}, "equally many numbers"),
        (lambda seen: [], "returned 0 numbers"),
    ],
)
def test_a_feature_function_that_gives_no_vector_is_named(features, message, episodes):
    with pytest.raises(ValueError, match=message):
        rg.AdditiveModel(features=features).fit(episodes)


def test_a_shorter_feature_function_than_the_saved_models_is_named(episodes, tmp_path):
    rg.AdditiveModel(features=np.square).fit(episodes).save(tmp_path / "model")
    loaded = rg.load_model(tmp_path / "model", features=lambda seen: seen[:2])
    with pytest.raises(ValueError, match="returned 2 numbers, but 6 to"):
        loaded.predict(episodes[0])


def test_a_tilde_in_a_path_is_the_home_folder(model, env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    model.save("~/model")
    assert [path.name for path in tmp_path.rglob("*")] == ["home", "model"]
    assert rg.RewardRedistribution(env, "~/model").model.episodes_fitted == model.episodes_fitted
    with pytest.raises(IsADirectoryError, match="needs a file name"):
        model.save("~")
