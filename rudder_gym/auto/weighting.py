"""Weights over candidate models, from their out-of-fold credit alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from rudder_gym.auto.candidates import Candidate
from rudder_gym.auto.foresight import ForesightFitter
from rudder_gym.auto.hindsight import (
    EXACT_ERROR,
    SOME_FIT_ERROR,
    is_hindsight,
    is_one_jump,
    is_step_reward,
)
from rudder_gym.core.criterion import (
    SHARES,
    SIGNIFICANT,
    SMALL_ERROR,
    at_checkpoints,
    deserved_share,
    evidence,
)
from rudder_gym.core.estimator import predict_all
from rudder_gym.core.validation import OutOfFold
from rudder_gym.data.episodes import Episodes
from rudder_gym.data.sampling import Fold, folds, off_median

_CONVINCING = 2 * SIGNIFICANT
"""The evidence that the best of several candidates needs."""
_BLEND_PARTS = 4
"""A blend is an average of this many picks, with replacement."""
_TIE = 0.1
"""Blends tie within this much evidence an episode. A further member, which costs time on every
step, must add twice as much, and a candidate that is twice as far behind drops out."""
_ONE_JUMP_ERROR = 0.3
"""Credit in one jump shows an agent no way there, so in a tie it counts as this far off."""
_VALUE_EPISODES = 128
"""In a fold, a value function is fitted on this many of the latest episodes."""
_MIN_TO_PROVE = 8
"""On this many held-out episodes, no error is small by chance."""
_MIN_TO_REJECT = 16
_MIN_OFF_MEDIAN = 4
"""Rejecting a model takes 16 episodes, of which 4 have a return other than the median."""
_MIN_TO_LOSE = 32
"""A loss is held against a candidate if this many returns were other than the median."""


class Weighting(NamedTuple):
    """Candidates' `weights` (none if all are useless) and `errors`, by name.

    It is `convincing` if the weighted credit beats a guess significantly, and then deserves this
    `share`. It is `exact` if its error is only rounding, with credit that is spread over the steps.
    Its own `error` is None if it was not measured. `losses` counts, for each costly candidate, the
    comparisons in a row that it has lost or sat out, of those that had enough episodes to tell.
    """

    weights: dict[str, float]
    errors: dict[str, float]
    convincing: bool
    exact: bool = False
    share: float = 1.0
    error: float | None = None
    losses: Mapping[str, int] = {}

    @property
    def is_right(self) -> bool:
        """Whether the weighted credit has explained unseen returns closely."""
        return self.error is not None and self.error < SMALL_ERROR

    @property
    def fits_only_in_hindsight(self) -> bool:
        """Whether a candidate explained the returns, but by their last steps alone."""
        return not self.weights and min(self.errors.values(), default=1) < SOME_FIT_ERROR


class _Choice(NamedTuple):
    evidence: float
    weights: dict[str, float]
    share: float = 1.0


def weight_candidates(
    candidates: Mapping[str, Candidate],
    episodes: Episodes,
    foresight: ForesightFitter | None,
    losses: Mapping[str, int],
) -> Weighting:
    """Cross-validate `candidates`, each with its `foresight`, and take the best blend of them.

    One with earlier `losses` sits out 1 comparison, then 3, then 7, for as long as it loses.
    """
    costly = [name for name, each in candidates.items() if not each.is_cheap]
    awake = {n: c for n, c in candidates.items() if (losses.get(n, 0) + 2).bit_count() == 1}
    candidates = awake or candidates
    testable = np.all([each.traits.readable(episodes) for each in candidates.values()], axis=0)
    race, best = _Race(candidates, foresight), _Choice(0, {})
    usual, every = (list(folds(episodes, testable, every)) for every in (False, True))
    heats = [
        ([name for name, each in candidates.items() if not each.is_fallback], usual),
        # A weak signal needs every episode to show.
        ([n for n, each in candidates.items() if each.is_cheap and not each.is_fallback], every),
        ([name for name, each in candidates.items() if each.is_fallback], usual),
    ]
    has_time_limit = any(episode.truncated for episode in episodes)
    for names, splits in heats:
        # If a goal ends the episode before a time limit, a discount rewards getting there, and
        # paying the goal's value in advance would make waiting as good as finishing.
        if has_time_limit and any(map(is_hindsight, race.results.values())):
            names = [name for name in names if not candidates[name].traits.is_fallback]
        if best.evidence < _CONVINCING:
            best = max(best, race.run(names, splits), key=lambda choice: choice.evidence)

    results, weights, is_convincing = race.results, best.weights, best.evidence >= _CONVINCING
    is_thin = off_median(episodes.returns) < _MIN_OFF_MEDIAN
    is_proven = is_convincing and race.is_right(weights) and not is_thin
    if not (_can_reject(episodes.returns) or is_proven):
        # So few episodes prove nothing. Later ones will test the best, or else the simplest.
        simplest = dict.fromkeys([n for n in results if not is_hindsight(results[n])][:1], 1.0)
        weights, is_convincing = weights if is_convincing and not is_thin else simplest, False
    is_exact = bool(weights) and is_step_reward(race.blended(weights))
    errors = {name: result.error for name, result in results.items()}
    error = race.blended(weights).error if weights else 1.0
    # A fit in hindsight is no loss: it tells the next comparison that the reward is on time.
    useful = {*weights, *(name for name in results if is_hindsight(results[name]))}
    lost = costly if off_median(episodes.returns) >= _MIN_TO_LOSE else []
    losses = {name: losses.get(name, 0) + 1 for name in lost if name not in useful}
    return Weighting(weights, errors, is_convincing, is_exact, best.share, error, losses)


class _Race:
    """Cross-validates candidates fold by fold, and drops those that fall clearly behind."""

    def __init__(
        self, candidates: Mapping[str, Candidate], foresight: ForesightFitter | None
    ) -> None:
        self._candidates, self._foresight = candidates, foresight
        self._tests: dict[str, list[np.ndarray]] = {name: [] for name in candidates}
        self.results: dict[str, OutOfFold] = {}

    def run(self, names: Sequence[str], splits: Sequence[Fold]) -> _Choice:
        """The best blend of `names`, simplest first. Folds that one has had are not repeated."""
        count = 0
        for fold in splits:
            count += len(fold[1])
            for name in names:
                if len(self._tests[name]) < count:
                    self._test(name, fold)
            names = [name for name in names if not is_hindsight(self.results[name])]
            names = [name for name in names if not self._is_outdone(name, names)]
            # Nothing beats the step reward that was withheld: foresight can be added to it too.
            if any(is_step_reward(self.results[name]) for name in names):
                names = [name for name in names if self.results[name].error < EXACT_ERROR]
                if count >= _MIN_TO_REJECT:
                    break
            alone = {name: self._best([name], count).evidence for name in names}
            is_telling = names and off_median(self.results[names[0]].returns) >= _MIN_OFF_MEDIAN
            least = max(alone.values()) - 2 * _margin(count) if is_telling else 0
            names = [n for n in names if alone[n] >= least and not self._is_useless(n, alone[n])]
        best = self._best(names, count) if names else _Choice(0, {})
        right = [name for name in names if self.is_right({name: 1})]
        if best.evidence < _CONVINCING and right:
            closest = min(right, key=lambda name: _tie_break(self.results[name]))
            return _Choice(_CONVINCING, {closest: 1.0})
        return best

    def blended(self, weights: Mapping[str, float]) -> OutOfFold:
        """The results of candidates with these `weights`."""
        members = [self.results[name] for name in weights]
        curves = zip(*(member.curves for member in members), strict=False)
        blended = [np.array(list(weights.values())) @ each for each in curves]
        first, count = members[0], len(blended)
        return OutOfFold(blended, first.returns[:count], first.baselines[:count])

    def is_right(self, weights: Mapping[str, float]) -> bool:
        """Whether the blend with these `weights` has explained enough returns closely."""
        result = self.blended(weights)
        return result.error < SMALL_ERROR and len(result.returns) >= _MIN_TO_PROVE

    def _test(self, name: str, fold: Fold) -> None:
        candidate, result = self._candidates[name], self.results.setdefault(name, OutOfFold())
        seen, unseen = candidate.training_set(fold[0]), fold[1]
        fitted = result.add_fold(candidate.model, (seen, unseen))
        curves = result.curves[-len(unseen) :]
        if fitted and self._foresight and not is_step_reward(result):
            # A model that foresees always knows the time, so a rival that fits must know it too.
            # That also evens out the folds, of which one may pay early what another pays by step.
            credits, is_weak = partial(predict_all, fitted), result.error >= SOME_FIT_ERROR
            latest, traits = seen[-_VALUE_EPISODES:], candidate.traits
            found = self._foresight(
                credits, traits, latest, needs_state=is_weak, needs_clock=is_weak
            )
            curves = found.completed(curves, unseen) if found else curves
        self._tests[name] += map(at_checkpoints, curves, (each.rewards for each in unseen))

    def _is_outdone(self, name: str, names: Sequence[str]) -> bool:
        """Whether it foresees, and one of `names` has found the step reward more closely.

        Foresight leads in evidence however roughly it credits single steps, but the agent learns
        from those, and can foresee by itself.
        """
        bar = min(self.results[name].error, SMALL_ERROR)
        return self._candidates[name].traits.foresees and any(
            is_step_reward(self.results[other], bar)
            for other in names
            if not self._candidates[other].traits.foresees
        )

    def _is_useless(self, name: str, evidence: float) -> bool:
        """Whether a costly candidate has shown nothing in enough episodes."""
        result = self.results[name]
        has_failed = result.error >= 1 and evidence < SIGNIFICANT and _can_reject(result.returns)
        return has_failed and not self._candidates[name].is_cheap

    def _best(self, names: Sequence[str], count: int) -> _Choice:
        """The blend of `names` with the most evidence on the first `count` held-out episodes."""
        picks = list(combinations_with_replacement(range(len(names)), _BLEND_PARTS))
        blends = np.eye(len(names))[picks].mean(axis=1)
        tests = np.array([self._tests[name][:count] for name in names])
        shared = (blends[:, None] * SHARES[:, None]).reshape(-1, len(names))
        by_share = evidence(tests, shared).reshape(len(blends), len(SHARES), -1)
        found, further = by_share.mean(axis=2).max(axis=1), np.count_nonzero(blends, axis=1) - 1
        margin = _margin(count)
        net = found - further * 2 * margin

        def weights(index: int) -> dict[str, float]:
            return {name: float(w) for name, w in zip(names, blends[index], strict=True) if w}

        tied = np.flatnonzero(net > max(net.max() - margin, net.max() / 2, 0)).tolist()
        if not tied:
            return _Choice(0, {})
        best = min(tied, key=lambda index: _tie_break(self.blended(weights(index))))
        return _Choice(found[best], weights(best), deserved_share(by_share[best]))


def _margin(count: int) -> float:
    return SIGNIFICANT + _TIE * count


def _tie_break(result: OutOfFold) -> float:
    """The error that counts in a tie, where all right credit is equally good."""
    return max(result.error, _ONE_JUMP_ERROR if is_one_jump(result) else SMALL_ERROR)


def _can_reject(returns: np.ndarray) -> bool:
    return len(returns) >= _MIN_TO_REJECT and off_median(returns) >= _MIN_OFF_MEDIAN
