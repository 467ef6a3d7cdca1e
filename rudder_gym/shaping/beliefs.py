"""Prior beliefs about reward that fade with experience (Marom and Rosman 2018, Algorithm 1)."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rudder_gym._util.archive import read_file, write_file
from rudder_gym._util.arguments import require_choice, require_function
from rudder_gym._util.files import FilePath
from rudder_gym._util.trees import Tree
from rudder_gym.saved.migrations import migrate
from rudder_gym.shaping.redistribution import Redistribution
from rudder_gym.shaping.returns import RecentReturns
from rudder_gym.shaping.shaper import LearningMixin, Transitions

PSEUDO_COUNT = 3000.0
"""By default, a prior has half of its initial weight after this many matches."""
MODEL_NAME = "model"
_Key = tuple[str, Hashable]  # a belief's name, and the member of its family


class _Visits(NamedTuple):
    """A belief's sufficient statistics. Only a noisy belief keeps the `total` of its rewards."""

    matches: int = 0
    total: Any = 0.0


@dataclass(frozen=True, eq=False)
class Belief:
    """Transitions that meet `criterion` are believed to pay `mean`, until experience outweighs it.

    Attributes:
        criterion: `(observation, action, next_observation) -> bool`.
        mean: The prior mean, in reward units. A bare `BeliefRule` also takes a vector. With
            `index`, a function or a mapping from its value to the mean; a value that the mapping
            lacks matches nothing.
        pseudo_count: After this many matches, the prior has half of its initial weight.
        name: Names the belief in errors and counts; by default, the criterion's name.
        index: `(observation, action, next_observation) -> int, str or tuple`. It makes this a
            family of beliefs, one for each value, each with its own count.
        noisy: Pay the posterior mean, which blends the prior with the mean reward of all matches
            and not with the latest alone. It suits transitions that share one noisy reward.
    """

    criterion: Callable[[Tree, Tree, Tree], Any]
    mean: Any
    pseudo_count: float = PSEUDO_COUNT
    name: str | None = None
    index: Callable[[Tree, Tree, Tree], Any] | None = None
    noisy: bool = False

    def __post_init__(self) -> None:
        try:
            require_function("the criterion", self.criterion)
            if self.index is not None:
                require_function("index", self.index)
            _check_pseudo_count(self.pseudo_count)
            if self.index and not (callable(self.mean) or isinstance(self.mean, Mapping)):
                raise ValueError(
                    f"with index, mean must be a function or a mapping, got {self.mean!r}"
                )
            for mean in self.fixed_means:
                _checked_mean(mean)
        except ValueError as error:
            raise ValueError(f"belief {self.label!r}: {error}") from None

    @property
    def label(self) -> str:
        """The name, or else the criterion's."""
        return self.name or getattr(self.criterion, "__name__", type(self.criterion).__name__)

    @property
    def fixed_means(self) -> list[Any]:
        """The means that are known before any transition."""
        if not self.index:
            return [self.mean]
        return [] if callable(self.mean) else list(self.mean.values())

    def match(
        self, observation: Tree, action: Tree, following: Tree
    ) -> tuple[Hashable, Any] | None:
        """The member of the family that matches (None if this is no family), and its mean."""
        if not self.criterion(observation, action, following):
            return None
        if not self.index:
            return None, _checked_mean(self.mean)
        member = _as_key(self.index(observation, action, following))
        if callable(self.mean):
            return member, _checked_mean(self.mean(member))
        return (member, _checked_mean(self.mean[member])) if member in self.mean else None


