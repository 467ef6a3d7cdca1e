"""Optional abilities of a model or its fit, with the answer for those that lack them."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from rudder_gym._util.trees import Path
from rudder_gym.core.estimator import fit_of
from rudder_gym.core.model import ReturnModel, fitted_copy
from rudder_gym.data.episodes import Episode, Episodes


class Region(NamedTuple):
    """A part of a picture that earned credit on one step.

    Attributes:
        path: The picture's place in the observation.
        mask: (height, width) booleans.
        credit: In reward units.
        event: What happened there, in words.
    """

    path: Path
    mask: np.ndarray
    credit: float
    event: str


class Source(NamedTuple):
    """A stored pattern that a prediction drew on.

    Attributes:
        episode: Index of a training episode in which the pattern occurred.
        step: The step of that episode.
        weight: The pattern's share of the prediction; all shares sum to 1.
        value: What the pattern predicts, in reward units: the mean return of its steps, or with
            the milestones history the reward still to come.
        steps: How many training steps it stands for, the named one included.
    """

    episode: int
    step: int
    weight: float
    value: float
    steps: int


@runtime_checkable
class HasRegions(Protocol):
    """A fit that can locate its credit in pictures."""

    def regions(self, episode: Episode, step: int) -> Iterable[Region]:
        """The parts of pictures that earned credit on `step`."""


@runtime_checkable
class HasSources(Protocol):
    """A model that predicts by retrieval."""

    def sources(self, episode: Episode, step: int, count: int) -> list[Source]:
        """The `count` stored patterns with the most weight in the prediction at `step`."""


@runtime_checkable
class HasTiming(Protocol):
    """A fit that has tested when the env pays."""

    def is_exact(self) -> bool:
        """Whether per-step credit explained the held-out returns to within rounding."""

    def is_on_time(self) -> bool:
        """Whether a reward is earned by the step that pays it."""

    def is_all_late(self) -> bool:
        """Whether only the last step pays, for what earlier steps did."""

    def ends_late(self) -> bool:
        """Whether the last step pays for what earlier steps did, beside any rewards on time."""

    def is_timed_by_agent(self) -> bool:
        """Whether the agent decides when a late reward is paid, as by a sale or a delivery."""

    def lag_gain(self, episode: Episode) -> float:
        """From -1 to 1: how much better `episode`'s rewards are predicted with lags."""

    def segments(self, episode: Episode) -> list[Episode]:
        """The parts of `episode` whose rewards are explained one by one."""

    def proven_say(self) -> float:
        """The say that it earned on held-out episodes while it was fitted."""


@runtime_checkable
class CanImitate(Protocol):
    """A model that imitates only if it is asked to, or finds nothing but successes."""

    def imitate(self, episodes: Episodes) -> ReturnModel:
        """Like `fit`, but learn what the successes share, without cross-validation."""


@runtime_checkable
class CanWarmStart(Protocol):
    """A model that is quicker to fit if it keeps some of its last fit."""

    def warm_started(self, episodes: Episodes) -> ReturnModel:
        """A copy that is fitted on `episodes`, whose returns differ."""


@runtime_checkable
class CanRefresh(Protocol):
    """A model with parts that are cheap to refit, or that depend on the agent's current policy."""

    def recompared(self, remembered: Episodes) -> ReturnModel:
        """A copy that is fitted anew, with less work on what its earlier fits found useless."""

    def refreshed(self, remembered: Episodes) -> ReturnModel:
        """A copy whose such parts are refitted, or itself if none is in use."""


class _UnknownTiming:
    def is_exact(self) -> bool:
        return False

    def is_on_time(self) -> bool:
        return False

    def is_all_late(self) -> bool:
        return False

    def ends_late(self) -> bool:
        return False

    def is_timed_by_agent(self) -> bool:
        return False

    def lag_gain(self, episode: Episode) -> float:
        return 0.0

    def segments(self, episode: Episode) -> list[Episode]:
        return [episode]

    def proven_say(self) -> float:
        return 0.0


UNKNOWN_TIMING = _UnknownTiming()


def regions_of(model: ReturnModel, episode: Episode, step: int) -> list[Region]:
    """The parts of pictures that earned credit on `step`, if `model` can tell."""
    fit = fit_of(model)
    return list(fit.regions(episode, step)) if isinstance(fit, HasRegions) else []


def timing_of(model: ReturnModel) -> HasTiming:
    """What `model` has found about the timing of rewards."""
    fit = fit_of(model)
    return fit if isinstance(fit, HasTiming) else UNKNOWN_TIMING


def imitating_copy(model: ReturnModel, episodes: Episodes) -> ReturnModel:
    """A copy of `model`, whose traits say that it imitates, fitted to the successful `episodes`."""
    if isinstance(model, CanImitate):
        return copy.deepcopy(model).imitate(episodes)
    return fitted_copy(model, episodes)


def checked_step(episode: Episode, step: int) -> int:
    """`step`, which may count from the end, as an index from 0."""
    if step not in range(-len(episode), len(episode)):
        raise ValueError(f"step {step} is outside an episode of {len(episode)} steps")
    return int(step) % len(episode)
