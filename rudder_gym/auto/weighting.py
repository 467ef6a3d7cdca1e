"""Weights over candidate models, from their out-of-fold results alone."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from rudder_gym.auto.candidates import Candidate, Fallbacks
from rudder_gym.auto.earliness import is_hindsight, is_one_jump
from rudder_gym.core.validation import OutOfFold
from rudder_gym.data.episodes import Episodes
from rudder_gym.data.sampling import Fold, folds
from rudder_gym.formula.lateness import lateness

# Errors and gains are squared errors divided by that of the baseline, which predicts the mean.
_EXACT_ERROR = 1e-4
"""An error this small is rounding."""
_CLOSE_ERROR = 0.1
"""If a candidate's error is below this, the slow fallbacks are not tried."""
_SOME_FIT_ERROR = 0.8
"""Below this error, a candidate explains something."""
_DROP_RATIO = 2.0
"""A candidate with this many times the best error is dropped from the remaining folds."""
_MIN_TO_DROP = 4
"""The held-out episodes needed to drop a candidate."""
_TIE_MARGIN = 0.03
_WIDEST_TIE = 0.3
"""Two errors tie if they differ by at most min(0.03 + 2 standard errors, 0.3)."""
_MIN_GAIN = 0.01
"""A model that gains no more than this on the baseline is not worth running on every step."""
_PROMISING_GAIN = 0.5
"""A gain this large that is not yet significant is tested on the folds that were skipped."""
_EARLIER_RATIO = 0.95
"""A tied candidate replaces the best one if its lateness is below this share of the best's."""
_JUMP_PENALTY = 1.6
"""Credit in one jump shows an agent no way there, so its lateness is multiplied by this."""
_BLEND_RATIO = 0.9
"""A blend costs more on every step, so it must bring the error down to this share."""
_BLEND_PARTS = 5
"""A blend is an average of at most this many picks, with replacement."""
_SIGNIFICANT_T = 2.5
"""A mean gain is significant at this many standard errors."""
_CLEAR_ERROR = 0.25
_MIN_FOR_CLEAR = 8
"""An error below 0.25 on 8 episodes convinces too, even if a few rare returns carry it."""
_MIN_TO_REJECT = 16
_MIN_OFF_MEDIAN = 4
"""Rejecting a model takes 16 episodes, of which 4 have a return other than the median."""


class Weighting(NamedTuple):
    """Candidates' `weights` (none if all are useless) and `errors`, by name.

    It is `convincing` if the weighted prediction beats the baseline significantly, and `exact` if
    its error is only rounding, with credit that is spread over the steps.
    """

    weights: dict[str, float]
    errors: dict[str, float]
    convincing: bool
    exact: bool = False

    @property
    def fits_only_in_hindsight(self) -> bool:
        """Whether a candidate explained the returns, but by their last steps alone."""
        return not self.weights and min(self.errors.values(), default=1) < _SOME_FIT_ERROR


def weight_candidates(
    candidates: Mapping[str, Candidate], episodes: Episodes, fallbacks: Fallbacks
) -> Weighting:
    """Cross-validate `candidates`. Take the best, an equal that pays earlier, or a better blend."""
    off_median = np.count_nonzero(episodes.returns != np.median(episodes.returns))
    is_rare = bool(off_median < _MIN_OFF_MEDIAN)
    testable = np.all([each.traits.readable(episodes) for each in candidates.values()], axis=0)
    splits = list(folds(episodes, testable))
    results, running = _race(candidates, splits, fallbacks, is_rare)
    errors = {name: result.error for name, result in results.items()}
    if not running:
        return Weighting({}, errors, False)

    misses = np.array([results[name].misses() for name in running])
    naive = results[running[0]].naive_misses
    is_inlier = _inliers(misses, naive) | is_rare
    scale = np.sqrt(np.mean(naive[is_inlier] ** 2)) or 1.0
    misses, naive = misses[:, is_inlier] / scale, naive[is_inlier] / scale
    # Folds say little about a rare outcome, so a tie then goes to the simplest candidate.
    costs = [candidates[n].traits.complexity if is_rare else _delay(results[n]) for n in running]
    weights = _weights(misses, costs)
    gains = naive**2 - (weights @ misses) ** 2
    if gains.mean() <= _MIN_GAIN and len(episodes) >= _MIN_TO_REJECT and not is_rare:
        return Weighting({}, errors, False)
    chosen = {name: float(w) for name, w in zip(running, weights, strict=True) if w}
    if not is_convincing(gains) and gains.mean() > _PROMISING_GAIN:
        # A few rare returns carry the gain, so the folds that were skipped are needed too.
        for seen, unseen in islice(folds(episodes, testable, every=True), len(splits), None):
            more = {name: OutOfFold() for name in chosen}
            for name, result in more.items():
                result.add_fold(
                    candidates[name].model, (fallbacks.training_set(name, seen), unseen)
                )
            blended = sum(chosen[name] * result.misses() for name, result in more.items())
            gains = np.append(gains, (result.naive_misses**2 - blended**2) / scale**2)
    exact = all(errors[n] < _EXACT_ERROR and not is_one_jump(results[n].curves) for n in chosen)
    return Weighting(chosen, errors, is_convincing(gains), exact)


