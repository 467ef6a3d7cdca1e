"""The contract of a return-decomposition model."""

from __future__ import annotations

import copy
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

import gymnasium as gym
import numpy as np

from rudder_gym._util.files import FilePath
from rudder_gym._util.progress import progress
from rudder_gym._util.trees import Path, Tree, runs
from rudder_gym.core.rewards import settle
from rudder_gym.core.work import count_fit
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.data.sampling import folds

_BATCH_STEPS = 4096
is_quiet_fit = ContextVar("is_quiet_fit", default=False)
"""True inside `fitted_copy`, whose callers check `has_credit` and need no warning."""


class Tracker(Protocol):
    """Follows one running episode. A prediction is cumulative credit, in reward units."""

    def step(
        self, observation: Tree, action: Tree, reward: float = 0.0, next_observation: Tree = None
    ) -> float:
        """Advance by one step and return the credit given up to and including it."""

    def peek(self, observation: Tree, action: Tree) -> float:
        """Return what `step` would, without advancing."""


class Inapplicable(ValueError):
    """A space or an episode lacks what a model reads. A caller may do without that model."""


@dataclass(frozen=True)
class Traits:
    """What the library needs to know about a model on given spaces, as scikit-learn's `Tags`.

    Attributes:
        entries: Paths of the observation entries that it encodes, with pictures pooled. A learner
            stores only these. None if it may read anything.
        frames: Paths of the pictures that it reads at full resolution.
        count_features: From an episode to the number of features a step (0 if unknown), by which a
            learner budgets memory. It raises a ValueError if the episode cannot be read.
        compares: Whether it learns from differences between returns.
        imitates: Whether it can learn from successes alone.
        foresees: Whether its predictions include the reward that later steps will earn.
        is_cheap: Whether a fit is quick enough to be repeated every few thousand steps.
        is_fallback: Whether the auto model tries it only if no other candidate convinces.
        complexity: Among candidates that the data cannot separate, the lowest wins. Built-in
            models have 1 to 4.
    """

    entries: frozenset[Path] | None = None
    frames: frozenset[Path] = frozenset()
    count_features: Callable[[Episode], int] = lambda episode: 0
    compares: bool = True
    imitates: bool = False
    foresees: bool = False
    complexity: float = 10
    is_cheap: bool = False
    is_fallback: bool = False

    def readable(self, episodes: Episodes) -> np.ndarray:
        """(N,) which episodes have `frames` at full size. A learner short of memory drops some."""
        sizes = np.array(
            [sum(math.prod(e.frames_at(path).shape) for path in self.frames) for e in episodes]
        )
        return sizes == sizes.max()


