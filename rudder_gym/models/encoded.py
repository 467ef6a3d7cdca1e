"""What the built-in models share: they see episodes as scaled float matrices."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import gymnasium as gym
import numpy as np

from rudder_gym.arguments import as_seed, require_function
from rudder_gym.episodes import Episode, Episodes, all_equal
from rudder_gym.features import Encoder, FeatureFunction, select_entries
from rudder_gym.models.base import ReturnModel, Tracker
from rudder_gym.models.predictor import EncodedEpisode, Fit, Predictor
from rudder_gym.models.storage import FilePath, write_file
from rudder_gym.models.trackers import FitTracker, RewardTracker

Model = TypeVar("Model", bound="FeatureModel")


class FeatureModel(ReturnModel):
    """A model that is fitted on encoded episodes.

    Args:
        keys: The observation entries to use, as dotted paths such as "inventory.log". By default
            all of them, but no pictures unless there is nothing else.
        features: A function from one observation to a vector, instead of `keys`.
        seed: Seeds the fit. None draws a new seed.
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
        seed: int | None = 0,
        device: str = "cpu",
    ) -> None:
        from rudder_gym.models.torch_state import require_device

        require_device(device)
        if features is not None:
            require_function("features", features)
        if keys is not None and features is not None:
            raise ValueError("pass keys or features, not both")
        self.keys = [keys] if isinstance(keys, str) else None if keys is None else list(keys)
        self.features = features
        self.seed = as_seed(seed)
        self.device = device
        self.say = 0.0
        self.episodes_fitted = 0
        self.return_range: tuple[float, float] | None = None
        self._fitted: Fit | None = None

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(fitted on {self.episodes_fitted} episodes, say {self.say:.2f})"
        )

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
            needed = "fit needs Episodes([episode, ...], observation_space, action_space)"
            if not episodes:
                raise ValueError(f"{needed}, got no episodes")
            raise TypeError(f"{needed}, got {type(episodes).__name__}")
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
            predictor = self._train([EncodedEpisode.of(e, *encoders) for e in episodes])
        self._fitted, self.say, self.episodes_fitted = Fit(*encoders, predictor), 1.0, len(returns)
        self.return_range = (float(returns.min()), float(returns.max()))
        return self

    def tracker(self) -> Tracker:
        """Start following a new episode. A later `fit` does not affect it."""
        return FitTracker(self._fitted) if self._fitted else RewardTracker()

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
        fit = self._require_fit()
        return EncodedEpisode.of(episode, fit.observation, fit.action)