def _race(
    candidates: Mapping[str, Candidate], splits: list[Fold], fallbacks: Fallbacks, is_rare: bool
) -> tuple[dict[str, OutOfFold], list[str]]:
    """Racing over folds: all candidates' results, and the names of those that were not dropped."""
    results = {name: OutOfFold() for name in candidates}
    running = list(candidates)
    for index, (seen, unseen) in enumerate(splits):
        for name in sorted(running, key=fallbacks.names.__contains__):
            if name in fallbacks.names and not index and _need_no_fallback(results, fallbacks):
                running.remove(name)
                del results[name]
            else:
                fold = fallbacks.training_set(name, seen), unseen
                results[name].add_fold(candidates[name].model, fold)
        running = [name for name in running if not _fits_only_in_hindsight(results[name])]
        if sum(map(len, seen)) > fallbacks.steps:  # too slow for a second chance
            running = [n for n in running if n not in fallbacks.names or results[n].error < 1]
        if not running:
            break
        best = min((results[name] for name in running), key=lambda result: result.error)
        # A less accurate candidate stays only if the best pays in one jump, or the data are thin.
        is_lenient = is_rare or is_one_jump(best.curves)
        if len(best.returns) >= _MIN_TO_DROP:
            squares = np.array([results[name].misses() ** 2 for name in running])
            squares /= np.mean(best.naive_misses**2) or 1.0
            is_near = squares.mean(axis=1) <= _DROP_RATIO * best.error + _EXACT_ERROR
            running = list(compress(running, is_near | (is_lenient & _ties(squares, np.inf))))
        is_proven = best.error < _EXACT_ERROR and len(best.returns) >= _MIN_TO_REJECT
        if len(running) == 1 and is_proven and not is_lenient:
            break
    return results, running


def is_convincing(gains: np.ndarray) -> bool:
    """Whether `gains` (N,) over the baseline, as shares of its squared error, are significant."""
    is_clear = gains.mean() > 1 - _CLEAR_ERROR and len(gains) >= _MIN_FOR_CLEAR
    return bool(is_clear or gains.mean() > _SIGNIFICANT_T * _standard_error(gains))


def _need_no_fallback(results: Mapping[str, OutOfFold], fallbacks: Fallbacks) -> bool:
    """Whether another candidate fits closely, with credit that an agent can follow."""
    return any(
        result.error < _CLOSE_ERROR
        and not (_fits_only_in_hindsight(result) or is_one_jump(result.curves))
        for name, result in results.items()
        if name not in fallbacks.names
    )


def _fits_only_in_hindsight(result: OutOfFold) -> bool:
    """Whether it fits in hindsight alone. It would then hide a rougher model of the causes."""
    fits = len(result.returns) >= _MIN_TO_DROP and result.error < _SOME_FIT_ERROR
    return fits and is_hindsight(result.curves, result.returns, result.error)


def _delay(result: OutOfFold) -> float:
    if not np.ptp([curve[-1] for curve in result.curves]):
        return np.inf
    delay = lateness(result.curves, result.returns)
    return _JUMP_PENALTY * delay if is_one_jump(result.curves) else delay


def _inliers(misses: np.ndarray, naive: np.ndarray) -> np.ndarray:
    """(N,) False for an episode with over half of the squared error that no model removes."""
    unexplained = np.minimum(np.abs(misses).min(axis=0), np.abs(naive)) ** 2
    is_outlier = unexplained > unexplained.sum() / 2
    return ~is_outlier | (len(naive) < _MIN_TO_REJECT)


def _weights(misses: np.ndarray, costs: list[float]) -> np.ndarray:
    """(C,) from the candidates' `misses` (C, N). Among those that tie, the lowest cost wins."""
    squares, alone = misses**2, np.eye(len(misses))
    best = int(squares.mean(axis=1).argmin())
    tied = np.flatnonzero(_ties(squares, _WIDEST_TIE))
    cheapest = min(tied, key=costs.__getitem__)
    if costs[cheapest] < _EARLIER_RATIO * costs[best]:
        return alone[cheapest]
    # Greedy ensemble selection (Caruana et al. 2004), in a few equal parts.
    counts, blend, error = alone[best], alone[best], _BLEND_RATIO * squares[best].mean()
    for parts in range(2, _BLEND_PARTS + 1):
        trials = (((counts + alone) / parts @ misses) ** 2).mean(axis=1)
        counts = counts + alone[trials.argmin()]
        if trials.min() < error and len(misses[0]) >= _MIN_TO_REJECT:
            blend, error = counts / parts, trials.min()
    return blend


def _ties(squares: np.ndarray, widest: float) -> np.ndarray:
    """Which candidates' squared misses (C, N) tie with the best one's."""
    behind = squares - squares[squares.mean(axis=1).argmin()]
    return behind.mean(axis=1) <= np.minimum(_TIE_MARGIN + 2 * _standard_error(behind), widest)


def _standard_error(values: np.ndarray) -> np.ndarray:
    return values.std(axis=-1) / np.sqrt(max(values.shape[-1] - 1, 1))
