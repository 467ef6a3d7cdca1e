"""Tabular Q-learning on CliffJump-v0, under compiled copies of three ways of shaping."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numba import njit

from rudder_gym.envs import cliff_jump as task
from rudder_gym.envs.cliff_jump import JUMP, JUMP_PROBABILITY

STEP_SIZE, EXPLORATION, MAX_STEPS = 0.05, 0.1, 100
CELLS, ACTIONS, CLUSTERS = task.SIZE**2, JUMP + 1, 5
START, GOAL = task.cell_at(*task.START), task.cell_at(*task.GOAL)


class World(NamedTuple):
    """By cell, action and luck: the `following` cell, the reward, and the clusters that match."""

    following: np.ndarray
    rewards: np.ndarray
    matches: np.ndarray


class Shaping(NamedTuple):
    """Beliefs have `means` (CLUSTERS,), with NaN for an unused one. `potentials` are by action."""

    means: np.ndarray
    pseudo_count: float
    potentials: np.ndarray


@cache
def world() -> World:
    """The tables, from the library's own rules and beliefs."""
    shape, beliefs = (CELLS, ACTIONS, 2), task.cliff_jump_priors()
    tables = World(np.zeros(shape, int), np.zeros(shape), np.zeros((*shape, CLUSTERS), bool))
    for at in product(*map(range, shape)):
        following, tables.rewards[at], _ = task.move(at[0], at[1], bool(at[2]))
        tables.following[at] = following
        tables.matches[at] = [belief.criterion(at[0], at[1], following) for belief in beliefs]
    return tables


def beliefs(mean: float, pseudo_count: float, clusters: str = "12345") -> Shaping:
    """The paper's BRS, with the `clusters` that have these digits."""
    priors = task.cliff_jump_priors(mean, pseudo_count)
    means = [belief.mean if belief.label[1] in clusters else np.nan for belief in priors]
    return Shaping(np.array(means, float), float(pseudo_count), np.zeros((CELLS, ACTIONS)))


def potentials(before: float = 0, beyond: float = 0, jump: float = 0) -> Shaping:
    """Potential-based shaping, or with a value for the `jump`, look-ahead advice."""
    to_edge, to_goal = (
        np.array([task.distance(cell, target) for cell in range(CELLS)])
        for target in (task.EDGE, task.GOAL)
    )
    is_before = list(map(task.is_before_the_cleft, range(CELLS)))
    by_cell = np.where(
        is_before, before * (to_edge.max() - to_edge), beyond * (to_goal.max() - to_goal)
    )
    table = np.repeat(by_cell[:, None], ACTIONS, axis=1).astype(float)
    table[task.cell_at(*task.EDGE), JUMP] += jump
    return Shaping(np.full(CLUSTERS, np.nan), 1.0, table)


@njit(cache=True)
def believed(shaping: Shaping, counts: np.ndarray, matches: np.ndarray, reward: float) -> float:
    """What `BeliefRule.shape` pays, after counting the `matches`."""
    total, found = 0.0, 0
    for cluster in range(CLUSTERS):
        if matches[cluster] and not np.isnan(shaping.means[cluster]):
            counts[cluster] += 1
            weight = shaping.pseudo_count / (shaping.pseudo_count + counts[cluster])
            total, found = (
                total + weight * shaping.means[cluster] + (1 - weight) * reward,
                found + 1,
            )
    return total / found if found else reward


@njit(cache=True)
def _greedy(values: np.ndarray, potentials: np.ndarray, rng: np.random.Generator) -> int:
    best, highest, ties = 0, -np.inf, 0
    for action in range(ACTIONS):
        value = values[action] + potentials[action]
        if value >= highest:
            ties = 1 if value > highest else ties + 1
            if ties == 1 or rng.random() * ties < 1:
                best, highest = action, value
    return best


@njit(cache=True)
def train(tables: World, shaping: Shaping, episodes: int, rng: np.random.Generator) -> np.ndarray:
    """The true return of each episode. The potential is 0 at the goal, and gamma is 1."""
    values, counts = np.zeros((CELLS, ACTIONS)), np.zeros(CLUSTERS)
    returns, potential = np.zeros(episodes), shaping.potentials
    for episode in range(episodes):
        cell = START
        for _ in range(MAX_STEPS):
            explores, luck = rng.random() < EXPLORATION, int(rng.random() < JUMP_PROBABILITY)
            greedy = _greedy(values[cell], potential[cell], rng)
            action = int(rng.random() * ACTIONS) if explores else greedy
            after, reward = tables.following[cell, action, luck], tables.rewards[cell, action, luck]
            target = believed(shaping, counts, tables.matches[cell, action, luck], reward)
            if after != GOAL:
                ahead = _greedy(values[after], potential[after], rng)
                target += values[after, ahead] + potential[after, ahead]
            error = target - potential[cell, action] - values[cell, action]
            values[cell, action] += STEP_SIZE * error
            returns[episode] += reward
            if (cell := after) == GOAL:
                break
    return returns


def best_return() -> float:
    """The highest expected return of an agent that explores, by dynamic programming."""
    (following, rewards, _), values = world(), np.zeros(CELLS)
    chances = np.array([1 - JUMP_PROBABILITY, JUMP_PROBABILITY])
    for _ in range(MAX_STEPS):
        by_action = (rewards + values[following] * (following != GOAL)) @ chances
        values = (1 - EXPLORATION) * by_action.max(axis=1) + EXPLORATION * by_action.mean(axis=1)
    return float(values[START])
