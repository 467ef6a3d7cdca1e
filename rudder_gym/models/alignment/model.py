"""The public alignment model, and how it follows an episode along its strategy."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rudder_gym.core.bound import Bound
from rudder_gym.core.dynamics import Dynamics
from rudder_gym.core.estimator import Estimator
from rudder_gym.core.fitted import PASS_THROUGH, Fitted
from rudder_gym.core.model import Traits
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.core.registry import register
from rudder_gym.data.episodes import Episodes
from rudder_gym.data.successes import success_margin, successes
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders, StepBatch
from rudder_gym.models.alignment.conditions import Conditions, proposals
from rudder_gym.models.alignment.search import Strategy, align


class TimePenalty(NamedTuple):
    """How credit falls with time, so that standing still is worse than trying.

    Attributes:
        cost: The share of the success margin that is lost, linearly over the `time_limit`.
        time_limit: In steps.
        decay: The exponential decay rate of progress credit, per step since the latest progress.
    """

    cost: float = 0.0
    time_limit: int = 1
    decay: float = 0.0

    @classmethod
    def of(cls, episodes: Episodes, is_success: np.ndarray) -> TimePenalty:
        """The penalty for the task of `episodes`. With fewer than 2 failures, there is none."""
        if np.count_nonzero(~is_success) < 2:
            return cls()
        lengths, last = np.array([(len(e), e.rewards[-1]) for e in episodes]).T
        longest = int(lengths.max())
        timed_out = ~is_success & (lengths == longest)
        # A slow success may count as a failure, but it ends with more than a time-out does.
        gave_up = ~is_success & ~timed_out & (last <= last[timed_out].max(initial=-np.inf))
        if timed_out.sum() < 2 or gave_up.any():  # a fixed cost would reward giving up
            return cls(decay=1 / lengths[is_success].mean())
        # If all episodes are equally long, the cost only keeps the last step's remainder small.
        return cls(1.0 if lengths.min() < longest else 0.5, longest)


@dataclass(frozen=True, eq=False)
class ProgressPredictor(Predictor):
    """The rewards so far, plus a share of the success margin for each stage that is reached.

    That share is withdrawn at a payout, which is a reward of at least half the margin.

    A state is [steps taken, rewards so far, payouts so far, the step of the latest progress, each
    stage's score, the scores that count].
    A score is the number of stages in the best alignment that ends in that stage. It never falls,
    so no stage pays twice; but it does not count while a condition that it needs is undone.

    Attributes:
        strategy: The stages.
        margin: What a success earns beyond a failure, in reward units.
        time_penalty: How credit falls with time.
    """

    strategy: Strategy
    margin: float
    time_penalty: TimePenalty
    reads_actions = False

    @property
    def share(self) -> float:
        """The credit for one stage. One share is kept back, so that finishing pays too."""
        return self.margin / (len(self.strategy.recurs) + 1)

    def start(self) -> np.ndarray:
        return np.zeros(4 + 2 * len(self.strategy.recurs))

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        holds = self.strategy.conditions(steps.observations, steps.next_observations)
        after, middle = states.copy(), 4 + holds.shape[1]
        before = states[:, 4:middle]
        scores, counted = self._aligned(before, states[:, middle:], holds)
        after[:, 4:middle], after[:, middle:] = scores, counted
        taken, paid, payouts, latest = after.T[:4]
        taken += 1
        paid += steps.rewards
        payouts += steps.rewards >= self.margin / 2
        np.copyto(latest, taken, where=scores.max(axis=1) > before.max(axis=1))
        return after, self._credit(taken, paid, payouts, latest, counted.max(axis=1))

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        holds = self.strategy.conditions.along(episode.observations)[1:]
        scores = counted = np.zeros(holds[:1].shape)
        levels, is_settled = np.zeros((len(episode), 2)), False
        is_new = np.append(True, np.diff(holds, axis=0).any(axis=1))
        for t in range(len(episode)):
            if is_new[t] or not is_settled:
                before = counted
                scores, counted = self._aligned(scores, counted, holds[t : t + 1])
                is_settled, reached = np.array_equal(before, counted), (scores.max(), counted.max())
            levels[t] = reached
        (best, progress), taken = levels.T, np.arange(1, len(episode) + 1)
        latest = np.maximum.accumulate(taken * (np.diff(best, prepend=0) > 0))
        paid, payouts = np.cumsum([episode.rewards, episode.rewards >= self.margin / 2], axis=1)
        return self._credit(taken, paid, payouts, latest, progress)

    def _credit(self, *tallies: np.ndarray) -> np.ndarray:
        taken, paid, payouts, latest, progress = tallies
        cost, time_limit, decay = self.time_penalty
        advance = self.share * progress * np.exp(decay * (latest - taken))
        return paid + (payouts == 0) * (
            advance - self.margin * cost * np.minimum(taken / time_limit, 1)
        )

    def _aligned(
        self, scores: np.ndarray, counted: np.ndarray, holds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores (B, K), and those of them that count, after a step on which `holds`."""
        previous = np.zeros_like(counted)
        previous[:, 1:] = counted[:, :-1]
        in_turn, skipping = previous + (previous > 0), np.maximum.accumulate(previous, axis=1) + 1
        scores = np.maximum(scores, holds * np.where(self.strategy.recurs, in_turn, skipping))
        undone = ((scores > 0) & ~holds) * self.strategy.needed_until
        is_intact = np.maximum.accumulate(undone, axis=1) <= np.arange(scores.shape[1])
        return scores, scores * is_intact

    def describe(self, encoders: Encoders) -> list[str]:
        conditions, _, needed_until = self.strategy
        lines = [f"Each step of the strategy earns {self.share:.3g}, and the rest comes last:"]
        for index, name in enumerate(conditions.names(encoders.observation)):
            kept = ", kept" if needed_until[index] > index else ""
            lines.append(f"{index + 1:3}. {name}{kept}")
        if cost := self.margin * self.time_penalty.cost / self.time_penalty.time_limit:
            lines.append(f"Each step of the env costs {cost:.3g} until then.")
        if self.time_penalty.decay:
            lines.append(f"Without progress, credit fades by {self.time_penalty.decay:.1%} a step.")
        return lines

    def to_state(self) -> dict[str, Any]:
        conditions, *order = self.strategy
        # Files store the margin and the time penalty under these keys.
        return {
            "conditions": asdict(conditions),
            "order": order,
            "worth": self.margin,
            "haste": self.time_penalty,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> ProgressPredictor:
        """The inverse of `to_state`."""
        strategy = Strategy(Conditions(**state["conditions"]), *state["order"])
        return cls(strategy, state["worth"], TimePenalty(*state["haste"]))


@register("alignment")
class AlignmentModel(Estimator):
    """Finds the events that successful runs share, in order, and pays for progress along them.

    It is after Align-RUDDER (Patil et al. 2022), and needs no failures: two successes will do.
    Failures, if there are any, show which events happen anyway. A step of the strategy pays once,
    and one that the successes never undid is taken back while it is undone.

    Args:
        keys: The observation entries to use. `features`, `seed` and `device` are accepted too, as
            for every built-in model.

    Examples:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> env = gym.make("FourRooms-v0")
        >>> demonstrations = rg.collect(env, 5, env.unwrapped.shortest_way)
        >>> "observation[2] = 21" in rg.AlignmentModel().fit(demonstrations).describe()
        True
    """

    def traits(self, observation_space: gym.Space, action_space: gym.Space) -> Traits:
        traits = super().traits(observation_space, action_space)
        return replace(traits, compares=False, imitates=True, foresees=True)

    def _fit(self, episodes: Episodes) -> Fitted:
        is_success = successes(episodes.returns)
        margin = success_margin(episodes, is_success)
        encoders = self._fit_encoders(episodes.subset(is_success))
        encoded = encoders.encode(episodes)
        # What the last step shows is left out: that step has the env's own reward.
        succeeded, failed = (
            [
                encoded[index].observations[: max(2, len(encoded[index]))]
                for index in np.flatnonzero(wanted)
            ]
            for wanted in (is_success, ~is_success)
        )
        strategy = align(proposals(succeeded, failed, encoders.observation), succeeded, failed)
        if margin <= 0 or not len(strategy.conditions):
            return PASS_THROUGH
        predictor = ProgressPredictor(strategy, margin, TimePenalty.of(episodes, is_success))
        # Its credit is bounded as it is, and rewards that come on time must not be clipped.
        return PredictorFit(encoders, predictor, Bound(np.inf, 1), Dynamics.fit(encoded))

    def _load_fit(self, state: dict[str, Any]) -> PredictorFit:
        return PredictorFit.from_state(state, self.features, ProgressPredictor.from_state)
