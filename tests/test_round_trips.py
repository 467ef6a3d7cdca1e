"""Arrays, Minari and replay buffers are cut rightly, and what goes out is what came in."""

import math
import warnings

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env

import rudder_gym as rg
from rudder_gym import datasets
from rudder_gym._util import trees
from rudder_gym.cli import main
from tests.learners import learner_of
from tests.tasks import Anything, Counting, random_space
from tests.test_logs import contents

FORMATS = ["csv", "tsv", "csv.gz", "parquet", "xlsx", "jsonl", "npz", "hdf5"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def assert_same(ours, theirs):
    assert [e.truncated for e in ours] == [e.truncated for e in theirs]
    for pair in zip(ours, theirs, strict=True):
        a, b = (dict(trees.leaves((e.observations, e.actions, e.rewards))) for e in pair)
        assert a.keys() == b.keys()
        for path in a:
            np.testing.assert_allclose(np.squeeze(a[path]), np.squeeze(b[path]), 1e-14)


@pytest.mark.parametrize("name", [*(f"log.{end}" for end in FORMATS), "log-v0"])
@pytest.mark.parametrize("seed", range(8))
def test_what_is_saved_is_loaded(name, seed):
    rng = np.random.default_rng(seed)
    episodes = rg.collect(Anything(random_space(rng), random_space(rng), 1, 5, 0.5), 6)
    if seed % 2:
        episodes = episodes.replaced(
            e.with_rewards(np.full(len(e), rng.normal())) for e in episodes
        )
    datasets.save(episodes, name)
    assert_same(datasets.load(name), episodes)


@pytest.mark.filterwarnings("ignore:the demonstrations share no event")
@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log.npz"])
@pytest.mark.parametrize("seed", range(4))
def test_what_is_saved_serves_as_demonstrations(name, seed):
    rng = np.random.default_rng(seed)
    env = Anything(random_space(rng), random_space(rng), 1, 5)
    datasets.save(episodes := rg.collect(env, 4), name)
    loaded, given = (
        learner_of(rg.RewardRedistribution(env, demonstrations=each)).demonstrations
        for each in (datasets.load(name), episodes)
    )
    assert_same(loaded, given)


def test_arrays_are_cut_at_both_kinds_of_end(tmp_path):
    arrays = {
        "observations": np.arange(6.0)[:, None],
        "actions": np.array([[0], [1], [2], [0], [1], [0]]),
        "rewards": np.arange(6.0)[:, None],
        "terminals": np.array([0, 1, 0, 0, 0, 0.0]),
        "timeouts": np.arange(6) == 4,
    }
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update({**arrays, "infos/goal": np.zeros(2)})
    for source in (arrays, tmp_path / "log.h5"):
        with pytest.warns(UserWarning, match="last 1 steps"):
            episodes = datasets.load(source)
        assert contents(episodes)[1] == [[[2], [3], [4], [4]], [2, 0, 1], [2, 3, 4]]
        assert [episode.truncated for episode in episodes] == [False, True]
        assert episodes.action_space == gym.spaces.Discrete(3)
    for change, message in [
        ({"rewards": np.zeros((6, 2))}, r"shape \(N,\) or \(N, 1\)"),
        ({"actions": np.zeros(5)}, "actions must have numbers for each of the 6"),
        ({"terminals": np.zeros(6), "timeouts": np.zeros(6)}, "no episode ends"),
        ({"rewards": [0, 0, np.nan, 0, 0, 0], "timeouts": [0] * 5 + [1]}, "begins at index 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            datasets.load(arrays | change)


def walks(count=24, length=8):
    """Arrays of a walk whose end pays the steps to the right. Every second one times out."""
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(count, length))
    seen = (np.pad(actions.cumsum(1), ((0, 0), (1, 0))) + rng.normal(size=(count, 1))).astype("f4")
    is_last = np.arange(count * length) % length == length - 1
    is_cut = is_last & (np.arange(count * length) // length % 2 == 0)
    return {
        "observations": seen[:, :-1].reshape(-1, 1),
        "next_observations": seen[:, 1:].reshape(-1, 1),
        "actions": actions.ravel(),
        "rewards": (actions.sum(1).repeat(length) * is_last).astype("f4"),
        "terminals": is_last & ~is_cut,
        "timeouts": is_cut,
    }


def without(arrays, *names):
    return {name: values for name, values in arrays.items() if name not in names}


def test_resets_without_a_flag_and_flags_without_a_reset():
    arrays = walks()
    is_last = arrays["terminals"] | arrays["timeouts"]
    near_goal = arrays | {"terminals": np.arange(192) % 8 > 3, "timeouts": is_last}
    with pytest.warns(UserWarning, match="12 resets have no flag"):
        assert_same(datasets.load(without(arrays, "timeouts")), datasets.load(arrays))
    old = without(arrays, "timeouts") | {"episode_terminals": is_last}
    assert_same(datasets.load(old), datasets.load(arrays))

    near_goal = {name: np.concatenate([values] * 2) for name, values in walks(6, 80).items()}
    near_goal |= {"terminals": np.arange(960) % 80 > 72, "timeouts": np.arange(960) % 80 == 79}
    with pytest.warns(UserWarning, match="stays on near a goal"):
        assert list(map(len, datasets.load(near_goal))) == [80] * 12
    with pytest.raises(ValueError, match=r"runs of steps, as at index 73.*episode_terminals"):
        datasets.load(without(near_goal, "next_observations"))
    with pytest.raises(ValueError, match="shuffled"):
        datasets.load({name: values[::-1] for name, values in arrays.items()})


def read(name):
    if name.endswith(".npz"):
        return dict(np.load(name))
    found = {}
    with h5py.File(name) as file:
        file.visititems(
            lambda key, item: found.update({key: item[()]} if hasattr(item, "shape") else {})
        )
    return found


@pytest.mark.parametrize("suffix", ["npz", "hdf5"])
def test_only_the_rewards_change_and_what_is_trained_on_keeps_the_return(suffix):
    arrays = without(walks(), "next_observations")
    arrays["terminals"][7] = True  # a terminal step that also meets the time limit
    arrays = {name: np.concatenate([values, values[:3]]) for name, values in arrays.items()}
    arrays |= {"costs": np.arange(195), "infos/goal": np.ones((195, 2)), "metadata/by": b"sac"}
    if suffix == "npz":
        np.savez("in.npz", **arrays)
    else:
        with h5py.File("in.hdf5", "w") as file:
            file.update(arrays)
            file["infos"].attrs["unit"] = "m"
    assert main(["relabel", f"in.{suffix}", "--model", "sparse", "-o", f"out.{suffix}"]) == 0
    before, after = read(f"in.{suffix}"), read(f"out.{suffix}")
    np.testing.assert_equal(without(after, "rewards"), without(before, "rewards"))
    assert after["rewards"].dtype == np.float32
    is_trained = ~arrays["timeouts"] | arrays["terminals"]
    paid = (after["rewards"] * is_trained)[:192].reshape(24, 8)
    np.testing.assert_allclose(paid.sum(1), arrays["rewards"][7:192:8], atol=1e-4)
    np.testing.assert_allclose(paid[:2], arrays["actions"][:16].reshape(2, 8), atol=1e-3)
    if suffix == "hdf5":
        with h5py.File("out.hdf5") as file:
            assert file["infos"].attrs["unit"] == "m"


def test_some_episodes_keep_their_rows_and_changed_ones_their_changes():
    episodes = datasets.load(walks() | {"costs": np.arange(192), "pickled": np.array([{}] * 192)})
    with pytest.warns(UserWarning, match="'pickled' is neither numbers nor text"):
        datasets.save(episodes[2:0:-1], "out.npz")
    assert read("out.npz")["costs"].tolist() == [*range(16, 24), *range(8, 16)]
    episodes[0].observations[:] = 5
    datasets.save(episodes, "out.npz")
    assert (read("out.npz")["observations"][:8] == 5).all()


def test_robomimic_demos_come_back_in_their_groups():
    arrays = walks(12)
    with h5py.File("in.hdf5", "w") as file:
        for index, rows in enumerate(np.arange(96).reshape(12, 8)):
            demo = {"obs/pos": "observations", "actions": "actions", "rewards": "rewards"}
            file.update(
                {f"data/demo_{index}/{key}": arrays[name][rows] for key, name in demo.items()}
            )
            file[f"data/demo_{index}/dones"] = np.arange(8) > 4
    assert datasets.load("in.hdf5").returns.tolist() == arrays["rewards"][7::8].tolist()
    assert main(["relabel", "in.hdf5", "--model", "sparse", "-o", "out.hdf5"]) == 0
    after = read("out.hdf5")
    assert after.keys() == read("in.hdf5").keys()
    np.testing.assert_allclose(after["data/demo_10/rewards"], arrays["actions"][80:88], atol=1e-3)


def test_a_minari_dataset_keeps_its_env_seeds_and_infos():
    env = minari.DataCollector(gym.make("FrozenLake-v1", max_episode_steps=4), record_infos=True)
    for seed in range(3):
        env.reset(seed=seed)
        while not any(env.step(0)[2:4]):
            pass
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        given = env.create_dataset("in-v0", algorithm_name="left", author="a lab")
    datasets.save(datasets.load("in-v0"), "out-v0")
    saved = minari.load_dataset("out-v0")
    assert saved.recover_environment().spec.max_episode_steps == 4
    assert saved.storage.metadata["algorithm_name"] == "left"
    np.testing.assert_equal(vars(saved[2]), vars(given[2]))
    assert next(iter(saved.storage.get_episode_metadata([2])))["seed"] == 2


def test_a_replay_buffer_gives_its_whole_episodes_after_wrapping_around():
    envs = make_vec_env(Counting, 2, seed=0)
    steps = Counting.steps
    agent = DQN("MlpPolicy", envs, buffer_size=7 * steps, learning_starts=10**6, train_freq=1)
    episodes = datasets.load(agent.learn(2 * (5 * steps + 1)).replay_buffer)
    returns = np.array(envs.env_method("get_episode_rewards"))[:, 2:].T.ravel()
    np.testing.assert_allclose(episodes.returns, returns, rtol=1e-6)


def test_a_replay_buffers_actions_are_in_the_envs_units():
    taken = []
    env = gym.make("Pendulum-v1", max_episode_steps=5)
    env = gym.wrappers.TransformAction(env, lambda a: taken.append(a) or a, None)
    (episode,) = datasets.load(SAC("MlpPolicy", env, buffer_size=99).learn(7).replay_buffer)
    np.testing.assert_allclose(episode.actions, taken[:5], atol=1e-6)
    assert episode.truncated


def filled_by_hand(lengths, limit=5, box=(-2, 2), **options):
    """As CleanRL does: with the env's own actions, and only terminations marked."""
    spaces = gym.spaces.Box(0, 99, (2,)), gym.spaces.Box(*box, (1,))
    buffer = ReplayBuffer(99, *spaces, handle_timeout_termination=False, **options)
    for index, length in enumerate(lengths):
        for t in range(length):
            seen, is_done = np.array([[[index, t]], [[index, t + 1]]]), t + 1 == length < limit
            buffer.add(*seen, np.array([box[t % 2]]), np.array([1.0]), np.array([is_done]), [{}])
    return buffer


@pytest.mark.parametrize("box", [(-2, 2), (0, 1), (-1, 1)])
def test_a_buffer_with_unscaled_actions_and_no_time_out_flags(box):
    episodes = datasets.load(filled_by_hand([5, 3, 5, 5, 2], box=box))
    assert [(len(e), e.truncated) for e in episodes] == [(n, n == 5) for n in (5, 3, 5, 5, 2)]
    assert episodes[1].actions.ravel().tolist() == [*box, box[0]]


def test_a_buffer_that_hides_its_resets_needs_the_time_limit():
    buffer = filled_by_hand([5, 3, 5, 5, 2], optimize_memory_usage=True)
    with pytest.raises(ValueError, match="Pass the env's time_limit"):
        datasets.load(buffer)
    assert datasets.load(buffer, time_limit=5).returns.tolist() == [5, 3, 5, 5, 2]
    assert datasets.load(buffer, time_limit=math.inf).returns.tolist() == [8, 12]
