"""Align-RUDDER's rooms tasks: how soon does a Q-table get 80% of the demonstrations' return?

python -m benchmarks.demonstrations.rooms
"""

import argparse
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np

import rudder_gym as rg
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import markdown_table, publish, select

TASKS, COUNTS = ("FourRooms", "EightRooms"), (2, 5, 10)
PUBLISHED = {"FourRooms": (1500, 1150, 800), "EightRooms": (4400, 1800, 2200)}
"""Align-RUDDER's episodes for each of `COUNTS`, read off the plots of Patil et al. (2022)."""
STEP_SIZES = {"slow": 0.01, "plain": 0.1, "ours": 0.1}
"""By arm. The first is the step size of the authors' own unwrapped agent."""
RANDOM_SHARE = 0.5  # gives FourRooms about the 53 steps that the published reward is centred on
EXPLORATION, EVALUATION_EXPLORATION = 0.2, 0.1
EVALUATE_EVERY, EVALUATION_EPISODES, MOST_EPISODES = 10, 20, 6_000
TARGET, HIGHEST_RETURN = 0.8, 3.27
ACTIONS = range(4)


def demonstrate(env: Any, count: int, seed: int) -> rg.Episodes:
    """Successful runs of a player that moves at random half of the time."""
    rng = np.random.default_rng(seed)

    def player(observation: np.ndarray) -> int:
        is_random = rng.random() < RANDOM_SHARE
        return int(rng.integers(4)) if is_random else env.shortest_way(observation)

    played = rg.collect(env, 2 * count, player, seed)
    return played.subset(played.returns > 1)[:count]


class QTable:
    """Starts at random, but for demonstrated actions: their return times their share in a state."""

    def __init__(self, demonstrations: rg.Episodes, seed: int) -> None:
        self._rng = rng = random.Random(seed)
        self._values: dict[bytes, list[float]] = defaultdict(
            lambda: [rng.gauss(1, 0.5) for _ in ACTIONS]
        )
        returns, visits = defaultdict[Any, float](float), Counter[bytes]()
        for episode in demonstrations:
            for observation, action, _, _ in episode.steps():
                returns[observation.tobytes(), action] += episode.total_reward
                visits[observation.tobytes()] += 1
        for (state, action), total in returns.items():
            self._values[state][action] = total / visits[state]

    def play(self, env: gym.Env, exploration: float, step_size: float = 0.0) -> float:
        """One episode's return. It learns without discounting, and ends at a time limit too."""
        values, total, ended = self._values[env.reset()[0].tobytes()], 0.0, False
        while not ended:
            explores = self._rng.random() < exploration
            action = self._rng.randrange(4) if explores else values.index(max(values))
            observation, reward, terminated, truncated, _ = env.step(action)
            following, ended = self._values[observation.tobytes()], terminated or truncated
            target = float(reward) + (0 if ended else max(following))
            values[action] += step_size * (target - values[action])
            values, total = following, total + float(reward)
        return total


def _reaches(play: Callable[[], float], target: float) -> bool:
    """Whether the mean return of an evaluation reaches `target`. It stops once that cannot be."""
    slack = EVALUATION_EPISODES * (HIGHEST_RETURN - target)
    return all((slack := slack - HIGHEST_RETURN + play()) >= 0 for _ in range(EVALUATION_EPISODES))


def episodes_needed(task: str, count: int, arm: str, seed: int) -> Row:
    """Train until an evaluation on the true return reaches the target."""
    env, judge = (gym.make(f"{task}-v0").unwrapped for _ in range(2))
    demonstrations = demonstrate(env, count, seed)
    agent, target = QTable(demonstrations, seed), TARGET * demonstrations.returns.mean()
    if arm == "ours":
        env = rg.RewardRedistribution(env, demonstrations=demonstrations, seed=seed)
    env.reset(seed=1_000 + seed)
    judge.reset(seed=2_000 + seed)
    for episode in range(1, MOST_EPISODES + 1):
        agent.play(env, EXPLORATION, STEP_SIZES[arm])
        if episode % EVALUATE_EVERY == 0 and _reaches(
            lambda: agent.play(judge, EVALUATION_EXPLORATION), target
        ):
            break
    return {"episodes": episode}


def _summary(episodes: np.ndarray) -> str:
    unfinished = np.count_nonzero(episodes == MOST_EPISODES)
    error = episodes.std() / np.sqrt(max(len(episodes) - 1, 1))
    cut = f" ({unfinished} cut)" if unfinished else ""
    return f"{episodes.mean():,.0f} ± {error:,.0f}{cut}"


def tables(rows: Sequence[Row]) -> list[str]:
    table = []
    for task, (index, count) in product(TASKS, enumerate(COUNTS)):
        needed = [
            np.array([row["episodes"] for row in select(rows, task=task, count=count, arm=arm)])
            for arm in STEP_SIZES
        ]
        shown = [_summary(episodes) for episodes in needed]
        sooner = "; ".join(f"{rival.mean() / needed[-1].mean():.1f}" for rival in needed[:-1])
        table.append([task, count, *shown, sooner, f"{PUBLISHED[task][index]:,}"])
    arms = ["Unwrapped, step 0.01", "Unwrapped, step 0.1", "Wrapped, step 0.1"]
    header = ["Task", "Demonstrations", *arms, "Times sooner", "Align-RUDDER"]
    return [markdown_table(header, table)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(20)))
    options = parse_options(parser, arguments, "rooms")
    names = ("task", "count", "arm", "seed")
    axes = product(TASKS, COUNTS, STEP_SIZES, options.seeds)
    cells = [dict(zip(names, cell, strict=True)) for cell in axes]
    rows = run_cells(episodes_needed, cells, options.store, options.workers, options.scheduler)
    publish(options.output, "rooms", rows, tables)


if __name__ == "__main__":
    main()
