"""The base class for writing a model: train one predictor on scaled matrices."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

from rudder_gym.core.estimator import Estimator
from rudder_gym.core.fitted import PASS_THROUGH, Fitted
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.data.episodes import Episodes, all_equal
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders


class FeatureModel(Estimator):
    """A model that trains one `Predictor` on encoded episodes. Subclasses write `train`.

    The base class encodes any observation and action space, batches running episodes, and bounds
    the predictions. To be saved, a subclass is registered with `register`, sets `predictor_class`,
    and keeps each constructor argument as an attribute of that name.

    It takes `keys`, `features`, `seed` and `device`, as every built-in model does.

    Attributes:
        predictor_class: The class of what `train` returns.
    """

    predictor_class: ClassVar[type[Predictor]]

    @abstractmethod
    def train(self, episodes: list[EncodedEpisode], encoders: Encoders) -> Predictor:
        """Fit on `episodes`, whose returns differ. Torch is seeded, with gradients on.

        Args:
            episodes: Observations and actions as matrices, with the env's own rewards.
            encoders: `encoders.observation.names` and `encoders.action.names` name the columns.
        """

    def load_predictor(self, state: dict[str, Any]) -> Predictor:
        """The inverse of the predictor's `to_state`. Override it if there are several classes."""
        return self.predictor_class.from_state(state)

    def to_state(self) -> dict[str, Any]:
        state = super().to_state()
        if isinstance(self._fitted, PredictorFit):
            self._require_loadable(self._fitted.predictor)
        return state

    def _fit(self, episodes: Episodes) -> Fitted:
        if all_equal(episodes.returns):
            return PASS_THROUGH
        encoders = self._fit_encoders(episodes)
        encoded = encoders.encode(episodes)
        predictor = self.train(encoded, encoders)
        if not isinstance(predictor, Predictor):
            raise TypeError(f"{type(self).__name__}.train returned {predictor!r}, not a Predictor")
        return self._as_fit(encoders, predictor, encoded)

    def _as_fit(
        self, encoders: Encoders, predictor: Predictor, episodes: list[EncodedEpisode]
    ) -> PredictorFit:
        fit = PredictorFit.of(encoders, predictor, episodes)
        return replace(fit, summary=self._summary(fit, episodes))

    def _summary(self, fit: PredictorFit, episodes: list[EncodedEpisode]) -> Iterable[str]:
        """Lines for `describe`, in place of the predictor's own."""
        return ()

    def _load_fit(self, state: dict[str, Any]) -> Fitted:
        return PredictorFit.from_state(state, self.features, self.load_predictor)

    def _require_fit(self) -> PredictorFit:
        if not isinstance(self._fitted, PredictorFit):
            raise ValueError("the model knows nothing yet: fit it on episodes whose returns differ")
        return self._fitted

    def _require_loadable(self, predictor: Predictor) -> None:
        refusal = f"{type(self).__name__} cannot be saved: its {type(predictor).__name__}"
        try:
            loaded = self.load_predictor(predictor.to_state())
        except (AttributeError, LookupError, TypeError) as error:
            raise TypeError(
                f"{refusal} could not be loaded again ({error!r}). Set the model's "
                "predictor_class, and if need be write the predictor's to_state and from_state"
            ) from error
        if type(loaded) is not type(predictor):
            raise TypeError(f"{refusal} would load as a {type(loaded).__name__}")
