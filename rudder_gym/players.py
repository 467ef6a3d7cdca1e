"""Whatever a user gives as a policy, as one kind of function."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym.arguments import require_function
from rudder_gym.trees import Tree

Player = Callable[[Tree, bool], Tree]
"""From an observation, and whether it is an episode's first, to an action."""
Masks = Callable[[], Any] | None


def as_player(policy: Any, env: gym.Env, seed: int | None, deterministic: bool) -> Player:
    """A player of `env` from a function, an SB3 agent, or None for random actions."""
    has_masks = isinstance(env, gym.Env) and env.has_wrapper_attr("action_masks")
    masks = env.get_wrapper_attr("action_masks") if has_masks else None
    if policy is None:
        return _random_player(env.action_space, masks, seed)
    if hasattr(policy, "predict"):
        return _agent_player(policy, masks, deterministic)
    require_function("policy", policy)
    return lambda observation, is_first: policy(observation)


def _random_player(action_space: gym.Space, masks: Masks, seed: int | None) -> Player:
    space = copy.deepcopy(action_space)
    # The same seed as the env's would tie the actions to its random numbers.
    space.seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
    if masks is None:
        return lambda observation, is_first: space.sample()
    return lambda observation, is_first: space.sample(_sampling_mask(space, masks()))


def _sampling_mask(space: gym.Space, allowed: Any) -> Any:
    """sb3-contrib's mask, a flag for each value of each choice, as `sample` takes it."""
    flags = np.array(allowed, np.int8).ravel()
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(np.split(flags, np.cumsum(space.nvec)[:-1]))
    if isinstance(space, spaces.MultiBinary):
        off, on = flags.reshape(-1, 2).T
        return np.where(off & on, 2, on).astype(np.int8).reshape(space.shape)  # 2 means either
    return flags


def _agent_player(agent: Any, masks: Masks, deterministic: bool) -> Player:
    accepted = inspect.signature(agent.predict).parameters
    passes_on = any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values())
    normalizer = agent.get_vec_normalize_env() if hasattr(agent, "get_vec_normalize_env") else None
    state = None

    def play(observation: Tree, is_first: bool) -> Tree:
        nonlocal state
        options = {
            "state": None if is_first else state,
            "episode_start": np.array([is_first]),
            "deterministic": deterministic,
        }
        options = {name: value for name, value in options.items() if passes_on or name in accepted}
        if masks and "action_masks" in accepted:
            options["action_masks"] = masks()
        seen = normalizer.normalize_obs(observation) if normalizer else observation
        action, state = agent.predict(seen, **options)
        return action[()]

    return play
