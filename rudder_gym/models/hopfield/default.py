"""The default Hopfield fit: one memory for state values, and one for action advantages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rudder_gym._util.progress import progress
from rudder_gym.core.capabilities import Source
from rudder_gym.core.predictor import Predictor
from rudder_gym.encoding.encoded import EncodedEpisode, StepBatch
from rudder_gym.models.hopfield.deadline import Deadline
from rudder_gym.models.hopfield.memory import Memory, equal_rows
from rudder_gym.models.hopfield.metric import Metric
from rudder_gym.models.hopfield.milestones import IGNORED_WEIGHT, MilestoneHistory
from rudder_gym.models.hopfield.search import explain_returns
from rudder_gym.models.hopfield.values import StoredSteps

MAX_PATTERNS = 512
"""Each memory keeps at most this many patterns, which bounds the cost of a step."""
_ROUNDS = 3
"""How often to alternate between estimating values and learning feature weights."""
_VALUE_UPDATES = 20
"""Adam updates of the value memory's weights, in each round."""
_ADVANTAGE_UPDATES = 40
"""Adam updates of the advantage memory's weights."""
_MAX_LEVELS = 32
"""A feature with at most this many distinct values is treated as discrete."""
_MAX_LEVEL_SAMPLE = 50_000
"""Count a feature's distinct values on at most this many steps."""

# A key is a pattern times its weights, and the kernel between keys is exp(-distance^2).
_ACTION_WEIGHT = 2.0
"""The initial weight of the action's columns in the advantage memory."""
_CLOCK_WEIGHT = 0.35
"""The initial weight there of a clock, which is a feature that rises on every step."""
_KEY_RESOLUTION = 0.25
"""Stored keys are rounded to multiples of this, so that near-equal ones merge."""
_MIN_SPAN = 0.2
"""A column of the keys is dropped if its range is smaller, since it hardly affects retrieval."""


@dataclass(frozen=True, eq=False)
class Head:
    """A memory, and the weights that turn a pattern's `columns` into its keys."""

    columns: np.ndarray
    weights: np.ndarray
    memory: Memory

    @classmethod
    def build(
        cls,
        patterns: np.ndarray,
        weights: np.ndarray,
        values: np.ndarray,
        steps: StoredSteps,
        limit: int | None,
    ) -> Head:
        """Store `values` (N,) under `patterns` (N, P)."""
        spans = weights * np.ptp(patterns, axis=0)
        columns = np.flatnonzero(spans >= min(_MIN_SPAN, spans.max()))
        keys = _rounded(patterns[:, columns], weights[columns] / _KEY_RESOLUTION)
        keys *= _KEY_RESOLUTION
        return cls(columns, weights[columns], Memory.build(keys, values, steps.lengths, limit))

    def queries(self, patterns: np.ndarray) -> np.ndarray:
        """Select and weight the columns of `patterns` (B, P), as for the stored keys."""
        return patterns[:, self.columns] * self.weights

    def __call__(self, patterns: np.ndarray) -> np.ndarray:
        return self.memory.retrieve(self.queries(patterns))


