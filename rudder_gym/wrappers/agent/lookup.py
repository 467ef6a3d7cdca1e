"""Finds the stable-baselines3 agent whose training loop is stepping an env.

An env has no reference to its agent, so this reads the call stack. It is the only place that does
so for agents, and a wrapper with `attach=False` never calls it.
"""

import inspect
from typing import Any

from rudder_gym.wrappers.stack import is_a

_TRAINING_LOOPS = frozenset({"learn", "collect_rollouts"})
_CALLBACK_HOOKS = frozenset(
    {"on_training_start", "on_rollout_start", "on_step", "on_rollout_end", "on_training_end"}
)


def find_agent() -> Any | None:
    """The agent whose training loop is the caller. None in a callback, such as an evaluation."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        name = frame.f_code.co_name
        if name in _CALLBACK_HOOKS and is_a(frame.f_locals.get("self"), "BaseCallback"):
            return None
        if name in _TRAINING_LOOPS and is_a(agent := frame.f_locals.get("self"), "BaseAlgorithm"):
            return agent
    return None
