"""Environments with the old Gym API, such as MineRL's and Crafter's, as Gymnasium environments."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.arguments import require_single_agent, scalar_reward
from rudder_gym._util.trees import Tree
from rudder_gym.data.categories import Enum
from rudder_gym.data.collecting import ended_in_error, is_vector_env


def from_gym(env: Any) -> gym.Env:
    """Give an env of Gym, up to 0.26, the Gymnasium API. A Gymnasium env is returned as it is.

    String enums become Discrete spaces with a `names` tuple, and actions may give either the
    number or the name. Values get their space's dtype. Time-outs and errors become truncations.
    """
    if isinstance(env, gym.Env):
        return env
    require_single_agent(env)
    if is_vector_env(env):
        raise TypeError(
            "this is a vector env: use rudder_gym.sb3.VecRedistribution for SB3's, "
            "and rudder_gym.VectorRedistribution for Gymnasium's"
        )
    if not all(hasattr(env, name) for name in ("reset", "step", "observation_space")):
        raise TypeError(f"expected an environment, got {env!r}")
    return OldGymEnv(env)


class OldGymEnv(gym.Env):
    """The result of `from_gym`. The old environment is `gym_env`."""

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, env: Any) -> None:
        self.gym_env = env
        self.observation_space = _convert_space(env.observation_space)
        self.action_space = _convert_space(env.action_space)
        self._crafter: Any = next(
            (e for e in _layers(env) if {"_seed", "_episode", "_world"} <= vars(e).keys()), None
        )
        if self._crafter is not None and self._has_crafters_pictures():
            # Crafter declares (width, height), but draws (height, width).
            width, height = self._crafter._size
            self.observation_space = spaces.Box(0, 255, (height, width, 3), np.uint8)
        spec_limit, self._task_limit = (
            getattr(getattr(owner, name, None), "max_episode_steps", None) or np.inf
            for owner, name in ((env, "spec"), (getattr(env, "unwrapped", env), "task"))
        )
        self._step_limit = min(spec_limit, self._task_limit)
        self._reset_takes_seed = _reset_takes_seed(env)
        for layer in _layers(env):
            if "checked_step" in vars(layer):  # Gym's checker uses np.bool8, which NumPy 2 lacks
                layer.checked_step = True
        self._steps = 0
        self._seeded = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        seed = None if seed is None else int(seed)
        super().reset(seed=seed)
        self._seeded |= seed is not None
        arguments: dict[str, Any] = {}
        if self._crafter is not None:  # it takes a seed only in its constructor
            if seed is not None:
                self._crafter._seed, self._crafter._episode = seed, 0
        elif self._reset_takes_seed:
            given = {"seed": seed, "options": options}
            arguments = {name: value for name, value in given.items() if value is not None}
        elif self._seeded and hasattr(self.gym_env, "seed"):  # MineRL forgets it after each reset
            self.gym_env.seed(int(self.np_random.integers(2**31)) if seed is None else seed)
        for layer in _layers(self.gym_env):
            if {"timeout", "num_steps"} <= vars(layer).keys():  # MineRL 1.0 never resets this count
                layer.num_steps = 0
        self._steps = 0
        result = self.gym_env.reset(**arguments)
        observation, info = result if _has_info(result, self.observation_space) else (result, {})
        return _convert(observation, self.observation_space, "observation"), info

    def step(self, action: Tree) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        old_action = _convert(action, self.action_space, "action")
        if isinstance(self.action_space, spaces.Dict) and "ESC" in self.action_space.spaces:
            old_action.setdefault("ESC", 0)  # MineRL 1.0 reads it, given or not
        observation, reward, *flags, info = self.gym_env.step(old_action)
        self._steps += 1
        if len(flags) == 2 and not ended_in_error(info):  # Gym 0.26 tells the two ends apart
            terminated, truncated = map(bool, flags)
        else:
            truncated = any(flags) and self._is_cut_off(info)
            terminated = any(flags) and not truncated
        observation = _convert(observation, self.observation_space, "observation")
        return observation, scalar_reward(reward), terminated, truncated, info

    def render(self) -> Any:
        return self.gym_env.render()

    def close(self) -> None:
        if hasattr(self.gym_env, "close"):
            self.gym_env.close()

    def _is_cut_off(self, info: Mapping[str, Any]) -> bool:
        return bool(
            info.get("TimeLimit.truncated", self._steps >= self._step_limit)
            or self._steps >= self._task_limit  # MineRL's own time-out, which TimeLimit cannot see
            or info.get("discount") == 1  # Crafter's way of saying that the player lives
            or ended_in_error(info)
        )

    def _has_crafters_pictures(self) -> bool:
        return self.observation_space.shape == self._crafter.observation_space.shape


def _layers(env: Any) -> Iterator[Any]:
    """`env` and the old-Gym or Crafter wrappers inside it."""
    while hasattr(env, "__dict__"):
        yield env
        env = vars(env).get("env", vars(env).get("_env"))


def _reset_takes_seed(env: Any) -> bool:
    """Whether `env` is seeded through `reset`, as in Gym 0.26, and not through `seed`."""
    for layer in _layers(env):
        if not hasattr(layer, "reset"):
            break
        parameters = inspect.signature(layer.reset).parameters
        if "seed" in parameters:
            return True
        if not any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
            return False
    return not hasattr(env, "seed")


def _has_info(result: Any, space: gym.Space) -> bool:
    """Whether `reset` gave Gym 0.26's (observation, info), and not an observation of two parts."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        return False
    second = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
    return not (isinstance(second, spaces.Dict) and second.keys() <= result[1].keys())


