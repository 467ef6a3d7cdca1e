"""Finds levels of a reading at which the reward jumps, where a formula only bends around them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.encoding.features import Encoder
from rudder_gym.formula import terms as tables
from rudder_gym.formula.readings import Threshold
from rudder_gym.formula.search import EpisodeSums
from rudder_gym.formula.step_features import ONE, StepFeatures, joined

WORTH_A_THRESHOLD = 0.25
"""Thresholds are free to fit anywhere, so they must bring what is unexplained down to this."""
_MOST_SUSPECTS, _EPISODES_PER_TERM = 4, 4
_LEAST_LEVELS = 20
_WORTH_A_DIGIT = 0.9
_ROUNDING = 1e-5  # of a reading's range: a value at the level must not pass it by rounding


class _Suspect(NamedTuple):
    """A `reading`, and its `values` and their `episodes` on the steps where it may count.

    The values have their `centre` back, so that a round level is round in the env's units.
    """

    reading: int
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
) -> list[Threshold]:
    """Thresholds on the observation that explain most of what `terms` (M, 5) leave, or none."""
    pairs = _readings_used(terms, features)
    if not pairs or len(episodes) < _EPISODES_PER_TERM * (len(terms) + 2 * len(pairs)):
        return []
    steps, times = joined(episodes)
    seen, acted = features.observation(steps.observations), features.action(steps.actions)
    owners, suspects = np.cumsum(times == 0) - 1, []
    for reading, choice in pairs:
        counts = np.ones(len(times), bool) if choice is None else acted[:, choice] > 0.5
        if counts.any() and np.ptp(seen[counts, reading]):
            name, centre = features.observation.uncentred(reading, encoder)
            values = seen[counts, reading] + centre
            suspects.append(_Suspect(reading, name, centre, values, owners[counts]))
    returns = np.array([episode.total_reward for episode in episodes])
    fewer, moved = tables.narrowed(terms, features)
    known = np.column_stack([np.ones(len(returns)), EpisodeSums(episodes, fewer)(moved)])
    before = left = float(np.sum(_unexplained(known, returns) ** 2))
    offsets = [np.bincount(suspect.episodes, minlength=len(returns)) for suspect in suspects]
    jumps, levels = np.zeros((len(returns), len(suspects))), [0.0] * len(suspects)
    for index, suspect in [*enumerate(suspects)] * 2:  # the second time, with the others in place
        others = np.column_stack([known, *offsets, np.delete(jumps, index, axis=1)])
        levels[index], left = _best_level(suspect, others, returns)
        jumps[:, index] = suspect.passes(np.array([levels[index]]), len(returns))[:, 0]
    if left >= WORTH_A_THRESHOLD * before:
        return []
    return [
        Threshold(each.reading, level + each.margin - each.centre, f"({each.name} > {level:.8g})")
        for each, level in zip(suspects, levels, strict=True)
    ]


def _readings_used(terms: np.ndarray, features: StepFeatures) -> list[tuple[int, int | None]]:
    """The graded readings that `terms` use most, each with the choice of action beside it."""
    groups, observation = features.groups, features.observation
    reading_of = dict(zip(groups["observation"], range(len(observation.names)), strict=True))
    reading_of |= dict(
        zip(groups["observation size"], np.flatnonzero(observation.signed), strict=True)
    )
    choices = np.flatnonzero(~features.action.graded)
    choice_of = dict(zip(groups["action"][choices], choices, strict=True))
    choice_of |= dict(zip(groups["action choice"], choices, strict=False))
    uses = Counter[tuple[int, int | None]]()
    for factors in terms[terms[:, 0] == tables.EVERY_STEP, 2:]:
        readings = {int(reading_of[each]) for each in factors if each in reading_of}
        rest = [each for each in factors if each != ONE and each not in reading_of]
        if len(readings) == 1 and len(rest) <= 1 and all(each in choice_of for each in rest):
            uses[readings.pop(), int(choice_of[rest[0]]) if rest else None] += 1
    ranked = [pair for pair, _ in uses.most_common() if observation.graded[pair[0]]]
    return ranked[:_MOST_SUSPECTS]


def _best_level(suspect: _Suspect, known: np.ndarray, returns: np.ndarray) -> tuple[float, float]:
    """The roundest level that explains most of `returns` beside `known`, and the squares left."""
    low, high = suspect.values.min(), suspect.values.max()
    spacing = 10 ** np.floor(np.log10((high - low) / _LEAST_LEVELS))
    levels = np.arange(np.floor(low / spacing), high / spacing) * spacing
    best, least = 0.0, np.inf
    for _ in range(3):
        both = np.column_stack([returns, suspect.passes(levels, len(returns))])
        residual, *passes = _unexplained(known, both).T
        gains = np.dot(passes, residual) ** 2 / (np.square(passes).sum(axis=1) + 1e-9)
        if (left := residual @ residual - gains.max()) >= _WORTH_A_DIGIT * least or least <= 0:
            break
        best, least, spacing = float(levels[gains.argmax()]), float(left), spacing / 10
        levels = best + np.arange(-9, 10) * spacing
    return best, least


def _unexplained(known: np.ndarray, targets: np.ndarray) -> np.ndarray:
    scaled = known / (np.abs(known).max(axis=0) + 1e-300)
    return targets - scaled @ np.linalg.lstsq(scaled, targets, rcond=None)[0]
