"""What a `FeatureModel` trains: a recurrent function from encoded steps to predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode, Encoders, StepBatch


class Predictor(ABC):
    """Predicts the return step by step. Subclasses write `start` and `advance`.

    It must not change once trained: what it remembers of an episode is in the state.

    Attributes:
        reads_next_observation: Set it to False to save the work of encoding the next observation.
            `advance` then gets the current one in its place.
        reads_actions: Set it to False to save the work of encoding actions.
    """

    reads_actions: ClassVar[bool] = True
    reads_next_observation: ClassVar[bool] = True

    @abstractmethod
    def start(self) -> np.ndarray:
        """The state before an episode's first step: float64, shape (S,)."""

    @abstractmethod
    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        """Take one step in each of B episodes, leaving `states` (B, S) unchanged.

        Returns the new states (B, S), and the credit so far (B,) in reward units.
        """

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        """The predictions for a whole episode, shape (T,). Override it with a faster one."""
        states, steps, predictions = self.start()[None], episode.steps(), np.zeros(len(episode))
        for t in range(len(episode)):
            states, predictions[t : t + 1] = self.advance(states, steps.rows(slice(t, t + 1)))
        return predictions

    def predict_all(self, episodes: Sequence[EncodedEpisode]) -> list[np.ndarray]:
        """`predict` for each of `episodes`."""
        return list(map(self.predict, episodes))

    def describe(self, encoders: Encoders) -> list[str]:
        """What the fit found, as lines of text."""
        return []

    def to_state(self) -> dict[str, Any]:
        """The predictor as arrays, JSON values, lists and dicts. By default its attributes."""
        state = dict(vars(self))
        for name, value in state.items():
            if not _survives_saving(value):
                raise TypeError(
                    f"a file cannot hold {type(self).__name__}.{name} = {value!r}. Use arrays, "
                    "numbers, text, lists and dicts by text, or write to_state and from_state"
                )
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Predictor:
        """The inverse of `to_state`. By default the attributes are the constructor's arguments."""
        return cls(**state)


def _survives_saving(value: Any) -> bool:
    """Whether `value` is loaded as it was. JSON would turn tuples to lists, and keys to text."""
    if type(value) is dict:
        return all(isinstance(key, str) and _survives_saving(each) for key, each in value.items())
    if type(value) is list:
        return all(map(_survives_saving, value))
    return isinstance(value, np.ndarray | np.generic | str | int | float | None)
