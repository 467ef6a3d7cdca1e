"""What the built-in models share: their options, their files, and episodes as scaled matrices."""

from __future__ import annotations

import warnings
import zlib
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import gymnasium as gym
import numpy as np

from rudder_gym import trees
from rudder_gym.arguments import as_seed, require_function
from rudder_gym.entries import select_entries
from rudder_gym.episodes import Episode, Episodes, all_equal
from rudder_gym.features import Encoder, FeatureFunction, count_features
from rudder_gym.models.base import Needs, ReturnModel, Tracker
from rudder_gym.models.fit import Fit
from rudder_gym.models.predictor import EncodedEpisode, Encoders, Predictor, in_chunks
from rudder_gym.models.storage import FilePath, write_file
from rudder_gym.models.trackers import BuiltInTracker

Model = TypeVar("Model", bound="BuiltInModel")


class BuiltInModel(ReturnModel):
    """A model that reads observations through features, and can be saved.

    Args:
        keys: The observation entries to use, as dotted paths such as "inventory.log". By default
            all of them, but pooled pictures only if there is nothing else.
        features: A function from one observation to a vector, instead of `keys`.
        seed: Seeds the fit. None draws a new seed.
        device: The torch device to train on. Predictions are made on the CPU.

    Attributes:
        return_range: The lowest and highest return the model learned from, or None.
    """

    name: ClassVar[str]
    shortens = False  # whether it reads only the most telling numbers of long vectors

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
        self._fitted: Any = None
        self._fingerprints = np.zeros(0, np.uint32)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(fitted on {self.episodes_fitted} episodes, say {self.say:.2f})"
        )

    @abstractmethod
    def _fit(self, episodes: Episodes) -> tuple[Any, float]:
        """An object with the methods of `Fit`, and its say. Torch is seeded, with gradients on."""

    def _fit_equal_returns(self, episodes: Episodes) -> tuple[Any, float]:
        """The same where all returns are equal. From either, None means that nothing was found."""
        return None, 0.0

    @abstractmethod
    def _load_fit(self, state: dict[str, Any]) -> Any:
        """The inverse of the fit's `to_state`."""

    def _settings(self) -> dict[str, Any]:
        """The subclass's own constructor arguments, as JSON values."""
        return {}

    @property
    def has_credit(self) -> bool:
        return self._fitted is not None

    def needs(self, observation_space: gym.Space) -> Needs:
        if self.features is not None:
            return Needs()
        entries = select_entries(observation_space, "observation", self.keys)
        return Needs(frozenset(entry.path for entry in entries))

    def fit(self: Model, episodes: Episodes) -> Model:
        """Learn from `episodes`, forgetting any earlier fit, and return the model itself."""
        from rudder_gym.models.torch_state import isolated_torch

        if not isinstance(episodes, Episodes):
            needed = "fit needs Episodes([episode, ...], observation_space, action_space)"
            if not episodes:
                raise ValueError(f"{needed}, got no episodes")
            raise TypeError(f"{needed}, got {type(episodes).__name__}")
        self._check_supported(episodes.observation_space, episodes.action_space)
        returns = episodes.returns
        with isolated_torch(self.seed):
            fit = self._fit_equal_returns if all_equal(returns) else self._fit
            self._adopt(*fit(episodes), episodes)
        if self._fitted is None:
            equal = f"all {len(returns)} returns are equal ({returns[0]:g})"
            warnings.warn(
                f"{equal if all_equal(returns) else 'the best episodes share no event'}, so there "
                "is nothing to learn; the model passes rewards through",
                stacklevel=2,
            )
        return self

    def _adopt(self, fitted: Any, say: float, episodes: Episodes) -> None:
        self._fitted, self.say, returns = fitted, say, episodes.returns
        self._fingerprints = _fingerprints(episodes)
        self.episodes_fitted = 0 if fitted is None else len(returns)
        self.return_range = None if fitted is None else (float(returns.min()), float(returns.max()))

    def has_seen(self, episodes: Episodes) -> np.ndarray:
        return np.isin(_fingerprints(episodes), self._fingerprints) | (self._fitted is None)

    def tracker(self) -> Tracker:
        """Start following a new episode. A later `fit` does not affect it."""
        return BuiltInTracker(self._fitted.trackers) if self._fitted else BuiltInTracker()

    def predict(self, episode: Episode) -> np.ndarray:
        """The credit given up to and including each step, shape (T,), in reward units."""
        return self._fitted.predict(episode) if self._fitted else np.cumsum(episode.rewards)

    def describe(self) -> str:
        """What the model found, in the names of the observation's and the action's entries."""
        if not self._fitted:
            return f"{type(self).__name__} knows nothing yet, and passes rewards through."
        return "\n".join([repr(self), *self._fitted.describe()])

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Raise a ValueError if a space is unsupported or lacks an entry that the model uses."""
        if self._fitted:
            self._fitted.check_spaces(observation_space, action_space)
        else:
            self._check_supported(observation_space, action_space)

    def count_features(
        self, episode: Episode, observation_space: gym.Space, action_space: gym.Space
    ) -> int:
        seen = episode.observations
        width = count_features("observation", observation_space, seen, self.keys, self.features)
        return width + count_features("action", action_space, episode.actions)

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
            seen = {"episodes": self.episodes_fitted, "return_range": self.return_range}
            state["fingerprints"] = self._fingerprints
            state["fit"] = seen | self._fitted.to_state()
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
            model._fingerprints = state.get("fingerprints", model._fingerprints)
            model._fitted = model._load_fit(fit)
        return model

    def _check_supported(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        if self.features is None:
            select_entries(observation_space, "observation", self.keys)
        select_entries(action_space, "action")

    def encoded(self, episodes: Episodes) -> list[EncodedEpisode]:
        """`episodes` as the scaled vectors that a fit on them would read."""
        return self._fit_encoders(episodes).encode(episodes)

    def _fit_encoders(self, episodes: Episodes) -> Encoders:
        observations, actions = [e.observations for e in episodes], [e.actions for e in episodes]
        space, returns = episodes.observation_space, episodes.returns
        act = Encoder.fit("action", episodes.action_space, actions, returns=returns)
        choice = self.keys, self.features, returns, self.shortens, map(act, actions)
        return Encoders(Encoder.fit("observation", space, observations, *choice), act)


def _fingerprints(episodes: Episodes) -> np.ndarray:
    """(N,) a checksum of each episode's actions and rewards. A false match only costs a refit."""

    def checksum(episode: Episode) -> int:
        leaves = (values for _, values in trees.leaves((episode.actions, episode.rewards)))
        return zlib.crc32(np.concatenate([np.ravel(v) for v in leaves], dtype=np.float32).tobytes())

    return np.array(list(map(checksum, episodes)), np.uint32)


