import warnings
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_for_sb3

import rudder_gym as rg
from rudder_gym.envs.key_chest import ExactModel, KeyChestEnv, action_values, sample_episodes
from rudder_gym.envs.key_chest.exact import optimal_values

LEFT, RIGHT = 0, 1


def test_all_sixteen_variants_are_registered():
    variants = product(("MDP", "POMDP"), (1, 3), (0, 50), ("", "-rnd"))
    assert {"KeyChest-{}-nk{}-pl{}{}-v0".format(*v) for v in variants} == set(rg.envs.KEY_CHEST_IDS)


@pytest.mark.parametrize(
    "name",
    [
        *rg.envs.KEY_CHEST_IDS,
        "CliffGrid-v0",
        "CliffJump-v0",
        "Backgammon-v0",
        "FourRooms-v0",
        "EightRooms-v0",
    ],
)
def test_both_checkers_pass_without_warnings(name):
    env = gym.make(name)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped)
        check_for_sb3(env)


@pytest.mark.parametrize(
    ("variant", "steps", "success"),
    [
        ("nk1-pl0", 32, 0.352541),
        ("nk1-pl50", 99, 0.378222),
        ("nk3-pl0", 48, 0.362941),
        ("nk3-pl50", 148, 0.346925),
    ],
)
def test_exact_values_sampling_and_score(variant, steps, success):
    env = gym.make(f"KeyChest-POMDP-{variant}-v0")
    values = action_values(env)
    assert len(values) == steps
    assert values[0, 4, 0, 0].mean() == pytest.approx(success, abs=1e-6)
    assert sample_episodes(env, 3000).returns.mean() == pytest.approx(success, abs=0.03)
    assert rg.rr_score(ExactModel(env), env, sample_episodes(env, 20, balanced=True)) == 100


@pytest.mark.parametrize("variant", ["nk1-pl0", "nk1-pl50", "nk3-pl0", "nk3-pl50"])
def test_the_optimal_action_heads_for_the_key_and_then_for_the_chest(variant):
    env = gym.make(f"KeyChest-POMDP-{variant}-v0")
    values, keys = optimal_values(env), int(variant[2])
    _, position, held, opened = np.indices(values.shape[:-1])
    heading = np.sign(np.where(held < keys, 2, 6) - position)
    matters = (opened == 0) & (action_values(env).max(axis=-1) > 0)
    can_occur = opened | (position != 6) | (held < keys)
    found = np.sign(np.round(values[..., RIGHT] - values[..., LEFT], 12))
    np.testing.assert_array_equal(found[can_occur > 0], (heading * matters)[can_occur > 0])


def test_action_values_agree_with_playing_every_sequence():
    env = KeyChestEnv(length=3, horizon=7, key_position=0, chest_position=2)
    returns = []
    for actions in product((LEFT, RIGHT), repeat=7):
        env.reset()
        returns.append(sum(env.step(action)[1] for action in actions))
    np.testing.assert_allclose(action_values(env)[0, 1, 0, 0], np.reshape(returns, (2, -1)).mean(1))


def test_a_played_episode_shows_the_documented_features():
    env = KeyChestEnv(keys=2, loss_probability=1.0, horizon=7, fully_observed=True)
    env.reset(seed=0)
    seen = [env.step(action)[0] for action in (LEFT, LEFT, LEFT, RIGHT, RIGHT, RIGHT)]
    # on key, on chest, just lost, position, time, opened, more than 0 keys, more than 1
    np.testing.assert_allclose(seen[1], [1, 0, 0, 2 / 8, 2 / 7, 0, 1, 0])
    np.testing.assert_allclose(seen[3], [1, 0, 0, 2 / 8, 4 / 7, 0, 1, 1])
    np.testing.assert_allclose(seen[5], [0, 0, 1, 4 / 8, 6 / 7, 0, 0, 0])
    assert env.step(RIGHT)[1:4] == (0.0, True, False)


@pytest.mark.parametrize("name", ["KeyChest-MDP-nk3-pl50-v0", "KeyChest-POMDP-nk1-pl0-v0"])
def test_step_reproduces_sampled_episodes(name):
    class Fate:
        def random(self):
            return 0.0 if self.loses else 1.0

    env, fate = gym.make(name).unwrapped, Fate()
    episodes = sample_episodes(env, 12, balanced=True)
    assert episodes.returns.tolist() == [0, 1] * 6
    for episode in episodes:
        np.testing.assert_array_equal(env.reset()[0], episode.observations[0])
        env.np_random = fate
        for _, action, reward, following in episode.steps():
            fate.loses = "pl50" in name and following[2]
            observation, paid, *_ = env.step(action)
            np.testing.assert_array_equal(observation, following)
            assert paid == reward


def test_random_features_are_as_many_fair_bits():
    episodes = rg.collect(gym.make("KeyChest-POMDP-nk1-pl50-rnd-v0"), 20)
    bits = np.concatenate([episode.observations for episode in episodes])[:, 3:]
    np.testing.assert_allclose(bits.mean(axis=0), [0.5] * 3, atol=0.04)


def test_rendering():
    text, picture = KeyChestEnv(render_mode="ansi"), KeyChestEnv(render_mode="rgb_array")
    assert text.render() == "|..K.A.C..|  keys 0/1  step 0/32\n"
    before = picture.render()
    picture.step(LEFT)
    assert before.dtype == np.uint8
    assert (picture.render() != before).any()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [({"keys": 0}, "keys"), ({"loss_probability": 50}, "50"), ({"key_position": 4}, "different")],
)
def test_bad_arguments_are_named(arguments, named):
    with pytest.raises(ValueError, match=named):
        KeyChestEnv(**arguments)


@pytest.mark.parametrize("action", [2, -1, 0.5, [0, 1]])
def test_an_action_outside_the_space_is_refused(action):
    with pytest.raises(ValueError, match="outside the space"):
        KeyChestEnv().step(action)


def test_a_model_that_knows_nothing_scores_chance(env, episodes):
    assert rg.rr_score(rg.HopfieldModel(), env, episodes) == 50
