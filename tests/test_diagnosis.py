"""Will it help, and what earned the reward?"""

import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import rudder_gym as rg
from benchmarks.envs import catalog, late
from rudder_gym import datasets
from rudder_gym.cli import main
from rudder_gym.evaluation.influence import action_share

SPACES = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Discrete(2)
STEPS = 10


def log(pays, count=120, seed=0, is_late=True):
    """Random play on two noisy readings, rewarded with `pays(readings, actions, rng)`."""
    rng, episodes = np.random.default_rng(seed), []
    for _ in range(count):
        seen = rng.normal(size=(STEPS + 1, 2)).astype(np.float32)
        actions = rng.integers(2, size=STEPS)
        rewards = pays(seen[:-1], actions, rng).astype(float)
        rewards = np.append(np.zeros(STEPS - 1), rewards.sum()) if is_late else rewards
        episodes.append(rg.Episode(seen, actions, rewards))
    return rg.Episodes(episodes, *SPACES)


def product(seen, actions, rng):
    return seen[:, 0] * actions


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"patient": np.repeat(range(120), STEPS)})
    table["marker"], table["weight"] = rng.normal(size=(2, len(table)))
    table["marker"] = (table["marker"] + 38.07).round(1)
    table["drug"] = rng.choice(["A", "none"], len(table))
    effect = (table["marker"] > 38.5) * (table["drug"] == "A")
    return table.assign(outcome=effect.groupby(table["patient"]).transform("sum"))


@pytest.fixture(scope="module")
def patients(visits):
    return datasets.load(visits, episode="patient", action="drug", reward="outcome")


def test_late_reward_that_actions_earn_is_said_to_be_helped():
    found = rg.diagnose(log(product, 48))
    assert (found.helps, found.timing, found.late_share) == (True, "at the end", 1)
    assert found.delay == pytest.approx((STEPS - 1) / 2, abs=0.6)
    assert found.explained > 0.95 and found.control < 0.1 and found.action_share > 0.8
    assert not found.needs_more_episodes and 0 < found.seconds_per_step < 1
    assert "It should help" in " ".join(str(found).split())


@pytest.mark.parametrize("seed", range(2))
def test_noise_is_never_said_to_be_helped(seed):
    found = rg.diagnose(log(lambda s, a, rng: rng.normal(size=STEPS), 32, seed), seed=seed)
    assert not found.helps and not found.is_convincing


def test_credit_that_no_action_changes_is_no_help():
    found = rg.diagnose(rg.DelayedReward(late.Weather()))
    assert (found.helps, found.action_share) == (False, 0) and found.explained > 0.9


def test_reward_on_time_is_no_case_for_the_wrapper():
    found = rg.diagnose(log(product, is_late=False))
    assert (found.helps, found.late_share) == (False, 0) and "on time" in str(found)


def test_a_lag_is_measured():
    found = rg.diagnose(log(lambda s, a, rng: np.append([0] * 3, a[:-3]), is_late=False))
    assert (found.helps, found.timing, found.delay) == (True, "lagged", pytest.approx(3))


def test_pictures_are_diagnosed_as_the_env_shows_them():
    found = rg.diagnose(rg.collect(rg.DelayedReward(catalog.make("Catch")), 48))
    assert found.explained > 0.9 and found.seconds_per_step > 0


def test_too_few_or_equal_returns_give_no_verdict():
    few, equal = rg.diagnose(log(product, 5)), rg.diagnose(log(lambda s, a, rng: 0 * a))
    assert few.helps is None and "needs 24 episodes" in few.advice
    assert equal.helps is None and "demonstrations" in equal.advice


def test_what_cannot_be_diagnosed_is_named():
    with pytest.raises(TypeError, match=r"got a str.*datasets\.load"):
        rg.diagnose("log.csv")
    with pytest.raises(ValueError, match="recorded"):
        rg.diagnose(log(product, 2), policy=lambda seen: 0)


def test_the_command_checks_a_table(visits, tmp_path, capsys):
    visits[: 10 * STEPS].to_csv(tmp_path / "visits.csv", index=False)
    flags = ["--episode-column", "patient", "--action-column", "drug", "--reward-column", "outcome"]
    assert main(["check", str(tmp_path / "visits.csv"), *flags]) == 0
    assert "Examined 10 episodes, with 100 steps. It is too early" in capsys.readouterr().out


def test_a_threshold_is_found_named_and_saved(patients, visits, tmp_path):
    model = rg.SparseModel().fit(patients)
    (term,) = [line for line in model.describe().splitlines() if "marker" in line]
    assert term.strip() == "+1 * (action=a) * (observation.marker > 38.5)"
    model.save(tmp_path / "model")
    earned = (visits["marker"] > 38.5) & (visits["drug"] == "A")
    for each in (model, rg.load_model(tmp_path / "model")):
        credit = np.array([np.diff(each.predict(episode)) for episode in patients])
        np.testing.assert_allclose(credit, earned.to_numpy().reshape(-1, STEPS)[:, 1:], atol=1e-3)


def test_a_smooth_reward_gets_no_threshold():
    episodes = log(lambda seen, a, rng: seen[:, 0] * a + 0.2 * rng.normal(size=STEPS))
    assert ">" not in rg.SparseModel().fit(episodes).describe()


def test_top_steps_name_the_action_and_what_made_it_count(patients):
    model, best = rg.AutoModel().fit(patients), patients[int(patients.returns.argmax())]
    for step in rg.top_steps(model, best, 2):
        assert re.fullmatch(r"drug=a while marker is high \([\d.]+\)", step.changes)


@pytest.mark.parametrize("name", ["hopfield", "additive"])
def test_a_model_without_a_formula_is_summed_up_by_one(name, tmp_path):
    episodes = log(lambda seen, actions, rng: 2 * actions)
    model = rg.AutoModel(candidates=[name], seed=0).fit(episodes)
    first = model.describe().split("largest terms:")[1].splitlines()[1]
    assert re.fullmatch(r"-[\d.]+ \* \(action=0\)|\+[\d.]+ \* \(action=1\)", first.strip())
    model.save(tmp_path / "model")
    assert rg.load_model(tmp_path / "model").describe() == model.describe()


def test_sources_come_through_the_default_model(episodes):
    auto = rg.AutoModel(candidates=["hopfield"], seed=0).fit(episodes)
    sources = auto.sources(episodes[0], -2)
    assert sources and sources == rg.HopfieldModel(seed=0).fit(episodes).sources(episodes[0], -2)
    assert rg.AutoModel(candidates=["sparse"]).fit(episodes).sources(episodes[0], 3) == []
    with pytest.raises(ValueError, match="outside an episode"):
        auto.sources(episodes[0], 10_000)


def test_actions_are_seen_to_matter_where_the_observation_hides_the_state():
    # An action pays if it repeats the one before, which no observation shows.
    episodes = log(lambda seen, actions, rng: np.append(0, actions[1:] == actions[:-1]))
    credits = [np.append(0.0, e.actions[1:] == e.actions[:-1]) for e in episodes]
    assert action_share(rg.AutoModel().encoded(episodes), credits, seed=0) > 0.5
