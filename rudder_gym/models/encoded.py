"""What the built-in models share: they see episodes as scaled float matrices."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import gymnasium as gym
import numpy as np

from rudder_gym import trees
from rudder_gym.episodes import Episode, Episodes
from rudder_gym.features import Encoder, FeatureFunction, select_entries
from rudder_gym.models.base import ReturnModel, Tracker
from rudder_gym.models.storage import FilePath, write_file
from rudder_gym.trees import Tree

Model = TypeVar("Model", bound="FeatureModel")


@dataclass(frozen=True, eq=False)
class EncodedEpisode:
    """An episode as float32 `observations` (T+1, D) and `actions` (T, A), and `rewards` (T,)."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    truncated: bool = False

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def total_reward(self) -> float:
        """The undiscounted return."""
        return float(self.rewards.sum())


class Predictor(ABC):
    """The result of a fit. It never changes, so a running episode keeps its version."""

    @abstractmethod
    def start(self) -> np.ndarray:
        """The state before an episode's first step: float64, shape (S,)."""

    @abstractmethod
    def advance(
        self, states: np.ndarray, observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take one step in each of B episodes, leaving the arguments unchanged.

        The shapes are (B, S), (B, D), (B, A) and (B,). Returns the new states (B, S) and the
        predictions (B,), in reward units.
        """

    @abstractmethod
    def to_state(self) -> dict[str, Any]:
        """The predictor as plain values and arrays."""

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        """The predictions for a whole episode, shape (T,)."""
        states, predictions = self.start()[None], np.empty(len(episode))
        for t in range(len(episode)):
            now = slice(t, t + 1)
            states, predictions[now] = self.advance(
                states, episode.observations[now], episode.actions[now], episode.rewards[now]
            )
        return predictions


@dataclass(frozen=True, eq=False)
class Fit:
    """A predictor with the encoders whose vectors it was fitted on."""

    observation: Encoder
    action: Encoder
    predictor: Predictor


class FeatureModel(ReturnModel):
    """A model that is fitted on encoded episodes.

    Args:
        keys: The observation entries to use, as dotted paths such as "inventory.log". By default
            all of them, but no pictures unless there is nothing else.
        features: A function from one observation to a vector, instead of `keys`.
        seed: Seeds the fit.
        device: The torch device to train on. Predictions are made on the CPU.

    Attributes:
        return_range: The lowest and highest return the model learned from, or None.
    """

    name: ClassVar[str]

    def __init__(
        self,
        *,
        keys: Sequence[str] | None = None,
        features: FeatureFunction | None = None,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        if keys is not None and features is not None:
            raise ValueError("pass keys or features, not both")
        self.keys = [keys] if isinstance(keys, str) else None if keys is None else list(keys)
        self.features = features
        self.seed = seed
        self.device = device
        self.say = 0.0
        self.episodes_fitted = 0
        self.return_range: tuple[float, float] | None = None
        self._fitted: Fit | None = None

    @abstractmethod
    def _train(self, episodes: list[EncodedEpisode]) -> Predictor:
        """Fit on episodes whose returns differ. Torch is seeded, with gradients on."""

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The subclass's own constructor arguments, as JSON values."""

    @abstractmethod
    def _load_predictor(self, state: dict[str, Any]) -> Predictor:
        """The inverse of the predictor's `to_state`."""

    def fit(self: Model, episodes: Episodes) -> Model:
        """Learn from `episodes`, forgetting any earlier fit, and return the model itself."""
        from rudder_gym.models.torch_state import isolated_torch

        if not isinstance(episodes, Episodes):
            raise (ValueError if not episodes else TypeError)(
                "fit needs Episodes([episode, ...], observation_space, action_space), got "
                + (f"a {type(episodes).__name__}" if episodes else "no episodes")
            )
        observations, actions = [e.observations for e in episodes], [e.actions for e in episodes]
        encoders = (
            Encoder.fit(
                "observation", episodes.observation_space, observations, self.keys, self.features
            ),
            Encoder.fit("action", episodes.action_space, actions),
        )
        returns = episodes.returns
        if all_equal(returns):
            warnings.warn(
                f"all {len(returns)} returns are equal ({returns[0]:g}), so there is nothing to "
                "learn; the model passes rewards through",
                stacklevel=2,
            )
            self._fitted, self.say, self.episodes_fitted, self.return_range = None, 0.0, 0, None
            return self
        with isolated_torch(self.seed):
            predictor = self._train([_encode(episode, *encoders) for episode in episodes])
        self._fitted, self.say, self.episodes_fitted = Fit(*encoders, predictor), 1.0, len(returns)
        self.return_range = (float(returns.min()), float(returns.max()))
        return self

    def tracker(self) -> Tracker:
        """Start following a new episode. A later `fit` does not affect it."""
        return _EncodedTracker(self._fitted) if self._fitted else RewardTracker()

    def predict(self, episode: Episode) -> np.ndarray:
        """The credit given up to and including each step, shape (T,), in reward units."""
        if self._fitted is None:
            return np.cumsum(episode.rewards)
        return self._fitted.predictor.predict(self._encode(episode))

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Raise a ValueError if a space is unsupported or lacks an entry that the model uses."""
        if self._fitted:
            self._fitted.observation.check(observation_space)
            self._fitted.action.check(action_space)
            return
        if self.features is None:
            select_entries(observation_space, "observation", self.keys)
        select_entries(action_space, "action")

    def save(self, path: FilePath) -> None:
        """Write the model, with its say, to one file that `load_model` reads."""
        write_file(path, "model", self.to_state())

    def to_state(self) -> dict[str, Any]:
        """The model as plain values and arrays. A feature function is noted, not stored."""
        state = {
            "name": self.name,
            "settings": {"keys": self.keys, "seed": self.seed, **self._settings()},
            "needs_features": self.features is not None,
            "say": self.say,
        }
        if self._fitted:
            state["fit"] = {
                "episodes": self.episodes_fitted,
                "return_range": self.return_range,
                "observation": self._fitted.observation.to_state(),
                "action": self._fitted.action.to_state(),
                "predictor": self._fitted.predictor.to_state(),
            }
        return state

    @classmethod
    def from_state(
        cls: type[Model], state: dict[str, Any], features: FeatureFunction | None = None
    ) -> Model:
        """The inverse of `to_state`."""
        if state["needs_features"] != (features is not None):
            raise ValueError(
                "the model was made with a feature function, and files hold no code: "
                "pass the same one as load_model(path, features=function)"
                if features is None
                else "the model was made without a feature function, but one was passed"
            )
        model = cls(**state["settings"], features=features)
        model.say = float(state["say"])
        if fit := state.get("fit"):
            model.episodes_fitted = fit["episodes"]
            model.return_range = tuple(fit["return_range"])
            model._fitted = Fit(
                Encoder.from_state(fit["observation"], features),
                Encoder.from_state(fit["action"]),
                model._load_predictor(fit["predictor"]),
            )
        return model

    def _require_fit(self) -> Fit:
        if self._fitted is None:
            raise ValueError("the model knows nothing yet: fit it on episodes whose returns differ")
        return self._fitted

    def _predictor(self) -> Any:
        return self._require_fit().predictor

    def _encode(self, episode: Episode) -> EncodedEpisode:
        return _encode(episode, self._require_fit().observation, self._require_fit().action)


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raise a ValueError that lists `choices` unless `value` is one of them."""
    if value not in list(choices):
        raise ValueError(f"unknown {name} {value!r}; choose from {list(choices)}")


def all_equal(returns: np.ndarray) -> bool:
    """Whether `returns` differ by no more than the rounding of a long sum."""
    return bool(np.ptp(returns) <= 1e-12 * np.abs(returns).max())


class RewardTracker:
    """The tracker of a model that knows nothing: credit is the reward paid so far."""

    def __init__(self) -> None:
        self._total = 0.0

    def step(
        self, observation: Tree, action: Tree, reward: float = 0.0, next_observation: Tree = None
    ) -> float:
        self._total += reward
        return self._total

    def peek(self, observation: Tree, action: Tree) -> float:
        return self._total


class _EncodedTracker:
    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self.state = fit.predictor.start()

    def step(
        self, observation: Tree, action: Tree, reward: float = 0.0, next_observation: Tree = None
    ) -> float:
        return step_trackers([self], [(observation, action, reward, next_observation)])[0]

    def peek(self, observation: Tree, action: Tree) -> float:
        return step_trackers([self], [(observation, action, 0.0, None)], peek=True)[0]


def step_trackers(
    trackers: Sequence[Tracker], steps: Sequence[tuple[Tree, Tree, float, Tree]], peek: bool = False
) -> list[float]:
    """Call `step`, or `peek`, on each tracker; those of one built-in fit go as one batch.

    `steps` has one (observation, action, reward, next_observation) for each tracker.
    """
    predictions = [0.0] * len(trackers)
    batches: dict[Fit, dict[int, _EncodedTracker]] = defaultdict(dict)
    for index, (tracker, step) in enumerate(zip(trackers, steps, strict=True)):
        if isinstance(tracker, _EncodedTracker):
            batches[tracker.fit][index] = tracker
        else:
            predictions[index] = float(tracker.peek(*step[:2]) if peek else tracker.step(*step))
    for fit, batch in batches.items():
        observations, actions, rewards, _ = zip(*(steps[index] for index in batch), strict=True)
        states, values = fit.predictor.advance(
            np.array([tracker.state for tracker in batch.values()]),
            fit.observation(trees.stack(observations)),
            fit.action(trees.stack(actions)),
            np.array(rewards, dtype=np.float64),
        )
        for (index, tracker), state, value in zip(batch.items(), states, values, strict=True):
            predictions[index] = float(value)
            if not peek:
                tracker.state = state
    return predictions


def _encode(episode: Episode, observation: Encoder, action: Encoder) -> EncodedEpisode:
    return EncodedEpisode(
        observation(episode.observations),
        action(episode.actions),
        episode.rewards,
        episode.truncated,
    )
