"""Checks of arguments, so that a bad one fails where it is given and not in mid-training."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raise a ValueError that lists `choices` unless `value` is one of them."""
    if value not in list(choices):
        raise ValueError(f"unknown {name} {value!r}; choose from {list(choices)}")


def require_function(name: str, value: object) -> None:
    """Raise a ValueError unless `value` can be called."""
    if not callable(value):
        raise ValueError(f"{name} must be a function, got {value!r}")


def require_single_agent(env: object) -> None:
    """Raise a TypeError if `env` has PettingZoo's API."""
    if hasattr(env, "possible_agents"):
        raise TypeError(
            "this is a multi-agent PettingZoo env. Make it a single-agent Gymnasium env first, or "
            "an SB3 VecEnv with SuperSuit"
        )


def whole_number(name: str, value: Any, minimum: int) -> int:
    """`value` as an int. It may be a numpy number, or a float such as 1e4."""
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not is_number or value % 1 or value < minimum:
        raise ValueError(f"{name} must be a whole number from {minimum} up, got {value!r}")
    return int(value)


def as_seed(seed: Any) -> int:
    """Any integer as a seed that numpy, torch and Gymnasium all take. None draws a new one."""
    if seed is None:
        return int(np.random.SeedSequence().generate_state(1)[0])
    if not isinstance(seed, int | np.integer):
        raise ValueError(f"seed must be an integer or None, got {seed!r}")
    return int(seed) % 2**63


def scalar_reward(reward: Any) -> float:
    """An env's reward for one step, as a float."""
    if isinstance(reward, int | float | np.generic):
        return float(reward)
    return scalar_rewards(reward, 1).item()


def scalar_rewards(rewards: Any, count: int) -> np.ndarray:
    """A copy of the rewards of `count` envs as float64, shape (count,)."""
    values = np.asarray(rewards).astype(np.float64)
    if values.size != count:
        raise ValueError(
            f"the env pays a vector of {values.size // count} rewards a step, but one number is "
            "needed. Scalarise it first, for example with mo_gymnasium.wrappers.LinearReward"
        )
    return values.reshape(count)
