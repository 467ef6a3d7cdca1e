"""Small cases on which the rules of the default model are measured. Scores are in percent."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np

import rudder_gym as rg
from benchmarks.credit import agreement
from benchmarks.credit.ablation import key_chest_episodes
from benchmarks.envs import catalog
from benchmarks.envs.natural.scored import Scored, Start, Step, unbounded
from rudder_gym.core.criterion import at_checkpoints

_FITTED, _UNSEEN = 96, 32


def _delayed(env_id: str, every: int, on_time: bool) -> gym.Env:
    env = catalog.make(env_id, max_episode_steps=50)
    return env if on_time else rg.DelayedReward(env, every)


MIXED: dict[str, Callable[..., gym.Env]] = {
    **{name: partial(catalog.make, name) for name in ("Lagged", "KeyToDoor", "Umbrella")},
    "Pendulum, every 10": partial(_delayed, "Pendulum-v1", 10),
    "Pendulum, every 2": partial(_delayed, "Pendulum-v1", 2),
    "Hopper, every 2": partial(_delayed, "Hopper-v5", 2),
}
"""Tasks with rewards before the end. With `on_time=True`, each is paid where it is earned."""
ON_TIME = ("Lottery", "NoisyReturn", "Pendulum-v1", "Hopper-v5", "FrozenLake-v1", "Blackjack-v1")


@cache
def _played(env_id: str, seed: int) -> rg.Episodes:
    return rg.collect(catalog.make(env_id), _FITTED + _UNSEEN, seed=seed)


def _agreement(late: rg.Episodes, true: rg.Episodes, seed: int) -> float:
    model = rg.AutoModel(seed=seed).fit(late[:_FITTED]).without_foresight()
    paid = [model.redistribute(episode) for episode in late[-_UNSEEN:]]
    return 100 * agreement.agreement(paid, [episode.rewards for episode in true[-_UNSEEN:]])


def withheld(task: str, seed: int) -> float:
    """The agreement with step rewards that were all withheld to the end."""
    true = agreement.random_play(task, seed)
    return _agreement(
        true.replaced(agreement.withheld(e, e.total_reward) for e in true), true, seed
    )


def mixed(task: str, seed: int) -> float:
    """The agreement with the rewards that one of `MIXED` would pay on time."""
    envs = (MIXED[task](on_time=on_time) for on_time in (False, True))
    late, true = (rg.collect(env, _FITTED + _UNSEEN, seed=seed) for env in envs)
    return _agreement(late, true, seed)


def variance_removed(env_id: str, seed: int) -> float:
    """Of the reward to go in unseen episodes, averaged over the checkpoints."""
    played = _played(env_id, seed)
    model = rg.AutoModel(seed=seed).fit(played[:_FITTED])
    tests = [at_checkpoints(np.cumsum(model.redistribute(e)), e.rewards) for e in played[_FITTED:]]
    _, to_go, expected = np.swapaxes(tests, 0, 1)
    return float(100 * np.mean(1 - (to_go - expected).var(axis=0) / to_go.var(axis=0)))


def key_chest(size: int, seed: int) -> float:
    """The `rr_score` from `size` episodes, with full say."""
    env, train, test = key_chest_episodes("MDP-nk3-pl50", size, 0, seed)
    model = rg.AutoModel(seed=seed).fit(train)
    model.say = 1.0
    return rg.rr_score(model, env, test)


def unmoved(env_id: str, seed: int) -> float:
    """Of fits on 12, 24 and 96 episodes of a task with nothing to move, those without say."""
    played = _played(env_id, seed)
    return float(100 * np.mean([not rg.AutoModel().fit(played[:n]).say for n in (12, 24, _FITTED)]))


class _Bets(Scored):
    """The end pays `rate` times the sum of the shown numbers that were bet on, with noise."""

    STEPS = 12
    observation_space, action_space = unbounded(1), gym.spaces.Discrete(2)

    def __init__(self, noise: float) -> None:
        self.rate, self._noise = 1.0, noise

    def score(self) -> float:
        return self.rate * self._won + self.np_random.normal(0, self._noise)

    def _begin(self) -> None:
        self._shown, self._won = self.np_random.normal(size=self.STEPS + 1), 0.0

    def _observe(self) -> Any:
        return [self._shown[self._step]]

    def _act(self, action: Any) -> None:
        self._won += action * self._shown[self._step]


# A value function's credit is right, but it would disagree with the step rewards.
@patch("rudder_gym.auto.foresight.ForesightFitter.__call__", lambda *_, **__: None)
def after_a_change(noise_and_rate: tuple[float, float], seed: int) -> float:
    """The agreement online, in the 128 episodes after the rate has changed from 1."""
    task = _Bets(noise_and_rate[0])
    env = rg.RewardRedistribution(task, rg.AutoModel(candidates=["sparse"]), max_episodes=32)
    rg.collect(env, 400, seed=seed)
    task.rate = noise_and_rate[1]
    later = rg.collect(env, 128, seed=seed + 1)
    true = [task.rate * e.actions * e.observations[:-1, 0] for e in later]
    return 100 * agreement.agreement([episode.rewards for episode in later], true)


PRIZES = {
    "Right": ((0, 1), (1, 1), 0.0),
    "Seldom pays": ((0, 1), (1, 0.3), 0.0),
    "Poor": ((3, 1), (1, 1), 0.0),
    "No longer pays": ((1, 1), (0, 1), 0.0),
    "Noisy": ((0, 1), (1, 1), 0.5),
}
"""For `_Corridor`: the left exit's prize and its chance, the right one's, and the noise."""


class _Corridor(gym.Env):
    """Twelve cells with an exit at each end, for up to 60 steps. The start is nearer the left."""

    CELLS, START, STEPS = 12, 3, 60
    observation_space, action_space = gym.spaces.Box(0, CELLS, (1,)), gym.spaces.Discrete(2)

    def __init__(self, left: tuple[float, float], right: tuple[float, float], noise: float) -> None:
        self._prizes, self._noise = {0: left, self.CELLS - 1: right}, noise

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self._cell, self._step = self.START, 0
        return np.array([self._cell], np.float32), {}

    def step(self, action: Any) -> Step:
        self._cell, self._step = self._cell + 2 * int(action) - 1, self._step + 1
        prize, chance = self._prizes.get(self._cell, (0, 0))
        has_left, is_over = self._cell in self._prizes, self._step == self.STEPS
        reward = prize * (self.np_random.random() < chance)
        reward += (has_left or is_over) * self.np_random.normal(0, self._noise)
        return np.array([self._cell], np.float32), reward, has_left, is_over and not has_left, {}


def guided(prizes: str, seed: int) -> float:
    """Q-learning's mean true return in 600 episodes, with demonstrations of the right exit."""
    demonstrations = rg.collect(_Corridor(*PRIZES["Right"]), 5, lambda _: 1)
    model = rg.AutoModel(candidates=["sparse", "alignment"])
    env = rg.RewardRedistribution(_Corridor(*PRIZES[prizes]), model, demonstrations=demonstrations)
    rng, values, total = np.random.default_rng(seed), np.zeros((_Corridor.CELLS, 2)), 0.0
    env.reset(seed=seed)
    for _ in range(episodes := 600):
        cell, has_ended = int(env.reset()[0][0]), False
        while not has_ended:
            is_random = rng.random() < 0.3 or not np.ptp(values[cell])
            action = rng.integers(2) if is_random else values[cell].argmax()
            (after,), reward, has_left, is_over, _ = env.step(action)
            target = float(reward) + 0.9 * values[int(after)].max() * (not has_left)
            values[cell, action] += 0.2 * (target - values[cell, action])
            cell, has_ended, total = int(after), has_left or is_over, total + float(reward)
    return 100 * total / episodes
