"""Fits a model to the episodes that an agent plays."""

from __future__ import annotations

import copy
import io
from collections.abc import Iterable
from dataclasses import astuple
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.archive import read_file, write_file
from rudder_gym._util.arguments import whole_number
from rudder_gym._util.files import FilePath
from rudder_gym.core.capabilities import CanRefresh, timing_of
from rudder_gym.core.estimator import model_from_state, require_estimator
from rudder_gym.core.model import ReturnModel, fitted_copy
from rudder_gym.core.work import counting_work
from rudder_gym.data import buffer
from rudder_gym.data.buffer import EpisodeBuffer, episode_from_state, episode_state
from rudder_gym.data.compression import Compressor
from rudder_gym.data.episodes import Episode, Episodes, all_equal, check_episode
from rudder_gym.data.matching import in_spaces
from rudder_gym.data.sampling import sample_for_fit
from rudder_gym.saved.migrations import migrate
from rudder_gym.shaping.guide import Guide
from rudder_gym.shaping.say import Judge, Verdict
from rudder_gym.shaping.schedule import Schedule

FIRST_FIT = 4
MAX_DEMONSTRATED_STEPS = 1_000_000


class Scorer(NamedTuple):
    """What a learner publishes for paying rewards.

    Attributes:
        model: None until there is one that may be asked for predictions. It is never changed.
        say: Its mixing weight.
        version: Rises whenever the model's predictions change.
    """

    model: ReturnModel | None
    say: float
    version: int