class BeliefRule:
    """The shaping formula and its counts, for learners that do not go through a wrapper.

    On its nth match, a belief has the weight `w = pseudo_count / (pseudo_count + n)`.

    Args:
        beliefs: Their means may be vectors; so may rewards.
        combine: "mean" pays the mean over the matching beliefs of `w * mean + (1 - w) * reward`.
            "sum" pays the sum of `w * mean`, plus the mean of `(1 - w) * reward`.
        learn: Whether matches are counted. If not, the priors stop fading.
    """

    def __init__(
        self, beliefs: Sequence[Belief], *, combine: str = "mean", learn: bool = True
    ) -> None:
        require_choice("combine", combine, ("mean", "sum"))
        self.combine, self.learn = combine, learn
        self._beliefs = _by_name([beliefs] if isinstance(beliefs, Belief) else list(beliefs))
        self._visits: dict[_Key, _Visits] = {}
        self._returns = RecentReturns()
        self._credit: Redistribution | None = None
        self._model_pseudo_count = PSEUDO_COUNT

    @classmethod
    def for_env(
        cls,
        observation_space: gym.Space,
        action_space: gym.Space,
        beliefs: Sequence[Belief],
        *,
        model: Any = None,
        pseudo_count: float | None = None,
        num_envs: int = 1,
        combine: str = "mean",
        learn: bool = True,
    ) -> BeliefRule:
        """The shaper of a wrapper, whose rewards are numbers. `BeliefShaping` has the arguments."""
        shaper = cls(beliefs or (), combine=combine, learn=learn)
        shaper._returns = RecentReturns(num_envs)
        for name, belief in shaper._beliefs.items():
            if any(map(np.ndim, belief.fixed_means)):
                raise ValueError(
                    f"belief {name!r} has a vector mean, but an env's reward is a number"
                )
        if model is None:
            if pseudo_count is not None:
                raise ValueError("pseudo_count is for model=; give each Belief its own")
            return shaper
        shaper._model_pseudo_count = PSEUDO_COUNT if pseudo_count is None else pseudo_count
        _check_pseudo_count(shaper._model_pseudo_count, "the model's ")
        shaper._credit = Redistribution(
            observation_space, action_space, num_envs, model, learn=False
        )
        if shaper._credit.model.episodes_fitted == 0:
            raise ValueError("the model knows nothing yet: only a fitted one can be a prior")
        return shaper

    @property
    def counts(self) -> dict[str, Any]:
        """Matches so far by name: a number, or for a family a dict from index value to number."""
        counts: dict[str, Any] = {name: {} if b.index else 0 for name, b in self._beliefs.items()}
        counts.update({MODEL_NAME: 0} if self._credit else {})
        for (name, member), (count, _) in self._visits.items():
            if isinstance(counts[name], dict):
                counts[name][member] = count
            else:
                counts[name] = count
        return counts

    def shape(
        self, observation: Tree, action: Tree, next_observation: Tree, reward: Any = 0.0
    ) -> Any:
        """The shaped reward of a transition that really happened. It is counted."""
        visits: dict[_Key, _Visits] = {}
        shaped = self._shape((observation, action, next_observation), reward, None, visits)
        self._visits |= visits
        return shaped

    def query(
        self,
        observation: Tree,
        action: Tree,
        next_observation: Tree,
        reward: Any = 0.0,
        slot: int = 0,
    ) -> Any:
        """The shaped reward that a transition would get in the env of index `slot`, uncounted."""
        credit = self._credit.peek(slot, observation, action, reward) if self._credit else None
        return self._shape((observation, action, next_observation), reward, credit, {})

    def save(self, path: FilePath) -> None:
        """Write the counts and noisy beliefs' sums to one file. The beliefs are not saved."""
        counts = [[*key, count] for key, (count, _) in self._visits.items()]
        totals = [each.total if self._is_noisy(key) else None for key, each in self._visits.items()]
        write_file(
            path, "beliefs", {"names": list(self.counts), "counts": counts, "totals": totals}
        )

    def load(self, path: FilePath) -> None:
        """Take over the counts that `save` wrote for beliefs of the same names."""

        def build(state: dict[str, Any]) -> dict[_Key, _Visits]:
            if set(state["names"]) != set(self.counts):
                raise ValueError(f"it counts the beliefs {state['names']}, not {list(self.counts)}")
            visits = {}
            for (name, member, count), total in zip(state["counts"], state["totals"], strict=True):
                if self._is_noisy(key := (name, _as_key(member))) and total is None:
                    raise ValueError(f"belief {name!r} was not noisy, so its rewards were not kept")
                visits[key] = _Visits(int(count), 0.0 if total is None else _checked_mean(total))
            return visits

        self._visits = read_file(path, {"beliefs": build}, migrate)

    def begin(self, env_index: int) -> None:
        """Note that env number `env_index` was reset."""
        self._returns.begin(env_index)
        if self._credit:
            self._credit.begin(env_index)

    def invalidate(self, env_index: int) -> None:
        """Note that this env may have taken a step that was not passed to `rewards`."""
        self._returns.invalidate(env_index)

    def stats(self) -> dict[str, Any]:
        """The true returns, and the counts."""
        return self._returns.stats() | {"counts": self.counts}

    def rewards(self, transitions: Transitions) -> np.ndarray:
        """Shape and count each transition in turn. If one fails, none is counted."""
        self._returns.add(transitions)
        credits = self._credit.rewards(transitions) if self._credit else None
        lost = {ending.position for ending in transitions.endings if ending.is_lost}
        paid = transitions.steps.rewards.copy()
        pending: dict[_Key, _Visits] = {}
        for position, (seen, action, reward, following) in enumerate(transitions.steps.each()):
            if position in lost:
                continue
            credit = None if credits is None else credits[position]
            shaped = self._shape((seen, action, following), reward, credit, pending)
            if np.ndim(shaped):
                raise ValueError("a belief gave a vector mean, but an env's reward is a number")
            paid[position] = shaped
        self._visits |= pending
        return paid

    def _shape(
        self,
        step: tuple[Tree, Tree, Tree],
        reward: Any,
        credit: float | None,
        pending: dict[_Key, _Visits],
    ) -> Any:
        """The shaped reward. The visit is counted first, in `pending`, which overrides the rest."""
        matches: list[tuple[_Key, Any, float]] = []
        if credit is not None:
            matches.append(((MODEL_NAME, None), credit, self._model_pseudo_count))
        for name, belief in self._beliefs.items():
            try:
                if found := belief.match(*step):
                    matches.append(((name, found[0]), found[1], belief.pseudo_count))
            except Exception as error:
                raise ValueError(f"belief {name!r} failed: {error!r}") from error
        if not matches:
            return reward
        prior, observed = 0.0, 0.0
        for key, mean, pseudo_count in matches:
            count, total = pending.get(key) or self._visits.get(key, _Visits())
            is_noisy, seen = self._is_noisy(key), np.asarray(reward, float)
            if self.learn:
                if is_noisy and not np.isfinite(seen).all():  # it would stay in the sum for ever
                    raise ValueError(f"belief {key[0]!r} got the reward {reward}: it is not finite")
                count, total = pending[key] = _Visits(
                    count + 1, total + seen if is_noisy else total
                )
            prior = prior + pseudo_count * mean / (pseudo_count + count)
            observed = observed + (total if is_noisy else count * seen) / (pseudo_count + count)
        return prior / (len(matches) if self.combine == "mean" else 1) + observed / len(matches)

    def _is_noisy(self, key: _Key) -> bool:
        return key[0] in self._beliefs and self._beliefs[key[0]].noisy


