"""The contract of a return-decomposition model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from rudder_gym.episodes import Episode, Episodes
from rudder_gym.models.rewards import settle
from rudder_gym.models.storage import FilePath
from rudder_gym.trees import Path, Tree


class Tracker(Protocol):
    """Follows one running episode. A prediction is cumulative credit, in reward units."""

    def step(
        self, observation: Tree, action: Tree, reward: float = 0.0, next_observation: Tree = None
    ) -> float:
        """Advance by one step and return the credit given up to and including it."""

    def peek(self, observation: Tree, action: Tree) -> float:
        """Return what `step` would, without advancing."""


class Needs(NamedTuple):
    """What a model reads of observations.

    Attributes:
        encoded: The entries that it reads, with pictures pooled. None if it may read anything.
        frames: The pictures in which it counts events.
    """

    encoded: frozenset[Path] | None = None
    frames: frozenset[Path] = frozenset()

    def plus(self, other: Needs) -> Needs:
        """What two models read together."""
        if self.encoded is None or other.encoded is None:
            return Needs(None, self.frames | other.frames)
        return Needs(self.encoded | other.encoded, self.frames | other.frames)


class Region(NamedTuple):
    """A part of a picture that earned credit on one step.

    Attributes:
        path: The picture's place in the observation.
        mask: (height, width) booleans.
        credit: In reward units.
        event: What happened there, in words.
    """

    path: Path
    mask: np.ndarray
    credit: float
    event: str


class Inapplicable(ValueError):
    """A space or an episode lacks what a model reads. A caller may do without that model."""


class ReturnModel(ABC):
    """A model of which steps earned an episode's return. Subclasses write `fit` and `tracker`.

    Attributes:
        say: From 0 to 1, the model's share in each reward; the env's own reward has the rest.
        episodes_fitted: How many episodes the model learned from: 0 if it knows nothing yet,
            None if it does not keep count.
        imitates: Whether it learns from what successes share, and not from how returns differ.
    """

    imitates: bool = False
    say: float = 1.0
    episodes_fitted: int | None = None

    @property
    def has_credit(self) -> bool:
        """False if the model knows that its predictions are just the rewards paid so far."""
        return True

    @property
    def is_exact(self) -> bool:
        """Whether the model knows that it explains returns wholly, and step by step."""
        return False

    @property
    def finds_rewards_on_time(self) -> bool:
        """Whether the model has found that a reward is earned by the step that pays it."""
        return False

    @property
    def can_imitate(self) -> bool:
        """Whether the model, or a part of it, learns from successes alone."""
        return self.imitates

    def imitate(self, episodes: Episodes) -> ReturnModel:
        """Like `fit`, with that part alone and no test of it."""
        return self.fit(episodes)

    @abstractmethod
    def fit(self, episodes: Episodes) -> ReturnModel:
        """Learn from `episodes`, and return the model itself."""

    @abstractmethod
    def tracker(self) -> Tracker:
        """Start following a new episode."""

    def predict(self, episode: Episode) -> np.ndarray:
        """The credit given up to and including each step, shape (T,), in reward units."""
        tracker = self.tracker()
        return np.array([tracker.step(*step) for step in episode.steps()], dtype=np.float64)

    def predict_all(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        """`predict` for each of `episodes`."""
        return list(map(self.predict, episodes))

    def redistribute(self, episode: Episode) -> np.ndarray:
        """The rewards a frozen wrapper would pay, shape (T,). They sum to the episode's return."""
        return settle(self.predict(episode), episode.rewards, self.say)

    def relabel(self, episodes: Episodes) -> Episodes:
        """`episodes` with redistributed rewards. Each keeps its return.

        A model flatters the episodes that it was fitted on, so those are split into 4 folds, and
        each is relabelled by a copy that is fitted on the other three. An unfitted model does
        that with all of them. The model itself is not changed.
        """
        from rudder_gym.models.relabelling import relabel  # which imports this module

        return relabel(self, episodes)

    def has_seen(self, episodes: Episodes) -> np.ndarray:
        """(N,) which of `episodes` need a refit to be relabelled. By default all of them."""
        return np.ones(len(episodes), bool)

    def describe(self) -> str:
        """What the model found, for people to read."""
        return repr(self)

    def regions(self, episode: Episode, step: int) -> list[Region]:
        """The parts of pictures that earned credit on `step`, if the model can tell."""
        return []

    def needs(self, observation_space: gym.Space) -> Needs:
        """What a learner must remember of observations. By default, all of them as they are."""
        return Needs()

    def can_read(self, episodes: Episodes) -> np.ndarray:
        """(N,) whether each of `episodes` holds what the model learns from."""
        return np.ones(len(episodes), bool)

    def lag_gain(self, episode: Episode) -> float:
        """From -1 to 1: how much the lags that the model knows explain of `episode`'s rewards."""
        return 0.0

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:  # noqa: B027
        """Raise a ValueError if the model cannot work with an env that has these spaces."""

    def count_features(
        self, episode: Episode, observation_space: gym.Space, action_space: gym.Space
    ) -> int:
        """How many numbers a fit makes of each step, or 0 if that is not known.

        Raises:
            ValueError: The model could not read `episode`.
        """
        return 0

    def save(self, path: FilePath) -> None:
        """Write the model to one file that `load_model` reads. The built-in models can."""
        raise NotImplementedError(f"{type(self).__name__} does not implement save")


class AdoptedModel(ReturnModel):
    """Gives the whole contract to a user's object that has only `fit` and `tracker`."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.say = getattr(inner, "say", 1.0)

    def fit(self, episodes: Episodes) -> AdoptedModel:
        self.inner.fit(episodes)
        return self

    def tracker(self) -> Tracker:
        return self.inner.tracker()

    def describe(self) -> str:
        return self.inner.describe() if hasattr(self.inner, "describe") else repr(self.inner)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":  # copying looks these up on an empty object
            raise AttributeError(name)
        return getattr(self.inner, name)
