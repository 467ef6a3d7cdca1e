"""Steps that fail, and the odd things that real envs return."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import ale_py
import gymnasium as gym
import minigrid
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

import rudder_gym as rg
from rudder_gym.data import buffer
from rudder_gym.sb3 import VecRedistribution
from tests.learners import learner_of
from tests.tasks import Anything, Counting, Flaky

gym.register_envs(ale_py), gym.register_envs(minigrid)
BOX, TWO = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)


def remembered(env):
    return learner_of(env).episodes


def eight(kind, model="additive"):
    tasks = [Counting() for _ in range(8)]
    makers = [lambda task=task: task for task in tasks]
    if kind == "sb3":
        return VecRedistribution(DummyVecEnv(makers), model), tasks
    return rg.VectorRedistribution(SyncVectorEnv(makers, autoreset_mode=kind), model), tasks


KINDS = ["sb3", AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("step", [3, 9])
def test_clean_steps_follow_a_reward_that_is_nan(kind, step):
    envs, tasks = eight(kind)
    envs.reset()
    for index, actions in enumerate(np.random.default_rng(0).integers(2, size=(40, 8))):
        if index == step:
            tasks[5].fault = "reward"
            with pytest.raises(ValueError, match=f"reward is nan at step {step} of env 5"):
                envs.step(actions)
        else:
            envs.step(actions)
    assert len(remembered(envs)) >= 16
    assert all(len(e) == 10 and e.total_reward == e.actions.sum() for e in remembered(envs))


@pytest.mark.parametrize("kind", KINDS)
def test_ctrl_c_in_a_refit_leaves_episodes_whole(kind):
    envs, _ = eight(kind, Flaky(faults := [KeyboardInterrupt]))
    envs.reset()
    for index, actions in enumerate(np.random.default_rng(0).integers(2, size=(33, 8))):
        if index == 9:
            with pytest.raises(KeyboardInterrupt):
                envs.step(actions)
        else:
            envs.step(actions)
    assert not faults and envs.stats()["fits"]
    assert [len(episode) for episode in remembered(envs)] == [10] * 24


def test_a_fit_that_raises_waits_for_the_next_one_that_is_due():
    env, failed = rg.RewardRedistribution(Counting(), Flaky([ArithmeticError] * 99)), []
    for episode in range(1, 31):
        try:
            rg.collect(env, 1, seed=episode)
        except ArithmeticError:
            failed.append(episode)
    assert failed == [4, 6, 9, 14, 21]
    assert "ArithmeticError" in env.stats()["why_no_say"]


def test_a_belief_that_fails_counts_nothing_of_that_step():
    belief = rg.Belief(lambda seen, action, following: 1 / int(action), 1.0, name="fragile")
    envs = rg.VectorBeliefShaping(SyncVectorEnv([Counting] * 2), [belief])
    envs.reset()
    with pytest.raises(ValueError, match="fragile"):
        envs.step([1, 0])
    assert envs.counts == {"fragile": 0}


@pytest.mark.parametrize("name", ["milestone", "sparse", "auto"])
def test_a_nan_is_reported_with_its_step(name):
    task = Counting()
    model = rg.RewardRedistribution(task, name).model.fit(rg.collect(task, 24))
    env = rg.RewardRedistribution(task, model, learn=False)
    env.reset(), env.step(0), env.step(0)
    task.fault = "observation"
    with pytest.raises(ValueError, match="observation at step 3 holds nan"):
        env.step(0), env.step(0)


def test_an_episode_that_the_model_cannot_read_does_not_spoil_later_fits():
    task = Counting()
    env = rg.RewardRedistribution(task, "additive")
    task.fault = "observation"
    with pytest.raises(ValueError, match=r"env 0.*step 1 holds nan"):
        rg.collect(env, 1)
    rg.collect(env, 4)
    assert env.model.episodes_fitted == 4


class Reports(gym.Wrapper):
    def __init__(self, error):
        super().__init__(Counting())
        self.error = error

    def step(self, action):
        return *self.env.step(action)[:4], {"error": self.error}


@pytest.mark.parametrize(
    ("error", "learned"), [(0.0, 1), (0.3, 1), (np.ones(2), 1), (True, 1), ("", 1), ("lost", 0)]
)
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_only_an_error_message_means_a_lost_episode(error, learned, mode):
    single = rg.RewardRedistribution(Reports(error))
    envs = rg.VectorRedistribution(SyncVectorEnv([lambda: Reports(error)], autoreset_mode=mode))
    single.reset(), envs.reset()
    for _ in range(10):
        single.step(0), envs.step([0])
    assert len(remembered(single)) == len(remembered(envs)) == learned


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_text_in_a_vector_env_stays_whole(mode):
    missions = set()
    model = rg.AdditiveModel(features=lambda seen: [missions.add(str(seen["mission"])) or 0])
    options = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": 3}
    envs = rg.VectorRedistribution(gym.make_vec("MiniGrid-Empty-5x5-v0", 3, **options), model)
    envs.reset(seed=0)
    for _ in range(3):
        envs.step((0, 1, 2))
    assert missions == {"get to the green goal square"}
    assert [episode.actions.tolist() for episode in remembered(envs)] == [[a] * 3 for a in range(3)]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: rg.RewardRedistribution(env, "additive"),
        lambda env: rg.BeliefShaping(env, [rg.Belief(lambda *_: True, 1.0, 5)]),
        lambda env: rg.RecentSteps(rg.DelayedReward(env, every=4)),
        lambda env: rg.MineRLSuccess(env, success=5),
    ],
)
def test_an_inner_autoreset_is_a_reset(wrap):
    inside, outside = wrap(wrappers.Autoreset(Counting())), wrappers.Autoreset(wrap(Counting()))
    inside.reset(seed=0), outside.reset(seed=0)
    for action in np.random.default_rng(0).integers(2, size=330):
        np.testing.assert_equal(inside.step(action)[:4], outside.step(action)[:4])
    assert inside.stats() == outside.env.stats()


def test_a_vector_env_that_ignores_the_reset_mask_is_noticed():
    envs = rg.VectorRedistribution(gym.make_vec("CartPole-v1", 2, "vector_entry_point"))
    envs.reset(seed=0)
    for _ in range(4):
        envs.step(np.zeros(2, int))
    first, _ = envs.reset(options={"reset_mask": np.array([True, False])})
    for _ in range(12):
        envs.step(np.ones(2, int))
    assert {tuple(episode.observations[0]) for episode in remembered(envs)} == set(
        map(tuple, first)
    )


def test_ales_vector_env_works_in_same_step_mode():
    options = {"autoreset_mode": "SameStep", "max_num_frames_per_episode": 120, "noop_max": 0}
    envs = rg.VectorRedistribution(ale_py.AtariVectorEnv("breakout", 2, num_threads=1, **options))
    envs.reset(seed=0)
    lengths = []
    for step in range(1, 40):
        lengths += [step] * envs.step(np.ones(2, int))[3].sum()
    assert [len(episode) for episode in remembered(envs)] == lengths != []


def test_a_vec_env_without_terminal_observations_warns_and_goes_on():
    class Terse(DummyVecEnv):
        def step_wait(self):
            return *super().step_wait()[:3], [{}]

    venv = VecRedistribution(Terse([Counting]))
    venv.reset()
    with pytest.warns(UserWarning, match="terminal_observation"):
        for _ in range(10):
            venv.step(np.ones(1, int))
    assert remembered(venv)[0].total_reward == 10


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_infos_may_be_a_list(mode):
    inner = wrappers.vector.DictInfoToList(SyncVectorEnv([Counting] * 2, autoreset_mode=mode))
    envs = rg.VectorRedistribution(inner)
    envs.reset()
    infos = [envs.step([0, 1]) for _ in range(10)][-1][4]
    assert [info["original_reward"] for info in infos] == [0, 10]
    assert remembered(envs)[1].observations[-1, 0] == 1


class TwoObjectives(gym.RewardWrapper):
    def reward(self, reward):
        return np.array([reward, -1.0])


@pytest.mark.parametrize("wrapper", [rg.RewardRedistribution, rg.BeliefShaping, rg.DelayedReward])
def test_a_vector_reward_is_named_with_its_remedy(wrapper):
    env = wrapper(TwoObjectives(Counting()))
    env.reset()
    with pytest.raises(ValueError, match=r"vector of 2 rewards.*LinearReward"):
        env.step(0)


def test_so_are_the_vector_rewards_of_a_vector_env():
    inner = SyncVectorEnv([Counting] * 3)
    envs = rg.VectorRedistribution(wrappers.vector.TransformReward(inner, lambda r: np.c_[r, r]))
    envs.reset()
    with pytest.raises(ValueError, match=r"vector of 2 rewards.*LinearReward"):
        envs.step([0, 0, 0])


GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


class Tensors(gym.vector.VectorWrapper):
    def __init__(self, env, device):
        super().__init__(env)
        self.tensor = partial(torch.tensor, device=device)

    def reset(self, **options):
        observations, infos = self.env.reset(**options)
        return self.tensor(observations), infos

    def step(self, actions):
        *arrays, infos = self.env.step(actions.numpy(force=True))
        if "final_obs" in infos:
            infos["final_obs"] = self.tensor(np.stack(infos["final_obs"]))
        return *map(self.tensor, arrays), infos


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("device", ["cpu", GPU])
def test_a_vector_env_may_speak_torch(mode, device):
    inner = [SyncVectorEnv([Counting] * 4, autoreset_mode=mode) for _ in range(2)]
    simulator = Tensors(inner[1], device)
    arrays, tensors = (rg.VectorRedistribution(env, "sparse") for env in (inner[0], simulator))
    arrays.reset(), tensors.reset()
    for actions in np.random.default_rng(0).integers(2, size=(90, 4)):
        paid = tensors.step(simulator.tensor(actions))[1]
        torch.testing.assert_close(paid, simulator.tensor(arrays.step(actions)[1]))
    assert tensors.model.say == 1


def test_actions_that_the_env_clips_are_accepted():
    env = rg.RewardRedistribution(gym.make("Pendulum-v1", max_episode_steps=3))
    episodes = rg.collect(env, 4, lambda seen: np.array([2.1], np.float32))
    assert episodes[0].actions.max() == pytest.approx(2.1)
    assert env.model.episodes_fitted == 4


class Unbounded(spaces.Box):
    def sample(self, mask=None, probability=None):
        return np.array([np.inf, np.nan], np.float32)


@pytest.mark.parametrize(
    "unread",
    [
        Unbounded(-np.inf, np.inf, (2,)),
        spaces.Sequence(BOX),
        spaces.Sequence(BOX, stack=True),
        spaces.Graph(BOX, TWO),
        spaces.OneOf([BOX, spaces.Dict(a=TWO)]),
    ],
    ids=["inf", "Sequence", "stacked", "Graph", "OneOf"],
)
@pytest.mark.parametrize("choice", [{"keys": ["state"]}, {"features": lambda seen: seen["state"]}])
def test_entries_that_are_left_out_do_not_matter(unread, choice, tmp_path):
    def task():
        return Anything(spaces.Dict(state=BOX, unread=unread), TWO)

    episodes = rg.collect(task(), 12)
    bare = [
        rg.Episode({"state": e.observations["state"]}, e.actions, e.rewards, truncated=e.truncated)
        for e in episodes
    ]
    expected = rg.SparseModel().fit(rg.Episodes(bare, spaces.Dict(state=BOX), TWO))
    model = rg.SparseModel(**choice).fit(episodes)
    frozen = rg.collect(rg.RewardRedistribution(task(), model, learn=False), 1)
    np.testing.assert_allclose(frozen[0].rewards, expected.redistribute(bare[0]), atol=1e-6)

    envs = rg.VectorRedistribution(SyncVectorEnv([task] * 3), rg.AutoModel(**choice))
    envs.reset(seed=0)
    for _ in range(25):
        envs.step([0, 1, 1])
    assert envs.model.episodes_fitted >= 4
    if "keys" in choice:
        envs.save_learner(tmp_path / "learner")
        envs.load_learner(tmp_path / "learner")


def test_a_feature_function_gets_graphs_as_graphs():
    env = Anything(spaces.Graph(BOX, TWO), TWO)
    wrapped = rg.HopfieldRedistribution(env, features=lambda graph: graph.nodes.mean(axis=0))
    rg.collect(wrapped, 6)
    assert wrapped.model.episodes_fitted == 6


@pytest.mark.filterwarnings("ignore:an episode is too large")
@pytest.mark.parametrize(("width", "kept"), [(10, 40), (1000, 5), (10_000, 0)])
def test_the_memory_cap_covers_the_fit_and_has_no_floor(width, kept, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BYTES", 850_000)
    env = rg.RewardRedistribution(Counting(), rg.AutoModel(features=lambda seen: np.zeros(width)))
    rg.collect(env, 40, lambda seen: 0)
    assert len(remembered(env)) == kept


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_ten_thousand_categories_are_fitted_within_a_gigabyte():
    script = """
import numpy as np, rudder_gym as rg
from gymnasium.spaces import Discrete
rng = np.random.default_rng(0)
seen = rng.integers(10_000, size=(513, 201))
seen[::2, 50] = 7777
last = np.arange(200) == 199
episodes = [rg.Episode(s, rng.integers(2, size=200), last * sum(s == 7777)) for s in seen]
model = rg.AutoModel().fit(rg.Episodes(episodes[1:], Discrete(10_000), Discrete(2)))
print(model.redistribute(episodes[0])[48:52].sum() - model.redistribute(episodes[1])[48:52].sum())
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1])
    credit, peak_kilobytes = map(float, output.split())
    assert credit == pytest.approx(1, abs=0.1)
    assert peak_kilobytes < 1e6
