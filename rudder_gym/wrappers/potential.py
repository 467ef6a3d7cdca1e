"""Potential-based shaping (Ng, Harada and Russell, 1999), the usual baseline."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym._util.arguments import require_function
from rudder_gym._util.trees import Tree
from rudder_gym.envs.old_gym import from_gym
from rudder_gym.shaping.returns import RecentReturns
from rudder_gym.shaping.shaper import Transitions
from rudder_gym.wrappers.single import ShapingWrapper


@dataclass
class _PotentialShaper:
    """Shapes one env."""

    potential: Callable[[Tree], float]
    gamma: float
    returns: RecentReturns = field(default_factory=RecentReturns)

    def begin(self, env_index: int) -> None:
        self.returns.begin(env_index)

    def invalidate(self, env_index: int) -> None:
        self.returns.invalidate(env_index)

    def stats(self) -> dict[str, Any]:
        return self.returns.stats()

    def rewards(self, transitions: Transitions) -> np.ndarray:
        self.returns.add(transitions)
        ((observation, _, reward, following),) = transitions.steps.each()
        discounted = 0 if transitions.steps.terminated else self.gamma * self._at(following)
        return np.array([reward + discounted - self._at(observation)])

    def _at(self, observation: Tree) -> float:
        if not math.isfinite(value := float(self.potential(observation))):
            raise ValueError(f"the potential of {observation!r} is {value}, which is not finite")
        return value


class PotentialShaping(ShapingWrapper):
    """Adds `gamma * potential(next_observation) - potential(observation)` to each reward.

    The potential is 0 after termination. With the agent's own `gamma` the optimal policy stays the
    same. `monitor` is as in `BeliefShaping`.
    """

    def __init__(
        self,
        env: gym.Env,
        potential: Callable[[Tree], float],
        gamma: float = 0.99,
        *,
        monitor: bool = True,
    ) -> None:
        potential = self._record(potential=potential, gamma=gamma, monitor=monitor)["potential"]
        require_function("potential", potential)
        if not 0 <= gamma <= 1:
            raise ValueError(f"gamma must be from 0 to 1, got {gamma}")
        ShapingWrapper.__init__(self, from_gym(env), _PotentialShaper(potential, gamma), monitor)