class Learner:
    """Remembers finished episodes, judges the model on them, and refits it.

    Demonstrations are part of every fit. They also give a guide, whose model pays the rewards
    until the agent's own episodes serve it better.

    Args:
        model: The model to start from. It is never changed.
        observation_space: The env's.
        action_space: The env's.
        capacity: The most episodes to remember.
        seed: Seeds torch during fits.
        assume_fitted: Take `model` as fitted even if it keeps no count of its episodes.

    Attributes:
        demonstrations: As they are remembered. They are never forgotten.
        guide: None without demonstrations, and once they have served.
        compressor: Keeps of each observation only what the model reads.
        spaces: Those of the remembered observations and actions.
        fits: How many refits there have been.
        episodes_seen: How many episodes were learned from, forgotten ones included.
        is_in_use: Whether it was loaded from a file, or an agent has trained with it.
        rollout_steps: The steps between two updates of an on-policy agent, or 0.
    """

    def __init__(
        self,
        model: ReturnModel,
        observation_space: gym.Space,
        action_space: gym.Space,
        capacity: int,
        seed: int,
        assume_fitted: bool = False,
    ) -> None:
        capacity = whole_number("max_episodes", capacity, FIRST_FIT)
        self._learned = model
        self.demonstrations: list[Episode] = []
        self.guide: Guide | None = None
        traits = model.traits(observation_space, action_space)
        self.compressor = Compressor(observation_space, traits.entries, traits.frames)
        self._reads_entries = traits.entries is not None
        self._assume_fitted = assume_fitted
        self.spaces = (self.compressor.space, action_space)
        self.seed = seed
        self.fits = self.episodes_seen = self._version = 0
        self.is_in_use = False
        self.rollout_steps = 0
        self._buffer = EpisodeBuffer(capacity)
        self._failure = ""
        self._judge = Judge()
        # A model that arrives fitted is not traded for one that has seen less.
        self._schedule = Schedule(max(FIRST_FIT, min(model.episodes_fitted or 0, capacity)))

    @property
    def model(self) -> ReturnModel:
        """The version that scores new episodes. It is replaced, never changed."""
        return self.guide.model if self.guide else self._learned

    @property
    def scorer(self) -> Scorer:
        """The model and say for the next episode."""
        if self.guide or self._is_fitted:
            return Scorer(self.model, float((self.guide or self._learned).say), self._version)
        return Scorer(None, 0.0, self._version)

    @property
    def episodes(self) -> list[Episode]:
        """The agent's episodes that are remembered, oldest first."""
        return self._buffer.episodes

    def start_from(self, demonstrations: Iterable[Episode]) -> None:
        """Keep `demonstrations`, and be guided by them."""
        from rudder_gym._util.torch_state import isolated_torch

        given = list(demonstrations) if isinstance(demonstrations, Iterable) else [demonstrations]
        if strangers := [type(each).__name__ for each in given if not isinstance(each, Episode)]:
            raise TypeError(
                "demonstrations must be Episodes, as from collect or rudder_gym.datasets, or a "
                f"list of Episode objects; found a {strangers[0]}"
            )
        if (steps := sum(map(len, given))) > MAX_DEMONSTRATED_STEPS:
            raise ValueError(
                f"the demonstrations have {steps:,} steps, past the limit of "
                f"{MAX_DEMONSTRATED_STEPS:,}; fit a model on them, and pass that"
            )
        try:
            kept = Episodes(
                map(self.compressor.of_demonstration, in_spaces(given, *self.spaces)), *self.spaces
            )
        except ValueError as error:
            raise ValueError(f"the demonstrations do not suit this env: {error}") from None
        with isolated_torch(self.seed):
            self.guide = Guide.of(self._learned, kept)
        self.demonstrations = list(kept)

    @property
    def held_out_error(self) -> float:
        """How far off the model was near the end of recent unseen episodes (RMS, reward units)."""
        return self._judge.error

    def remember(
        self, episode: Episode, model: ReturnModel | None, predictions: np.ndarray
    ) -> None:
        """Take in a finished episode.

        Args:
            episode: Its T steps.
            model: The version of the model that gave credit in it, if any did.
            predictions: (T,) what that version predicted.
        """
        check_episode(episode, *self.spaces)
        if not self._is_like_the_last(episode):
            self._buffer.features = self._learned.traits(*self.spaces).count_features(episode)
        self.episodes_seen += 1
        if self.guide:
            self.guide.note(episode, predictions)
            self._buffer.add(episode)
            return
        is_exact = model is not None and timing_of(model).is_exact()
        remainder = episode.total_reward - predictions[-1] if is_exact else 0.0
        self._schedule.note(episode, Verdict(self._earned_say), remainder)
        if model is not None:
            self._judge.observe(model, episode, predictions)
        self._buffer.add(episode)

    def reserve(self, nbytes: int) -> None:
        """Leave this much of the memory limit to the episodes that are still running."""
        self._buffer.reserve(nbytes)

    def update(self, revisable: bool = False) -> None:
        """Refit if that is due, and set the model's say.

        Args:
            revisable: Whether rewards that were paid are rewritten when the model changes.
        """
        if self.guide and self.guide.is_due:
            self.guide.contrast(Episodes(self.demonstrations, *self.spaces), self.episodes)
            self._version += 1
        if self.guide:
            if not self.guide.should_retire:
                return
            self.guide = None
            self._version += 1
        if self.fits and not self._learned.has_credit and self._schedule.waits(self.episodes_seen):
            return
        if not self._schedule.is_verdict_due(len(self._judge.tests)):
            return
        verdict = self._judge.verdict(self._learned.say if self._is_fitted else 0.0, revisable)
        is_untested = not (self.fits or self._judge.can_reject)
        say = self._learned.say if is_untested else verdict.say * self._learned.has_credit
        is_due = self._schedule.is_due(self.episodes_seen, verdict, self.rollout_steps)
        refitted = self._refitted(verdict) if is_due else None
        if refitted is not None:
            self._learned, say = self._judge.choose(self._learned, refitted, verdict)
            self.fits, self._version = self.fits + 1, self._version + 1
        if refitted is not None or (self.fits and self._schedule.is_refresh_due(say)):
            self._refresh()
        if say != self._learned.say:
            self._learned = copy.copy(self._learned)  # running episodes keep theirs
            self._learned.say = say

    def why_no_say(self) -> str:
        """In words, why the model would have a say of 0."""
        if self._failure:
            return f"the last fit raised {self._failure}"
        if self.guide:
            return "no step that leads to a late reward was found in the demonstrations"
        if not (self.fits or self.model.episodes_fitted):
            if len(self.episodes) < FIRST_FIT:
                return f"the first fit needs {FIRST_FIT} finished episodes"
            return "all returns so far are equal, so there is nothing to learn"
        if not self.model.has_credit:
            return "the last fit found no late reward that it could predict"
        return self._judge.why_no_say()

    def to_state(self) -> dict[str, Any]:
        """The model, the remembered episodes and the schedule, as plain values and arrays."""
        next_fit, steps_to_next_fit, episodes_without_say, *rest = astuple(self._schedule)
        return {
            "model": require_estimator(self.model).to_state(),
            "guide": self.guide
            and [self.guide.progress(), require_estimator(self._learned).to_state()],
            "demonstrations": [episode_state(episode) for episode in self.demonstrations],
            "episodes": [episode_state(episode) for episode in self.episodes],
            "judge": self._judge.to_state(),
            "steps_to_next_fit": steps_to_next_fit,
            "episodes_without_say": episodes_without_say,
            "rest": rest,
            "counts": [self.fits, self.episodes_seen, next_fit, self.seed],
        }

    def save(self, path: FilePath) -> None:
        """Write `to_state` to one file."""
        write_file(path, "learner", self.to_state())

    def load(self, path: FilePath | io.BytesIO) -> None:
        """Take over a learner's file. One that cannot be used changes nothing."""
        given = require_estimator(self._learned)

        def read_model(state: dict[str, Any]) -> ReturnModel:
            model = model_from_state(state, given.features)
            model.device = given.device
            model.check_spaces(self.compressor.given_space, self.spaces[1])
            return model

        def read_episode(state: dict[str, Any]) -> Episode:
            episode = episode_from_state(state, *self.spaces)
            check_episode(episode, *self.spaces)
            return self.compressor.prepared(episode)

        def restore(state: dict[str, Any]) -> None:
            model, guide = read_model(state["model"]), None
            if state["guide"]:
                progress, learned = state["guide"]
                guide, model = Guide(model, **progress), read_model(learned)
            demonstrations = list(map(read_episode, state["demonstrations"]))
            remembered = EpisodeBuffer(self._buffer.capacity)
            for each in state["episodes"]:
                remembered.add(read_episode(each))
            judge = Judge(*state["judge"])
            waits = state["steps_to_next_fit"], state["episodes_without_say"]
            self._schedule = Schedule(state["counts"][2], *waits, *state["rest"])
            self.fits, self.episodes_seen, _, self.seed = state["counts"]
            self._learned, self._buffer, self._judge = model, remembered, judge
            if demonstrations:  # a run that had none is resumed with those that it is given now
                self.demonstrations, self.guide = demonstrations, guide
            self._version, self.is_in_use = self._version + 1, True

        read_file(path, {"learner": restore}, migrate)

    @property
    def _is_fitted(self) -> bool:
        return bool(self.fits or self._learned.episodes_fitted or self._assume_fitted)

    @property
    def _earned_say(self) -> float:
        """The say that this learner has given. It is 0 before the first refit."""
        return self._learned.say if self.fits else 0.0

    def _is_like_the_last(self, episode: Episode) -> bool:
        """Whether the model is sure to read `episode`, and to make as many features of a step."""
        if not (self._reads_entries and self._buffer.features and self.episodes):
            return False
        is_finite = all(
            values.dtype.kind != "f" or np.isfinite(values).all()
            for _, values in trees.leaves(episode.observations)
        )
        return is_finite and episode.frames.keys() == self.episodes[-1].frames.keys()

    def _refresh(self) -> None:
        self._schedule.plan_refresh(self.episodes)
        if isinstance(self._learned, CanRefresh):
            known = Episodes([*self.demonstrations, *self.episodes], *self.spaces, curated=False)
            if (model := self._learned.refreshed(known)) is not self._learned:
                self._learned, self._version = model, self._version + 1

    def _refitted(self, verdict: Verdict) -> ReturnModel | None:
        from rudder_gym._util.torch_state import isolated_torch

        remembered = self.episodes
        returns = [episode.total_reward for episode in (*self.demonstrations, *remembered)]
        if not remembered or all_equal(np.array(returns)):
            return None
        # First, so that a fit that raises is not retried at once.
        self._schedule.plan(self.episodes_seen, remembered, verdict)
        seed, played = self.seed + self.fits, Episodes(remembered, *self.spaces, curated=False)
        sample = sample_for_fit(played, buffer.MAX_FITTED_STEPS, FIRST_FIT, seed)
        known = played.replaced([*self.demonstrations, *sample])
        try:
            with isolated_torch(seed), counting_work() as work:
                old = self._learned
                refitted = (
                    old.recompared(known)
                    if isinstance(old, CanRefresh)
                    else fitted_copy(old, known)
                )
        except Exception as error:
            self._failure = repr(error)
            raise
        self._failure = ""
        self._schedule.charge(self.episodes_seen, remembered, sum(work))
        self._buffer.measure_frames()
        if timing_of(refitted).is_exact():
            self._schedule.rest_while_exact(self.episodes_seen, remembered)
        return refitted


def episodes_seen_in(file: io.BytesIO) -> int:
    """The `episodes_seen` of a saved learner."""
    return read_file(file, {"learner": lambda state: int(state["counts"][1])}, migrate)
