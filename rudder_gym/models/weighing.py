"""Weights over candidate models, from their out-of-fold results alone."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from rudder_gym.episodes import Episodes
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.earliness import is_hindsight, is_one_jump, lateness
from rudder_gym.models.fallbacks import Fallbacks
from rudder_gym.models.validation import Fold, OutOfFold, folds

# Errors are shares of the naive guess's.
_EXACT, _CLOSE_FIT, _PROMISING, _SOME_FIT = 1e-4, 0.1, 0.5, 0.8
_HOPELESS, _LEAST_TO_DROP = 2.0, 4
"""With this many times the best error, on this many episodes, a candidate is dropped."""
_NEGLIGIBLE, _WIDEST_TIE = 0.03, 0.3
"""Errors tie if they differ by the first beyond their own noise, and never by the second."""
_USELESS = 0.01
"""A model that gains no more than this on the naive guess is not worth running on every step."""
_CLEARLY_EARLIER = 0.95
_JUMP_PENALTY = 1.6
"""Credit in one jump shows an agent no way there, so it counts as this many times later."""
_WORTH_BLENDING = 0.9
"""A blend costs more on every step, so it must bring the error down to this share."""
_BLEND_PARTS = 5
_CONVINCING = 2.5  # standard errors
_CLEAR_ERROR, _LEAST_FOR_CLEAR = 0.25, 8
"""So small an error on this many episodes convinces, even if a few rare returns carry it."""
_LEAST_TO_REFUTE, _LEAST_UNUSUAL = 16, 4
"""With fewer episodes, or fewer unusual returns, a fold lacks too much to prove a model useless."""


class Weighing(NamedTuple):
    """Candidates' `weights` (none if all are useless) and `errors`, by name.

    It is `convincing` if the weighted prediction beats the naive guess by more than chance, and
    `exact` if it leaves nothing, with credit that is spread over the steps.
    """

    weights: dict[str, float]
    errors: dict[str, float]
    convincing: bool
    exact: bool = False

    @property
    def fits_only_in_hindsight(self) -> bool:
        """Whether a candidate explained the returns, but by their last steps alone."""
        return not self.weights and min(self.errors.values(), default=1) < _SOME_FIT


def weigh(
    candidates: Mapping[str, ReturnModel], episodes: Episodes, fallbacks: Fallbacks
) -> Weighing:
    """Cross-validate `candidates`. Take the best, an equal that pays earlier, or a better blend."""
    unusual = np.count_nonzero(episodes.returns != np.median(episodes.returns))
    is_rare = bool(unusual < _LEAST_UNUSUAL)
    testable = np.all([model.can_read(episodes) for model in candidates.values()], axis=0)
    splits = list(folds(episodes, testable))
    results, running = _race(candidates, splits, fallbacks, is_rare)
    errors = {name: result.error for name, result in results.items()}
    if not running:
        return Weighing({}, errors, False)

    misses = np.array([results[name].misses() for name in running])
    naive = results[running[0]].naive_misses
    usual = _without_freaks(misses, naive) | is_rare
    scale = np.sqrt(np.mean(naive[usual] ** 2)) or 1.0
    misses, naive = misses[:, usual] / scale, naive[usual] / scale
    # Folds tell little of a rare outcome, so a tie then goes to the first candidate.
    delays = [rank if is_rare else _delay(results[name]) for rank, name in enumerate(running)]
    weights = _weights(misses, delays)
    gains = naive**2 - (weights @ misses) ** 2
    if gains.mean() <= _USELESS and len(episodes) >= _LEAST_TO_REFUTE and not is_rare:
        return Weighing({}, errors, False)
    chosen = {name: float(w) for name, w in zip(running, weights, strict=True) if w}
    if not is_convincing(gains) and gains.mean() > _PROMISING:
        # A few rare returns carry the gain, so the folds that were skipped are needed too.
        for seen, unseen in islice(folds(episodes, testable, every=True), len(splits), None):
            more = {name: OutOfFold() for name in chosen}
            for name, result in more.items():
                result.add_fold(candidates[name], (fallbacks.training_set(name, seen), unseen))
            blended = sum(chosen[name] * result.misses() for name, result in more.items())
            gains = np.append(gains, (result.naive_misses**2 - blended**2) / scale**2)
    exact = all(errors[n] < _EXACT and not is_one_jump(results[n].curves) for n in chosen)
    return Weighing(chosen, errors, is_convincing(gains), exact)


def _race(
    candidates: Mapping[str, ReturnModel], splits: list[Fold], fallbacks: Fallbacks, is_rare: bool
) -> tuple[dict[str, OutOfFold], list[str]]:
    """The candidates' results, and the names of those that were not dropped on the way."""
    results = {name: OutOfFold() for name in candidates}
    running = list(candidates)
    for index, (seen, unseen) in enumerate(splits):
        for name in sorted(running, key=fallbacks.names.__contains__):
            if name in fallbacks.names and not index and _need_no_fallback(results, fallbacks):
                running.remove(name)
                del results[name]
            else:
                fold = fallbacks.training_set(name, seen), unseen
                results[name].add_fold(candidates[name], fold)
        running = [name for name in running if not _is_of_no_use(results[name])]
        if sum(map(len, seen)) > fallbacks.steps:  # too slow for a second chance
            running = [n for n in running if n not in fallbacks.names or results[n].error < 1]
        if not running:
            break
        best = min((results[name] for name in running), key=lambda result: result.error)
        # Credit that is spread over the steps is of use as it is, and is not traded for a rougher.
        is_lenient = is_rare or is_one_jump(best.curves)
        if len(best.returns) >= _LEAST_TO_DROP:
            squares = np.array([results[name].misses() ** 2 for name in running])
            squares /= np.mean(best.naive_misses**2) or 1.0
            is_near = squares.mean(axis=1) <= _HOPELESS * best.error + _EXACT
            running = list(compress(running, is_near | (is_lenient & _ties(squares, np.inf))))
        is_proven = best.error < _EXACT and len(best.returns) >= _LEAST_TO_REFUTE
        if len(running) == 1 and is_proven and not is_lenient:
            break
    return results, running