def _convert_space(space: Any) -> gym.Space:
    # By attributes, because importing gym to name its classes would make it a dependency.
    if hasattr(space, "spaces"):
        if isinstance(space.spaces, Mapping):
            return spaces.Dict([(key, _convert_space(s)) for key, s in space.spaces.items()])
        return spaces.Tuple(map(_convert_space, space.spaces))
    if hasattr(space, "low"):
        low, high = (
            np.broadcast_to(b, space.shape).astype(space.dtype) for b in (space.low, space.high)
        )
        return spaces.Box(low, high, tuple(space.shape), space.dtype)
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    if hasattr(space, "values"):
        return Enum(space.values)
    if type(space).__name__ == "MultiBinary":
        return spaces.MultiBinary(space.n)
    if hasattr(space, "n"):
        return spaces.Discrete(space.n, start=getattr(space, "start", getattr(space, "begin", 0)))
    raise ValueError(f"the space {space!r} is unsupported")


def _convert(tree: Tree, space: gym.Space, root: str) -> Tree:
    """An old observation as Gymnasium wants it, or a Gymnasium action as the old env does."""
    given = dict(trees.leaves(tree))
    converted = {}
    for path, leaf_space in trees.leaves(space):
        if path not in given:
            if root == "action":  # MineRL takes a missing entry as its no-op
                continue
            raise ValueError(f"{trees.path_name(root, path)} is missing")
        try:
            converted[path] = _convert_leaf(given.pop(path), leaf_space, root == "action")
        except ValueError as error:
            raise ValueError(f"{trees.path_name(root, path)}: {error}") from None
    if given and root == "action":
        raise ValueError(f"{trees.path_name(root, next(iter(given)))} is not in the action space")
    if root == "action" and isinstance(space, spaces.Dict):
        space = spaces.Dict({key: space[key] for key in tree})
    return trees.from_leaves(space, converted)


def _convert_leaf(value: Any, space: gym.Space, is_action: bool) -> Any:
    if isinstance(space, Enum):
        return space.names[space.index(value)] if is_action else np.int64(space.index(value))
    if isinstance(space, spaces.Discrete):
        number = np.asarray(value).item()
        if is_action and number not in range(space.start, space.start + space.n):
            raise ValueError(f"{number!r} is outside the space {space}")
        return int(number) if is_action else np.int64(number)
    array, shape = np.asarray(value, dtype=space.dtype), space.shape or ()
    if array.squeeze().ndim > 1 and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"it has shape {array.shape}, but its space is {space}")
    return array.reshape(shape)
