import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import rudder_gym as rg
from tests.conftest import KEY_CHEST
from tests.learners import learner_of
from tests.tasks import Anything, Room, play, random_space


def test_delayed_reward_pays_sums_and_forgets_on_reset():
    env = rg.DelayedReward(gym.make("Pendulum-v1", max_episode_steps=7), every=3)
    env.reset(seed=0)
    env.step(np.zeros(1))
    ((episode, paid),) = play(env, 1)
    r = episode.rewards
    np.testing.assert_allclose(paid, [0, 0, r[:3].sum(), 0, 0, r[3:6].sum(), r[6]])
    with pytest.raises(ValueError, match="got 0"):
        rg.DelayedReward(env, every=0)


def test_recent_steps_shows_observations_with_their_actions():
    env = rg.RecentSteps(gym.make("KeyChest-POMDP-nk1-pl0-v0"), n=3)
    env.reset()
    seen = [env.step(action)[0] for action in (0, 0, 1)]
    assert seen[1].tolist() == [1, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0]
    assert seen[2].tolist() == [0, 0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 0]
    assert not env.reset()[0].any()


@pytest.mark.filterwarnings("ignore:.*is different from the unwrapped", "ignore:.*infinity")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env, model: rg.RewardRedistribution(env, model, learn=False),
        lambda env, model: rg.HopfieldRedistribution(env, model, learn=False),
        lambda env, model: rg.BeliefShaping(env, model=model, learn=False),
        lambda env, model: rg.PotentialShaping(env, np.sum),
        lambda env, model: rg.DelayedReward(env, 5),
        lambda env, model: rg.RecentSteps(env),
        lambda env, model: rg.FlatSpaces(env),
    ],
)
def test_frozen_wrappers_pass_the_checker_and_are_rebuilt_from_their_spec(wrap, env, model):
    wrapped = wrap(env, model)
    check_env(wrapped, skip_render_check=True)
    ours, rebuilt = (rg.collect(each, 1)[0] for each in (wrapped, gym.make(wrapped.spec)))
    np.testing.assert_array_equal(ours.rewards, rebuilt.rewards)


def test_a_spec_with_a_models_path_is_json(env, model, tmp_path):
    model.save(tmp_path / "model")
    wrapped = rg.RewardRedistribution(env, str(tmp_path / "model"), learn=False)
    spec = gym.envs.registration.EnvSpec.from_json(wrapped.spec.to_json())
    assert gym.make(spec).model.episodes_fitted == 48


def test_the_outermost_wrapper_sets_the_original_reward():
    env = rg.RewardRedistribution(rg.DelayedReward(gym.make("CartPole-v1")))
    env.reset(seed=0)
    assert env.step(0)[4]["original_reward"] == 0


def test_without_preserve_return_the_remainder_is_not_paid(env, model):
    wrapped = rg.RewardRedistribution(env, model, learn=False, preserve_return=False)
    ((episode, paid),) = play(wrapped, 1)
    np.testing.assert_allclose(paid.cumsum(), model.predict(episode), atol=1e-9)


def test_a_reward_that_is_not_finite_is_named(env):
    wrapped = rg.RewardRedistribution(gym.wrappers.TransformReward(env, lambda _: np.nan))
    with pytest.raises(ValueError, match="reward is nan"):
        rg.collect(wrapped, 1)


def test_returns_on_another_scale_warn(env, model):
    scaled = gym.wrappers.TransformReward(env, lambda reward: 1024 * reward)
    with pytest.warns(UserWarning, match="1024.*another scale"):
        rg.collect(rg.RewardRedistribution(scaled, model, learn=False), 10)


def test_pictures_are_remembered_as_thumbnails(tmp_path):
    env = Anything(spaces.Box(0, 255, (64, 64, 3), np.uint8), spaces.Discrete(2))
    wrapped = rg.RewardRedistribution(env)
    episodes = rg.collect(wrapped, 6)
    assert learner_of(wrapped).episodes[0].observations.shape[1:] == (8, 8, 3)
    assert wrapped.model.predict(episodes[0]).shape == (len(episodes[0]),)


@pytest.mark.parametrize("seed", range(12))
def test_flat_spaces_keeps_to_both_pairs_of_spaces(seed):
    class Strict(Anything):
        def step(self, action):
            assert action in self.action_space
            return super().step(action)

    rng = np.random.default_rng(seed)
    env = rg.FlatSpaces(Strict(random_space(rng), random_space(rng)))
    assert isinstance(env.action_space, spaces.Box | spaces.MultiDiscrete)
    assert next(rg.collect(env, 3)[0].steps())[3] in env.observation_space


def varying_rooms(mode):
    limits = (7, 11, 60)
    makers = [lambda n=n: gym.wrappers.TimeLimit(Room(), n) for n in limits]
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=mode), makers


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_frozen_vector_wrapper_pays_what_single_ones_do(mode):
    model = rg.HopfieldModel().fit(rg.collect(Room(), 24))
    envs, makers = varying_rooms(mode)
    envs = rg.VectorRedistribution(envs, model, learn=False)
    singles = [rg.RewardRedistribution(make(), model, learn=False) for make in makers]
    for each in (envs, *singles):
        each.reset(seed=0)
    waiting = np.zeros(3, bool)
    for actions in np.random.default_rng(0).integers(4, size=(70, 3)):
        _, rewards, terminated, truncated, _ = envs.step(actions)
        expected = [
            0 if w else s.step(a)[1] for s, a, w in zip(singles, actions, waiting, strict=True)
        ]
        np.testing.assert_allclose(rewards, expected, atol=1e-9)
        ended = terminated | truncated
        for index in np.flatnonzero(ended):
            singles[index].reset()
        waiting = ended & (mode == AutoresetMode.NEXT_STEP)
        if mode == AutoresetMode.DISABLED and ended.any():
            envs.reset(options={"reset_mask": ended})


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_one_learner_gets_every_envs_whole_episodes(mode):
    envs = rg.VectorRedistribution(varying_rooms(mode)[0])
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(4, size=(60, 3)):
        _, _, terminated, truncated, _ = envs.step(actions)
        if mode == AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            envs.reset(options={"reset_mask": ended})
    remembered = learner_of(envs).episodes
    assert {(len(e), e.truncated) for e in remembered} == {(7, True), (11, True), (60, False)}
    for episode in remembered:  # the last observation is the episode's own, not the next one's
        cells = episode.observations["cell"]
        expected = np.clip(cells[:-1] + Room.moves[episode.actions], 0, 3)
        np.testing.assert_array_equal(cells[1:], expected)


def test_a_vector_env_is_sent_to_its_own_wrapper():
    with pytest.raises(TypeError, match="VectorRedistribution"):
        rg.RewardRedistribution(gym.make_vec(KEY_CHEST, 2))
