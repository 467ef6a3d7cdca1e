"""The late benchmark's measures on made-up curves, its seeds and its command."""

import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.agents.late import command, results, tasks
from benchmarks.agents.tasks import EVALUATION_SEED
from rudder_gym.sb3.comparison import curves as measures

TIME = measures.stretch_centres(measures.POINTS)


def ramp(duration, top=1.0, noise=0.0, seed=0):
    """Five curves that rise evenly to `top`, which they reach at this share of the budget."""
    draws = np.random.default_rng(seed).normal(0, noise, (5, len(TIME)))
    return top * np.minimum(TIME / duration, 1) + draws


@pytest.mark.parametrize("factor", [0.75, 1, 2, 3])
def test_the_speed_up_is_the_factor_on_time_in_any_units(factor):
    for scale, offset in ((1, 0), (30, -100)):
        found = measures.speed_up(scale * ramp(0.7 / factor) + offset, [scale * ramp(0.7) + offset])
        assert (found.ratio, *found.interval) == pytest.approx([factor] * 3, rel=0.02)
        assert found.seeds_reaching == 5


def test_noise_on_a_plateau_does_not_decide_the_speed_up():
    for seed in range(5):
        rival = ramp(0.4, noise=0.04, seed=seed)
        found = measures.speed_up(ramp(0.2, noise=0.04, seed=seed + 10), [rival])
        assert found.ratio == pytest.approx(2, rel=0.15)
        assert found.interval[0] < found.ratio < found.interval[1]
        assert measures.speed_up(rival, [rival]).interval == (1, 1)


def test_a_target_that_is_never_reached_or_is_lost_again_gives_0():
    for curves in (ramp(0.1, top=0.9), ramp(0.1) * (TIME < 0.5)):
        assert measures.speed_up(curves, [ramp(0.7)]) == measures.SpeedUp(0, (0, 0), 0)


def test_a_seed_that_fails_shows_in_the_spread():
    curves = ramp(0.35)
    curves[0] = 0
    found = measures.speed_up(curves, [ramp(0.7)])
    assert (found.interval[0], found.seeds_reaching) == (0, 4)


def test_the_best_rival_sets_the_target_and_the_first_to_reach_it_the_time():
    low, level, best = ramp(0.1, top=0.5), ramp(0.4, top=0.999), ramp(0.7)
    assert measures.speed_up(ramp(0.2), [low, best]).ratio == pytest.approx(3.5, rel=0.03)
    assert measures.speed_up(ramp(0.2), [level, best]).ratio == pytest.approx(2, rel=0.03)


def test_there_is_no_speed_up_over_a_rival_that_does_not_learn():
    assert measures.speed_up(ramp(0.2), [ramp(0.5, top=-1)]) is None


def test_the_area_and_final_return_of_a_straight_line():
    ends = np.arange(5, 3200, 10)
    cell = {"task": "", "arm": "", "gamma": "", "seed": 0, "steps": 3200}
    row = results.summarised({**cell, "ends": ends, "returns": ends / 3200})
    assert (row["area"], row["final"]) == pytest.approx((1 / 2, 7 / 8))


def test_no_two_runs_share_an_env_seed():
    envs = max(task.envs for task in tasks.ALL_TASKS.values())
    used = [seed + i for seeds in tasks.SEEDS.values() for seed in seeds for i in range(envs)]
    assert len(set(used)) == len(used) == 10 * envs
    assert min(used) > EVALUATION_SEED + 1000


def test_a_run_repeats_and_depends_on_its_seed_and_gamma(monkeypatch):
    settings = {"n_steps": 40, "batch_size": 80, "n_epochs": 2, "learning_rate": 0.03}
    small = replace(tasks.DEVELOPMENT["logp"], envs=2, settings=settings)
    monkeypatch.setitem(tasks.ALL_TASKS, "logp", small)
    cells = (("default", 0), ("default", 0), ("default", 100), ("0.9", 0))
    first, again, *others = (tasks.run("logp", "plain", *c, 320)["returns"] for c in cells)
    np.testing.assert_array_equal(first, again)
    assert not any(np.array_equal(first, other) for other in others)


@pytest.fixture
def trained(monkeypatch):
    """The task, arm and seed of each run. `ours` learns twice as fast, but ends lower on wear."""
    calls = []

    def run(task, arm, gamma, seed, steps):
        calls.append((task, arm, seed))
        curves = ramp(0.35, 0.5 if task == "wear" else 1) if arm == "ours" else ramp(0.7)
        return {"ends": TIME * steps, "returns": curves[0]}

    monkeypatch.setattr(tasks, "run", run)
    return calls


def main(arguments, folder):
    command.main([*arguments.split(), "--workers=1", f"--store={folder}", f"--output={folder}"])


def test_the_command_reports_wins_and_losses_and_reuses_known_arms(trained, tmp_path, capsys):
    chosen = "--tasks loan wear --gammas 0.9 --seeds tuning"
    main(chosen, tmp_path)
    printed = capsys.readouterr().out
    assert (
        re.search(r"win\*\* \| (1\.9|2\.0)", printed)
        and "**loss** | never [never, never], 0/5" in printed
    )
    assert {seed for *_, seed in trained} == set(tasks.SEEDS["tuning"])
    trained.clear()
    main(f"{chosen} --arms ours --known {tmp_path / 'late_tuning.csv'}", tmp_path / "again")
    assert capsys.readouterr().out == printed
    assert {arm for _, arm, _ in trained} == {"ours"}


def test_held_out_tasks_run_only_on_request(trained, tmp_path):
    with pytest.raises(SystemExit):
        main("--tasks hex", tmp_path)
    main("--arms ours --seeds tuning", tmp_path)
    assert {task for task, *_ in trained} == set(tasks.DEVELOPMENT)