class ReturnModel(ABC):
    """A model of which steps earned an episode's return. Subclasses write `fit` and `tracker`.

    Attributes:
        say: The mixing weight between the model's credit and the env's reward, from 0 to 1: a
            step is paid `say * credit + (1 - say) * reward`.
        episodes_fitted: How many episodes the model learned from: 0 if it knows nothing yet,
            None if it does not keep count.
    """

    say: float = 1.0
    episodes_fitted: int | None = None

    @abstractmethod
    def fit(self, episodes: Episodes) -> ReturnModel:
        """Learn from `episodes`, and return the model itself."""

    @abstractmethod
    def tracker(self) -> Tracker:
        """Start following a new episode."""

    @property
    def has_credit(self) -> bool:
        """False if the model knows that its predictions are just the rewards paid so far."""
        return True

    def predict(self, episode: Episode) -> np.ndarray:
        """The credit given up to and including each step, shape (T,), in reward units."""
        tracker = self.tracker()
        return np.array([tracker.step(*step) for step in episode.steps()], dtype=np.float64)

    def redistribute(self, episode: Episode) -> np.ndarray:
        """The rewards a frozen wrapper would pay, shape (T,). They sum to the episode's return."""
        return settle(self.predict(episode), episode.rewards, self.say)

    def relabel(self, episodes: Episodes) -> Episodes:
        """`episodes` with redistributed rewards. Each keeps its return.

        A model overfits its training episodes, so those are split into 4 folds, and each is
        relabelled by a copy that is fitted on the other three. An unfitted model does that with
        all of them. Fewer than half of its training episodes are relabelled directly, with a
        warning. The model itself is not changed.
        """
        if not isinstance(episodes, Episodes):
            raise TypeError(f"relabel needs Episodes, got a {type(episodes).__name__}")
        if max(map(len, episodes)) == 1:  # there is no other step to move a reward to
            return episodes
        read, scorers = out_of_fold(self, episodes)
        result = list(episodes)
        for model, indices in progress(_batches(read, scorers), "relabelling"):
            paid = model._redistribute_all([read[index] for index in indices])
            for index, rewards in zip(indices, paid, strict=True):
                result[index] = episodes[index].with_rewards(rewards)
                if (rewards != read[index].rewards).any():
                    result[index].extras = episodes[index].extras | {"relabelled": True}
        return episodes.replaced(result)

    def describe(self) -> str:
        """What the model found, for people to read."""
        return repr(self)

    def save(self, path: FilePath) -> None:
        """Write the model to one file that `load_model` reads. A registered `FeatureModel` can."""
        raise NotImplementedError(f"{type(self).__name__} does not implement save")

    def traits(self, observation_space: gym.Space, action_space: gym.Space) -> Traits:
        """What the model reads in an env with these spaces, and how it learns."""
        return Traits()

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:  # noqa: B027
        """Raise a ValueError if the model cannot work with an env that has these spaces."""

    def _needs_refit(self, episodes: Episodes) -> np.ndarray:
        """(N,) which of `episodes` must be relabelled out of fold. By default all of them."""
        return np.ones(len(episodes), bool)

    def _redistribute_all(self, episodes: list[Episode]) -> list[np.ndarray]:
        return list(map(self.redistribute, episodes))

    def _matched(self, episodes: Episodes) -> Episodes:
        """`episodes` as the model reads them."""
        return episodes

    def _refitted(self, episodes: Episodes) -> ReturnModel:
        """A copy that is fitted on the training part of a fold."""
        return fitted_copy(self, episodes, quiet=False)


def out_of_fold(model: ReturnModel, episodes: Episodes) -> tuple[Episodes, list[ReturnModel]]:
    """`episodes` as `model` reads them, and for each a version of it that has not seen that one."""
    episodes = model._matched(episodes)
    model.check_spaces(episodes.observation_space, episodes.action_space)
    needs_refit, scorers = model._needs_refit(episodes), {}
    if (count := int(needs_refit.sum())) >= max(2, (model.episodes_fitted or 0) / 2):
        for training, held_out in folds(episodes.subset(needs_refit), every=True):
            scorers.update(dict.fromkeys(map(id, held_out), model._refitted(training)))
    elif count and model.episodes_fitted == 0:
        raise ValueError("a model cannot learn from one episode; fit it on many first")
    elif count:
        warnings.warn(
            "the model was fitted on some of these episodes, and may overfit them. For credit out "
            "of fold, pass all that it was fitted on",
            stacklevel=3,
        )
    return episodes, [scorers.get(id(episode), model) for episode in episodes]


def _batches(episodes: Episodes, scorers: list[ReturnModel]) -> list[tuple[ReturnModel, list[int]]]:
    """Each scorer with the indices of its episodes, a few thousand steps at a time."""
    own: dict[int, list[int]] = {}
    for index, scorer in enumerate(scorers):
        own.setdefault(id(scorer), []).append(index)
    return [
        (scorers[indices[0]], indices[run])
        for indices in own.values()
        for run in runs([len(episodes[index]) for index in indices], _BATCH_STEPS)
    ]


def fitted_copy(model: ReturnModel, episodes: Episodes, quiet: bool = True) -> ReturnModel:
    """A copy of `model` fitted on `episodes`. Unless `quiet`, it warns if it learned nothing."""
    count_fit(episodes)
    copied, token = copy.deepcopy(model), is_quiet_fit.set(quiet)
    try:
        fitted = copied.fit(episodes)
    finally:
        is_quiet_fit.reset(token)
    return fitted if isinstance(fitted, ReturnModel) else copied
