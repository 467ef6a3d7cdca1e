"""Do demonstrations teach a discounting agent to wait before an exit that seldom pays?

python -m benchmarks.demonstrations.corridor
"""

import argparse
from collections.abc import Sequence
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np

import rudder_gym as rg
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import markdown_table, mean_and_spread, publish, select

CHANCE, TIME_LIMIT, DEMONSTRATIONS, EPISODES = 0.3, 100, 5, 500
GAMMA, STEP_SIZE, EXPLORATION = 0.9, 0.2, 0.1
ARMS, SEEDS = ("plain", "ours"), range(200, 220)


class Corridor(gym.Env):
    """Ten cells, and an exit that pays 1 with some `chance`."""

    CELLS = 10
    observation_space, action_space = gym.spaces.Box(0, CELLS - 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, chance: float) -> None:
        self.chance = chance

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Row]:
        super().reset(seed=seed)
        self.place = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Row]:
        self.place = max(0, self.place + 2 * int(action) - 1)
        left = self.place == self.CELLS - 1
        reward = float(left and self.np_random.random() < self.chance)
        return np.array([self.place], np.float32), reward, left, False, {}


def guided(chance: float, model: Any = "auto", seed: int = 0) -> gym.Env:
    """The corridor, wrapped with five successes of a player that walks straight out."""
    task = gym.wrappers.TimeLimit(Corridor(chance), TIME_LIMIT)
    played = rg.collect(task, 64, lambda _: 1, seed)
    demonstrations = played.subset(played.returns > 0)[:DEMONSTRATIONS]
    return rg.RewardRedistribution(task, model, demonstrations=demonstrations, seed=seed)


def exits(env: gym.Env, seed: int, episodes: int) -> list[bool]:
    """Whether Q-learning left the corridor, in each episode."""
    rng, values, found = np.random.default_rng(seed), np.zeros((Corridor.CELLS, 2)), []
    env.reset(seed=seed)
    for _ in range(episodes):
        place, ended = int(env.reset()[0][0]), False
        while not ended:
            is_random = rng.random() < EXPLORATION or not np.ptp(values[place])
            action = rng.integers(2) if is_random else values[place].argmax()
            (after,), reward, left, timed_out, _ = env.step(action)
            target = float(reward) + GAMMA * values[int(after)].max() * (not left)
            values[place, action] += STEP_SIZE * (target - values[place, action])
            place, ended = int(after), left or timed_out
        found.append(left)
    return found


def expected_return(arm: str, seed: int) -> Row:
    """The chance of pay times the share of episodes that exit, early and late in training."""
    plain = gym.wrappers.TimeLimit(Corridor(CHANCE), TIME_LIMIT)
    found = exits(guided(CHANCE, seed=seed) if arm == "ours" else plain, seed, EPISODES)
    return {"first": CHANCE * np.mean(found[:100]), "rest": CHANCE * np.mean(found[100:])}


def tables(rows: Sequence[Row]) -> list[str]:
    lines = [
        [arm, *(mean_and_spread([run[key] for run in runs], 3) for key in ("first", "rest"))]
        for arm, runs in ((arm, select(rows, arm=arm)) for arm in ARMS)
    ]
    header = ["Arm", "Episodes 1 to 100", f"101 to {EPISODES}"]
    return [markdown_table(header, lines)]


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), arguments, "corridor")
    cells = [{"arm": arm, "seed": seed} for arm, seed in product(ARMS, SEEDS)]
    rows = run_cells(expected_return, cells, options.store, options.workers, options.scheduler)
    publish(options.output, "corridor", rows, tables)


if __name__ == "__main__":
    main()
