import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rudder_gym as rg
from rudder_gym.encoding.features import Encoder
from tests.tasks import Anything, ReusesArrays, Room

BOX, TWO = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
PICTURE = spaces.Box(0, 255, (64, 48, 3), np.uint8)


def episode(observations=None, actions=(0, 1, 0), rewards=(0, 0, 1)):
    observations = np.zeros((4, 2)) if observations is None else observations
    return rg.Episode(observations, list(actions), rewards)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: episode(np.zeros((3, 2))), r"3 entries.*T\+1 = 4"),
        (lambda: episode(actions=[0]), "actions has 1 entries"),
        (lambda: episode(rewards=[0, np.inf, 0]), "rewards at step 1 holds inf"),
        (lambda: episode({"a": np.array([0, 0, np.nan, 0])}), "observations.a at step 2 holds nan"),
        (lambda: episode(tuple(np.zeros((4, 2)))), "pass steps as a list"),
        (lambda: episode(rewards=[]), "at least one step"),
        (lambda: rg.Episodes([], BOX, TWO), "no episodes"),
        (lambda: rg.HopfieldModel().fit([]), "no episodes"),
        (lambda: rg.Episodes([episode(), episode(actions=[0, 5, 0])], BOX, TWO), "episode 1.*5"),
        (lambda: rg.Episodes([episode(np.zeros((4, 3)))], BOX, TWO), r"shape \(3,\)"),
        (lambda: rg.Episodes([episode()], spaces.Dict(a=BOX), TWO), "observations.a is missing"),
    ],
)
def test_bad_episodes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_collect_is_seeded_and_follows_a_policy(env):
    first, again, other = (rg.collect(env, 3, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first[2].actions, again[2].actions)
    assert (first[2].actions != other[2].actions).any()
    assert rg.collect(env, 2, lambda seen: int(seen[-1])).returns.tolist() == [1, 1]
    assert isinstance(first[1:], rg.Episodes)


def test_collect_copies_reused_arrays(env):
    reused, plain = rg.collect(ReusesArrays(env), 1)[0], rg.collect(env, 1)[0]
    np.testing.assert_array_equal(reused.observations, plain.observations)


def test_collect_marks_time_outs():
    assert rg.collect(gym.make("Pendulum-v1", max_episode_steps=3), 1)[0].truncated


@pytest.mark.parametrize("make", [rg.HopfieldModel, rg.AdditiveModel])
def test_units_of_observations_and_rewards_do_not_matter(make, episodes):
    # Powers of two, so that rounding plays no part.
    scale = 2.0 ** np.arange(-12, 18, 5)
    rescaled = rg.Episodes(
        [rg.Episode(e.observations * scale, e.actions, e.rewards * 2**20) for e in episodes],
        spaces.Box(-np.inf, np.inf, (6,)),
        TWO,
    )
    expected = make().fit(episodes).predict(episodes[0])
    np.testing.assert_allclose(
        make().fit(rescaled).predict(rescaled[0]) / 2**20, expected, atol=1e-6
    )


def test_pictures_are_left_out_unless_alone_or_chosen():
    space = spaces.Dict(pov=PICTURE, state=BOX)
    seen = [e.observations for e in rg.collect(Anything(space, TWO), 4)]
    assert Encoder.fit("observation", space, seen).width == 2
    assert Encoder.fit("observation", space, seen, keys=["pov"]).width == 8 * 8 * 3
    assert Encoder.fit("observation", PICTURE, [each["pov"] for each in seen]).width == 8 * 8 * 3


def test_a_model_needs_only_the_entries_it_uses():
    episodes = rg.collect(Room(), 16)
    model = rg.HopfieldModel(keys=["key"]).fit(episodes)
    model.check_spaces(spaces.Dict(key=TWO, extra=PICTURE), Room.action_space)
    lacking = Anything(spaces.Dict(cell=BOX), Room.action_space)
    with pytest.raises(ValueError, match=r"needs observation\.key"):
        rg.RewardRedistribution(lacking, model=model)
    with pytest.raises(ValueError, match="no entry 'kye'"):
        rg.HopfieldModel(keys=["kye"]).fit(episodes)


def test_an_unsupported_space_is_named_and_can_be_left_out():
    env = Anything(spaces.Dict(mission=spaces.Text(5), state=BOX), TWO)
    with pytest.raises(ValueError, match=r"observation\.mission has the unsupported space Text"):
        rg.HopfieldRedistribution(env)
    for choice in ({"keys": ["state"]}, {"features": lambda seen: [len(seen["mission"])]}):
        wrapped = rg.HopfieldRedistribution(env, **choice)
        rg.collect(wrapped, 5)
        assert wrapped.model.episodes_fitted == 4


def test_a_tracker_refuses_bad_steps(model, episodes):
    with pytest.raises(ValueError, match="action is 7, outside the space"):
        model.tracker().step(episodes[0].observations[0], 7)
    with pytest.raises(ValueError, match=r"observation.*nan"):
        model.tracker().step(np.full(6, np.nan), 0)


def test_joined_episodes_are_encoded_as_each_alone_and_a_fault_names_its_episode():
    rng = np.random.default_rng(0)
    space = gym.spaces.Dict(x=gym.spaces.Box(-9, 9, (200,)), cell=gym.spaces.Discrete(5))
    lengths = rng.integers(2, 90, 60)
    seen = [{"x": rng.normal(size=(n, 200)), "cell": rng.integers(5, size=n)} for n in lengths]
    encoder = Encoder.fit("observation", space, seen)
    for joined, alone in zip(encoder.of_each(seen), map(encoder, seen), strict=True):
        np.testing.assert_array_equal(joined, alone)
    seen[41]["x"][1, 7] = np.inf
    with pytest.raises(ValueError, match=r"episode 41: observation\.x at step 1 holds inf"):
        Encoder.fit("observation", space, seen)