class BeliefMixin(LearningMixin):
    """What every flavour of belief wrapper offers its user."""

    @property
    def counts(self) -> dict[str, Any]:
        """Matches so far by name: a number, or for a family a dict from index value to number."""
        return self.shaper.counts

    def query(
        self, observation: Tree, action: Tree, next_observation: Tree, reward: float = 0.0
    ) -> float:
        """The shaped reward that a transition would get now. Nothing is counted."""
        return float(self.shaper.query(observation, action, next_observation, reward))

    def save_counts(self, path: FilePath) -> None:
        """Write the counts to one file."""
        self.shaper.save(path)

    def load_counts(self, path: FilePath) -> None:
        """Resume from `save_counts`' file, which must be for beliefs of the same names."""
        self.shaper.load(path)


def _by_name(beliefs: list[Belief]) -> dict[str, Belief]:
    named: dict[str, Belief] = {}
    for position, belief in enumerate(beliefs):
        if not isinstance(belief, Belief):
            raise TypeError(f"belief {position} is {belief!r}, not a Belief")
        name = belief.label
        if name in named or name in (MODEL_NAME, "<lambda>"):
            name = f"{name} #{position}"
        named[name] = belief
    return named


def _check_pseudo_count(value: Any, whose: str = "") -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{whose}pseudo_count must be positive and finite, got {value!r}")


def _checked_mean(mean: Any) -> Any:
    if isinstance(mean, float) and math.isfinite(mean):
        return mean
    array = np.asarray(mean)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"the mean must be finite, got {mean!r}")
    return array.astype(float)[()]


def _as_key(value: Any) -> Hashable:
    """`value` in the form that it has after saving and loading."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return tuple(map(_as_key, value)) if isinstance(value, list | tuple) else value
