"""Random key-chest episodes, many at a time."""

import gymnasium as gym
import numpy as np

from rudder_gym.data.collecting import episode_count
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.envs.key_chest.env import rules_of
from rudder_gym.envs.key_chest.exact import action_values
from rudder_gym.envs.key_chest.rules import Rules, State

_MIN_OUTCOME_CHANCE = 1e-4
"""Rejection sampling of a rarer outcome would take too long."""


def sample_episodes(
    env: gym.Env, count: int, *, balanced: bool = False, seed: int | None = 0
) -> Episodes:
    """Draw episodes of the random policy, as `collect` would on the unwrapped env but faster.

    Args:
        env: A key-chest environment.
        count: How many episodes to return.
        balanced: Return failures and successes in turn. Each needs a chance of 1 in 10,000.
        seed: Seeds everything.
    """
    rules, rng = rules_of(env), np.random.default_rng(seed)
    count = episode_count(count)
    if balanced:
        success = action_values(env)[0, rules.start_position, 0, 0].mean()
        if not _MIN_OUTCOME_CHANCE <= success <= 1 - _MIN_OUTCOME_CHANCE:
            raise ValueError(f"cannot balance: a random agent's chance of success is {success:.3g}")
        episodes = _balanced(rules, count, rng)
    else:
        episodes = [_episode(*played) for played in zip(*_play(rules, count, rng), strict=True)]
    return Episodes(episodes, env.unwrapped.observation_space, env.unwrapped.action_space)


def _balanced(rules: Rules, count: int, rng: np.random.Generator) -> list[Episode]:
    half = (count + 1) // 2
    by_outcome: tuple[list[Episode], list[Episode]] = ([], [])
    while min(map(len, by_outcome)) < half:
        observations, actions, opened = _play(rules, max(2 * count, 512), rng)
        for outcome, found in enumerate(by_outcome):
            for i in np.flatnonzero(opened == outcome)[: half - len(found)]:
                found.append(_episode(observations[i], actions[i], opened[i]))
    return [by_outcome[i % 2][i // 2] for i in range(count)]


def _play(
    rules: Rules, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Observations (N, T+1, D), actions (N, T) and whether the chest was opened (N,)."""
    actions = rng.integers(2, size=(rules.horizon, count))
    states = [State(*(np.full(count, field) for field in rules.start))]
    for action in actions:
        states.append(rules.move(states[-1], action, rng.random(count) < rules.loss_probability))
    trajectory = State(*map(np.array, zip(*states, strict=True)))
    observations = rules.observe(trajectory, np.indices(trajectory.position.shape)[0], rng)
    return observations.T, actions.T, states[-1].opened


def _episode(observations: np.ndarray, actions: np.ndarray, opened: bool) -> Episode:
    rewards = np.zeros(len(actions))
    rewards[-1] = opened
    return Episode(observations.copy(), actions.copy(), rewards)
