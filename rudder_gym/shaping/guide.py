"""The model that demonstrations give, and how long it leads the agent."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rudder_gym.core.capabilities import imitating_copy
from rudder_gym.core.estimator import Estimator
from rudder_gym.core.model import ReturnModel, fitted_copy
from rudder_gym.core.registry import make_model
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.data.successes import are_alike, successes
from rudder_gym.models import DEFAULT_IMITATOR
from rudder_gym.shaping.say import WINDOW

_FIRST_EPISODES = 16
"""The agent's first episodes, which show what happens without skill."""
_PATIENCE = 256
"""Episodes after which an agent that is not improving loses its guide."""
_LONG_PATIENCE = 2048
"""The same if its successes follow the guide's strategy. No more episodes are recorded."""
_MOST = 0.75
"""The share that counts as most: of the episodes, or of the demonstrations' advance."""

# A level is a normalised return: 0 is the agent's worst at first, 1 the demonstrated successes'.
_SUCCESS_LEVEL = 0.5
"""An episode at or above this level is a success."""
_MATCHED_LEVEL = 0.95
"""The agent has matched the demonstrations if its recent mean level reaches this."""


@dataclass
class Guide:
    """A model that has its say from demonstrations, and the record of the agent that it leads.

    Attributes:
        model: It is replaced, never changed.
        is_aligned: Whether it imitates the successes, or else was fitted by comparing returns.
        goal: The mean return of the successful demonstrations.
        promise: Their mean advance, which is the most that credit ran ahead of the rewards.
        floor: The lowest return of the agent's first episodes, or None before there are enough.
        record: The return and the highest advance of each of the agent's latest episodes.
        finishes: How many of the agent's episodes ended early with most of the advance, and how
            many of those were successes.
        longest: The length of the agent's longest episode.
    """

    model: ReturnModel
    is_aligned: bool
    goal: float
    promise: float = 0.0
    floor: float | None = None
    record: list[list[float]] = field(default_factory=list)
    finishes: list[int] = field(default_factory=lambda: [0, 0])
    longest: int = 0

    @classmethod
    def of(cls, model: ReturnModel, demonstrations: Episodes) -> Guide:
        """`model` if it is fitted, or a copy that learns from `demonstrations`, or an imitator."""
        returns = demonstrations.returns
        start = model if model.episodes_fitted else _by_comparison(model, demonstrations)
        guide = cls(start or model, start is None, float(returns[successes(returns)].mean()))
        guide._fit(demonstrations, [])
        return guide

    def note(self, episode: Episode, predictions: np.ndarray) -> None:
        """Take in one of the agent's episodes, and the `predictions` (T,) that it was paid by."""
        entry = [episode.total_reward, _advance(episode, predictions)]
        self.record = [*self.record[1 - _LONG_PATIENCE :], entry]
        self._count(episode, predictions)

    @property
    def say(self) -> float:
        """The model's, scaled down if finishing its strategy does not always pay.

        Ending an episode repays the advance, and waiting puts that off. So a discounting agent
        stalls unless the advance is below its estimate of finishing, even after a run of bad luck.
        """
        finished, paid = self.finishes
        return float(self.model.say) * ((paid + 1) / (finished + 1)) ** 3

    @property
    def is_due(self) -> bool:
        """Whether it is time to `contrast`."""
        return self.floor is None and len(self.record) >= _FIRST_EPISODES

    def contrast(self, demonstrations: Episodes, own: Sequence[Episode]) -> None:
        """Learn what happens anyway from the agent's `own` first episodes."""
        self.floor = min(total for total, _ in self.record)
        self._fit(demonstrations, own[:_FIRST_EPISODES])
        self.finishes = [0, 0]
        for episode in own:
            self._count(episode, self.model.predict(episode))
        if not self.model.has_credit:
            warnings.warn(
                "the demonstrations share no event that leads to a late reward, so they cannot "
                "guide the agent. Give the model features that show progress on the task",
                stacklevel=2,
            )

    @property
    def should_retire(self) -> bool:
        """Whether the agent is better served by its own episodes."""
        if self.floor is None:
            return False
        if self.floor >= self.goal or not self.model.has_credit:
            return True
        returns, advances = np.array(self.record).T
        levels = (returns - self.floor) / (self.goal - self.floor)
        is_success = levels >= _SUCCESS_LEVEL
        won, lost = advances[is_success], advances[~is_success]
        is_refuted = min(len(won), len(lost)) >= _FIRST_EPISODES and not _is_above(won, lost)
        # New rewards upset an agent, so a strategy that its successes confirm is kept for longer.
        is_confirmed = len(won) > 0 and won.mean() >= _MOST * self.promise
        has_stalled = (
            len(levels) >= (_LONG_PATIENCE if is_confirmed else _PATIENCE)
            and len(won) >= WINDOW
            and not _is_above(*np.array_split(levels[::-1], 2))
        )
        is_followed_without_success = (
            len(levels) >= _PATIENCE
            and 0 < _MOST * self.promise <= advances[-_PATIENCE:].mean()
            and not is_success[-_PATIENCE:].any()
            and not _is_above(*np.array_split(advances[: -_PATIENCE - 1 : -1], 2))
        )
        is_matched = len(levels) >= WINDOW and levels[-WINDOW:].mean() >= _MATCHED_LEVEL
        return bool(is_refuted or has_stalled or is_followed_without_success or is_matched)

    def progress(self) -> dict[str, Any]:
        """The constructor's arguments but the model, as plain values."""
        return {name: value for name, value in vars(self).items() if name != "model"}

    def _count(self, episode: Episode, predictions: np.ndarray) -> None:
        self.longest = max(self.longest, len(episode))
        has_finished = _advance(episode, predictions) >= _MOST * self.promise > 0
        if has_finished and not episode.truncated and len(episode) < self.longest:
            floor = min(total for total, _ in self.record)
            self.finishes[0] += 1
            self.finishes[1] += int(episode.total_reward >= min(self.goal, (floor + self.goal) / 2))

    def _fit(self, demonstrations: Episodes, own: Sequence[Episode]) -> None:
        if self.is_aligned:
            episodes = demonstrations.replaced([*demonstrations, *own])
            # The agent's luck is no part of the strategy, however well it paid.
            is_kept = ~successes(episodes.returns) & (episodes.returns < self.goal)
            is_kept[: len(demonstrations)] = True
            self.model = _by_imitation(self.model, episodes.subset(is_kept))
        good = demonstrations.subset(successes(demonstrations.returns))
        self.promise = float(np.mean([_advance(e, self.model.predict(e)) for e in good]))


