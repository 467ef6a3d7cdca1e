"""Finds levels of a variable at which the reward jumps, which smooth terms only approximate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.encoding.features import Encoder
from rudder_gym.formula import terms as tables
from rudder_gym.formula.search import EpisodeSums
from rudder_gym.formula.step_features import ONE, StepFeatures, joined
from rudder_gym.formula.variables import Indicator

THRESHOLD_ERROR_RATIO = 0.25
"""A level is a free parameter, so thresholds must cut the squared error to below this share."""
_MAX_VARIABLES = 4
"""Thresholds are tried on this many variables, those that the formula uses most."""
_EPISODES_PER_PARAMETER = 4
"""The episodes needed for each parameter: one per term, and two per threshold."""
_MIN_LEVELS = 20
"""The first grid of levels is spaced by the largest power of 10 that gives at least this many."""
_REFINEMENT_RATIO = 0.9
"""A level gets another decimal digit only if that cuts the squared error to below this share."""
_ROUNDING = 1e-5
"""This share of a variable's range is added to a level, so that rounding does not cross it."""


class _ThresholdCandidate(NamedTuple):
    """A `variable`, and its `values` and their `episodes` on the steps where it may count.

    `centre` is added back to the values, so that a round level is round in the env's units.
    """

    variable: int
    name: str
    centre: float
    values: np.ndarray
    episodes: np.ndarray

    def passes(self, levels: np.ndarray, count: int) -> np.ndarray:
        """How often each of `count` episodes is above each of the rising `levels`, (N, L)."""
        passed = np.searchsorted(levels + self.margin, self.values)
        width = len(levels) + 1
        tally = np.bincount(self.episodes * width + passed, minlength=count * width)
        return np.cumsum(tally.reshape(count, width)[:, :0:-1], axis=1)[:, ::-1]

    @property
    def margin(self) -> float:
        return _ROUNDING * float(np.ptp(self.values))


def find_thresholds(
    episodes: Sequence[EncodedEpisode], features: StepFeatures, terms: np.ndarray, encoder: Encoder
) -> list[Indicator]:
    """Thresholds on the observation that explain most of the residual of `terms` (M, 5), if any."""
    pairs = _variables_used(terms, features)
    if not pairs or len(episodes) < _EPISODES_PER_PARAMETER * (len(terms) + 2 * len(pairs)):
        return []
    steps, times = joined(episodes)
    seen, acted = features.observation(steps.observations), features.action(steps.actions)
    owners, candidates = np.cumsum(times == 0) - 1, []
    for variable, choice in pairs:
        counts = np.ones(len(times), bool) if choice is None else acted[:, choice] > 0.5
        if counts.any() and np.ptp(seen[counts, variable]):
            name, centre = features.observation.uncentred(variable, encoder)
            values = seen[counts, variable] + centre
            candidates.append(_ThresholdCandidate(variable, name, centre, values, owners[counts]))
    returns = np.array([episode.total_reward for episode in episodes])
    fewer, moved = tables.narrowed(terms, features)
    known = np.column_stack([np.ones(len(returns)), EpisodeSums(episodes, fewer)(moved)])
    before = left = float(np.sum(_residuals(known, returns) ** 2))
    offsets = [np.bincount(candidate.episodes, minlength=len(returns)) for candidate in candidates]
    jumps, levels = np.zeros((len(returns), len(candidates))), [0.0] * len(candidates)
    # Coordinate descent: the second pass refits each level with the others in place.
    for index, candidate in [*enumerate(candidates)] * 2:
        others = np.column_stack([known, *offsets, np.delete(jumps, index, axis=1)])
        levels[index], left = _best_level(candidate, others, returns)
        jumps[:, index] = candidate.passes(np.array([levels[index]]), len(returns))[:, 0]
    if left >= THRESHOLD_ERROR_RATIO * before:
        return []
    return [
        Indicator(each.variable, level + each.margin - each.centre, f"({each.name} > {level:.8g})")
        for each, level in zip(candidates, levels, strict=True)
    ]


def _variables_used(terms: np.ndarray, features: StepFeatures) -> list[tuple[int, int | None]]:
    """The continuous variables that `terms` use most, each with its binary action factor."""
    groups, observation = features.groups, features.observation
    variable_of = dict(zip(groups["observation"], range(len(observation.names)), strict=True))
    variable_of |= dict(
        zip(groups["observation size"], np.flatnonzero(observation.signed), strict=True)
    )
    choices = np.flatnonzero(~features.action.continuous)
    choice_of = dict(zip(groups["action"][choices], choices, strict=True))
    choice_of |= dict(zip(groups["action choice"], choices, strict=False))
    uses = Counter[tuple[int, int | None]]()
    for factors in terms[terms[:, 0] == tables.EVERY_STEP, 2:]:
        variables = {int(variable_of[each]) for each in factors if each in variable_of}
        rest = [each for each in factors if each != ONE and each not in variable_of]
        if len(variables) == 1 and len(rest) <= 1 and all(each in choice_of for each in rest):
            uses[variables.pop(), int(choice_of[rest[0]]) if rest else None] += 1
    ranked = [pair for pair, _ in uses.most_common() if observation.continuous[pair[0]]]
    return ranked[:_MAX_VARIABLES]


def _best_level(
    candidate: _ThresholdCandidate, known: np.ndarray, returns: np.ndarray
) -> tuple[float, float]:
    """The roundest level that best fits `returns` given `known`, and its sum of squared errors."""
    low, high = candidate.values.min(), candidate.values.max()
    spacing = 10 ** np.floor(np.log10((high - low) / _MIN_LEVELS))
    levels = np.arange(np.floor(low / spacing), high / spacing) * spacing
    best, best_error = 0.0, np.inf
    for _ in range(3):
        both = np.column_stack([returns, candidate.passes(levels, len(returns))])
        residual, *passes = _residuals(known, both).T
        gains = np.dot(passes, residual) ** 2 / (np.square(passes).sum(axis=1) + 1e-9)
        left = residual @ residual - gains.max()
        if left >= _REFINEMENT_RATIO * best_error or best_error <= 0:
            break
        best, best_error, spacing = float(levels[gains.argmax()]), float(left), spacing / 10
        levels = best + np.arange(-9, 10) * spacing
    return best, best_error


def _residuals(known: np.ndarray, targets: np.ndarray) -> np.ndarray:
    scaled = known / (np.abs(known).max(axis=0) + 1e-300)
    return targets - scaled @ np.linalg.lstsq(scaled, targets, rcond=None)[0]