def is_convincing(gains: np.ndarray) -> bool:
    """Whether `gains` (N,) over a guess, as shares of its squared error, are beyond chance."""
    is_clear = gains.mean() > 1 - _CLEAR_ERROR and len(gains) >= _LEAST_FOR_CLEAR
    return bool(is_clear or gains.mean() > _CONVINCING * _standard_error(gains))


def _need_no_fallback(results: Mapping[str, OutOfFold], fallbacks: Fallbacks) -> bool:
    """Whether another candidate fits closely, with credit that an agent can follow."""
    return any(
        result.error < _CLOSE_FIT and not (_is_of_no_use(result) or is_one_jump(result.curves))
        for name, result in results.items()
        if name not in fallbacks.names
    )


def _is_of_no_use(result: OutOfFold) -> bool:
    """Whether it fits in hindsight alone. It would then hide a rougher model of the causes."""
    fits = len(result.returns) >= _LEAST_TO_DROP and result.error < _SOME_FIT
    return fits and is_hindsight(result.curves, result.returns, result.error)


def _delay(result: OutOfFold) -> float:
    if not np.ptp([curve[-1] for curve in result.curves]):
        return np.inf
    delay = lateness(result.curves, result.returns)
    return _JUMP_PENALTY * delay if is_one_jump(result.curves) else delay


def _without_freaks(misses: np.ndarray, naive: np.ndarray) -> np.ndarray:
    """Which episodes count: all but one that no model comes near, if it outweighs all the rest."""
    unexplained = np.minimum(np.abs(misses).min(axis=0), np.abs(naive)) ** 2
    is_freak = unexplained > unexplained.sum() / 2
    return ~is_freak | (len(naive) < _LEAST_TO_REFUTE)


def _weights(misses: np.ndarray, delays: list[float]) -> np.ndarray:
    squares, alone = misses**2, np.eye(len(misses))
    best = int(squares.mean(axis=1).argmin())
    tied = np.flatnonzero(_ties(squares, _WIDEST_TIE))
    earliest = min(tied, key=delays.__getitem__)
    if delays[earliest] < _CLEARLY_EARLIER * delays[best]:
        return alone[earliest]
    # Greedy ensemble selection (Caruana et al. 2004), in a few equal parts.
    counts, blend, error = alone[best], alone[best], _WORTH_BLENDING * squares[best].mean()
    for parts in range(2, _BLEND_PARTS + 1):
        trials = (((counts + alone) / parts @ misses) ** 2).mean(axis=1)
        counts = counts + alone[trials.argmin()]
        if trials.min() < error and len(misses[0]) >= _LEAST_TO_REFUTE:
            blend, error = counts / parts, trials.min()
    return blend


def _ties(squares: np.ndarray, widest: float) -> np.ndarray:
    """Which candidates' squared misses (C, N) cannot be told from the best one's."""
    behind = squares - squares[squares.mean(axis=1).argmin()]
    return behind.mean(axis=1) <= np.minimum(_NEGLIGIBLE + 2 * _standard_error(behind), widest)


def _standard_error(values: np.ndarray) -> np.ndarray:
    return values.std(axis=-1) / np.sqrt(max(values.shape[-1] - 1, 1))
