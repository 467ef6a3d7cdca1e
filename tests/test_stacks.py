"""Our wrappers among other libraries' wrappers: logs, freezing, order, specs and recorders."""

import copy
import json
import pickle
import re
import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from pettingzoo import ParallelEnv
from sb3_contrib import ARS
from stable_baselines3 import A2C
from stable_baselines3.common.atari_wrappers import ClipRewardEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize

import rudder_gym as rg
from rudder_gym._util import progress
from rudder_gym.sb3 import RedistributionCallback, VecBeliefShaping, VecRedistribution
from tests.conftest import KEY_CHEST
from tests.tasks import Counting, Drift, TMaze

BONUS = [rg.Belief(lambda *_: True, 1.0, name="bonus")]


def chest():
    return gym.make(KEY_CHEST)


def believing(env):
    return rg.BeliefShaping(env, BONUS)


def vector(make=chest, count=2, **options):
    return gym.vector.SyncVectorEnv([make] * count, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_vec_env(lambda: believing(chest())), "Monitor outside.*shaped return"),
        (lambda: VecMonitor(VecBeliefShaping(DummyVecEnv([chest]), BONUS)), "shaped return"),
        (
            lambda: wrappers.vector.RecordEpisodeStatistics(
                rg.VectorBeliefShaping(vector(), BONUS)
            ),
            "shaped return",
        ),
        (
            lambda: wrappers.ClipReward(rg.RewardRedistribution(chest()), -1, 1),
            "ClipReward outside",
        ),
        (lambda: DummyVecEnv([lambda: ClipRewardEnv(rg.RewardRedistribution(chest()))]), "outside"),
        (lambda: rg.RewardRedistribution(wrappers.ClipReward(chest(), -1, 1)), "ClipReward inside"),
        (lambda: rg.RewardRedistribution(ClipRewardEnv(rg.DelayedReward(chest()))), "inside"),
        (lambda: rg.RewardRedistribution(wrappers.NormalizeReward(chest())), "belongs outside"),
        (lambda: rg.VectorRedistribution(wrappers.vector.NormalizeReward(vector())), "belongs out"),
        (
            lambda: VecRedistribution(
                make_vec_env(KEY_CHEST, wrapper_class=wrappers.NormalizeReward)
            ),
            "belongs outside",
        ),
    ],
)
def test_a_wrapper_on_the_wrong_side_warns_once(make, message):
    with pytest.warns(UserWarning, match=message) as caught:
        env = make()
        env.reset(), env.reset()
    assert sum("side" in str(w.message) for w in caught) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_vec_env(KEY_CHEST, wrapper_class=believing),
        lambda: make_vec_env(lambda: rg.RewardRedistribution(chest())),
        lambda: make_vec_env(lambda: rg.BeliefShaping(chest(), BONUS, monitor=False)),
        lambda: A2C("MlpPolicy", believing(chest())).env,
        lambda: rg.RewardRedistribution(ClipRewardEnv(chest())),
        lambda: rg.RewardRedistribution(rg.DelayedReward(wrappers.ClipReward(chest(), -1, 1))),
        lambda: wrappers.ClipReward(
            wrappers.NormalizeReward(rg.RewardRedistribution(chest())), -9, 9
        ),
    ],
)
def test_the_right_order_is_quiet(make):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        make().reset()


@pytest.mark.filterwarnings("ignore:.*shaped return")
def test_sb3_is_told_the_true_return_through_an_outer_monitor():
    venv = make_vec_env(lambda: believing(Counting()))
    venv.reset()
    assert [venv.step(np.array([t < 3], int)) for t in range(10)][-1][3][0]["episode"]["r"] == 3


