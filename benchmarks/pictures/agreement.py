"""Does the default model find withheld rewards in pictures, with no feature function?

python -m benchmarks.pictures
python -m benchmarks.pictures --tasks Catch ALE/Pong --arms default pooled
"""

import argparse
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

import rudder_gym as rg
from benchmarks.credit.agreement import agreement, withheld
from benchmarks.envs import catalog
from benchmarks.pictures.conv_encoder import ConvEncoder
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import distinct, markdown_table, publish, select

STEP_LIMIT = 200
ARMS = ("default", "score masked", "pooled", "conv encoder", "shuffled")


class Task(NamedTuple):
    """The episodes to fit and test on, the score's rows, and whether it was used in development."""

    episodes: int
    tests: int
    score: slice | None
    developed_on: bool


TASKS = {
    "Catch": Task(512, 128, None, True),
    "MinAtar/breakout": Task(512, 128, None, True),
    "MinAtar/asterix": Task(512, 128, None, True),
    "MinAtar/space_invaders": Task(512, 128, None, True),
    "MinAtar/seaquest": Task(512, 128, None, True),
    "ALE/Breakout": Task(128, 32, slice(17), True),
    "ALE/Pong": Task(128, 32, slice(24), True),
    "ALE/SpaceInvaders": Task(128, 32, slice(25), True),
    "ALE/MsPacman": Task(128, 32, slice(172, None), True),
    "ALE/Alien": Task(128, 32, None, False),
    "ALE/Boxing": Task(128, 32, None, False),
    "ALE/Qbert": Task(128, 32, None, False),
    "ALE/Seaquest": Task(128, 32, None, False),
}


def arms_of(task: str) -> list[str]:
    """The arms that are run on `task`."""
    if not TASKS[task].developed_on:
        return ["default", "pooled"]
    return [arm for arm in ARMS if TASKS[task].score or arm != "score masked"]


@lru_cache(maxsize=1)
def random_play(task: str, seed: int) -> rg.Episodes:
    """The episodes to fit on, followed by the test episodes."""
    env_id = f"ale_py:{task}-v5" if task.startswith("ALE") else task
    env = catalog.make(env_id, **({} if task == "Catch" else {"max_episode_steps": STEP_LIMIT}))
    return rg.collect(env, TASKS[task].episodes + TASKS[task].tests, seed=seed)


def masked(episode: rg.Episode, rows: slice | None) -> rg.Episode:
    """`episode` with these `rows` of its pictures black."""
    screens = episode.observations.copy()
    screens[:, rows] = 0
    return rg.Episode(screens, episode.actions, episode.rewards, truncated=episode.truncated)


def score(task: str, arm: str, seed: int) -> Row:
    """Fit on episodes whose reward is withheld, and redistribute unseen ones."""
    played, count = random_play(task, seed), TASKS[task].episodes
    if arm == "score masked":
        played = played.replaced(masked(episode, TASKS[task].score) for episode in played)
    start, returns = time.process_time(), played[:count].returns
    if arm == "conv encoder":
        played = ConvEncoder(played[:count], seed)(played)
    if arm == "shuffled":
        returns = np.random.default_rng(seed).permutation(returns)
    candidates = ["hopfield", "sparse", "additive"] if arm == "pooled" else None
    model = rg.AutoModel(candidates=candidates, seed=seed)
    model.fit(played.replaced(map(withheld, played[:count], returns)))
    seconds, unseen = time.process_time() - start, played[count:]
    paid = [model.redistribute(withheld(episode, episode.total_reward)) for episode in unseen]
    return {
        "agreement": agreement(paid, [episode.rewards for episode in unseen]),
        "choice": model.choice,
        "fit_seconds": seconds,
        "found": "; ".join(" ".join(line.split()) for line in model.describe().splitlines()[3:]),
    }


def tables(rows: Sequence[Row]) -> list[str]:
    lines = []
    for task in distinct(rows, "task"):
        lines.append([task, "yes" if TASKS[task].developed_on else ""])
        for arm in distinct(rows, "arm"):
            values = [row["agreement"] for row in select(rows, task=task, arm=arm)]
            is_wide = values and np.ptp(values) > 0.02
            spread = f" ({min(values):.2f} to {max(values):.2f})" if is_wide else ""
            lines[-1].append(f"{np.mean(values):.2f}{spread}" if values else "")
    return [markdown_table(["Task", "Used in development", *distinct(rows, "arm")], lines)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--seeds", type=int, default=2)
    options = parse_options(parser, arguments, "pictures")
    cells = [
        {"task": task, "arm": arm, "seed": seed}
        for task in options.tasks
        for seed in range(options.seeds)
        for arm in arms_of(task)
        if arm in options.arms
    ]
    rows = run_cells(score, cells, options.store, options.workers, options.scheduler)
    if len(rows) < len(cells):
        raise SystemExit(1)
    publish(options.output, "pictures", rows, tables)
