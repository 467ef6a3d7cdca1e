"""Chooses between the additive and the Hopfield model by their leave-one-out error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from rudder_gym.episodes import all_equal
from rudder_gym.models.additive import FourierPredictor, fit_fourier
from rudder_gym.models.encoded import FeatureModel
from rudder_gym.models.hopfield.default import MilestonePredictor, fit_default
from rudder_gym.models.predictor import EncodedEpisode, Predictor

_CLEARLY_ADDITIVE, _ENOUGH_EPISODES = 0.02, 24
"""With this little unexplained on this many episodes, the Hopfield model is not tried."""

_OUTSTANDING = 3.0
"""A last reward is late if it varies this many times as much as other steps' rewards."""

_MAX_PIECES = 1024


@dataclass(frozen=True, eq=False)
class _Choice(Predictor):
    """The chosen predictor, if any, on top of the env's own rewards if those come on time."""

    choice: str
    inner: Predictor | None
    on_time: bool
    errors: dict[str, float]

    def start(self) -> np.ndarray:
        return np.append(0.0, self.inner.start() if self.inner else [])

    def advance(
        self, states: np.ndarray, observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        paid = states[:, 0] + rewards * self.on_time
        if self.inner is None:
            return paid[:, None], paid
        inner, late = self.inner.advance(
            states[:, 1:], observations, actions, rewards * (not self.on_time)
        )
        return np.concatenate([paid[:, None], inner], axis=1), paid + late

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        late = _last_reward_only(episode) if self.on_time else episode
        return np.cumsum(episode.rewards) * self.on_time + (
            self.inner.predict(late) if self.inner else 0
        )

    def to_state(self) -> dict[str, Any]:
        return {**vars(self), "inner": self.inner and self.inner.to_state()}


class AutoModel(FeatureModel):
    """Fits the additive and the Hopfield model, and keeps the one that does better.

    Each is judged on how well it predicts an episode's return from the whole episode, with that
    episode left out. Rewards before the last step are passed on as they are, unless they are sums
    of withheld ones. Like every built-in model, it takes `keys`, `features`, `seed` and `device`.
    """

    name = "auto"

    @property
    def choice(self) -> str:
        """The model in use: "additive", "hopfield", or "none" if it knows of no late reward."""
        return self._predictor().choice if self.episodes_fitted else "none"

    @property
    def errors(self) -> dict[str, float]:
        """For each model that was tried, its leave-one-out error as a share of the variance."""
        return dict(self._predictor().errors) if self.episodes_fitted else {}

    def __repr__(self) -> str:
        errors = {name: round(error, 3) for name, error in self.errors.items()}
        return f"AutoModel(choice={self.choice!r}, errors={errors}, say={self.say:.2f})"

    def _train(self, episodes: list[EncodedEpisode]) -> Predictor:
        early = np.concatenate([episode.rewards[:-1] for episode in episodes])
        on_time = bool(early.any())
        if on_time:
            if lumps := self._fit_lumps(episodes, early):
                return _Choice("additive", lumps, False, {"additive": float(lumps.unexplained)})
            episodes = [_last_reward_only(episode) for episode in episodes]
            last = np.array([episode.total_reward for episode in episodes])
            if all_equal(last) or last.std() < _OUTSTANDING * early.std():
                return _Choice("none", None, True, {})
        additive = fit_fourier(episodes, self.seed)
        fits: dict[str, FourierPredictor | MilestonePredictor] = {"additive": additive}
        if additive.unexplained > _CLEARLY_ADDITIVE or len(episodes) < _ENOUGH_EPISODES:
            fits["hopfield"] = fit_default(episodes, self.device)
        errors = {name: float(fit.unexplained) for name, fit in fits.items()}
        return _Choice(_best(errors), fits[_best(errors)], on_time, errors)

    def _fit_lumps(
        self, episodes: Sequence[EncodedEpisode], early: np.ndarray
    ) -> FourierPredictor | None:
        """An additive fit, if each reward is best read as the sum of the steps since the last."""
        if np.count_nonzero(early) > 0.55 * len(early):
            return None
        pieces = [(e, *span) for e in episodes for span in pairwise(_payments(e))]
        pieces = pieces[:: 1 + len(pieces) // _MAX_PIECES]
        as_sums = fit_fourier([_cut(e, start, stop) for e, start, stop in pieces], self.seed)
        # If rewards are on time, a step alone tells its reward, and earlier steps add nothing.
        alone = fit_fourier([_cut(e, stop - 1, stop) for e, _, stop in pieces], self.seed)
        return as_sums if as_sums.unexplained < min(0.5, alone.unexplained / 2 - 1e-3) else None

    def _settings(self) -> dict[str, Any]:
        return {}

    def _load_predictor(self, state: dict[str, Any]) -> Predictor:
        inner: Predictor | None = None
        if state["choice"] == "additive":
            inner = FourierPredictor(**state["inner"])
        elif state["choice"] == "hopfield":
            inner = MilestonePredictor.from_state(state["inner"])
        return _Choice(**{**state, "inner": inner})


def _best(errors: dict[str, float]) -> str:
    # A near tie goes to the Hopfield model, which pays earlier.
    judged = {name: 1.2 * e + 0.01 if name == "additive" else e for name, e in errors.items()}
    return min(judged, key=judged.__getitem__)


def _last_reward_only(episode: EncodedEpisode) -> EncodedEpisode:
    return replace(episode, rewards=np.append(np.zeros(len(episode) - 1), episode.rewards[-1]))


def _payments(episode: EncodedEpisode) -> list[int]:
    return [0, *(np.flatnonzero(episode.rewards[:-1]) + 1).tolist(), len(episode)]


def _cut(episode: EncodedEpisode, start: int, stop: int) -> EncodedEpisode:
    steps = slice(start, stop)
    return EncodedEpisode(
        episode.observations[start : stop + 1], episode.actions[steps], episode.rewards[steps]
    )
