"""What this library's wrappers of a single environment share."""

import os
from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym.envs.old_gym import from_gym
from rudder_gym.wrappers.stack import StackControls, layers

StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]
_NOT_IN_JSON = "<not in JSON: "


class Wrapper(StackControls, gym.Wrapper, gym.utils.RecordConstructorArgs, ABC):
    """Takes old-Gym envs too, and knows that an inner `Autoreset`'s extra step is a reset."""

    def __init__(self, env: Any) -> None:
        gym.Wrapper.__init__(self, from_gym(env))
        found = (layer for layer in layers(self) if isinstance(layer, gym.wrappers.Autoreset))
        self._autoreset = next(found, None)

    def step(self, action: Any) -> StepResult:
        if self._autoreset is not None and self._autoreset.autoreset:
            observation, info = self.reset()
            return observation, 0.0, False, False, info
        return self._step(action)

    @abstractmethod
    def _step(self, action: Any) -> StepResult:
        """A step that really takes `action`."""

    def _record(self, **arguments: Any) -> dict[str, Any]:
        """Note the constructor's `arguments` for `spec`. Returns them, unpacked if a spec's."""
        arguments = {name: _unpacked(name, value) for name, value in arguments.items()}
        packed = {name: _packed(value) for name, value in arguments.items()}
        gym.utils.RecordConstructorArgs.__init__(self, **packed)
        return arguments


class _Reference(str):
    """A model or function in a spec. Copies of the spec share it, and JSON gets a placeholder."""

    target: Any

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Reference":
        return self


def _packed(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_names = isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
    if is_names or isinstance(value, str | int | float | None):
        return value
    reference = _Reference(f"{_NOT_IN_JSON}{type(value).__name__}>")
    reference.target = value
    return reference


def _unpacked(name: str, value: Any) -> Any:
    if isinstance(value, _Reference):
        return value.target
    if isinstance(value, str) and value.startswith(_NOT_IN_JSON):
        raise ValueError(
            f"this spec came through JSON, which cannot hold the object that was passed as {name}. "
            "Wrap the env again yourself, or give a model by its name or file"
        )
    return value