class FeatureModel(BuiltInModel):
    """A built-in model that is one `Predictor`, trained on encoded episodes."""

    @abstractmethod
    def _train(self, episodes: list[EncodedEpisode], encoders: Encoders) -> Predictor:
        """Fit on episodes whose returns differ."""

    @abstractmethod
    def _load_predictor(self, state: dict[str, Any]) -> Predictor:
        """The inverse of the predictor's `to_state`."""

    def _fit(self, episodes: Episodes) -> tuple[Fit, float]:
        encoders = self._fit_encoders(episodes)
        encoded = encoders.encode(episodes)
        fit = Fit.of(encoders, self._train(encoded, encoders), encoded)
        return fit.with_summary(encoded), 1.0

    def predict_all(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        if not self._fitted:
            return super().predict_all(episodes)
        parts = in_chunks(episodes, self._fitted.encoders.observation.width)
        return [curve for part in parts for curve in self._fitted.predict_all(part)]

    def _load_fit(self, state: dict[str, Any]) -> Fit:
        return Fit.from_state(state, self.features, self._load_predictor)

    def _require_fit(self) -> Fit:
        if self._fitted is None:
            raise ValueError("the model knows nothing yet: fit it on episodes whose returns differ")
        return self._fitted

    def _predictor(self) -> Any:
        return self._require_fit().predictor

    def _encode(self, episode: Episode) -> EncodedEpisode:
        return self._require_fit().encode(episode)
