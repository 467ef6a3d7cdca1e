from itertools import combinations

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rudder_gym as rg
from benchmarks.envs.late import Dose, Trade
from rudder_gym.formula import terms as tables
from rudder_gym.formula.formula import Formula
from rudder_gym.formula.selection import Selection
from rudder_gym.formula.step_features import StepFeatures, joined
from tests.tasks import episodes_of, play

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def withheld(rewards):
    return np.eye(len(rewards))[-1] * np.sum(rewards)


@pytest.mark.parametrize("seed", range(8))
def test_selection_finds_the_subset_that_exhaustive_search_does(seed):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(60, 11)) + rng.normal(size=(60, 1))
    target = columns[:, :3] @ rng.uniform(0.5, 2, 3) + rng.normal(0, 0.5, 60)
    costs = rng.uniform(3, 6, 11)

    def score(subset):
        known = np.column_stack([columns[:, list(subset)], np.ones(60)])
        left = np.var(target - known @ np.linalg.lstsq(known, target, rcond=None)[0]) / target.var()
        return -(59 - len(subset)) / 2 * np.log(left) - costs[list(subset)].sum()

    selection = Selection(target)
    selection.offer(columns, costs)
    subsets = (subset for size in range(6) for subset in combinations(range(11), size))
    assert sorted(selection.chosen) == list(max(subsets, key=score))


def test_a_column_that_adds_nothing_is_no_equivalent():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 50))
    selection = Selection(first + 1e-5 * second)
    selection.offer(np.column_stack([first, second, 2 * first, np.ones(50)]), np.ones(4))
    selection.chosen = [0, 1]
    assert selection.equivalents(1, slack=1, count=9).tolist() == [1]


FORMULAS = {
    "product": lambda now, actions, then: now[:, 0] * actions[:, 1] - 2 * now[:, 2] ** 2,
    "three factors": lambda now, actions, then: now[:, 0] * actions[:, 0] * (1 + now[:, 1]),
    "next observation": lambda now, actions, then: actions[:, 0] * then[:, 1],
    "size": lambda now, actions, then: -np.abs(actions[:, 1]),
    "earlier": lambda now, actions, then: actions[:, 0] * np.append([0, 0], now[:-2, 1]),
    "initial": lambda now, actions, then: actions[:, 1] * now[0, 2],
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_short_formula_is_recovered_on_unseen_episodes(name, scale):
    rng, episodes = np.random.default_rng(0), []
    for length in rng.integers(8, 16, size=65):
        seen, actions = rng.uniform(-1, 1, (length + 1, 3)), rng.uniform(-1, 1, (length, 2))
        rewards = scale * FORMULAS[name](seen[:-1], actions, seen[1:])
        episodes.append(rg.Episode(seen, actions, withheld(rewards)))
    model = rg.SparseModel().fit(episodes_of(episodes[:-1], spaces.Box(-1, 1, (2,))))
    np.testing.assert_allclose(model.redistribute(episodes[-1]), rewards, atol=1e-3 * scale)


def test_describe_uses_the_observations_own_names_and_units():
    rng, episodes = np.random.default_rng(0), []
    for _ in range(40):
        seen = {"price": rng.uniform(0, 50, 11), "weather": rng.uniform(size=(11, 2))}
        actions = rng.integers(3, size=10)
        episodes.append(
            rg.Episode(seen, actions, withheld(4 * seen["price"][:-1] * (actions == 1)))
        )
    space = spaces.Dict(price=spaces.Box(0, 50, ()), weather=spaces.Box(0, 1, (2,)))
    text = rg.SparseModel().fit(rg.Episodes(episodes, space, spaces.Discrete(3))).describe()
    assert [line.split() for line in text.splitlines()[2:]] == [
        ["+4", "*", "(action=1)", "*", "observation.price"]
    ]


def test_a_function_of_the_final_state_is_paid_as_it_changes():
    model = rg.SparseModel().fit(rg.collect(Dose(), 128))
    (late,), (on_time,) = (rg.collect(Dose(on_time), 1, seed=1) for on_time in (False, True))
    assert np.corrcoef(model.redistribute(late)[1:-1], on_time.rewards[1:-1])[0, 1] > 0.85


def test_a_tracker_that_is_not_given_the_next_observation_catches_up():
    env = rg.DelayedReward(Trade())
    model, ((episode, _),) = rg.SparseModel().fit(rg.collect(env, 32)), play(env, 1, seed=1)
    tracker, exact = model.tracker(), np.append(0, model.predict(episode))
    for t, (observation, action, *_) in enumerate(episode.steps()):
        # A flat position earns nothing, whatever comes next.
        assert tracker.peek(observation, 1) == pytest.approx(exact[t], abs=1e-4)
        tracker.step(observation, action)


def test_peek_ranks_actions_by_where_they_lead():
    model = rg.SparseModel().fit(rg.collect(Dose(), 128))
    observation = np.array([0, 0, 0, 0.8, -0.8, 0.8], np.float32)
    towards = np.array([1, -1, 1], np.float32)
    assert model.tracker().peek(observation, towards) > model.tracker().peek(observation, -towards)


def test_an_action_that_must_match_the_first_observation_is_found():
    rng, episodes = np.random.default_rng(0), []
    for _ in range(96):
        seen, actions = rng.integers(4, size=51), rng.integers(4, size=50)
        episodes.append(rg.Episode(seen, actions, np.eye(50)[-1] * np.sum(actions == seen[0])))
    model = rg.SparseModel().fit(rg.Episodes(episodes[1:], spaces.Discrete(4), spaces.Discrete(4)))
    matches = episodes[0].actions == episodes[0].observations[0]
    np.testing.assert_allclose(model.redistribute(episodes[0]), matches, atol=1e-3)


def test_a_formula_pays_the_same_without_the_features_that_it_does_not_use():
    episodes = rg.collect(gym.make("CartPole-v1"), 4)
    model, rng = rg.SparseModel(), np.random.default_rng(0)
    encoded = model.encoded(episodes)
    features = StepFeatures.fit(encoded, model._fit_encoders(episodes), history=True)
    steps, times = joined(encoded)
    pools = tables.step_terms(features), tables.potentials(features)
    for draw in range(60):
        terms = rng.choice(pools[draw % 2], 2)
        wanted = tables.step_values(terms, features, features.of(steps, times))
        formula = Formula(features, terms, np.ones(2))
        assert len(formula.compact.features.costs) < len(features.costs)
        np.testing.assert_array_equal(formula.earned(steps, times), wanted)
