"""`compare` trains three arms alike, resumes, and says no more than its seeds show."""

import json
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env

from rudder_gym.cli import main
from rudder_gym.sb3 import Comparison, compare
from rudder_gym.sb3.comparison.arms import SpreadEvenly
from tests.tasks import Counting

SMALL = {"steps": 400, "seeds": 2, "n_envs": 2}


@pytest.fixture
def here():
    with ThreadPoolExecutor(1) as executor:
        yield executor


def made_up(lead, noise, seed=0):
    rng, time = np.random.default_rng(seed), np.linspace(0, 1, 32)
    rates = {"plain": 1, "undiscounted": 1.5, "wrapped": 1.5 * lead}
    curves = {
        arm: np.minimum(r * time, 1) + rng.normal(0, noise, (4, 1)) for arm, r in rates.items()
    }
    seconds = {arm: np.full(4, 30.0 if arm == "wrapped" else 10.0) for arm in rates}
    return Comparison(curves, seconds, 1000)


@pytest.mark.parametrize(
    ("lead", "noise", "helps"),
    [(2, 0.01, True), (1, 0, False), (0.5, 0.01, False), (1.1, 0.3, None)],
)
def test_the_verdict(lead, noise, helps):
    assert made_up(lead, noise, seed=1).helps is helps


def test_equal_arms_are_seldom_said_to_help():
    assert sum(made_up(1, 0.05, seed).helps is True for seed in range(200)) <= 12


def test_the_speed_up_and_the_cost_in_time():
    result = made_up(2, 0)
    assert (result.best_rival, result.time_cost) == ("undiscounted", 3)
    assert result.speed_up == pytest.approx(2, abs=0.08)
    assert "The wrapper helps" in str(result) and "0.6" in str(result).splitlines()[-1]
    assert [line.get_label() for line in result.plot().axes[0].lines] == list(result.curves)


def test_processes_take_a_lambda_and_an_env_that_only_this_one_has_registered(here):
    gym.register("OnlyHere-v0", Counting)
    ours, theirs = (
        compare(lambda: gym.make("OnlyHere-v0"), A2C, **SMALL, executor=each)
        for each in (None, here)
    )
    np.testing.assert_equal(ours.curves, theirs.curves)
    assert 3 < ours.curves["wrapped"].mean() < 8  # random play gets 5


def test_rewards_on_time_give_the_same_curve_wrapped_and_plain(here):
    result = compare("CartPole-v1", A2C, **SMALL, normalize=True, executor=here)
    np.testing.assert_array_equal(result.curves["wrapped"], result.curves["plain"])
    assert result.helps is False and (result.curves["plain"][0] != result.curves["plain"][1]).any()


def test_masks_reach_the_agent(here):
    class OnlyOnes(Counting):
        def action_masks(self):
            return np.array([False, True])

    result = compare(OnlyOnes, MaskablePPO, **SMALL, agent_options={"n_steps": 64}, executor=here)
    assert all((curves == 10).all() for curves in result.curves.values())


def test_an_off_policy_rival_gets_each_return_spread_evenly(here):
    envs = make_vec_env(Counting, 2, seed=0)
    agent = DQN("MlpPolicy", envs, buffer_size=200, learning_starts=10**6, train_freq=3)
    stored = agent.learn(66, callback=SpreadEvenly()).replay_buffer.rewards[:33].T
    returns = np.array(envs.env_method("get_episode_rewards"))
    np.testing.assert_allclose(stored, (returns / 10).repeat([10, 10, 13], axis=1), rtol=1e-6)
    result = compare(Counting, DQN, **SMALL, agent_options={"buffer_size": 500}, executor=here)
    assert list(result.curves) == ["plain", "spread", "wrapped"]


def test_a_folder_resumes_adds_seeds_and_refuses_other_settings(here, tmp_path):
    compare(Counting, A2C, **SMALL, executor=here, folder=tmp_path)
    (tmp_path / "plain-2.json").write_text(json.dumps({"curve": [77] * 32, "seconds": 1}))
    result = compare(Counting, A2C, **SMALL | {"seeds": 3}, executor=here, folder=tmp_path)
    assert (result.curves["plain"][:, 0] == 77).tolist() == [False, True, False]
    with pytest.raises(ValueError, match="holds runs with steps 400, not 500"):
        compare(Counting, A2C, **SMALL | {"steps": 500}, folder=tmp_path)


def test_bad_input_is_named(capsys):
    with pytest.raises(TypeError, match="a class such as PPO"):
        compare(Counting, "PPO")
    with pytest.raises(TypeError, match="n_step"):
        compare(Counting, PPO, agent_options={"n_step": 8})
    with pytest.raises(ValueError, match=r"a run failed.*only 0 episodes ended"):
        compare(Counting, A2C, steps=5, seeds=2)
    for words, message in (["Nowhere-v0"], "Nowhere"), (["CartPole-v1", "--algorithm", "X"], "'X'"):
        assert main(["compare", *words]) == 1
        assert message in capsys.readouterr().err
