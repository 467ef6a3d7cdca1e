"""MuJoCo for a million steps, with each episode's reward withheld until its end.

python -m benchmarks.agents.full_length
python -m benchmarks.agents.full_length --tasks hopper --arms ours --seeds 20000

Runs that are not asked for come from results/full_length.csv.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.utils import LinearSchedule

from benchmarks import figures
from benchmarks.agents.comparison import COLOURS, learning_curve, share_of_gain
from benchmarks.agents.late.tasks import SEEDS
from benchmarks.agents.tasks import Task, build_agent, evaluate, trained_agent
from benchmarks.runner import RESULTS, Row, parse_options, read_csv, run_cells
from benchmarks.summaries import (
    as_cell,
    from_cell,
    grouped,
    markdown_table,
    publish,
    select,
    with_interval,
)
from rudder_gym.sb3 import RedistributionCallback
from rudder_gym.sb3.comparison import curves
from rudder_gym.sb3.comparison.arms import true_returns
from rudder_gym.sb3.comparison.bootstrap import interquartile_mean, resampled

STEPS, SAC_SEEDS, CHECKPOINTS = 1_000_000, 2, 10
ARMS = ("undiscounted", "ours", "dense")


def _ppo(env_id: str, log_std: float, envs: int = 16, **settings: Any) -> Task:
    adam = {"fused": True, "eps": 1e-5}
    usual = {
        "n_steps": 128,
        "batch_size": 256,
        "learning_rate": LinearSchedule(6e-4, 0, 1),
        "policy_kwargs": {"log_std_init": log_std, "optimizer_kwargs": adam},
    }
    shared: dict[str, Any] = {"delay": True, "normalize": True, "evaluation_episodes": 10}
    return Task(env_id, STEPS, ARMS, settings=usual | settings, envs=envs, **shared)


PPO_TASKS = {
    "half-cheetah": _ppo("HalfCheetah-v5", -1.0),
    "hopper": _ppo("Hopper-v5", 0.0),
    "walker": _ppo("Walker2d-v5", -1.0),
    "ant": _ppo("Ant-v5", -1.0),
    "swimmer": _ppo("Swimmer-v5", 0.0, envs=4, n_steps=1024, gamma=0.9999, gae_lambda=0.98),
}
SAC_TASK = "half-cheetah-sac"
_SAC = {
    "learning_starts": 10_000,
    # One update for 4 steps is a quarter of the usual cost. Larger step sizes make up for some.
    "learning_rate": 1e-3,
    "tau": 0.01,
    "policy_kwargs": {"optimizer_kwargs": {"fused": True}},
}
TASKS = PPO_TASKS | {
    SAC_TASK: Task("HalfCheetah-v5", STEPS, ("ours",), SAC, _SAC, True, envs=4),
}


def resumed_sac(spec: Task, seed: int, steps: int, folder: Path) -> tuple[SAC, Row]:
    """Train in parts of `steps`. Each starts from the last one's files, in new envs."""
    played: Row = {"ends": [], "returns": []}
    for part in range(CHECKPOINTS):
        before, after = (folder / f"{seed}-{steps}-{index}" for index in (part - 1, part))
        if not (record := after / "returns.json").exists():
            _train_part(spec, seed + part * spec.envs, steps, before, after)
        for key, values in json.loads(record.read_text(encoding="utf-8")).items():
            played[key] += values
    return SAC.load(after / "agent"), played


def _train_part(spec: Task, seed: int, steps: int, before: Path, after: Path) -> None:
    agent, monitors = build_agent(spec, "ours", seed)
    if before.exists():
        agent = SAC.load(before / "agent", agent.env, seed=seed)
        agent.load_replay_buffer(before / "buffer")
    start = agent.num_timesteps
    agent.learn(steps, RedistributionCallback(), reset_num_timesteps=False)
    after.mkdir(parents=True, exist_ok=True)
    agent.save(after / "agent")
    agent.save_replay_buffer(after / "buffer")
    episodes = true_returns(monitors, steps)
    record = {"ends": (start + episodes["ends"]).tolist(), "returns": episodes["returns"].tolist()}
    (after / "returns.json").write_text(json.dumps(record), encoding="utf-8")
    (before / "buffer.pkl").unlink(missing_ok=True)


