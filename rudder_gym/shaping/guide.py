"""The model that demonstrations give, and how long it leads the agent."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rudder_gym.episodes import Episode, Episodes
from rudder_gym.models.alignment import AlignmentModel
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.encoded import BuiltInModel
from rudder_gym.models.successes import are_alike, successes
from rudder_gym.models.validation import fitted_copy
from rudder_gym.shaping.say import WINDOW

_UNSKILLED, _PATIENCE, _RECORDED = 16, 256, 2048  # episodes
# Levels: returns on a scale from the agent's worst at first, 0, to the demonstrated successes, 1.
_GRADED, _SUCCESS, _MATCHED, _OUTDONE = 0.1, 0.5, 0.95, 1.5
_LEAST_OUTDOING = 3
_MOSTLY = 0.75


@dataclass
class Guide:
    """A model that has its say from demonstrations, and the record of the agent that it leads.

    Attributes:
        model: It is replaced, never changed.
        is_aligned: Whether it follows the successes' strategy, or was fitted as any other.
        goal: The mean return of the successful demonstrations.
        promise: The credit that the model advances to them at most, on average.
        floor: The lowest return of the agent's first episodes, or None before there are enough.
        record: The return, last reward and highest advance of each of the agent's latest episodes.
    """

    model: ReturnModel
    is_aligned: bool
    goal: float
    promise: float = 0.0
    floor: float | None = None
    record: list[list[float]] = field(default_factory=list)

    @classmethod
    def of(cls, model: ReturnModel, demonstrations: Episodes) -> Guide:
        """`model` if it is fitted, or a copy that learns from `demonstrations`, or an alignment."""
        returns = demonstrations.returns
        start = model if model.episodes_fitted else _by_comparison(model, demonstrations)
        guide = cls(start or model, start is None, float(returns[successes(returns)].mean()))
        guide._fit(demonstrations, [])
        return guide

    def note(self, episode: Episode, predictions: np.ndarray) -> None:
        """Take in one of the agent's episodes, and the `predictions` (T,) that it was paid by."""
        entry = [episode.total_reward, episode.rewards[-1], _advance(episode, predictions)]
        self.record = [*self.record[1 - _RECORDED :], entry]

    @property
    def is_due(self) -> bool:
        """Whether it is time to `contrast`."""
        return self.floor is None and len(self.record) >= _UNSKILLED

    def contrast(self, demonstrations: Episodes, own: Sequence[Episode]) -> None:
        """Learn what happens anyway from the agent's `own` first episodes."""
        self.floor = min(total for total, *_ in self.record)
        self._fit(demonstrations, own[:_UNSKILLED])
        if not self.model.has_credit:
            warnings.warn(
                "the demonstrations share no event that leads to a late reward, so they cannot "
                "guide the agent. Give the model features that show progress on the task",
                stacklevel=2,
            )

    @property
    def is_spent(self) -> bool:
        """Whether the agent is better served by its own episodes."""
        if self.floor is None:
            return False
        if self.floor >= self.goal or not self.model.has_credit:
            return True
        returns, last_rewards, advances = np.array(self.record).T
        levels = (returns - self.floor) / (self.goal - self.floor)
        failed = last_rewards[levels < _SUCCESS] / (self.goal - self.floor)
        is_graded = len(np.unique(failed)) > _MOSTLY * len(levels) and failed.std() > _GRADED
        is_success = levels >= _SUCCESS
        won, lost = advances[is_success], advances[~is_success]
        is_refuted = min(len(won), len(lost)) >= _UNSKILLED and not _is_above(won, lost)
        # New rewards upset an agent, so a strategy that its successes bear out is kept for longer.
        is_borne_out = len(won) > 0 and won.mean() >= _MOSTLY * self.promise
        has_stalled = (
            len(levels) >= (_RECORDED if is_borne_out else _PATIENCE)
            and len(won) >= WINDOW
            and not _is_above(*np.array_split(levels[::-1], 2))
        )
        is_in_vain = (
            len(levels) >= _PATIENCE
            and 0 < _MOSTLY * self.promise <= advances[-_PATIENCE:].mean()
            and not is_success[-_PATIENCE:].any()
            and not _is_above(*np.array_split(advances[: -_PATIENCE - 1 : -1], 2))
        )
        is_matched = len(levels) >= WINDOW and levels[-WINDOW:].mean() >= _MATCHED
        is_outdone = np.count_nonzero(levels > _OUTDONE) >= _LEAST_OUTDOING
        return any([is_graded, is_refuted, has_stalled, is_in_vain, is_matched, is_outdone])

    def progress(self) -> dict[str, Any]:
        """The constructor's arguments but the model, as plain values."""
        return {name: value for name, value in vars(self).items() if name != "model"}

    def _fit(self, demonstrations: Episodes, own: Sequence[Episode]) -> None:
        if self.is_aligned:
            episodes = demonstrations.replaced([*demonstrations, *own])
            # The agent's luck is no part of the strategy, however well it paid.
            is_kept = ~successes(episodes.returns) & (episodes.returns < self.goal)
            is_kept[: len(demonstrations)] = True
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*nothing to learn")  # failures may yet tell
                self.model = _by_alignment(self.model, episodes.subset(is_kept))
        good = demonstrations.subset(successes(demonstrations.returns))
        self.promise = float(np.mean([_advance(e, self.model.predict(e)) for e in good]))


def _advance(episode: Episode, predictions: np.ndarray) -> float:
    """The most that `predictions` ran ahead of the rewards, had time cost nothing."""
    credit = np.diff(predictions, prepend=0) - episode.rewards
    return float(np.cumsum(credit - min(np.median(credit), 0))[:-1].max(initial=0))


def _is_above(high: np.ndarray, low: np.ndarray) -> bool:
    """Whether the mean of `high` is above that of `low`, by more than a standard error."""
    return bool(high.mean() - low.mean() > np.sqrt(high.var() / len(high) + low.var() / len(low)))


def _by_comparison(model: ReturnModel, demonstrations: Episodes) -> ReturnModel | None:
    """A copy of `model` that has learned from how the returns differ, if it can."""
    returns = demonstrations.returns
    if model.imitates or are_alike(returns):
        return None
    # Any difference tells an expert's run from a failure, so a fit cannot find those that matter.
    is_success = successes(returns)
    is_pass_or_fail = are_alike(returns[is_success]) and are_alike(returns[~is_success])
    if is_pass_or_fail and model.can_imitate:
        return None
    fitted = fitted_copy(model, demonstrations)
    return fitted if fitted.has_credit and fitted.say else None


def _by_alignment(model: ReturnModel, episodes: Episodes) -> ReturnModel:
    if model.can_imitate:
        return copy.deepcopy(model).imitate(episodes)
    if isinstance(model, BuiltInModel):
        return AlignmentModel(keys=model.keys, features=model.features).fit(episodes)
    return AlignmentModel().fit(episodes)
