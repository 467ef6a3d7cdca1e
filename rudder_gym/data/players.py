"""Whatever a user gives as a policy, as one kind of function."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.arguments import require_function
from rudder_gym._util.trees import Tree

Player = Callable[[Tree, bool], Tree]
"""From an observation, and whether it is an episode's first, to an action."""
Masks = Callable[[], Any] | None
_DEFAULT_CLIP = 10
"""`VecNormalize` keeps observations within this many standard deviations by default."""
_MAX_RANGES_AWAY = 10
"""A value is taken as normalised if it lies over 10 ranges outside the raw observations."""
_MIN_EPISODES = 3
"""Fewer episodes do not show the range of a feature that is drawn at each reset."""


def as_player(
    policy: Any, env: gym.Env, seed: int | None, deterministic: bool, vec_normalize: Any = None
) -> Player:
    """A player of `env` from a function, an SB3 agent, or None for random actions."""
    has_masks = isinstance(env, gym.Env) and env.has_wrapper_attr("action_masks")
    masks = env.get_wrapper_attr("action_masks") if has_masks else None
    normalize = _normalization(policy, vec_normalize)
    if policy is None:
        return _random_player(env.action_space, masks, seed)
    if hasattr(policy, "predict"):
        return _agent_player(policy, masks, deterministic, normalize)
    require_function("policy", policy)
    return lambda observation, is_first: policy(normalize(observation))


def _normalization(policy: Any, vec_normalize: Any) -> Callable[[Tree], Tree]:
    if vec_normalize is None and hasattr(policy, "get_vec_normalize_env"):
        require_statistics(policy)
        vec_normalize = policy.get_vec_normalize_env()
    if vec_normalize is None or vec_normalize is False:
        return lambda observation: observation
    if not hasattr(vec_normalize, "normalize_obs"):
        raise TypeError(
            f"vec_normalize must be a VecNormalize or False, got {vec_normalize!r}. Its file is a "
            "pickle, which can run code: if you trust it, pass VecNormalize.load(path, venv)"
        )
    return vec_normalize.normalize_obs


def require_statistics(agent: Any, played: Sequence[Tree] = ()) -> None:
    """Refuse a loaded SB3 agent that lacks the `VecNormalize` of its observations.

    SB3 saves no flag for that, only the policy's last input and one raw observation.

    Args:
        agent: Any policy.
        played: The stacked raw observations of some episodes, as further evidence.
    """
    last, raw = (getattr(agent, name, None) for name in ("_last_obs", "_last_original_obs"))
    has_learned_here = last is not None and hasattr(agent, "logger")  # a logger is not saved
    if raw is None or has_learned_here or agent.get_vec_normalize_env() is not None:
        return
    for path, space in trees.leaves(agent.observation_space):
        if not isinstance(space, spaces.Box):
            continue
        original = trees.leaf(raw, path, "observation")
        seen = None if last is None else trees.leaf(last, path, "observation")
        if seen is not None and _is_raw(seen, original):
            continue
        # On-policy agents keep a raw observation only under VecNormalize. Off-policy ones always
        # do, so there the last input must show that it was normalised.
        if not hasattr(agent, "replay_buffer"):
            is_missing = seen is not None or space.dtype != np.uint8
        else:
            episodes = [trees.stacked_leaf(each, path, "observation") for each in played]
            is_missing = seen is not None and _is_normalised(seen, original, space, episodes)
        if is_missing:
            raise ValueError(
                "this agent was trained under VecNormalize, whose statistics SB3 does not save "
                "with it. Pass vec_normalize=VecNormalize.load(path, venv), or "
                "vec_normalize=False if its observations were not normalised"
            )


def _is_raw(seen: np.ndarray, original: np.ndarray) -> bool:
    """Whether `seen` cannot have come out of `VecNormalize.normalize_obs`."""
    if seen.dtype != original.dtype:
        return seen.dtype != np.float32
    is_whole = (seen % 1 == 0) & (np.abs(seen) != _DEFAULT_CLIP)
    return bool(
        seen.dtype != np.float32
        or np.array_equal(seen, original)
        or is_whole.all()
        or np.abs(seen).max() > _DEFAULT_CLIP
    )


def _is_normalised(
    seen: np.ndarray, original: np.ndarray, space: spaces.Box, episodes: list[np.ndarray]
) -> bool:
    """Whether `seen` differs from raw observations in dtype, bounds or range."""
    if seen.dtype != original.dtype:
        return True
    if not episodes or episodes[0].shape[1:] != space.shape:
        return False
    raw = np.concatenate([original, *episodes])
    low, high = raw.min(axis=0), raw.max(axis=0)
    keeps_bounds = (low >= space.low).all() and (high <= space.high).all()  # not all envs do
    if keeps_bounds and ((seen < space.low) | (seen > space.high)).any():
        return True
    varies = high > low
    is_far = np.maximum(low - seen, seen - high) > _MAX_RANGES_AWAY * (high - low)
    is_mostly_far = 2 * (is_far & varies).sum() > len(seen) * varies.sum()
    return bool(len(episodes) >= _MIN_EPISODES and is_mostly_far)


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


def _agent_player(
    agent: Any, masks: Masks, deterministic: bool, normalize: Callable[[Tree], Tree]
) -> Player:
    accepted = inspect.signature(agent.predict).parameters
    passes_on = any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values())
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
        action, state = agent.predict(normalize(observation), **options)
        return action[()]

    return play
