"""What only files of format version 1 need: their migration, and their auto model's predictor."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rudder_gym.models.additive import FourierPredictor
from rudder_gym.models.fit import HEADROOM, Bound
from rudder_gym.models.hopfield.default import MilestonePredictor
from rudder_gym.models.predictor import EncodedEpisode, Predictor, StepBatch

_UNCLIPPED = 1e6
"""Version 1 did not clip encoded values. This only keeps their squares finite."""


def migrate(kind: str, state: dict[str, Any]) -> dict[str, Any]:
    """The state of a version 1 file of this `kind`, as version 2 holds it."""
    if kind == "learner":
        # Version 1 kept (return, mean predicted and actual reward to go, error, naive error).
        verdicts = state["verdicts"].reshape(-1, 5)
        scores = np.column_stack([verdicts[:, 2:], np.zeros(len(verdicts))])
        model = migrate("model", state["model"])
        schedule = {"steps_to_next_fit": np.inf, "episodes_without_say": 0}
        return {**state, "model": model, "scores": scores, **schedule}
    if kind == "model" and (fit := state.get("fit")):
        # The length of the episodes was not kept, so the bound grows from the first step on.
        fit["bound"], fit["dynamics"] = (
            Bound(HEADROOM * max(map(abs, fit["return_range"])), 1),
            None,
        )
        for encoder in ("observation", "action"):
            fit[encoder]["farthest"] = _UNCLIPPED
        for predictor in (fit["predictor"], fit["predictor"].get("inner") or {}):
            predictor.pop("unexplained", None)
    return state


@dataclass(frozen=True, eq=False)
class Choice(Predictor):
    """The chosen predictor, if any, on top of the env's own rewards if those come on time."""

    choice: str
    inner: Predictor | None
    on_time: bool
    errors: dict[str, float]

    def start(self) -> np.ndarray:
        return np.append(0.0, self.inner.start() if self.inner else [])

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        paid = states[:, 0] + (steps.rewards if self.on_time else 0)
        if self.inner is None:
            return paid[:, None], paid
        if not self.on_time:
            inner, late = self.inner.advance(states[:, 1:], steps)
        else:
            inner, late = self.inner.advance(states[:, 1:], steps._replace(rewards=0 * paid))
            late = np.where(steps.terminated | steps.truncated, 0, late)
        return np.concatenate([paid[:, None], inner], axis=1), paid + late

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        if self.inner is None:
            return np.cumsum(episode.rewards)
        if not self.on_time:
            return self.inner.predict(episode)
        late = self.inner.predict(replace(episode, rewards=np.zeros(len(episode))))
        return np.cumsum(episode.rewards) + np.append(late[:-1], 0)

    def to_state(self) -> dict[str, Any]:
        return {**vars(self), "inner": self.inner and self.inner.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Choice:
        """The inverse of `to_state`."""
        inner: Predictor | None = None
        if state["choice"] == "additive":
            inner = FourierPredictor(**state["inner"])
        elif state["choice"] == "hopfield":
            inner = MilestonePredictor.from_state(state["inner"])
        return cls(**{**state, "inner": inner})