@dataclass(frozen=True, eq=False)
class MilestonePredictor(Predictor):
    """Predicts the reward paid so far, plus the state's value, plus the action's advantage."""

    reads_next_observation = False
    history: MilestoneHistory
    value: Head
    advantage: Head
    deadline: Deadline | None

    def start(self) -> np.ndarray:
        # [steps taken, reward so far, previous action, previous observation, the history's state]
        width = (len(self.history.projection) + len(self.history.action_centre)) // 2
        return np.concatenate([np.zeros(2 + width), self.history.start()])

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        observations, actions, rewards = steps.observations, steps.actions, steps.rewards
        end = 2 + actions.shape[1] + observations.shape[1]
        taken, paid, history = states[:, 0], states[:, 1], states[:, end:].copy()
        arrived = np.concatenate([observations, states[:, 2:end]], axis=1)
        predictions = paid + self._reward_to_go(
            self.history.advance(history, arrived), actions, taken
        )
        after = [taken[:, None] + 1, (paid + rewards)[:, None], actions, observations, history]
        return np.concatenate(after, axis=1), predictions

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        return self.predict_all([episode])[0]

    def predict_all(self, episodes: Sequence[EncodedEpisode]) -> list[np.ndarray]:
        patterns = self.history.patterns(episodes, np.float64)[0]
        cuts = np.cumsum([len(episode) for episode in episodes])[:-1]
        return [
            np.append(0.0, np.cumsum(episode.rewards[:-1]))
            + self._reward_to_go(own, episode.actions, np.arange(len(episode)))
            for episode, own in zip(episodes, np.split(patterns, cuts), strict=True)
        ]

    def sources(self, episode: EncodedEpisode, step: int, count: int) -> list[Source]:
        """The stored patterns behind the value of the state at `step`."""
        queries = self.value.queries(self.history.patterns([episode], np.float64)[0])
        return self.value.memory.sources(queries[step], count)

    def to_state(self) -> dict[str, Any]:
        heads = [[h.columns, h.weights, h.memory.to_state()] for h in (self.value, self.advantage)]
        return {
            "history": self.history.to_state(),
            "heads": heads,
            "deadline": self.deadline and vars(self.deadline),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> MilestonePredictor:
        """The inverse of `to_state`."""
        value, advantage = (Head(c, w, Memory.from_state(m)) for c, w, m in state["heads"])
        deadline = state["deadline"] and Deadline(**state["deadline"])
        history = MilestoneHistory(**state["history"])
        return cls(history, value, advantage, deadline)

    def _reward_to_go(
        self, patterns: np.ndarray, actions: np.ndarray, taken: np.ndarray
    ) -> np.ndarray:
        values = self.value(patterns) + self.advantage(np.concatenate([patterns, actions], axis=1))
        return self.deadline.apply(values, patterns, taken) if self.deadline else values


def fit_default(
    episodes: Sequence[EncodedEpisode], device: str, limit: int | None = MAX_PATTERNS
) -> MilestonePredictor:
    """Fit on `episodes`, keeping at most `limit` patterns in each memory."""
    found = explain_returns(episodes)
    history, weights, is_statistic = MilestoneHistory.build(found, episodes)
    patterns, finals = history.patterns(episodes, np.float32)
    deadline = None if found.is_partial else Deadline.find(episodes, finals, is_statistic)
    steps = StoredSteps(episodes, deadline.timeout_rewards(patterns) if deadline else None)
    # A clock makes every visit to a state look new, so values could not be pooled across episodes.
    is_clock = steps.always_rising(patterns) & (not found.is_partial)
    width = episodes[0].observations.shape[1]
    weights[:width] *= _level_scales(patterns[:, :width])
    weights[is_clock] = IGNORED_WEIGHT
    metric = Metric(weights, device)

    def states() -> np.ndarray:
        return equal_rows(_rounded(patterns, weights))[1]

    # Weights are learned by predicting each episode from the others, which fails for one outlier.
    returns = np.array([episode.total_reward for episode in episodes])
    has_one_outlier = np.count_nonzero(returns != np.median(returns)) == 1
    # Values determine the feature weights, and the weights determine which steps share a state.
    for _ in progress(range(0 if has_one_outlier else _ROUNDS), "fitting Hopfield-RUDDER"):
        weights = metric.train(patterns, steps.values(states()), steps.episodes, _VALUE_UPDATES)
    groups = states()
    values = steps.values(groups)
    value = Head.build(patterns, weights, values, steps, limit)

    advantages, actions = steps.advantages(values, groups), [e.actions for e in episodes]
    patterns = np.concatenate([patterns, np.concatenate(actions)], axis=1)
    action_variance = max(1.0, patterns[:, len(weights) :].var(axis=0).sum())
    weights[is_clock] = _CLOCK_WEIGHT  # the right action may still depend on the time
    weights = np.append(
        weights, np.full(actions[0].shape[1], _ACTION_WEIGHT / np.sqrt(action_variance))
    )
    # The square root keeps the few large advantages from dominating the learned metric.
    targets = np.sign(advantages) * np.sqrt(np.abs(advantages))
    if not has_one_outlier:
        metric = Metric(weights, device)
        weights = metric.train(patterns, targets, steps.episodes, _ADVANTAGE_UPDATES)
    advantage = Head.build(patterns, weights, advantages, steps, limit)
    return MilestonePredictor(history, value, advantage, deadline)


def _level_scales(features: np.ndarray) -> np.ndarray:
    """For each discrete feature, the factor (at least 1) that makes its median gap 1."""
    sample, factors = (
        features[:: 1 + len(features) // _MAX_LEVEL_SAMPLE],
        np.ones(features.shape[1]),
    )
    for column in np.flatnonzero(((sample != 0) & (sample != 1)).any(axis=0)):
        if 2 < len(levels := np.unique(sample[:, column])) <= _MAX_LEVELS:
            factors[column] = max(1.0, 1 / np.median(np.diff(levels)))
    return factors


def _rounded(patterns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    scaled = patterns * weights.astype(np.float32)
    return np.rint(scaled, out=scaled)
