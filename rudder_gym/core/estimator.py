"""The base of models that can be saved: common options, one `Fitted` result, and files."""

from __future__ import annotations

import warnings
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, TypeVar

import gymnasium as gym
import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.archive import write_file
from rudder_gym._util.arguments import as_seed, require_function
from rudder_gym._util.files import FilePath
from rudder_gym.core.fitted import PASS_THROUGH, Fitted
from rudder_gym.core.model import ReturnModel, Tracker, Traits, is_quiet_fit
from rudder_gym.core.registry import (
    constructor_arguments,
    model_class,
    model_names,
    registered_name,
)
from rudder_gym.core.rewards import settle
from rudder_gym.core.trackers import BatchedTracker
from rudder_gym.data.episodes import Episode, Episodes, all_equal
from rudder_gym.data.matching import matched, matched_episodes
from rudder_gym.data.schema import Schema, schema_of
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders
from rudder_gym.encoding.entries import select_entries
from rudder_gym.encoding.features import Encoder, FeatureFunction, count_features

_HASHED_VALUES = 512
"""A fingerprint reads at most this many values of an observation entry, evenly spaced."""
_Model = TypeVar("_Model", bound="Estimator")


class Estimator(ReturnModel):
    """A model that reads observations through features, and can be saved once it is registered.

    As in scikit-learn, a subclass keeps each constructor argument as an attribute of that name.

    Args:
        keys: The observation entries to use, as dotted paths such as "inventory.log". By default
            all of them, but pooled pictures only if there is nothing else.
        features: A function from one observation to a vector, instead of `keys`.
        seed: Seeds the fit. None draws a new seed.
        device: The torch device to train on. Predictions are made on the CPU.

    Attributes:
        return_range: The lowest and highest return the model learned from, or None.
        schema: How its table was read, if it was fitted on one. Later tables are matched to it.
        screens_features: Whether long vectors are cut to the numbers that best predict returns.
    """

    name: ClassVar[str]
    screens_features = False
    _complexity: ClassVar[float] = Traits.complexity

    def __init__(
        self,
        *,
        keys: Sequence[str] | None = None,
        features: FeatureFunction | None = None,
        seed: int | None = 0,
        device: str = "cpu",
    ) -> None:
        from rudder_gym._util.torch_state import require_device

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
        self.schema: Schema | None = None
        self._fitted: Fitted = PASS_THROUGH
        self._fingerprints = np.zeros(0, np.uint64)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(fitted on {self.episodes_fitted} episodes, say {self.say:.2f})"
        )

    @abstractmethod
    def _fit(self, episodes: Episodes) -> Fitted:
        """The fit, or `PASS_THROUGH` if there is nothing to learn. Torch is seeded for it."""

    @abstractmethod
    def _load_fit(self, state: dict[str, Any]) -> Fitted:
        """The inverse of the fit's `to_state`."""

    @property
    def has_credit(self) -> bool:
        return self._fitted.has_credit

    def fit(self: _Model, episodes: Episodes) -> _Model:
        """Learn from `episodes`, forgetting any earlier fit, and return the model itself."""
        from rudder_gym._util.torch_state import isolated_torch

        if not isinstance(episodes, Episodes):
            needed = "fit needs Episodes([episode, ...], observation_space, action_space)"
            if not episodes:
                raise ValueError(f"{needed}, got no episodes")
            raise TypeError(f"{needed}, got {type(episodes).__name__}")
        self._check_supported(episodes.observation_space, episodes.action_space)
        with isolated_torch(self.seed):
            self._set_fit(self._fit(episodes), episodes)
        if not (self.episodes_fitted or is_quiet_fit.get()):
            returns = episodes.returns
            equal = f"all {len(returns)} returns are equal ({returns[0]:g})"
            warnings.warn(
                f"{equal if all_equal(returns) else 'the best episodes share no event'}, so there "
                "is nothing to learn; the model passes rewards through",
                stacklevel=2,
            )
        return self

    def tracker(self) -> Tracker:
        """Start following a new episode. A later `fit` does not affect it."""
        return BatchedTracker(self._fitted.trackers)

    def predict(self, episode: Episode) -> np.ndarray:
        """The credit given up to and including each step, shape (T,), in reward units."""
        episode = self._matched_one(episode)
        return _without_new_actions(self._fitted.predict(episode), episode)

    def redistribute(self, episode: Episode) -> np.ndarray:
        """The rewards a frozen wrapper would pay, shape (T,). They sum to the episode's return."""
        return super().redistribute(self._matched_one(episode))

    def describe(self) -> str:
        """What the model found, in the names of the observation's and the action's entries."""
        if not self.episodes_fitted:
            return f"{type(self).__name__} knows nothing yet, and passes rewards through."
        return "\n".join([repr(self), *self._fitted.describe()])

    def traits(self, observation_space: gym.Space, action_space: gym.Space) -> Traits:
        def width(episode: Episode) -> int:
            seen = observation_space, episode.observations, self.keys, self.features
            chosen = action_space, episode.actions
            return count_features("observation", *seen) + count_features("action", *chosen)

        entries = None
        if self.features is None:
            selected = select_entries(observation_space, "observation", self.keys)
            entries = frozenset(entry.path for entry in selected)
        return Traits(entries, count_features=width, complexity=self._complexity)

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Raise a ValueError if a space is unsupported or lacks an entry that the model uses."""
        if self.episodes_fitted:
            self._fitted.check_spaces(observation_space, action_space)
        else:
            self._check_supported(observation_space, action_space)

    def save(self, path: FilePath) -> None:
        """Write the model, with its say, to one file that `load_model` reads."""
        write_file(path, "model", self.to_state())

    def to_state(self) -> dict[str, Any]:
        """The model as plain values and arrays. A feature function is noted, not stored.

        Raises:
            TypeError: The state could not be loaded again.
        """
        if (name := registered_name(type(self))) is None:
            raise TypeError(
                f"{type(self).__name__} cannot be saved: files hold no code, so the class needs a "
                'name to be loaded by. Decorate it with @rudder_gym.register("a name")'
            )
        state = {
            "name": name,
            "settings": self._settings(),
            "needs_features": self.features is not None,
            "say": self.say,
        }
        if self.episodes_fitted:
            seen = {"episodes": self.episodes_fitted, "return_range": self.return_range}
            state["fingerprints"] = self._fingerprints
            state["schema"] = self.schema and self.schema.to_state()
            state["fit"] = seen | self._fitted.to_state()
        return state

    @classmethod
    def from_state(
        cls: type[_Model], state: dict[str, Any], features: FeatureFunction | None = None
    ) -> _Model:
        """The inverse of `to_state`."""
        given: dict[str, Any] = (
            {"features": features} if "features" in constructor_arguments(cls) else {}
        )
        model = cls(**state["settings"], **given)
        if state["needs_features"] != (model.features is not None):
            raise ValueError(
                "the model was made with a feature function, and files hold no code: "
                "pass the same one as load_model(path, features=function)"
                if model.features is None
                else "the model was made without a feature function, but one was passed"
            )
        model.say = float(state["say"])
        if "fit" in state:
            model.episodes_fitted = state["fit"]["episodes"]
            model.return_range = tuple(state["fit"]["return_range"])
            model._fingerprints = state["fingerprints"]
            model.schema = state["schema"] and Schema.from_state(state["schema"])
            model._fitted = model._load_fit(state["fit"])
        return model

    def encoded(self, episodes: Episodes) -> list[EncodedEpisode]:
        """`episodes` as the scaled vectors that a fit on them would read."""
        return self._fit_encoders(episodes).encode(episodes)

    def _set_fit(self, fitted: Fitted, episodes: Episodes) -> None:
        self._fitted, self.say, returns = fitted, fitted.initial_say, episodes.returns
        self._fingerprints, self.schema = _fingerprints(episodes), None
        self.episodes_fitted, self.return_range = 0, None
        if fitted is not PASS_THROUGH:
            self.episodes_fitted, self.schema = len(returns), schema_of(episodes[0])
            self.return_range = float(returns.min()), float(returns.max())

    def _needs_refit(self, episodes: Episodes) -> np.ndarray:
        if not self.episodes_fitted:
            return np.ones(len(episodes), bool)
        known = self._fingerprints  # older files have only their lower halves
        return np.isin(_fingerprints(episodes).astype(known.dtype), known)

    def _redistribute_all(self, episodes: list[Episode]) -> list[np.ndarray]:
        if type(self).redistribute is not Estimator.redistribute:
            return super()._redistribute_all(episodes)
        curves = zip(predict_all(self, episodes), episodes, strict=True)
        return [settle(curve, episode.rewards, self.say) for curve, episode in curves]

    def _matched(self, episodes: Episodes) -> Episodes:
        return matched_episodes(episodes, self.schema) if self.schema else episodes

    def _matched_one(self, episode: Episode) -> Episode:
        return matched([episode], self.schema)[0] if self.schema else episode

    def _settings(self) -> dict[str, Any]:
        """The constructor arguments that a file stores: all but `features` and `device`."""
        cls = type(self)
        names = [name for name in constructor_arguments(cls) if name not in ("features", "device")]
        try:
            settings = {name: getattr(self, name) for name in names}
            cls(**settings)
        except (AttributeError, TypeError) as error:
            raise TypeError(
                f"{cls.__name__} cannot be saved: it must keep each of its arguments {names} as an "
                f"attribute of that name, and accept them again ({error})"
            ) from error
        return settings

    def _check_supported(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Raise a ValueError if no fit could read these spaces."""
        self.traits(observation_space, action_space)
        select_entries(action_space, "action")

    def _fit_encoders(self, episodes: Episodes) -> Encoders:
        observations, actions = [e.observations for e in episodes], [e.actions for e in episodes]
        space, returns = episodes.observation_space, episodes.returns
        act = Encoder.fit("action", episodes.action_space, actions, returns=returns)
        choice = self.keys, self.features, returns, self.screens_features, map(act, actions)
        return Encoders(Encoder.fit("observation", space, observations, *choice), act)


