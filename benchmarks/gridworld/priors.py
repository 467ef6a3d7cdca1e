"""Good and wrong priors on CliffGrid-v0, with tabular Q-learning and with PPO.

python -m benchmarks.gridworld
"""

import argparse
from collections.abc import Sequence
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor

import rudder_gym as rg
from benchmarks import figures
from benchmarks.runner import Row, parse_options, run_cells, write_csv
from benchmarks.summaries import markdown_table, mean_and_spread, publish, select
from rudder_gym.envs.gridworld import CELLS, COLUMNS, END_REWARDS, MOVES, move

GAMMA, STEP_SIZE, EXPLORATION = 0.95, 0.5, 0.1
EPISODES, SEEDS, PPO_STEPS, PPO_SEEDS = 600, 20, 8192, 5
PSEUDO_COUNT = 100
ARMS = ("none", "good beliefs", "good potential", "wrong belief", "wrong potential", "wrong bonus")
PPO_ARMS = ("none", "good beliefs")
# What a user who has seen the map might say: head for the gap above the wall, then for the goal.
_GAP, _GOAL = divmod(CELLS.index("#") - COLUMNS, COLUMNS), divmod(CELLS.index("G"), COLUMNS)
_PROGRESS, _MEADOW = 0.05, 0.2


def distance_to_go(cell: int) -> int:
    """City-block distance to the goal by way of the gap, blind to the cliff."""
    here = divmod(cell, COLUMNS)
    stops = [here, _GAP, _GOAL] if here[1] <= _GAP[1] else [here, _GOAL]
    return int(np.abs(np.diff(stops, axis=0)).sum())


_DISTANCES = [distance_to_go(cell) for cell in range(len(CELLS))]


def nearer(cell: int, action: int, following: int) -> bool:
    return _DISTANCES[following] < _DISTANCES[cell] and CELLS[following] not in END_REWARDS


def no_nearer(cell: int, action: int, following: int) -> bool:
    return _DISTANCES[following] >= _DISTANCES[cell] and CELLS[following] not in END_REWARDS


def in_meadow(cell: int, action: int, following: int) -> bool:
    return CELLS[following] == "*"


def shaped(env: gym.Env, arm: str) -> gym.Env:
    """`env` with the shaping of one arm."""
    beliefs = {
        "good beliefs": [
            rg.Belief(nearer, _PROGRESS, PSEUDO_COUNT),
            rg.Belief(no_nearer, -2 * _PROGRESS, PSEUDO_COUNT),
        ],
        "wrong belief": [rg.Belief(in_meadow, _MEADOW, PSEUDO_COUNT)],
        "wrong bonus": [rg.Belief(in_meadow, _MEADOW, PSEUDO_COUNT)],
    }
    potentials = {
        "good potential": lambda cell: _PROGRESS * (max(_DISTANCES) - _DISTANCES[cell]),
        "wrong potential": lambda cell: _MEADOW * (CELLS[cell] == "*"),
    }
    if arm in beliefs:
        return rg.BeliefShaping(env, beliefs[arm], learn=arm != "wrong bonus", monitor=False)
    return rg.PotentialShaping(env, potentials[arm], GAMMA, monitor=False) if arm != "none" else env


def optimal_value() -> float:
    """The start's discounted value under the true rewards, by value iteration."""
    values = np.zeros(len(CELLS))
    outcomes = [[move(cell, action) for action in range(len(MOVES))] for cell in range(len(CELLS))]
    for _ in CELLS:
        values = np.array(
            [max(r if end else r + GAMMA * values[to] for to, r, end in each) for each in outcomes]
        )
    return float(values[CELLS.index("S")])


def greedy_value(table: np.ndarray) -> float:
    """The true discounted return of following `table` (cells, actions) from the start."""
    cell, value, policy = CELLS.index("S"), 0.0, table.argmax(axis=1).tolist()
    for step in range(len(CELLS)):
        cell, reward, ended = move(cell, policy[cell])
        value += GAMMA**step * reward
        if ended:
            break
    return value


def q_learning(arm: str, seed: int, episodes: int) -> Row:
    """Whether the greedy policy is optimal after each episode."""
    env, rng = shaped(gym.make("CliffGrid-v0"), arm), np.random.default_rng(seed)
    table, best, optimal = np.zeros((len(CELLS), len(MOVES))), optimal_value(), []
    for _ in range(episodes):
        (cell, _), terminated, truncated = env.reset(), False, False
        while not (terminated or truncated):
            choices = (table[cell] == table[cell].max()) | (rng.random() < EXPLORATION)
            action = int((choices * rng.random(len(MOVES))).argmax())
            following, reward, terminated, truncated, _ = env.step(action)
            target = float(reward) + (0 if terminated else GAMMA * table[following].max())
            table[cell, action] += STEP_SIZE * (target - table[cell, action])
            cell = following
        optimal.append(abs(greedy_value(table) - best) < 1e-9)
    return {"optimal": optimal}


def ppo(arm: str, seed: int, steps: int) -> Row:
    """The mean true return of PPO's last 20 training episodes."""
    monitor: Any = Monitor(gym.make("CliffGrid-v0"))
    PPO("MlpPolicy", shaped(monitor, arm), n_steps=512, gamma=GAMMA, seed=seed).learn(steps)
    return {"true_return": np.mean(monitor.get_episode_rewards()[-20:])}


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), arguments, "gridworld")
    where = options.store, options.workers, options.scheduler
    cells = [{"arm": a, "seed": s, "episodes": EPISODES} for a, s in product(ARMS, range(SEEDS))]
    runs = run_cells(q_learning, cells, *where)
    cells = [
        {"arm": a, "seed": s, "steps": PPO_STEPS} for a, s in product(PPO_ARMS, range(PPO_SEEDS))
    ]
    agents = run_cells(ppo, cells, *where)

    axes, lines = figures.panels(1, 1, (8, 3)), []
    for index, arm in enumerate(ARMS):
        optimal = np.array([run.pop("optimal") for run in select(runs, arm=arm)])
        firsts = np.where(optimal.any(axis=1), optimal.argmax(axis=1) + 1, np.inf)
        for run, first, last in zip(select(runs, arm=arm), firsts, optimal[:, -1], strict=True):
            run.update(first_optimal=first, ends_optimal=int(last))
        quartiles = np.percentile(firsts, [50, 25, 75], method="higher")
        returns = [agent["true_return"] for agent in select(agents, arm=arm)]
        lines.append(
            [
                arm,
                "{:.0f} ({:.0f} to {:.0f})".format(*quartiles)
                if quartiles[0] < np.inf
                else "never",
                f"{optimal[:, -1].sum()} of {len(optimal)}",
                mean_and_spread(returns, 2) if returns else "",
            ]
        )
        axes[0].plot(optimal.mean(axis=0), label=arm, color=f"C{index}")
    axes[0].set(xlabel="episodes", ylabel="share of seeds with an optimal policy")
    figures.save(axes, options.output / "gridworld.png")
    write_csv(options.output / "gridworld.csv", runs + agents)
    header = ["Episodes to optimal: median (quartiles)", "Optimal at the end", "PPO's true return"]
    publish(options.output / "gridworld.md", markdown_table(["Shaping", *header], lines))
