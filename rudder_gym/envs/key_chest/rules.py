"""The rules of key-chest, written once for single states and for arrays of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rudder_gym._util.arguments import whole_number

LEFT, RIGHT = 0, 1
_LOST_COLUMN = 2


class State(NamedTuple):
    """Each field is a number, or an array with one number for each of many episodes."""

    position: Any
    held: Any
    opened: Any
    just_lost: Any


@dataclass(frozen=True)
class Rules:
    """One variant of the task. `KeyChestEnv` documents the fields."""

    length: int
    key_position: int
    start_position: int
    chest_position: int
    keys: int
    loss_probability: float
    horizon: int
    fully_observed: bool
    random_features: bool

    def __post_init__(self) -> None:
        for name, least in (("length", 3), ("keys", 1), ("horizon", 1)):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        cells = (self.key_position, self.start_position, self.chest_position)
        if len(set(cells)) < 3 or not all(cell in range(self.length) for cell in cells):
            raise ValueError(
                f"key, start and chest need different cells from 0 to {self.length - 1}, "
                f"got {cells}"
            )
        if not 0 <= self.loss_probability <= 1:
            raise ValueError(f"loss_probability must be from 0 to 1, got {self.loss_probability}")

    @property
    def start(self) -> State:
        """The state in which every episode begins."""
        return State(self.start_position, 0, False, False)

    @property
    def observation_size(self) -> int:
        """The number of features, the random ones included."""
        size = 2 + (self.loss_probability > 0) + self.fully_observed * (3 + self.keys)
        return size * (1 + self.random_features)

    def move(self, state: State, action: Any, unlucky: Any) -> State:
        """The state after `action`; `unlucky` says whether the start cell would take the keys."""
        position = state.position + 2 * action - 1
        position = position + (position < 0) - (position == self.length)
        held = state.held + ((position == self.key_position) & (state.held < self.keys))
        lost = (position == self.start_position) & (held > 0) & unlucky
        held = held - held * lost
        opened = state.opened | ((position == self.chest_position) & (held == self.keys))
        return State(position, held, opened, lost)

    def observe(self, state: State, step: Any, rng: np.random.Generator) -> np.ndarray:
        """The observation, with the features on the first axis; `step` is shaped as the state."""
        rows = [state.position == self.key_position, state.position == self.chest_position]
        if self.loss_probability > 0:
            rows.append(state.just_lost)
        if self.fully_observed:
            rows += [state.position / (self.length - 1), step / self.horizon, state.opened]
            rows += [state.held > i for i in range(self.keys)]
        features = np.array(rows, dtype=np.float32)
        if self.random_features:
            return np.concatenate([features, rng.random(features.shape) < 0.5], dtype=np.float32)
        return features

    def infer(self, state: State, action: Any, next_observation: np.ndarray) -> State:
        """The hidden state after a recorded step, which even the POMDP's observations settle."""
        unlucky = self.loss_probability > 0 and next_observation[..., _LOST_COLUMN] > 0
        return self.move(state, action, unlucky)
