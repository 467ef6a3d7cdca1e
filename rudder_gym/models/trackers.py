"""The trackers of the built-in models, and stepping many trackers at once."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rudder_gym import trees
from rudder_gym.models.base import Tracker
from rudder_gym.models.predictor import Fit
from rudder_gym.trees import Tree


class RewardTracker:
    """The tracker of a model that knows nothing: credit is the reward paid so far."""

    def __init__(self) -> None:
        self._total = 0.0

    def step(
        self, observation: Tree, action: Tree, reward: float = 0.0, next_observation: Tree = None
    ) -> float:
        self._total += reward
        return self._total

    def peek(self, observation: Tree, action: Tree) -> float:
        return self._total


class FitTracker:
    """Follows one episode with one fit, which a later fit of the model does not change."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self.state = fit.predictor.start()

    def step(
        self, observation: Tree, action: Tree, reward: float = 0.0, next_observation: Tree = None
    ) -> float:
        return step_trackers([self], [(observation, action, reward, next_observation)])[0]

    def peek(self, observation: Tree, action: Tree) -> float:
        return step_trackers([self], [(observation, action, 0.0, None)], peek=True)[0]


def step_trackers(
    trackers: Sequence[Tracker], steps: Sequence[tuple[Tree, Tree, float, Tree]], peek: bool = False
) -> list[float]:
    """Call `step`, or `peek`, on each tracker; those of one built-in fit go as one batch.

    `steps` has one (observation, action, reward, next_observation) for each tracker.
    """
    predictions = [0.0] * len(trackers)
    batches: dict[Fit, dict[int, FitTracker]] = defaultdict(dict)
    for index, (tracker, step) in enumerate(zip(trackers, steps, strict=True)):
        if isinstance(tracker, FitTracker):
            batches[tracker.fit][index] = tracker
        else:
            predictions[index] = float(tracker.peek(*step[:2]) if peek else tracker.step(*step))
    for fit, batch in batches.items():
        observations, actions, rewards, _ = zip(*(steps[index] for index in batch), strict=True)
        states, values = fit.predictor.advance(
            np.array([tracker.state for tracker in batch.values()]),
            fit.observation(trees.stack(observations)),
            fit.action(trees.stack(actions)),
            np.array(rewards, dtype=np.float64),
        )
        for (index, tracker), state, value in zip(batch.items(), states, values, strict=True):
            predictions[index] = float(value)
            if not peek:
                tracker.state = state
    return predictions
