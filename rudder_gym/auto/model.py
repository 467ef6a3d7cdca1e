"""The default model: it finds when rewards are paid, and weights candidates for the late ones."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym

from rudder_gym._util.arguments import whole_number
from rudder_gym.auto.blend import Blend, part_from_state
from rudder_gym.auto.candidates import Candidate, applicable, comparable, named
from rudder_gym.auto.foresight import Foresight, ForesightFitter
from rudder_gym.auto.hindsight import EXACT_ERROR
from rudder_gym.auto.timing import ON_TIME, Timing, find_timing, horizon_of
from rudder_gym.auto.weighting import Weighting, weight_candidates
from rudder_gym.core.adopted import adopt
from rudder_gym.core.bound import Bound
from rudder_gym.core.capabilities import CanWarmStart, Source, checked_step, imitating_copy
from rudder_gym.core.estimator import Estimator, require_estimator
from rudder_gym.core.fitted import PASS_THROUGH, Fitted
from rudder_gym.core.model import Inapplicable, ReturnModel, Traits, fitted_copy
from rudder_gym.core.registry import make_model, register
from rudder_gym.data.compression import Compressor
from rudder_gym.data.episodes import Episode, Episodes, all_equal
from rudder_gym.data.successes import are_all_successes
from rudder_gym.encoding.features import FeatureFunction
from rudder_gym.models import DEFAULT_CANDIDATES

_RECENT_EPISODES = 96
"""Online, this many of the latest episodes stand for the current policy."""
_MAX_VALUE_EPISODES = 2048
"""Offline, the value function is fitted on this many of the latest episodes."""
_MAX_CHEAP_STEPS = 2**15
"""On more steps than this, no model is cheap enough to be refitted between comparisons."""


@register("auto")
class AutoModel(Estimator):
    """Leaves on-time rewards alone, moves lagged ones, and cross-validates models of the rest.

    It takes the candidate, or blend, whose credit removes the most variance of the reward to go in
    unseen episodes, and adds a value function where that helps. If none beats a guess, say is 0.
    Given successes alone, which leave nothing to compare, it takes a candidate that imitates.

    Args:
        candidates: Models or their names, in any order. A model of your own needs `fit` and
            `tracker`, and is copied before it is fitted. By default the Hopfield, sparse, additive,
            value and alignment models, and the picture model if the observation has a picture.
            Those given by name get the arguments below.
        keys: The observation entries to use. By default all of them.
        features: A function from one observation to a vector, instead of `keys`.
        seed: Seeds the fit. None draws a new seed.
        device: The torch device to train on.
    """

    screens_features = True

    def __init__(
        self,
        *,
        candidates: Sequence[Any] | None = None,
        keys: Sequence[str] | None = None,
        features: FeatureFunction | None = None,
        seed: int | None = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(keys=keys, features=features, seed=seed, device=device)
        if candidates is not None and not (isinstance(candidates, list | tuple) and candidates):
            raise ValueError(f"candidates must be a list of models or names, got {candidates!r}")
        self.candidates = list(candidates or DEFAULT_CANDIDATES)
        self._models()  # refuses an unknown name at once

    def __repr__(self) -> str:
        errors = {name: round(error, 3) for name, error in self.errors.items()}
        return f"AutoModel(choice={self.choice!r}, errors={errors}, say={self.say:.2f})"

    @property
    def choice(self) -> str:
        """The candidate with most weight, "lags" if only those are moved, or "none"."""
        if weights := self.weights:
            return max(weights, key=weights.__getitem__)
        return "lags" if self._blend and self._blend.timing.lags else "none"

    @property
    def weights(self) -> dict[str, float]:
        """The share of the late credit that each candidate in use gives."""
        if self._blend and (self._blend.weighting.convincing or self.say):
            return dict(self._blend.weighting.weights)
        return {}

    @property
    def errors(self) -> dict[str, float]:
        """Each candidate's out-of-fold squared error. Predicting the mean has 1."""
        return dict(self._blend.weighting.errors) if self._blend else {}

    @property
    def explained(self) -> float | None:
        """R² for the late reward of held-out episodes, or None if nothing was cross-validated."""
        error = self._blend.weighting.error if self._blend else None
        return None if error is None else 1 - error

    def describe(self) -> str:
        if not self._blend or self.choice != "none":
            return super().describe()
        reason = "No model predicts unseen returns" if self.errors else "No reward is late"
        if (explained := self.explained or 0) >= 0.005:
            reason = f"A model explains {explained:.0%} on unseen episodes, which could be chance"
        return f"{self!r}\n{reason}, so nothing is moved."

    def sources(self, episode: Episode, step: int, count: int = 5) -> list[Source]:
        """As `HopfieldModel.sources`, from the Hopfield model in use. Without one there are none.

        Where each reward is the sum of a segment, a source's episode is the index of a segment.
        """
        step, count = checked_step(episode, step), whole_number("count", count, 1)
        return self._blend.sources(self._matched_one(episode), step, count) if self._blend else []

    def traits(self, observation_space: gym.Space, action_space: gym.Space) -> Traits:
        own = super().traits(observation_space, action_space)  # timing reads every entry
        candidates = applicable(self._models(), observation_space, action_space).values()
        parts = [own, *(each.traits for each in candidates)]
        entries = [part.entries for part in parts if part.entries is not None]
        # Candidates given by name share this model's features, which are counted only once.
        counting = [own] if any(isinstance(each, str) for each in self.candidates) else []
        given = named(adopt(each) for each in self.candidates if not isinstance(each, str))
        counting += [c.traits for c in applicable(given, observation_space, action_space).values()]

        def width(episode: Episode) -> int:
            # Beside a model of frames the others are fallbacks, whose memory is bounded.
            of_frames = [part for part in parts if part.frames and episode.frames]
            return max(part.count_features(episode) for part in of_frames or counting)

        return Traits(
            frozenset().union(*entries) if len(entries) == len(parts) else None,
            frozenset().union(*(part.frames for part in parts)),
            width,
            imitates=any(part.imitates for part in parts),
        )

    def relabel(self, episodes: Episodes) -> Episodes:
        is_log = isinstance(episodes, Episodes) and 1 < len(episodes) < sum(map(len, episodes))
        if self.episodes_fitted or not is_log:
            return super().relabel(episodes)
        return ReturnModel.relabel(
            fitted_copy(self, episodes), episodes
        )  # one choice for all folds

    def imitate(self, episodes: Episodes) -> AutoModel:
        """Like `fit`, but take the candidate that imitates, without cross-validation."""
        self._set_fit(self._imitation(episodes), episodes)
        return self

    def without_foresight(self) -> AutoModel:
        """A copy that credits what each step yields, and not how it changes what is to come."""
        changed = copy.copy(self)
        if self._blend:
            changed._fitted = replace(self._blend, foresight=None)
        return changed

    def recompared(self, remembered: Episodes) -> AutoModel:
        """A copy fitted on an agent's episodes, in which costly candidates that keep losing rest.

        It has no value function until it is `refreshed`.
        """
        from rudder_gym._util.torch_state import isolated_torch

        changed, losses = copy.copy(self), self._blend.weighting.losses if self._blend else {}
        with isolated_torch(self.seed):
            changed._set_fit(self._comparison(self._compressed(remembered), losses), remembered)
        return changed

    def refreshed(self, remembered: Episodes) -> AutoModel:
        """A copy whose cheap members are refitted, and whose value function follows the policy."""
        blend = self._blend
        if not (blend and blend.is_compared()) or blend.timing.lags:
            return self
        # A value function would earn say by predicting a last reward that is on time.
        if blend.timing.kind == ON_TIME and not self.say:
            return self
        changed, members = copy.copy(self), dict(blend.members)
        is_fresh = blend.weighting.exact or self._needs_refit(remembered[-_RECENT_EPISODES:]).all()
        late = blend.latest_late_parts(remembered)
        if not is_fresh and sum(map(len, late)) <= _MAX_CHEAP_STEPS:
            for name, candidate in comparable(self._candidates(late), late).items():
                if name in members and candidate.is_cheap and not all_equal(late.returns):
                    members[name] = (
                        old.warm_started(late)
                        if isinstance(old := members[name], CanWarmStart)
                        else fitted_copy(candidate.model, late)
                    )
        if members != blend.members:
            blend = replace(blend, members=members, bound=Bound.of(late))
            changed._set_fit(blend, remembered)
            changed.say = self.say
        foresight = self._foresight(blend, late[-_RECENT_EPISODES:], not blend.is_all_late())
        if blend is self._fitted and not (foresight or blend.foresight):
            return self
        changed._fitted = replace(blend, foresight=foresight)
        return changed

    def find_late_reward(self, episodes: Episodes) -> tuple[Timing, Episodes | None]:
        """When `episodes` pay, and episodes whose only reward is the late one, if there is any."""
        return self._find_timing(self._compressed(episodes))

    @classmethod
    def from_state(
        cls, state: dict[str, Any], features: FeatureFunction | None = None
    ) -> AutoModel:
        settings = dict(state["settings"])
        if "candidates" in settings:  # a subclass may fix them
            settings["candidates"] = [
                each if isinstance(each, str) else part_from_state(each, features)
                for each in settings["candidates"]
            ]
        return super().from_state(state | {"settings": settings}, features)

    @property
    def _blend(self) -> Blend | None:
        return self._fitted if isinstance(self._fitted, Blend) else None

    def _fit(self, episodes: Episodes) -> Fitted:
        are_examples = episodes.curated and are_all_successes(episodes)
        imitation = self._imitation(episodes) if are_examples else PASS_THROUGH
        if imitation.has_credit or all_equal(episodes.returns):
            return imitation
        episodes = self._compressed(episodes)
        return self._with_foresight(self._comparison(episodes, {}), episodes)

    def _imitation(self, episodes: Episodes) -> Fitted:
        for name, (model, traits, _) in self._candidates(episodes).items():
            if traits.imitates and (member := imitating_copy(model, episodes)).has_credit:
                timing = Timing(ON_TIME, None, horizon_of(episodes))
                weighting = Weighting({name: 1.0}, {}, convincing=True)
                return Blend(timing, weighting, {name: member}, Bound.of(episodes))
        return PASS_THROUGH

    def _refitted(self, episodes: Episodes) -> ReturnModel:
        """A fold keeps this fit's choice and say, so that all folds pay on one scale."""
        if not (blend := self._blend) or not (blend.weighting.errors or not blend.has_credit):
            return super()._refitted(episodes)
        if not self.say:
            return self
        from rudder_gym._util.torch_state import isolated_torch

        with isolated_torch(self.seed):
            episodes = self._compressed(episodes)
            timing, late = self._find_timing(episodes)
            if timing.kind != blend.timing.kind or not late:
                timing, late = blend.timing, blend.late_parts(episodes)
            changed = copy.copy(self)
            changed._fitted = self._with_foresight(
                self._blended(timing, late, blend.weighting), episodes
            )
        return changed

    def _comparison(self, episodes: Episodes, losses: Mapping[str, int]) -> Blend:
        timing, late = self._find_timing(episodes)
        weighting = Weighting({}, {}, convincing=False)
        if late and not all_equal(late.returns):
            if candidates := comparable(self._candidates(late), late):
                fitter = ForesightFitter(self._fit_encoders, self.seed)
                weighting = weight_candidates(
                    candidates, late, None if timing.lags else fitter, losses
                )
            if timing.lags and not weighting.convincing:  # it would share the say that lags earn
                weighting = weighting._replace(weights={})
        return self._blended(timing, late or episodes, weighting)

    def _blended(self, timing: Timing, late: Episodes, weighting: Weighting) -> Blend:
        """The candidates that have weight, fitted on the `late` reward."""
        members = {}
        for name in weighting.weights:
            every = self._candidates(late)
            candidate = comparable(every, late).get(name, every[name])
            members[name] = fitted_copy(candidate.model, candidate.training_set(late))
        return Blend(timing, weighting, members, Bound.of(late))

    def _with_foresight(self, blend: Blend, episodes: Episodes) -> Blend:
        weighting, members = blend.weighting, blend.members
        # Exact credit is left as it is, since it is the step reward that was withheld.
        is_exact = weighting.exact or all(weighting.errors[name] < EXACT_ERROR for name in members)
        if weighting.convincing and not (is_exact or blend.timing.lags):
            latest = blend.late_parts(episodes)[-_MAX_VALUE_EPISODES:]
            return replace(blend, foresight=self._foresight(blend, latest, needs_state=True))
        return blend

    def _foresight(self, blend: Blend, episodes: Episodes, needs_state: bool) -> Foresight | None:
        weights = blend.weighting.weights
        leader = blend.members[max(weights, key=weights.__getitem__)]
        traits = leader.traits(episodes.observation_space, episodes.action_space)
        fit = ForesightFitter(self._fit_encoders, self.seed)
        return fit(blend.late_credits, traits, episodes, needs_state, blend.weighting.is_right)

    def _compressed(self, episodes: Episodes) -> Episodes:
        traits = self.traits(episodes.observation_space, episodes.action_space)
        compressor = Compressor(episodes.observation_space, traits.entries, traits.frames)
        return compressor.of_recorded(episodes)

    def _find_timing(self, episodes: Episodes) -> tuple[Timing, Episodes | None]:
        candidates = comparable(self._candidates(episodes), episodes)
        return find_timing(episodes, self._fit_encoders, candidates.values())

    def _candidates(self, episodes: Episodes) -> dict[str, Candidate]:
        return applicable(self._models(), episodes.observation_space, episodes.action_space)

    def _models(self) -> dict[str, ReturnModel]:
        return named(self._make(c) if isinstance(c, str) else adopt(c) for c in self.candidates)

    def _make(self, name: str) -> ReturnModel:
        model = make_model(
            name, keys=self.keys, features=self.features, seed=self.seed, device=self.device
        )
        if isinstance(model, Estimator):
            model.screens_features = True
        return model

    def _check_supported(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        models, refusals = self._models().values(), []
        for model in models:
            try:
                model.check_spaces(observation_space, action_space)
            except Inapplicable as refusal:
                refusals.append(refusal)
        if len(refusals) == len(models):
            raise refusals[0]

    def _settings(self) -> dict[str, Any]:
        for model in self._models().values():
            if require_estimator(model).features not in (None, self.features):
                raise TypeError(
                    "files hold no code, so a candidate's feature function must also be the "
                    "AutoModel's, to be passed again on loading"
                )
        settings = super()._settings()
        if "candidates" in settings:
            settings["candidates"] = [
                each if isinstance(each, str) else each.to_state() for each in self.candidates
            ]
        return settings

    def _load_fit(self, state: dict[str, Any]) -> Blend:
        return Blend.from_state(state, self.features)
