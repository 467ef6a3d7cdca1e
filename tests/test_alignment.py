"""The alignment model: what it finds in successes, and what it pays."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rudder_gym as rg
from benchmarks.demonstrations import agents, rooms
from benchmarks.envs.late import CraftChain
from rudder_gym.cli import main
from rudder_gym.data.successes import successes
from tests.recordings import minerl_arrays, write_run
from tests.tasks import Anything, play, random_space

CHAIN = agents.TASKS["craft-chain"]


def episode(rows, prize=1.0):
    rewards = np.append(np.zeros(len(rows) - 2), prize)
    return rg.Episode(np.array(rows, float), np.zeros(len(rewards), int), rewards)


def stories(runs):
    space = spaces.Box(-np.inf, np.inf, runs[0].observations.shape[1:])
    return rg.Episodes(runs, space, spaces.Discrete(2))


def told(script, seed):
    """The rows of `script`, each held for a while, and a last one."""
    waits = np.random.default_rng(seed).integers(2, 9, len(script))
    return episode([*np.repeat(script, waits, axis=0), script[-1]])


def learned(script, count=4):
    return rg.AlignmentModel().fit(stories([told(script, seed) for seed in range(count)]))


def credit(model, rows):
    return np.diff(model.predict(episode([*rows, rows[-1]], prize=0)), prepend=0)[:-1]


@pytest.mark.parametrize("count", [1, 2, 8])
def test_each_stage_of_the_chain_gets_one_share_and_the_clock_none(count):
    model = rg.AlignmentModel().fit(agents.demonstrate(CHAIN, count, seed=0))
    steps = [line.split(". ")[1] for line in model.describe().splitlines()[2:]]
    assert steps == [f"observation[{stage}] >= 1, kept" for stage in range(14)]
    for run in rg.collect(CraftChain(on_time=True), 5):
        unpaid = run.with_rewards(np.zeros(30))
        np.testing.assert_allclose(model.predict(unpaid), np.cumsum(run.rewards) * 14 / 15)


def test_what_is_undone_is_taken_back_so_a_loop_earns_nothing():
    model = learned([(0, 0), (1, 0), (1, 1)])
    loops = [(0, 0), (1, 0), (0, 0), (1, 0), (0, 0), (1, 0), (1, 1), (0, 1), (1, 1)]
    np.testing.assert_allclose(3 * credit(model, loops), [1, -1, 1, -1, 1, 1, -2, 2])


def test_a_passing_event_pays_once_and_only_in_order():
    key, chest, none = (1, 0), (0, 1), (0, 0)
    model = learned([none, key, none, chest, none])
    earned = {
        name: credit(model, [none, *(row for event in events for row in (event, none))]).sum()
        for name, events in {
            "key": [key],
            "key again": [key] * 5,
            "backwards": [chest, key],
            "right": [key, chest],
            "right again": [key, chest] * 3,
        }.items()
    }
    assert earned["key"] == earned["key again"] > 0
    assert earned["backwards"] < earned["right"] == earned["right again"] < 1


def test_an_event_that_every_run_repeats_counts_again_in_its_turn():
    a, b, c = np.eye(3)
    model = learned([0 * a, a, b, a, c], count=5)
    np.testing.assert_allclose(5 * credit(model, [0 * a, a, b, a, c]), [1, 1, 1, 1])
    assert credit(model, [0 * a, a, 0 * a, a]).sum() == pytest.approx(1 / 5)


def test_one_odd_run_in_ten_does_not_hide_the_strategy():
    runs = [told([(0, 0), (1, 0), (1, 1)], seed) for seed in range(9)]
    model = rg.AlignmentModel().fit(stories([*runs, told([(0, 0), (0, 1)], 9)]))
    np.testing.assert_allclose(3 * credit(model, [(0, 0), (1, 0), (1, 1)]), [1, 1])


def test_events_that_come_by_the_clock_give_way_to_the_players():
    def run(seed):
        seen = told([(0, 0), (1, 0), (1, 1)], seed).observations
        seen = np.pad(seen, ((0, 40 - len(seen)), (0, 0)), "edge")
        hunger = np.arange(40) // 3
        hunger[20 + seed :] += 1  # so that it is not quite a clock
        return episode(np.column_stack([seen, hunger]))

    text = rg.AlignmentModel().fit(stories(list(map(run, range(6))))).describe()
    assert "observation[0] >= 1" in text
    assert "observation[1] >= 1" in text


def test_failures_show_which_events_happen_anyway():
    good = [told([(0, 0), (1, 0), (1, 1)], seed) for seed in range(4)]
    bad = [episode(told([(0, 0), (1, 0)], seed).observations, prize=0) for seed in range(4)]
    assert "observation[0]" in rg.AlignmentModel().fit(stories(good)).describe()
    text = rg.AlignmentModel().fit(stories(good + bad)).describe()
    assert "observation[0]" not in text
    assert "observation[1] >= 1" in text


def test_events_are_found_through_a_code_that_mixes_them_with_loot():
    mixing = np.random.default_rng(0).normal(size=(4, 32))

    def run(seed):
        rng, counts = np.random.default_rng(seed), np.zeros((300, 4))
        times = np.sort(rng.choice(np.arange(1, 290, 2), 3, replace=False))
        counts[times, np.arange(3)] = 1
        counts[rng.choice(np.arange(2, 300, 2), 40), 3] = rng.uniform(1, 2, 40)
        return episode(counts.cumsum(axis=0) @ mixing), times

    model = rg.AlignmentModel().fit(stories([run(seed)[0] for seed in range(10)]))
    for unseen, times in map(run, range(10, 14)):
        assert np.diff(model.predict(unseen), prepend=0)[times - 1].min() > 0.15


def test_levels_of_a_smooth_feature_are_steps_and_noise_is_not():
    def run(seed):
        rng = np.random.default_rng(seed)
        height = np.cumsum(rng.uniform(0, 1, 60))
        return episode(np.column_stack([height / height[-1], rng.normal(size=60)]))

    text = rg.AlignmentModel().fit(stories(list(map(run, range(5))))).describe()
    assert text.count("observation[0] >=") == 8
    assert "observation[1]" not in text


def test_time_has_a_fixed_cost_only_where_giving_up_cannot_save_it():
    good = [told([(0, 0), (1, 0), (1, 1)], seed) for seed in range(4)]
    timed_out, gave_up = (episode([(0, 0)] * (steps + 1), prize=0) for steps in (50, 5))
    late = episode([(0, 0)] * 45, prize=1e-9)
    model = rg.AlignmentModel().fit(stories([*good, timed_out, timed_out, late]))
    np.testing.assert_allclose(credit(model, [(0, 0)] * 9), -1 / 50)
    assert model.predict(episode([(0, 0)] * 500, prize=0)).min() >= -1

    model = rg.AlignmentModel().fit(stories([*good, timed_out, timed_out, gave_up]))
    assert not credit(model, [(0, 0)] * 9).any()
    waits = np.arange(30) / np.mean(list(map(len, good)))
    advances = np.cumsum(credit(model, [(0, 0), *[(1, 0)] * 30, (1, 1)]))
    np.testing.assert_allclose(3 * advances, [*np.exp(-waits), 2])


def test_rewards_that_come_on_time_stay_and_the_prize_is_not_paid_twice():
    model = learned([(0, 0), (1, 0), (1, 1)])
    run = episode([(0, 0), (1, 0), (1, 0), (1, 1), (1, 1)]).with_rewards(np.array([0, -7, 0, 1.0]))
    np.testing.assert_allclose(np.diff(model.predict(run), prepend=0), [1 / 3, -7, 1 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([1, 1], [1, 1]),
        ([0.96, 0.97, 0.9], [1, 1, 1]),
        ([3.1, 2.8, 1, 1], [1, 1, 0, 0]),
        ([-110, -130, -200], [1, 1, 0]),
        ([101, 100, 100, 100, 100], [1, 0, 0, 0, 0]),
    ],
)
def test_successes_are_told_from_the_returns(returns, expected):
    assert successes(np.array(returns, float)).tolist() == expected


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*nothing to learn")
@pytest.mark.parametrize("seed", range(24))
def test_on_any_spaces_live_rewards_equal_offline_ones_and_survive_saving(seed, tmp_path):
    rng = np.random.default_rng(seed)
    scale, longest = rng.choice([-1e-6, 1e6]), rng.choice([1, 2, 12, 12])
    env = Anything(random_space(rng), random_space(rng), scale, longest, rng.choice([0, 0.3]))
    model = rg.AlignmentModel().fit(rg.collect(env, rng.choice([1, 2, 6]), seed=99))
    model.save(tmp_path / "model")
    assert rg.load_model(tmp_path / "model").describe() == model.describe()
    for run, paid in play(rg.RewardRedistribution(env, tmp_path / "model", learn=False), 5):
        np.testing.assert_allclose(paid, model.redistribute(run), atol=1e-9 * abs(scale))


def test_the_default_aligns_successes_and_nothing_else():
    chain = agents.demonstrate(CHAIN, 4, seed=0)
    by_speed = rooms.demonstrate(gym.make("FourRooms-v0").unwrapped, 20, seed=0)
    assert {rg.AutoModel().fit(runs).choice for runs in (chain, by_speed)} == {"alignment"}
    noise = np.random.default_rng(0).normal(100, 1, 4)
    noisy = chain.replaced(e.with_rewards(e.rewards * n) for e, n in zip(chain, noise, strict=True))
    assert rg.AutoModel().fit(noisy).choice != "alignment"
    with pytest.warns(UserWarning, match="nothing to learn"):
        assert rg.AutoModel(candidates=["sparse"]).fit(chain).choice == "none"


def test_the_command_takes_successes_alone(tmp_path, capsys):
    for index in (1, 3, 5):
        write_run(tmp_path / "MineRLObtainDiamond-v0" / str(index), minerl_arrays(index))
    fit = ["fit", str(tmp_path), "-o", str(tmp_path / "model"), "--model"]
    assert main([*fit, "hopfield"]) == 1
    assert "--model alignment" in capsys.readouterr().err
    assert main([*fit, "alignment"]) == 0
    assert "2. observation.inventory.iron_ore >= 1" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "shared_steps"), [("FourRooms", 18), ("EightRooms", 44)])
def test_the_rooms_have_the_published_layout_and_rewards(name, shared_steps):
    env = gym.make(f"{name}-v0", slip=0).unwrapped
    runs = rg.collect(env, 200, env.shortest_way)
    # By hand: 6 steps through a room with its exit at (3, 5), 7 at (3, 0), and 5 to the goal.
    assert {len(run) for run in runs} == {shared_steps + 3, shared_steps + 4}
    assert {tuple(run.observations[0]) for run in runs} == {(3, 3, room) for room in range(20)}
    np.testing.assert_allclose(runs.returns, [3 + (53.32 - len(run)) / 200 for run in runs])
    (lost,) = rg.collect(env, 1, lambda _: 0)
    assert (len(lost), lost.total_reward, lost.truncated) == (200, 1, True)
