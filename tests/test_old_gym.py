"""The adapter against a stand-in. tests_minerl tries it on MineRL itself."""

from types import SimpleNamespace

import numpy as np
import pytest

import rudder_gym as rg
from tests.learners import learner_of


class OldEnv:
    spec = SimpleNamespace(max_episode_steps=3)
    observation_space = SimpleNamespace(
        spaces={
            "hand": SimpleNamespace(values=["air", "axe", "other"]),
            "logs": SimpleNamespace(low=0, high=9, shape=(), dtype=np.dtype("int32")),
        }
    )
    action_space = SimpleNamespace(spaces={"craft": SimpleNamespace(values=["axe", "none"])})

    def __init__(self, steps=3, info=None):
        self.steps, self.info, self.seeds, self.actions = steps, info or {}, [], []

    def seed(self, seed):
        self.seeds.append(seed)

    def reset(self):
        self.t = 0
        return {"hand": "bucket", "logs": np.int64(0)}

    def step(self, action):
        self.t += 1
        self.actions.append(action)
        return (
            {"hand": "axe", "logs": self.t},
            1024 * (self.t == 1),
            self.t == self.steps,
            self.info,
        )


def test_enums_and_dtypes_are_converted_in_both_directions():
    env = rg.from_gym(OldEnv())
    assert env.reset()[0]["hand"] == 2
    for choice in (1, "none"):
        observation = env.step({"craft": choice})[0]
        assert observation in env.observation_space
    assert env.gym_env.actions == [{"craft": "none"}] * 2
    with pytest.raises(ValueError, match=r"action\.craft: 5 is outside"):
        env.step({"craft": 5})


def test_every_reset_is_seeded_with_a_plain_int():
    envs = [rg.from_gym(OldEnv()) for _ in range(2)]
    for env in envs:
        env.reset(seed=np.int64(7)), env.reset()
    first, second = (env.gym_env.seeds for env in envs)
    assert first == second
    assert first[0] == 7 != first[1]
    assert set(map(type, first)) == {int}


@pytest.mark.parametrize(
    ("old", "flags", "learned"),
    [
        (OldEnv(2), (True, False), 1),
        (OldEnv(3), (False, True), 1),
        (OldEnv(1, {"error": "lost"}), (False, True), 0),
    ],
)
def test_time_outs_and_errors_are_truncations(old, flags, learned):
    env = rg.HopfieldRedistribution(old)
    env.reset()
    assert [env.step({"craft": 0}) for _ in range(old.steps)][-1][2:4] == flags
    assert learner_of(env).episodes_seen == learned


@pytest.mark.parametrize(("success", "paid"), [(1024, 1), (2048, 0)])
def test_milestones_become_success(success, paid):
    episodes = rg.collect(rg.MineRLSuccess(OldEnv(), success), 2)
    assert episodes[1].rewards.tolist() == [0, 0, paid]


class CountsToATimeOut:
    """As MineRL 1.0's wrappers do, it reads ESC on every step and never clears its count."""

    observation_space = OldEnv.observation_space
    action_space = SimpleNamespace(spaces={name: SimpleNamespace(n=2) for name in ("ESC", "jump")})

    def __init__(self):
        self.env, self.timeout, self.num_steps = OldEnv(steps=99), 3, 0

    def reset(self):
        return self.env.reset()

    def step(self, action):
        self.num_steps += 1
        observation, reward, _, info = self.env.step(action)
        return observation, reward, action["ESC"] or self.num_steps >= self.timeout, info


def test_episodes_after_a_time_out_have_their_whole_length():
    episodes = rg.collect(rg.from_gym(CountsToATimeOut()), 3, lambda seen: {"jump": 1, "ESC": 0})
    assert list(map(len, episodes)) == [3, 3, 3]


def test_escape_may_be_left_out_of_an_action():
    env = rg.from_gym(CountsToATimeOut())
    env.reset()
    assert [env.step(action)[2] for action in ({"jump": 1}, {"ESC": 1})] == [False, True]


def test_a_picture_of_another_shape_is_not_reshaped():
    old = OldEnv()
    old.observation_space = SimpleNamespace(low=0, high=9, shape=(2, 3), dtype=np.dtype("uint8"))
    old.reset = lambda: np.zeros((3, 2))
    with pytest.raises(ValueError, match=r"shape \(3, 2\)"):
        rg.from_gym(old).reset()


@pytest.mark.parametrize(("ingots", "paid"), [(8, 0), (0, 1)])
def test_ingots_in_a_dense_task_are_no_diamond(ingots, paid):
    old = OldEnv(steps=1)
    old.task = SimpleNamespace(name="MineRLObtainDiamondDense-v0")
    counts = SimpleNamespace(spaces={"iron_ingot": OldEnv.observation_space.spaces["logs"]})
    old.observation_space = SimpleNamespace(spaces={"inventory": counts})
    old.reset = lambda: {"inventory": {"iron_ingot": 0}}
    old.step = lambda action: ({"inventory": {"iron_ingot": ingots}}, 1024, True, {})
    assert rg.collect(rg.MineRLSuccess(old), 1).returns.tolist() == [paid]


@pytest.mark.parametrize("is_cut", [False, True])
def test_time_limit_decides_how_the_last_step_ends(is_cut):
    old = OldEnv(3, {"TimeLimit.truncated": is_cut})
    assert rg.collect(rg.from_gym(old), 1)[0].truncated == is_cut


def test_minerls_own_time_out_is_a_truncation_whatever_time_limit_says():
    old = OldEnv(3, {"TimeLimit.truncated": False})
    old.task = SimpleNamespace(max_episode_steps=3)
    assert rg.collect(rg.from_gym(old), 1)[0].truncated


@pytest.mark.parametrize("name", ["CartPole-v1", "MountainCar-v0", "Blackjack-v1"])
def test_gym_0_26_envs_play_as_they_do_in_gym(name):
    gym = pytest.importorskip("gym", minversion="0.26")
    ours, theirs = rg.from_gym(gym.make(name)), gym.make(name, disable_env_checker=True)
    for seed in (3, None):
        np.testing.assert_equal(ours.reset(seed=seed), theirs.reset(seed=seed))
        flags = ()
        while not any(flags):
            result = ours.step(1)
            np.testing.assert_equal(result, theirs.step(1))
            flags = result[2:4]
        assert flags == (name != "MountainCar-v0", name == "MountainCar-v0")
    wrapped = rg.RewardRedistribution(gym.make(name))
    np.testing.assert_allclose(rg.collect(wrapped, 2).returns, rg.collect(ours, 2).returns)


@pytest.mark.parametrize("info", [None, {"level": 1}])
def test_an_observation_of_two_parts_is_not_taken_for_observation_and_info(info):
    old, choice = OldEnv(), SimpleNamespace(n=3)
    old.observation_space = SimpleNamespace(spaces=(choice, SimpleNamespace(spaces={"a": choice})))
    old.reset = lambda: ((1, {"a": 2}), info) if info else (1, {"a": 2})
    assert rg.from_gym(old).reset() == ((1, {"a": 2}), info or {})
