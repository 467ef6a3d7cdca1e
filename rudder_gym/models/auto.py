"""The default model: it finds when rewards are paid, and weighs candidates for the late ones."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import reduce
from typing import Any

import gymnasium as gym

from rudder_gym.arguments import whole_number
from rudder_gym.episodes import Episode, Episodes, Experience, all_equal
from rudder_gym.features import FeatureFunction
from rudder_gym.models.base import AdoptedModel, Inapplicable, Needs, Region, ReturnModel
from rudder_gym.models.blend import Blend
from rudder_gym.models.catalog import CANDIDATES, as_model, model_class, model_from_state
from rudder_gym.models.encoded import BuiltInModel
from rudder_gym.models.fallbacks import Fallbacks
from rudder_gym.models.fit import Bound, Fit
from rudder_gym.models.format_1 import Choice
from rudder_gym.models.hopfield.memory import Source
from rudder_gym.models.lags import LagPredictor
from rudder_gym.models.memory import Memory
from rudder_gym.models.successes import are_all_successes
from rudder_gym.models.timing import AT_THE_END, ON_TIME, Timing, find_timing, horizon_of
from rudder_gym.models.validation import fitted_copy
from rudder_gym.models.weighing import Weighing, weigh

_LEAST_READABLE = 16
"""A candidate that can read fewer of the episodes, unless that is all, is left out."""


class AutoModel(BuiltInModel):
    """Leaves on-time rewards alone, moves lagged ones, and cross-validates models of the rest.

    It takes the candidate that best predicts the late reward of unseen episodes, one that ties
    with it and pays earlier, or a blend that beats it. If none beats a guess, its say is 0.
    Given successes alone, which leave nothing to compare, it takes the alignment model.

    Args:
        candidates: Models or their names. A model of your own needs `fit` and `tracker`, and is
            copied before it is fitted. By default the Hopfield, sparse, additive and alignment
            models, and the picture model if the observation has a picture.
        options: `keys`, `features`, `seed` and `device`, as for every built-in model. They also
            apply to candidates that are given by name.
    """

    name = "auto"
    shortens = True

    def __init__(self, *, candidates: Sequence[Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        if candidates is not None and not (isinstance(candidates, list | tuple) and candidates):
            raise ValueError(f"candidates must be a list of models or names, got {candidates!r}")
        self.candidates = list(candidates or CANDIDATES)
        self._named_candidates()

    @property
    def choice(self) -> str:
        """The candidate with most weight, "lags" if only those are moved, or "none"."""
        if isinstance(self._fitted, Fit):
            return self._version_1().choice
        if weights := self.weights:
            return max(weights, key=weights.__getitem__)
        return "lags" if self._fitted and self._fitted.timing.lags else "none"

    @property
    def weights(self) -> dict[str, float]:
        """The share of the late credit that each candidate in use gives."""
        if isinstance(self._fitted, Fit):
            return {self.choice: 1.0} if self._version_1().inner else {}
        is_in_use = self._fitted and (self._fitted.weighing.convincing or self.say)
        return dict(self._fitted.weighing.weights) if is_in_use else {}

    @property
    def errors(self) -> dict[str, float]:
        """Each candidate's out-of-fold squared error. Guessing the mean has 1."""
        if isinstance(self._fitted, Fit):
            return dict(self._version_1().errors)
        return dict(self._fitted.weighing.errors) if self._fitted else {}

    @property
    def has_credit(self) -> bool:
        return isinstance(self._fitted, Fit) or bool(self._fitted and self._fitted.has_credit)

    @property
    def is_exact(self) -> bool:
        blend = self._fitted
        return isinstance(blend, Blend) and blend.timing.kind == AT_THE_END and blend.weighing.exact

    @property
    def finds_rewards_on_time(self) -> bool:
        blend = self._fitted
        return isinstance(blend, Blend) and (
            blend.timing.kind == ON_TIME or blend.weighing.fits_only_in_hindsight
        )

    @property
    def can_imitate(self) -> bool:
        return any(model.imitates for model in self._named_candidates().values())

    def imitate(self, episodes: Episodes) -> AutoModel:
        self._adopt(*self._imitation(episodes), episodes)
        return self

    def needs(self, observation_space: gym.Space) -> Needs:
        parts = [model.needs(observation_space) for model in self._named_candidates().values()]
        return reduce(Needs.plus, parts, super().needs(observation_space))

    def regions(self, episode: Episode, step: int) -> list[Region]:
        return self._fitted.regions(episode, step) if isinstance(self._fitted, Blend) else []

    def sources(self, episode: Episode, step: int, count: int = 5) -> list[Source]:
        """As `HopfieldModel.sources`, from the Hopfield model in use. Without one there are none.

        Where rewards come in lumps, a source's episode is the index of such a lump.
        """
        if step not in range(-len(episode), len(episode)):
            raise ValueError(f"step {step} is outside an episode of {len(episode)} steps")
        step, count = int(step) % len(episode), whole_number("count", count, 1)
        if isinstance(self._fitted, Blend):
            return self._fitted.sources(episode, step, count)
        inner: Any = self.choice == "hopfield" and self._version_1().inner
        return inner.sources(self._fitted.encode(episode), step, count) if inner else []

    def find_late_reward(self, episodes: Episodes) -> tuple[Timing, Episodes | None]:
        """When `episodes` pay, and episodes whose only reward is the late one, if there is any."""
        return self._find_timing(self._as_remembered(episodes))[:2]

    def __repr__(self) -> str:
        errors = {name: round(error, 3) for name, error in self.errors.items()}
        return f"AutoModel(choice={self.choice!r}, errors={errors}, say={self.say:.2f})"

    def describe(self) -> str:
        if not self._fitted or self.choice != "none":
            return super().describe()
        reason = "No model foretells unseen returns" if self.errors else "No reward is late"
        return f"{self!r}\n{reason}, so nothing is moved."

    def count_features(
        self, episode: Episode, observation_space: gym.Space, action_space: gym.Space
    ) -> int:
        given = episode, observation_space, action_space
        if episode.frames:  # fallbacks allocate a bounded amount, however many episodes there are
            models = self._named_candidates().values()
            if seeing := [model for model in models if model.needs(observation_space).frames]:
                return max(model.count_features(*given) for model in seeing)
        counts = [
            as_model(c).count_features(*given) for c in self.candidates if not isinstance(c, str)
        ]
        if len(counts) < len(self.candidates):
            counts.append(super().count_features(*given))
        return max(counts)

    def lag_gain(self, episode: Episode) -> float:
        lags: Any = isinstance(self._fitted, Blend) and self._fitted.timing.lags
        return lags.predictor.gain(lags.encode(episode)) if lags else 0.0

    @classmethod
    def from_state(
        cls, state: dict[str, Any], features: FeatureFunction | None = None
    ) -> AutoModel:
        candidates = [
            each if isinstance(each, str) else _part_from_state(each, features)
            for each in state["settings"].get("candidates", CANDIDATES)
        ]
        settings = {**state["settings"], "candidates": candidates}
        return super().from_state({**state, "settings": settings}, features)

    def _fit(self, episodes: Episodes) -> tuple[Blend, float]:
        imitation = self._fit_equal_returns(episodes)
        return self._comparison(episodes) if imitation[0] is None else imitation

    def _fit_equal_returns(self, episodes: Episodes) -> tuple[Any, float]:
        are_chosen = not isinstance(episodes, Experience)
        if are_chosen and are_all_successes(episodes) and self.can_imitate:
            return self._imitation(episodes)
        return None, 0.0

    def _imitation(self, episodes: Episodes) -> tuple[Blend | None, float]:
        name, candidate = next(c for c in self._named_candidates().items() if c[1].imitates)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*nothing to learn")
            member = fitted_copy(candidate, episodes)
        if not member.has_credit:
            return None, 0.0
        timing = Timing(ON_TIME, None, horizon_of(episodes))
        weighing = Weighing({name: 1.0}, {}, True)
        return Blend(timing, weighing, {name: member}, Bound.of(episodes)), 1.0

    def _comparison(self, episodes: Episodes) -> tuple[Blend, float]:
        episodes = self._as_remembered(episodes)
        timing, late, fallbacks = self._find_timing(episodes)
        weighing, members = Weighing({}, {}, False), {}
        if late and not all_equal(late.returns) and (candidates := self._candidates_for(late)):
            weighing = weigh(candidates, late, fallbacks)
            if timing.lags and not weighing.convincing:  # it would ride on the say that lags earn
                weighing = weighing._replace(weights={})
            for name in weighing.weights:
                members[name] = fitted_copy(candidates[name], fallbacks.training_set(name, late))
        blend = Blend(timing, weighing, members, Bound.of(late or episodes))
        return blend, float(weighing.convincing or timing.lags is not None)

    def _as_remembered(self, episodes: Episodes) -> Episodes:
        space = episodes.observation_space
        return Memory(space, self.needs(space)).of_recorded(episodes)

    def _find_timing(self, episodes: Episodes) -> tuple[Timing, Episodes | None, Fallbacks]:
        space, candidates = episodes.observation_space, self._candidates_for(episodes)
        fallbacks = Fallbacks.among(candidates, episodes[0], space, episodes.action_space)
        seeing = next((model for model in candidates.values() if model.needs(space).frames), None)
        return *find_timing(episodes, self._fit_encoders, seeing, fallbacks), fallbacks

    def _candidates_for(self, episodes: Episodes) -> dict[str, ReturnModel]:
        enough = min(_LEAST_READABLE, len(episodes))
        candidates = list(self._named_candidates().items())
        candidates = [c for c in candidates if not c[1].imitates] or candidates
        return {name: c for name, c in candidates if c.can_read(episodes).sum() >= enough}

    def _named_candidates(self) -> dict[str, ReturnModel]:
        options = {name: getattr(self, name) for name in ("keys", "features", "seed", "device")}
        named: dict[str, ReturnModel] = {}
        for each in self.candidates:
            model: Any = model_class(each)(**options) if isinstance(each, str) else as_model(each)
            if isinstance(each, str):
                model.shortens = True
            own = model.inner if isinstance(model, AdoptedModel) else model
            name = model.name if isinstance(model, BuiltInModel) else type(own).__name__
            named[f"{name} {len(named) + 1}" if name in named else name] = model
        return named

    def _check_supported(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        candidates, refusals = self._named_candidates().values(), []
        for candidate in candidates:
            try:
                candidate.check_spaces(observation_space, action_space)
            except Inapplicable as refusal:
                refusals.append(refusal)
        if len(refusals) == len(candidates):
            raise refusals[0]

    def _settings(self) -> dict[str, Any]:
        for each in self.candidates:
            if not isinstance(each, str | BuiltInModel):
                raise TypeError(f"files hold no code, so the candidate {each!r} cannot be saved")
            if getattr(each, "features", None) not in (None, self.features):
                raise TypeError(
                    "files hold no code, so a candidate's feature function must also be the "
                    "AutoModel's, to be passed again on loading"
                )
        return {"candidates": [c if isinstance(c, str) else c.to_state() for c in self.candidates]}

    def _load_fit(self, state: dict[str, Any]) -> Blend | Fit:
        if "predictor" in state:
            return Fit.from_state(state, self.features, Choice.from_state)
        kind, lags, horizon = state["timing"]
        lags = lags and Fit.from_state(lags, self.features, LagPredictor.from_state)
        members = {n: _part_from_state(m, self.features) for n, m in state["members"].items()}
        weighing, bound = Weighing(*state["weighing"]), Bound(*state["bound"])
        return Blend(Timing(kind, lags, horizon), weighing, members, bound)

    def _version_1(self) -> Choice:
        return self._fitted.predictor


def _part_from_state(state: dict[str, Any], features: FeatureFunction | None) -> ReturnModel:
    return model_from_state(state, features if state["needs_features"] else None)
