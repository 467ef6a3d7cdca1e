"""Reward redistribution, as the single, vector and SB3 wrappers share it."""

from __future__ import annotations

import math
import multiprocessing
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym._util.arguments import as_seed
from rudder_gym._util.files import FilePath
from rudder_gym._util.trees import Tree
from rudder_gym.core.fitted import PASS_THROUGH
from rudder_gym.core.model import ReturnModel
from rudder_gym.core.rewards import Ledger
from rudder_gym.core.trackers import BatchedTracker, TrackerPool
from rudder_gym.data.episodes import Episode
from rudder_gym.data.recorder import Recorder
from rudder_gym.data.steps import Steps
from rudder_gym.saved.loading import as_model
from rudder_gym.shaping.learner import Learner
from rudder_gym.shaping.returns import RecentReturns
from rudder_gym.shaping.shaper import Ending, LearningMixin, Transitions

_OTHER_SCALE = 10.0
"""A return this many widths outside the model's range of returns is on another scale."""


Listener = Callable[[int, Episode], None]
"""Gets the env index and the episode, for each episode that is learned from."""


class Redistribution:
    """Pays the differences of a model's predictions. `RewardRedistribution` has the arguments.

    Attributes:
        returns: The true returns of the latest episodes.
        episode_ids: For each env, a number that changes with every new episode.
        steps_taken: For each env, the steps of its running episode so far.
    """

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
        num_envs: int,
        model: Any = "auto",
        *,
        learn: bool = True,
        preserve_return: bool = True,
        max_episodes: int = 512,
        seed: int | None = 0,
        demonstrations: Iterable[Episode] | None = None,
    ) -> None:
        seed = as_seed(seed)
        given = as_model("auto" if model is None else model, seed)
        given.check_spaces(observation_space, action_space)
        self.observation_space = observation_space
        self.learn = learn
        self.preserve_return = preserve_return
        # A user's model does not report whether it was fitted: only a frozen one is taken to be.
        self.learner = Learner(
            given, observation_space, action_space, max_episodes, seed, assume_fitted=not learn
        )
        if demonstrations is not None:
            self.learner.start_from(demonstrations)
        self._expected_range = getattr(given, "return_range", None)
        self.returns = RecentReturns(num_envs)
        self._envs = np.arange(num_envs)
        self.episode_ids, self.steps_taken = np.zeros(num_envs, int), np.zeros(num_envs, int)
        self._trackers, self._ledger = TrackerPool(num_envs), Ledger(num_envs)
        self._unstarted = set(range(num_envs))  # an episode gets its model on its first step
        self._recorder = Recorder(num_envs, self.learner.compressor, action_space)
        self._models: list[ReturnModel | None] = [None] * num_envs
        self._checked_process = False

    @property
    def model(self) -> ReturnModel:
        """The model that will score the next episode."""
        return self.learner.model

    @property
    def recent_returns(self) -> deque[float]:
        """The true returns of the last 100 episodes."""
        return self.returns.latest

    def begin(self, env_index: int) -> None:
        """Forget the episode of environment `env_index`, if it was not finished."""
        self.returns.begin(env_index)
        self._forget(env_index)

    def invalidate(self, env_index: int) -> None:
        """Do not learn from the running episode of environment `env_index`."""
        self.returns.invalidate(env_index)
        if env_index in self._unstarted:
            self._follow(env_index)
        self._recorder.drop(env_index)

    def stats(self) -> dict[str, Any]:
        """The true returns, and how the model is doing."""
        say, error = self.learner.scorer.say, self.learner.held_out_error
        is_idle = not self.learn and self.model.episodes_fitted == 0
        why = (
            "the wrapper is frozen, and has no fitted model"
            if is_idle
            else self.learner.why_no_say()
        )
        return self.returns.stats() | {
            "say": say,
            "why_no_say": None if say else why,
            "held_out_error": error if math.isfinite(error) else None,
            "fits": self.learner.fits,
            "choice": getattr(self.model, "choice", None),
            "guided": self.learner.guide is not None,
        }

    def rewards(self, transitions: Transitions) -> np.ndarray:
        """The rewards (B,) to pay."""
        return self.score(transitions)

    def score(self, transitions: Transitions, relabeller: Listener | None = None) -> np.ndarray:
        """`rewards`, perhaps for a `relabeller` that rewrites them when the model changes.

        If this raises, nothing was paid, and the episodes that go on settle it on their last step.
        Episodes that could not be scored pass rewards through, and are not learned from.
        """
        envs, rewards, is_scored = transitions.envs, transitions.steps.rewards, False
        unpaid = self._ledger.remainder.copy()
        try:
            totals = self.returns.add(transitions)
            if self._unstarted:
                for env_index in sorted(self._unstarted.intersection(self._envs[envs].tolist())):
                    self._start(env_index)
            paid = self._pay(transitions)
            is_scored = True
            for total in totals:
                self._check_scale(total)
            if transitions.endings and self.learn:
                self._learn_from(transitions, relabeller)
            return paid
        except BaseException:
            for env_index in () if is_scored else self._envs[envs].tolist():
                self._follow(env_index)
                self._recorder.drop(env_index)
            self._ledger.remainder[envs] = unpaid[envs] + np.where(np.isfinite(rewards), rewards, 0)
            raise
        finally:
            for ending in transitions.endings:
                self._forget(ending.env_index)

    def peek(self, env_index: int, observation: Tree, action: Tree, reward: float) -> float:
        """What a step that does not end the episode would be paid. Nothing advances."""
        if env_index in self._unstarted:
            self._start(env_index)
        env = np.array([env_index])
        prediction = self._trackers.step(env, Steps.one(observation, action), peek=True)
        return self._ledger.due(env, prediction, np.array([reward])).item()

    def _start(self, env_index: int) -> None:
        if self.learn and not self._checked_process:
            self._checked_process = True
            _warn_in_subprocess()
        model, say, _ = self.learner.scorer
        if model is not None and not model.has_credit:
            model, say = None, 0.0
        self._follow(env_index, model, say)
        if self.learn:
            self._models[env_index] = model
            self._recorder.start(env_index)

    def _follow(self, env_index: int, model: ReturnModel | None = None, say: float = 0.0) -> None:
        """Score the rest of an episode with `model`, or without one pass its rewards through."""
        self._trackers.start(
            env_index, BatchedTracker(PASS_THROUGH.trackers) if model is None else model.tracker()
        )
        self._ledger.restart(env_index, say)
        self._unstarted.discard(env_index)

    def _forget(self, env_index: int) -> None:
        self._unstarted.add(env_index)
        self._recorder.drop(env_index)
        self._ledger.remainder[env_index] = self.steps_taken[env_index] = 0
        self.episode_ids[env_index] += 1

    def _pay(self, transitions: Transitions) -> np.ndarray:
        envs, steps, endings = transitions
        if not (is_finite := np.isfinite(steps.rewards)).all():
            reward, env_index = steps.rewards[~is_finite][0], self._envs[envs][~is_finite][0]
            raise ValueError(
                f"the reward is {reward} at step {self.steps_taken[env_index]} of env {env_index}, "
                "which is not finite"
            )
        predictions = self._trackers.step(envs, steps)
        paid = self._ledger.pay(envs, predictions, steps.rewards)
        self.steps_taken[envs] += 1
        self._recorder.add(envs, steps, predictions)
        self.learner.reserve(self._recorder.nbytes)
        for ending in endings if self.preserve_return else ():
            paid[ending.position] += self._ledger.remainder[ending.env_index]
        return paid

    def _learn_from(self, transitions: Transitions, relabeller: Listener | None) -> None:
        seen, refusals = self.learner.episodes_seen, []
        for ending in transitions.endings:
            try:
                if not ending.is_lost:
                    self._remember(ending, transitions.steps, relabeller)
            except ValueError as error:  # the other envs' episodes are still good
                refusals.append(f"the episode that env {ending.env_index} has ended: {error}")
        if self.learner.episodes_seen > seen:
            self.learner.update(revisable=relabeller is not None)
        if refusals:
            raise ValueError(refusals[0])

    def _remember(self, ending: Ending, steps: Steps, relabeller: Listener | None) -> None:
        position, env_index, terminated, _ = ending
        if recorded := self._recorder.finish(env_index, steps.following[position], not terminated):
            episode, predictions = recorded
            self.learner.reserve(self._recorder.nbytes)
            self.learner.remember(episode, self._models[env_index], predictions)
            if relabeller:
                relabeller(env_index, episode)

    def _check_scale(self, total: float) -> None:
        if self._expected_range is None or self.learner.fits:
            return
        low, high = self._expected_range
        if max(total - high, low - total) > _OTHER_SCALE * max(high - low, abs(high)):
            self._expected_range = None
            warnings.warn(
                f"the env returned {total:g}, but the model learned returns from {low:g} to "
                f"{high:g}: they are on another scale. For MineRL, wrap the env in MineRLSuccess",
                stacklevel=2,
            )


class RedistributionMixin(LearningMixin):
    """What every flavour of redistribution wrapper offers its user."""

    @property
    def model(self) -> Any:
        """The current model. While learning, each refit replaces it."""
        return self.shaper.model

    def save_learner(self, path: FilePath) -> None:
        """Write the model, its say, the remembered episodes and the schedule to one file."""
        self.shaper.learner.save(path)

    def load_learner(self, path: FilePath) -> None:
        """Resume from `save_learner`'s file. Running episodes finish with their old model."""
        self.shaper.learner.load(path)


def _warn_in_subprocess() -> None:
    # Vector envs make their workers daemons. So do Pool, and Dask, which runs jobs in threads,
    # but their workers run whole experiments.
    process = multiprocessing.current_process()
    is_main_thread = threading.current_thread() is threading.main_thread()
    if process.daemon and is_main_thread and "PoolWorker" not in process.name:
        warnings.warn(
            "a learning redistribution wrapper is running in a subprocess, where it learns alone "
            "and the parent's model never changes. Wrap the vector env instead, with "
            "rudder_gym.sb3.VecRedistribution or rudder_gym.VectorRedistribution",
            stacklevel=2,
        )
