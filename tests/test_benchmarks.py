import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import SAC

import rudder_gym as rg
from benchmarks.agents import comparison, full_length, replication
from benchmarks.agents.late.tasks import SEEDS
from benchmarks.agents.tasks import TASKS, Task, build_agent
from benchmarks.demonstrations import milestones
from benchmarks.key_chest import grid
from benchmarks.key_chest.report import published_scores, tables
from benchmarks.runner import read_csv, run_cells, write_csv
from rudder_gym.sb3.comparison.bootstrap import interquartile_mean

ROOT = Path(__file__).parents[1]


def fragile(number):
    if number == 1:
        raise ArithmeticError("unlucky")
    if number == 2:
        os._exit(1)
    return {"at": time.time_ns()}


def test_failing_cells_are_reported_and_finished_ones_kept(tmp_path, capsys):
    first = run_cells(fragile, [{"number": n} for n in range(4)], tmp_path, workers=2)
    assert [row["number"] for row in first] == [0, 3]
    errors = capsys.readouterr().err
    assert "unlucky" in errors and "died" in errors
    assert run_cells(fragile, [{"number": n} for n in (0, 3, 4)], tmp_path)[:2] == first


def test_a_dask_cluster_gives_the_same_scores_as_this_process(tmp_path):
    from distributed import Client

    address_file, dask = tmp_path / "scheduler.json", [sys.executable, "-m", "dask"]
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    shared += ["--scheduler-file", address_file]
    worker = [*dask, "worker", *shared, "--nthreads", "2", "--no-nanny"]
    commands = [[*dask, "scheduler", *shared, "--port", "0"], worker, worker]
    processes = [
        subprocess.Popen(c, cwd=ROOT, env={**os.environ, "PYTHONPATH": str(ROOT)}) for c in commands
    ]
    part = "--envs POMDP-nk1-pl0 --sizes 8 --folds 2 --columns default hopfield/reset-max/linear"
    part += " lstm/none/1e-3"
    try:
        with Client(scheduler_file=address_file, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        for name, where in (("cluster", f"--scheduler={address}"), ("local", "--workers=1")):
            folders = [f"--{kind}={tmp_path / name}" for kind in ("store", "output")]
            grid.main([*part.split(), where, *folders])
    finally:
        for process in processes:
            process.kill()
            process.wait()
    cluster, local = (
        np.genfromtxt(tmp_path / name / "key_chest_quick.csv", delimiter=",", names=True)[
            "rr_score"
        ]
        for name in ("cluster", "local")
    )
    assert len(local) == 6
    assert len(set(local)) >= 5  # the default may score 100 twice
    np.testing.assert_array_equal(cluster, local)
    assert (tmp_path / "local" / "figure_a3.png").is_file()


def test_the_papers_table_matches_the_grid():
    paper = published_scores()
    assert set(paper) == {(e, c) for e in grid.ENVS for c in grid.PAPER_COLUMNS}
    best = [paper[env, "hopfield/reset-max/linear"] for env in grid.ENVS]
    assert np.mean(best) == pytest.approx(77.3, abs=0.05)


def test_a_column_with_fewer_cells_is_compared_only_on_those():
    best, partial = "hopfield/reset-max/linear", "hopfield/max/linear"
    cells = [(8, best, 60), (32, best, 90), (8, partial, 56)]
    rows = [
        {"env": env, "size": size, "fold": 0, "column": column, "fit_seconds": 1}
        | {"rr_score": score + bonus * (column == best)}
        for env, bonus in (("POMDP-nk1-pl0", 0), ("POMDP-nk1-pl50", 2))
        for size, column, score in cells
    ]
    by_size, _, leads = tables(rows)
    assert partial not in by_size
    assert f"| {partial} | 2 | +5.0 ± 1.0 | +6.9 |" in leads


def test_summaries_of_runs():
    assert interquartile_mean([100, 1, 2, 3, 4, -50, 5, 6]) == 3.5
    run = {"returns": [0] * 12 + [1] * 28, "ends": list(range(10, 410, 10)), "steps": 400}
    assert (comparison.steps_to_success(run), comparison.last_quarter(run)) == (300, 1)
    low = np.arange(5.0)
    assert comparison.share_of_gain(low + 3, low, low + 4) == "0.75 [0.75, 0.75]"


def test_the_milestone_measure_compares_equal_windows_and_leaves_out_the_ends():
    class Given(rg.AdditiveModel):
        def predict(self, episode):
            return np.cumsum([9, 0.1, 0, 1, 2, 0, -0.3, 0, 9])

    model = Given()
    model.say = 1.0
    episode = rg.Episode(np.arange(10) > 6, np.zeros(9), 6 * np.eye(9)[-1])
    found = milestones.measure(model, [episode], [[3]])
    assert found == pytest.approx({"share": 3 / 6, "milestone_credit": 3, "change_credit": 0.3})
    assert milestones.measure(model, [episode], [[3, 4]])["share"] == pytest.approx(3 / 6)


def test_the_controls_returns_say_nothing_of_how_far_a_run_got(episodes):
    reached = [[0] * (index // 6) for index in range(48)]
    returns = milestones.unrelated_returns(episodes, reached, seed=0).returns
    assert returns.reshape(8, 6).sum(axis=1).tolist() == [3] * 8


@pytest.mark.parametrize("name", ["door-key-ppo", "catch-ppo", "walker-ppo"])
def test_both_sides_of_a_comparison_see_and_earn_the_same(name):
    runs = []
    for arm in ("plain", "ours"):
        agent, (monitor,) = build_agent(TASKS[name], arm, seed=0)
        agent.env.action_space.seed(0)
        seen = [agent.env.reset()]
        seen += [agent.env.step(agent.env.action_space.sample()[None])[0] for _ in range(260)]
        runs.append((seen, monitor.get_episode_rewards()))
    assert runs[0][1]
    np.testing.assert_equal(*runs)


def test_known_key_chest_cells_are_not_run_again(tmp_path):
    cell = {"fold": 0, "env": "MDP-nk1-pl0", "size": 8, "column": "default", "preset": "long"}
    write_csv(tmp_path / "known.csv", [cell | {"fit_seconds": 1.0, "rr_score": 12.5}])
    chosen = "--preset long --envs MDP-nk1-pl0 --columns default --sizes 8 --folds 2 --workers 1"
    paths = [f"--{name}={tmp_path}" for name in ("store", "output")]
    grid.main([*chosen.split(), *paths, f"--known={tmp_path / 'known.csv'}"])
    known, new = read_csv(tmp_path / "key_chest_long.csv")
    assert (known["rr_score"], new["fold"]) == (12.5, 1)
    assert new["rr_score"] > 50


def test_a_long_sac_run_resumes_from_its_last_checkpoint(tmp_path, monkeypatch):
    settings = {"learning_starts": 380, "buffer_size": 1000, "policy_kwargs": {"net_arch": [4]}}
    spec = Task("Pendulum-v1", 0, (), SAC, settings, delay=True)
    for parts in (1, 2):
        monkeypatch.setattr(full_length, "CHECKPOINTS", parts)
        agent, played = full_length.resumed_sac(spec, 0, 200, tmp_path / "killed")
    whole, expected = full_length.resumed_sac(spec, 0, 200, tmp_path / "whole")
    assert played == expected and played["ends"] == [200, 400]
    np.testing.assert_array_equal(*(a.policy.parameters_to_vector() for a in (agent, whole)))


def test_a_replication_shares_no_env_seed_with_another_run():
    envs = max(task.envs for task in (replication.LATE | replication.WITHHELD).values())
    starts = sorted([*SEEDS["reporting"], *SEEDS["tuning"], *replication.SEEDS])
    assert starts[0] >= comparison.SEEDS + envs and np.diff(starts).min() >= envs


def test_only_seeds_that_have_every_arm_are_compared():
    finals = [(0, "undiscounted", 10), (0, "ours", 40), (0, "dense", 50), (1, "ours", 900)]
    rows = [
        {"task": "ant", "seed": seed, "arm": arm, "final": final, "curve": f"[0 0 0 {final}]"}
        for seed, arm, final in finals
    ]
    assert full_length.tables(rows)[0].endswith("| ant | yes | 1 | 10 | 40 | 50 | 0.75 |")