def _advance(episode: Episode, predictions: np.ndarray) -> float:
    """The most that `predictions` ran ahead of the rewards, after removing any per-step cost."""
    credit = np.diff(predictions, prepend=0) - episode.rewards
    return float(np.cumsum(credit - min(np.median(credit), 0))[:-1].max(initial=0))


def _is_above(high: np.ndarray, low: np.ndarray) -> bool:
    """Whether the mean of `high` is above that of `low`, by more than a standard error."""
    return bool(high.mean() - low.mean() > np.sqrt(high.var() / len(high) + low.var() / len(low)))


def _by_comparison(model: ReturnModel, demonstrations: Episodes) -> ReturnModel | None:
    """A copy of `model` that has learned from how the returns differ, if it can."""
    returns = demonstrations.returns
    traits = model.traits(demonstrations.observation_space, demonstrations.action_space)
    if not traits.compares or are_alike(returns):
        return None
    # Any difference separates an expert's run from a failure, so a fit cannot find the causes.
    is_success = successes(returns)
    is_pass_or_fail = are_alike(returns[is_success]) and are_alike(returns[~is_success])
    if is_pass_or_fail and traits.imitates:
        return None
    fitted = fitted_copy(model, demonstrations)
    return fitted if fitted.has_credit and fitted.say else None


def _by_imitation(model: ReturnModel, episodes: Episodes) -> ReturnModel:
    if not model.traits(episodes.observation_space, episodes.action_space).imitates:
        inputs = (
            {"keys": model.keys, "features": model.features} if isinstance(model, Estimator) else {}
        )
        model = make_model(DEFAULT_IMITATOR, **inputs)
    return imitating_copy(model, episodes)
