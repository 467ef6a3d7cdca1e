"""The public alignment model, and how it follows an episode along its strategy."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rudder_gym.episodes import Episodes
from rudder_gym.models.alignment.conditions import Conditions, proposals
from rudder_gym.models.alignment.search import Strategy, align
from rudder_gym.models.dynamics import Dynamics
from rudder_gym.models.encoded import BuiltInModel
from rudder_gym.models.fit import Bound, Fit
from rudder_gym.models.predictor import EncodedEpisode, Encoders, Predictor, StepBatch
from rudder_gym.models.successes import successes, worth_of_success


@dataclass(frozen=True, eq=False)
class ProgressPredictor(Predictor):
    """The rewards so far, plus an advance on the prize for each stage that is reached.

    A state is [steps taken, rewards so far, prizes so far, each stage's score, which stages count].
    A score is the number of stages in the best alignment that ends in that stage. It never falls,
    so no stage pays twice; but it does not count while a condition that it needs is undone.

    Attributes:
        strategy: The stages.
        worth: What a success earns beyond a failure, in reward units.
        sinking: The share of `worth` that time costs, up to `time_limit` steps.
    """

    strategy: Strategy
    worth: float
    sinking: float
    time_limit: int
    reads_next_observation = True

    @property
    def share(self) -> float:
        """The credit for one stage. One share is kept back, so that finishing pays too."""
        return self.worth / (len(self.strategy.recurs) + 1)

    def start(self) -> np.ndarray:
        return np.zeros(3 + 2 * len(self.strategy.recurs))

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        holds = self.strategy.conditions(steps.observations, steps.next_observations)
        after, middle = states.copy(), 3 + holds.shape[1]
        after[:, 3:middle], after[:, middle:] = self._aligned(
            states[:, 3:middle], states[:, middle:], holds
        )
        taken, paid, prizes = after.T[:3]
        taken += 1
        paid += steps.rewards
        prizes += steps.rewards >= self.worth / 2
        return after, self._credit(taken, paid, prizes, after[:, middle:].max(axis=1))

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        holds = self.strategy.conditions.along(episode.observations)[1:]
        scores = counted = np.zeros(holds[:1].shape)
        progress, is_settled = np.zeros(len(episode)), False
        is_new = np.append(True, np.diff(holds, axis=0).any(axis=1))
        for t in range(len(episode)):
            if is_new[t] or not is_settled:
                before = counted
                scores, counted = self._aligned(scores, counted, holds[t : t + 1])
                is_settled, reached = np.array_equal(before, counted), counted.max()
            progress[t] = reached
        taken, prizes = np.arange(1, len(episode) + 1), episode.rewards >= self.worth / 2
        return self._credit(taken, np.cumsum(episode.rewards), np.cumsum(prizes), progress)

    def _credit(
        self, taken: np.ndarray, paid: np.ndarray, prizes: np.ndarray, progress: np.ndarray
    ) -> np.ndarray:
        spent = self.sinking * np.minimum(taken / self.time_limit, 1)
        return paid + (prizes == 0) * (self.share * progress - self.worth * spent)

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
            lines.append(f"{index + 1:3}. {name}" + ", kept" * int(needed_until[index] > index))
        if cost := self.worth * self.sinking / self.time_limit:
            lines.append(f"Each step of the env costs {cost:.3g} until then.")
        return lines

    def to_state(self) -> dict[str, Any]:
        conditions, *order = self.strategy
        return {
            "conditions": asdict(conditions),
            "order": order,
            "scale": [self.worth, self.sinking, self.time_limit],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> ProgressPredictor:
        """The inverse of `to_state`."""
        return cls(Strategy(Conditions(**state["conditions"]), *state["order"]), *state["scale"])


class AlignmentModel(BuiltInModel):
    """Finds the events that successful runs share, in order, and pays for progress along them.

    It is after Align-RUDDER (Patil et al. 2022), and needs no failures: two successes will do.
    Failures, if there are any, show which events happen anyway. A step of the strategy pays once,
    and one that the successes never undid is taken back while it is undone.

    Args:
        keys: The observation entries to use. `features`, `seed` and `device` are accepted too, as
            for every built-in model.

    Example:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> env = gym.make("FourRooms-v0")
        >>> demonstrations = rg.collect(env, 5, env.unwrapped.shortest_way)
        >>> "observation[2] = 21" in rg.AlignmentModel().fit(demonstrations).describe()
        True
    """

    name = "alignment"
    imitates = True

    def _fit(self, episodes: Episodes) -> tuple[Fit | None, float]:
        is_success = successes(episodes.returns)
        worth = worth_of_success(episodes, is_success)
        encoders = self._fit_encoders(episodes.subset(is_success))
        encoded = [EncodedEpisode.of(episode, *encoders) for episode in episodes]
        # What the last step shows is left out: that step has the env's own reward.
        good, bad = (
            [
                encoded[index].observations[: max(2, len(encoded[index]))]
                for index in np.flatnonzero(wanted)
            ]
            for wanted in (is_success, ~is_success)
        )
        strategy = align(proposals(good, bad, encoders.observation), good, bad)
        if worth <= 0 or not len(strategy.conditions):
            return None, 0.0
        predictor = ProgressPredictor(strategy, worth, *_cost_of_time(episodes, is_success))
        # Its credit is bounded as it is, and rewards that come on time must not be clipped.
        return Fit(encoders, predictor, Bound(np.inf, 1), Dynamics.fit(encoded)), 1.0

    def _fit_equal_returns(self, episodes: Episodes) -> tuple[Fit | None, float]:
        return self._fit(episodes)

    def _load_fit(self, state: dict[str, Any]) -> Fit:
        return Fit.from_state(state, self.features, ProgressPredictor.from_state)


def _cost_of_time(episodes: Episodes, is_success: np.ndarray) -> tuple[float, int]:
    """The share of a success's worth by which credit sinks, and over how many steps.

    It keeps the last step's remainder small, and makes standing still worse than trying. It would
    reward giving up, so there is none unless every failure ran out of time.
    """
    lengths = np.array([len(episode) for episode in episodes])
    failed, longest = lengths[~is_success], int(lengths.max())
    if len(failed) < 2 or failed.min() < longest:
        return 0.0, longest
    return 1.0 if lengths.min() < longest else 0.5, longest