def fit_of(model: ReturnModel) -> Fitted | None:
    """What `model` has learned, or None if it is no `Estimator`."""
    return model._fitted if isinstance(model, Estimator) else None


def predict_all(model: ReturnModel, episodes: Sequence[Episode]) -> list[np.ndarray]:
    """`model.predict` for each of `episodes`, batched unless a subclass overrides that method."""
    if isinstance(model, Estimator) and type(model).predict is Estimator.predict:
        read = matched(episodes, model.schema) if model.schema else episodes
        return list(map(_without_new_actions, model._fitted.predict_all(read), read))
    return list(map(model.predict, episodes))


def model_from_state(state: dict[str, Any], features: FeatureFunction | None = None) -> Estimator:
    """The inverse of any registered estimator's `to_state`."""
    if (name := state["name"]) not in model_names():
        raise ValueError(
            f"no model is registered as {name!r}. Import the module that defines it first"
        )
    if not issubclass(cls := model_class(name), Estimator):
        raise ValueError(f"{name!r} is now registered for {cls.__name__}, which has no files")
    return cls.from_state(state, features)


def require_estimator(model: Any) -> Estimator:
    """`model`, if it is of a kind that can be stored inside another file."""
    if not isinstance(model, Estimator):
        raise TypeError(
            f"files hold no code, so {model!r} cannot be saved: only built-in models and "
            "registered subclasses of FeatureModel can"
        )
    return model


def _without_new_actions(predictions: np.ndarray, episode: Episode) -> np.ndarray:
    """`predictions` in which a step whose action the model never saw has only its own reward."""
    if (is_new := episode.extras.get("is_new")) is None:
        return predictions
    return np.cumsum(np.where(is_new, episode.rewards, np.diff(predictions, prepend=0.0)))


def _fingerprints(episodes: Episodes) -> np.ndarray:
    """(N,) checksums: 32 bits of each episode's observations, and 32 of its actions and rewards."""

    def checksum(arrays: Iterable[np.ndarray]) -> int:
        return zlib.crc32(np.concatenate([[], *arrays], dtype=np.float32).tobytes())

    def fingerprint(episode: Episode) -> int:
        seen = (v for _, v in trees.leaves(episode.observations) if v.dtype.kind in "biuf")
        paid = (np.ravel(v) for _, v in trees.leaves((episode.actions, episode.rewards)))
        return checksum(v.flat[:: 1 + v.size // _HASHED_VALUES] for v in seen) << 32 | checksum(
            paid
        )

    return np.array(list(map(fingerprint, episodes)), np.uint64)
