"""Reward redistribution, as the single, vector and SB3 wrappers share it."""

from __future__ import annotations

import math
import multiprocessing
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym.arguments import as_seed
from rudder_gym.episodes import Episode
from rudder_gym.models.base import ReturnModel, Tracker
from rudder_gym.models.catalog import as_model
from rudder_gym.models.memory import Recording
from rudder_gym.models.rewards import Ledger, settle
from rudder_gym.models.storage import FilePath
from rudder_gym.models.trackers import RewardTracker, Step, step_trackers
from rudder_gym.shaping.buffer import MAX_STEPS
from rudder_gym.shaping.learner import Learner
from rudder_gym.shaping.returns import RecentReturns
from rudder_gym.shaping.shaper import LearningMixin, Transition
from rudder_gym.trees import Tree

_OTHER_SCALE = 10.0
"""A return this many widths outside the model's range of returns is on another scale."""


@dataclass
class _Running:
    """An episode under way, with the model version that scores it."""

    model: ReturnModel | None
    tracker: Tracker
    ledger: Ledger
    record: Recording | None  # None if it is not to be learned from
    predictions: list[float] = field(default_factory=list)
    steps: int = 0


class Redistribution:
    """Pays the differences of a model's predictions. `RewardRedistribution` has the arguments.

    Attributes:
        returns: The true returns of the latest episodes.
        listener: Called with the env index, the episode and its rewards, when one is learned from.
            It is set while a replay buffer is relabelled.
    """

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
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
        self.learner = Learner(given, observation_space, action_space, max_episodes, seed)
        if demonstrations is not None:
            self.learner.start_from(demonstrations)
        # A user's model does not tell whether it was fitted: only a frozen one is taken to be.
        self._assume_fitted = not learn
        self._expected_range = getattr(given, "return_range", None)
        self.returns = RecentReturns()
        self.listener: Callable[[int, Episode, np.ndarray], None] | None = None
        self._running: dict[int, _Running] = {}
        self._checked_process = False

    @property
    def model(self) -> ReturnModel:
        """The model that will score the next episode."""
        return self.learner.model

    @property
    def has_fitted_model(self) -> bool:
        """Whether `model` may be asked for predictions."""
        has_learned = self.learner.fits or self.learner.guide or self.model.episodes_fitted
        return bool(has_learned or self._assume_fitted)

    @property
    def recent_returns(self) -> deque[float]:
        """The true returns of the last 100 episodes."""
        return self.returns.latest

    def begin(self, env_index: int) -> None:
        """Forget the episode of environment `env_index`, if it was not finished."""
        self.returns.begin(env_index)
        self._running.pop(env_index, None)

    def invalidate(self, env_index: int) -> None:
        """Do not learn from the running episode of environment `env_index`."""
        self.returns.invalidate(env_index)
        self._running.setdefault(env_index, _passing_through(0.0)).record = None

    def stats(self) -> dict[str, Any]:
        """The true returns, and how the model is doing."""
        say = float(self.model.say) if self.has_fitted_model else 0.0
        error = self.learner.held_out_error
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

    def rewards(self, transitions: Sequence[Transition]) -> list[float]:
        """The reward to pay for each transition.

        If this raises, nothing was paid, and the episodes that go on settle it on their last step.
        Episodes that could not be scored pass rewards through, and are not learned from.
        """
        running, is_scored = self._running, False
        begun = [running.get(step.env_index) for step in transitions]
        unpaid = [episode.ledger.remainder if episode else 0.0 for episode in begun]
        ended = [step for step in transitions if step.terminated or step.truncated]
        try:
            totals = self.returns.add(transitions)
            episodes = [
                episode or self._start(step.env_index)
                for episode, step in zip(begun, transitions, strict=True)
            ]
            paid = self._score(episodes, transitions)
            is_scored = True
            for total in totals:
                self._check_scale(total)
            if ended:
                self._learn_from([(running[step.env_index], step) for step in ended])
            return paid
        except BaseException:
            for step, remainder in zip(transitions, unpaid, strict=True):
                remainder += step.reward if math.isfinite(step.reward) else 0.0
                if is_scored:
                    running[step.env_index].ledger.remainder = remainder
                else:
                    running[step.env_index] = _passing_through(remainder)
            raise
        finally:
            for step in ended:
                running.pop(step.env_index, None)

    def peek(self, env_index: int, observation: Tree, action: Tree, reward: float) -> float:
        """What a step that does not end the episode would be paid. Nothing advances."""
        running = self._running.get(env_index) or self._start(env_index)
        return replace(running.ledger).pay(running.tracker.peek(observation, action), reward)

    def _start(self, env_index: int) -> _Running:
        if self.learn and not self._checked_process:
            self._checked_process = True
            _warn_in_subprocess()
        record = Recording(self.learner.memory) if self.learn else None
        model = self.model
        if self.has_fitted_model and model.has_credit:
            self._running[env_index] = _Running(model, model.tracker(), Ledger(model.say), record)
        else:
            self._running[env_index] = _Running(None, RewardTracker(), Ledger(0.0), record)
        return self._running[env_index]

    def _score(self, episodes: list[_Running], transitions: Sequence[Transition]) -> list[float]:
        for running, step in zip(episodes, transitions, strict=True):
            if not math.isfinite(step.reward):
                raise ValueError(
                    f"the reward is {step.reward} at step {running.steps} of env {step.env_index}, "
                    "which is not finite"
                )
        predictions = step_trackers(
            [episode.tracker for episode in episodes], [Step._make(t[1:-1]) for t in transitions]
        )
        return list(map(self._pay, episodes, transitions, predictions))

    def _pay(self, running: _Running, step: Transition, prediction: float) -> float:
        paid = running.ledger.pay(prediction, step.reward)
        running.steps += 1
        if running.record is not None and running.steps > MAX_STEPS:
            warnings.warn(f"an episode past {MAX_STEPS:,} steps is not learned from", stacklevel=2)
            running.record = None
        if running.record is not None:
            running.record.add(step.observation, step.action, step.reward)
            running.predictions.append(prediction)
        if (step.terminated or step.truncated) and self.preserve_return:
            return paid + running.ledger.remainder
        return paid

    def _learn_from(self, finished: list[tuple[_Running, Transition]]) -> None:
        seen, refusals = self.learner.episodes_seen, []
        for running, last in finished:
            if self.learn and running.record and not last.is_lost:
                try:
                    self._remember(running, running.record, last)
                except ValueError as error:  # the other envs' episodes are still good
                    refusals.append(f"the episode that env {last.env_index} has ended: {error}")
        if self.learner.episodes_seen > seen:
            self.learner.update(revisable=self.listener is not None)
        if refusals:
            raise ValueError(refusals[0])

    def _remember(self, running: _Running, record: Recording, last: Transition) -> None:
        episode = record.finish(last.next_observation, not last.terminated, self.learner.spaces[1])
        predictions = np.array(running.predictions)
        self.learner.remember(episode, running.model, predictions)
        if self.listener:
            paid = settle(predictions, episode.rewards, running.ledger.say, self.preserve_return)
            self.listener(last.env_index, episode, paid)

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


def _passing_through(remainder: float) -> _Running:
    return _Running(None, RewardTracker(), Ledger(0.0, remainder=remainder), None)


def _warn_in_subprocess() -> None:
    # Vector envs make their workers daemons. So does Pool, whose workers run whole experiments.
    process = multiprocessing.current_process()
    if process.daemon and "PoolWorker" not in process.name:
        warnings.warn(
            "a learning redistribution wrapper is running in a subprocess, where it learns alone "
            "and the parent's model never changes. Wrap the vector env instead, with "
            "rudder_gym.sb3.VecRedistribution or rudder_gym.VectorRedistribution",
            stacklevel=2,
        )
