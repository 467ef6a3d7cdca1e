"""Moves rewards that come a fixed number of steps late to the step that earned them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rudder_gym.core.predictor import Predictor
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.data.episodes import Episode
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders, StepBatch
from rudder_gym.formula.step_rewards import LaggedFormula


@dataclass(frozen=True, eq=False)
class LagPredictor(Predictor):
    """Predicts the reward that steps so far have earned, and that the env has yet to pay.

    Attributes:
        lagged: The rewards, with their lags.
        on_time: The best formula for them without lags.
        cutoff: If not 0, the env never pays what falls due after this many steps.
    """

    lagged: LaggedFormula
    on_time: LaggedFormula
    cutoff: int

    def start(self) -> np.ndarray:
        return np.zeros(2 + self.lagged.lags.max())  # [steps taken, due in 0, 1, ... steps]

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        formula, lags, times = self.lagged.formula, self.lagged.lags, states[:, 0]
        earned = formula.earned(steps, times) * self._is_paid(times)
        after = np.zeros_like(states)
        after[:, 0], after[:, 1:-1] = times + 1, states[:, 2:]
        after[:, 1:] += earned @ (lags[:, None] == np.arange(lags.max() + 1))
        return after, after[:, 2:].sum(axis=1)

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        times = np.arange(len(episode))
        earned = self.lagged.earned(episode) * self._is_paid(times)
        due = np.bincount((times[:, None] + self.lagged.lags).ravel(), earned.ravel())
        return np.cumsum(earned.sum(axis=1) - due[: len(episode)])

    def describe(self, encoders: Encoders) -> list[str]:
        lines = zip(self.lagged.formula.lines(), self.lagged.lags, strict=True)
        moved = [f"{line}, paid {lag} steps later" for line, lag in lines if lag]
        return ["These rewards lag, and are moved to the step that earns them:", *moved]

    def to_state(self) -> dict[str, Any]:
        formulas = [self.lagged.to_state(), self.on_time.to_state()]
        return {"formulas": formulas, "cutoff": self.cutoff}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> LagPredictor:
        """The inverse of `to_state`."""
        lagged, on_time = map(LaggedFormula.from_state, state["formulas"])
        return cls(lagged, on_time, state["cutoff"])

    def _is_paid(self, times: np.ndarray) -> np.ndarray:
        return times[:, None] + self.lagged.lags < (self.cutoff or np.inf)


class LagFit(PredictorFit):
    """A `LagPredictor` with its encoders."""

    predictor: LagPredictor

    def gain(self, episode: Episode) -> float:
        """(E0 - E1) / (E0 + E1), for the early rewards' squared errors without and with lags."""
        encoded = self.encode(episode)
        with_lags, without = (
            ((formula.expected(encoded)[0] - encoded.rewards)[:-1] ** 2).sum()
            for formula in (self.predictor.lagged, self.predictor.on_time)
        )
        return float((without - with_lags) / max(without + with_lags, 1e-300))

    def extent(self, episodes: Sequence[Episode]) -> tuple[float, float]:
        """The share of the absolute reward that is paid late, and its mean lag in steps."""
        lagged = self.predictor.lagged
        earned = np.concatenate([lagged.earned(self.encode(episode)) for episode in episodes])
        lags = np.unique(lagged.lags)
        sizes = np.abs(earned @ (lagged.lags[:, None] == lags)).sum(axis=0)
        late = sizes[lags > 0].sum()
        return float(late / sizes.sum()), float(sizes @ lags / late)