def run(task: str, arm: str, seed: int, steps: int, checkpoints: str) -> Row:
    """Train one agent. Returns its learning curve, and the true return of its mean actions."""
    if task == SAC_TASK:
        agent, played = resumed_sac(TASKS[task], seed, steps // CHECKPOINTS, Path(checkpoints))
    else:
        agent, played = trained_agent(TASKS[task], arm, seed, steps)
    curve = learning_curve(played | {"steps": steps}, curves.POINTS)
    return {"final": evaluate(TASKS[task], agent), "curve": as_cell(curve, ".4g")}


def _curves(rows: Sequence[Row], task: str, arm: str) -> np.ndarray:
    return np.array([from_cell(row["curve"]) for row in select(rows, task=task, arm=arm)])


def _ppo_table(rows: Sequence[Row], measure: Callable[[Row], float]) -> str:
    lines = []
    for task in PPO_TASKS:
        # Seeds are compared in pairs, so one counts only when all of its arms have run.
        seeds = grouped(select(rows, task=task), "seed").values()
        paired = [row for runs in seeds if len(runs) == len(ARMS) for row in runs]
        if not paired:
            continue
        rival, ours, dense = arms = [
            np.array([measure(row) for row in select(paired, arm=arm)]) for arm in ARMS
        ]
        cells = [with_interval(interquartile_mean(arm), resampled(arm), 0) for arm in arms]
        cells.append(share_of_gain(ours, rival, dense))
        if len(ours) == 1:  # an interval would look like certainty
            cells = [cell.split()[0] for cell in cells]
        lines.append([task, "yes", len(ours), *cells])
    header = ["Used in development", "Seeds", "Rival", "Wrapped", "Dense reward", "Recovery"]
    return markdown_table(["Task", *header], lines)


def _last_quarter(row: Row) -> float:
    return float(curves.final_return(from_cell(row["curve"])))


def tables(rows: Sequence[Row]) -> list[str]:
    """PPO's final return, PPO's in the last quarter of training, and both for each seed of SAC."""
    sac = [
        [row["seed"], f"{row['final']:,.0f}", f"{_last_quarter(row):,.0f}"]
        for row in select(rows, task=SAC_TASK)
    ]
    return [
        _ppo_table(rows, itemgetter("final")),
        _ppo_table(rows, _last_quarter),
        markdown_table(["Seed", "Final true return", "Last quarter of training"], sac),
    ]


def _draw(rows: Sequence[Row], path: Path) -> None:
    axes = figures.panels(len(TASKS), 3, (3.2, 2.4))
    for ax, (task, spec) in zip(axes, TASKS.items(), strict=True):
        for arm in spec.arms:
            if len(runs := _curves(rows, task, arm)):
                figures.band(ax, curves.stretch_centres(runs.shape[1]), runs, arm, COLOURS[arm])
        ax.set_title(task)
    axes[0].figure.supxlabel("millions of steps")
    axes[0].figure.supylabel("true return in training")
    figures.save(axes, path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=ARMS)
    seeds = SEEDS["reporting"]
    parser.add_argument("--seeds", type=int, nargs="+", choices=seeds, default=seeds)
    options = parse_options(parser, arguments, "full_length")
    cells = [
        {"task": task, "arm": arm, "seed": seed, "steps": STEPS}
        for task, spec in TASKS.items()
        for arm in spec.arms
        for seed in seeds[: SAC_SEEDS if task == SAC_TASK else None]
    ]
    asked = [
        cell | {"checkpoints": str(options.store)}
        for cell in cells
        if all(cell[key] in getattr(options, f"{key}s") for key in ("task", "arm", "seed"))
    ]
    runs = run_cells(run, asked, options.store, options.workers, options.scheduler)
    known = [*runs, *read_csv(RESULTS / "full_length.csv")]
    rows = [
        cell | {key: found[0][key] for key in ("final", "curve")}
        for cell in cells
        if (found := select(known, **cell))
    ]
    publish(options.output, "full_length", rows, tables)
    _draw(rows, options.output / "full_length.png")
    if len(runs) < len(asked):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