@pytest.mark.filterwarnings("ignore:.*shaped return")
def test_episode_statistics_may_be_recorded_outside_our_monitor():
    env = wrappers.RecordEpisodeStatistics(believing(chest()))
    episodes = rg.collect(env, 2)
    np.testing.assert_allclose(env.return_queue, episodes.returns)
    envs = wrappers.vector.RecordEpisodeStatistics(vector(lambda: believing(chest())))
    envs.reset()
    assert [envs.step([0, 0]) for _ in range(32)][-1][4]["episode"]["l"].tolist() == [32, 32]


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize(
    "wrap", [rg.RewardRedistribution, believing, rg.DelayedReward, rg.MineRLSuccess]
)
def test_minaris_collector_records_our_infos(wrap, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collector = minari.DataCollector(wrap(chest()), record_infos=True)
    rg.collect(collector, 1, lambda seen: int(seen[-1]))
    (episode,) = collector.create_dataset("play-v0")
    assert episode.infos["original_reward"].tolist() == [0] * 32 + [1]


def learning_stack():
    return rg.RecentSteps(believing(rg.RewardRedistribution(gym.make(f"rudder_gym:{KEY_CHEST}"))))


def test_freezing_reaches_every_learner_in_a_stack():
    def state(env):
        stats = env.stats()
        return stats["fits"], stats["counts"]["bonus"]

    venv = VecNormalize(VecBeliefShaping(VecRedistribution(make_vec_env(KEY_CHEST, 8)), BONUS))
    envs = rg.VectorBeliefShaping(rg.VectorRedistribution(vector(count=8)), BONUS)
    venv.reset(), envs.reset()
    actions = np.random.default_rng(0).integers(2, size=(66, 8))
    for env, play in (
        (venv, lambda env: [env.step(each) for each in actions]),
        (envs, lambda env: [env.step(each) for each in actions]),
        (learning_stack(), lambda env: rg.collect(env, 12)),
    ):
        env.freeze()
        play(env)
        assert state(env) == (0, 0)
        env.unfreeze()
        play(env)
        assert min(state(env)) > 0


@pytest.mark.parametrize("pool", [DummyVecEnv, SubprocVecEnv, gym.vector.SyncVectorEnv])
def test_freezing_reaches_into_each_env(pool):
    envs = pool([lambda: rg.RecentSteps(rg.BeliefShaping(gym.make("CartPole-v1")))])
    is_sb3 = pool is not gym.vector.SyncVectorEnv
    (VecBeliefShaping if is_sb3 else rg.VectorBeliefShaping)(envs).freeze()
    assert list(envs.get_attr("learn")) == [False]
    envs.close()


class Lottery(TMaze):
    def outcome(self):
        return self.np_random.normal()


@pytest.mark.parametrize(
    ("make", "count", "why"),
    [
        (lambda: rg.RewardRedistribution(TMaze()), 2, "needs 4"),
        (
            lambda: rg.RewardRedistribution(gym.make("MountainCar-v0", max_episode_steps=3)),
            9,
            "equal",
        ),
        (lambda: rg.RewardRedistribution(gym.make("CartPole-v1")), 9, "no late reward"),
        (lambda: rg.RewardRedistribution(Lottery(), "additive"), 5, "too few"),
        (lambda: rg.RewardRedistribution(Lottery(), "additive"), 30, "better than chance"),
        (lambda: rg.RewardRedistribution(TMaze(), learn=False), 5, "frozen"),
    ],
)
def test_stats_say_in_words_why_there_is_no_say(make, count, why):
    env = make()
    returns = rg.collect(env, count).returns
    stats = json.loads(json.dumps(env.stats(), allow_nan=False))
    assert (stats["say"], stats["episodes"]) == (0, count)
    assert why in stats["why_no_say"]
    assert (stats["true_return"], stats["return_spread"]) == pytest.approx(
        (returns.mean(), returns.std())
    )


def test_stats_hold_the_true_return_through_shaping():
    env = rg.PotentialShaping(believing(Drift()), np.sum)
    rg.collect(env, 3)
    assert env.stats()["true_return"] == pytest.approx(rg.collect(Drift(), 3).returns.mean())


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env, model: rg.RewardRedistribution(env, model, seed=np.int64(1)),
        lambda env, model: rg.HopfieldRedistribution(env, model),
        lambda env, model: rg.BeliefShaping(env, BONUS, model=model),
    ],
)
def test_a_spec_shares_its_model_and_can_be_json(wrap, env, model):
    spec = wrappers.OrderEnforcing(wrap(env, model)).spec
    rebuilt = gym.make(copy.deepcopy(spec)).get_wrapper_attr("shaper")
    assert getattr(rebuilt, "_credit", rebuilt).model is model
    with pytest.raises(ValueError, match="came through JSON"):
        gym.make(EnvSpec.from_json(spec.to_json()))


def test_a_spec_with_a_model_survives_pickling(env, model):
    spec = pickle.loads(pickle.dumps(rg.RewardRedistribution(env, model).spec))
    assert gym.make(spec).model.episodes_fitted == 48


def test_ars_trains_with_the_callback(capsys):
    venv = VecRedistribution(make_vec_env(Drift), "additive")
    ARS("LinearPolicy", venv, n_delta=3, seed=0, verbose=1).learn(120, RedistributionCallback())
    assert re.search(r"fits +\| 2 ", capsys.readouterr().out)


class Duel(ParallelEnv):
    possible_agents = ("left", "right")


@pytest.mark.parametrize(
    "use",
    [
        rg.RewardRedistribution,
        rg.BeliefShaping,
        rg.DelayedReward,
        rg.VectorRedistribution,
        VecRedistribution,
        lambda env: rg.collect(env, 1),
    ],
)
def test_a_pettingzoo_env_is_named(use):
    with pytest.raises(TypeError, match="PettingZoo"):
        use(Duel())


def test_progress_bars_are_for_terminals_only(monkeypatch):
    items = [1, 2]
    assert progress.progress(items, "working") is items
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert progress.progress(items, "working").iterable is items
