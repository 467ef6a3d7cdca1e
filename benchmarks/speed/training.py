"""What the wrapper adds to PPO's training time, and how much sooner the agent gets there."""

import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.agents import comparison
from benchmarks.agents.late.tasks import DEVELOPMENT
from benchmarks.agents.tasks import DISPATCH, TASKS, Task, build_agent
from benchmarks.runner import Row, read_csv
from benchmarks.summaries import from_cell, markdown_table, select
from rudder_gym.sb3.comparison.bootstrap import interquartile_mean

LIGHT_TASKS = ("trade", "dispatch", "key-to-door", "lunar-lander", "minatar-breakout", "icu-sepsis")
LATE_TASKS = ("job-shop", "logp", "rna", "stocks", "connect-four", "contest")
RACED_TASKS = ("lagged", "trade", "dose", "key-to-door", "repeat-previous", "lunar-lander")
STEPS, FROZEN_STEPS, MOST_RACED_STEPS, ROLLOUT = 200_000, 40_000, 300_000, 2048
RACED_SEEDS, TARGET_SHARE, RECENT_EPISODES = 3, 0.9, 4  # of each env


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The median CPU time of `work`."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _rollout(agent: Any) -> float:
    return seconds(partial(agent.learn, ROLLOUT, reset_num_timesteps=False))


def _warm_up(task: Task) -> None:
    """Let imports and first calls happen, which the arm that goes first would pay for."""
    torch.distributions.Distribution.set_default_validate_args(False)
    _rollout(build_agent(task, "plain", 0)[0])


def times_plain(task: Task, agent: Any, steps: int) -> float:
    """The time that `agent` takes for `steps`, over that of an unwrapped one."""
    _warm_up(task)
    plain = build_agent(task, "plain", 0)[0]
    # In turns, so that both meet the same load on the machine.
    times = np.array([[_rollout(agent), _rollout(plain)] for _ in range(0, steps, ROLLOUT)])
    return float(times[:, 0].sum() / times[:, 1].sum())


def light_cost(task: str) -> Row:
    """The cost of learning online, and then of the model that was learned, frozen."""
    spec = DEVELOPMENT[task] if task in LATE_TASKS else TASKS.get(task, DISPATCH)
    learning, frozen = (build_agent(spec, "ours", 0)[0] for _ in range(2))
    figures = {"learning": times_plain(spec, learning, STEPS)}
    figures |= {key: learning.env.stats()[key] for key in ("fits", "choice")}
    with tempfile.TemporaryDirectory() as folder:
        learning.env.save_learner(Path(folder, "learner"))
        frozen.env.load_learner(Path(folder, "learner"))
    frozen.env.freeze()
    return figures | {"frozen": times_plain(spec, frozen, FROZEN_STEPS)}


def cost_tables(rows: Sequence[Row]) -> list[str]:
    """The rows of `light_cost`, with their medians."""
    kinds = ("learning", "frozen")
    lines = [[r["task"], *(f"{r[k]:.2f}" for k in kinds), r["fits"], r["choice"]] for r in rows]
    lines.append(["Median", *(f"{np.median([r[k] for r in rows]):.2f}" for k in kinds), "", ""])
    return [markdown_table(["Task", "Learning", "Frozen", "Refits", "Last choice"], lines)]


def race(task: str, seed: int) -> Row:
    """The time that each arm takes to reach 90% of dense reward's gain in the agent benchmark."""
    published = read_csv(comparison.PUBLISHED)
    dense = select(published, task=task, arm="dense")
    start = interquartile_mean([from_cell(row["curve"])[0] for row in dense])
    gain = interquartile_mean([row["last_quarter"] for row in dense]) - start
    _warm_up(TASKS[task])
    figures: Row = {"rival": comparison.best_rival(published, task)}
    for name, arm in (("our", "ours"), ("rival", figures["rival"]), ("dense", "dense")):
        agent, monitors = build_agent(TASKS[task], arm, seed)
        taken, is_there = 0.0, False
        while agent.num_timesteps < MOST_RACED_STEPS and not is_there:
            taken += _rollout(agent)
            recent = [r for m in monitors for r in m.get_episode_rewards()[-RECENT_EPISODES:]]
            is_there = bool(recent and np.mean(recent) >= start + TARGET_SHARE * gain)
        figures |= {f"{name}_seconds": taken, f"{name}_arrived": is_there}
    return figures


def race_tables(rows: Sequence[Row]) -> list[str]:
    """The rows of `race`, with the median ratio where both arms arrived."""
    lines, ratios = [], {"our": list[float](), "dense": list[float]()}
    for task in RACED_TASKS:
        runs = select(rows, task=task)
        times = [
            ", ".join(f"{r[f'{n}_seconds']:.0f}" if r[f"{n}_arrived"] else "never" for r in runs)
            for n in ("our", "rival")
        ]
        lines.append([task, runs[0]["rival"], *times])
        for name, medians in ratios.items():
            both = select(runs, rival_arrived=True, **{f"{name}_arrived": True})
            if both:
                medians.append(np.median([r[f"{name}_seconds"] / r["rival_seconds"] for r in both]))
            lines[-1].append(f"{medians[-1]:.2f}" if both else "")
    lines.append(["Median", "", "", "", *(f"{np.median(each):.2f}" for each in ratios.values())])
    header = ["Task", "Rival", "Our seconds", "The rival's", "Ratio", "Dense reward's ratio"]
    return [markdown_table(header, lines)]
