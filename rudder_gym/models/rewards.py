"""The one rule that turns predictions into rewards: live, offline and in a replay buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


def _mix(say: float, credit: Any, reward: Any) -> Any:
    return say * credit + (1 - say) * reward


def _require_finite(prediction: float, reward: float) -> None:
    for name, value in (("reward", reward), ("model's prediction", prediction)):
        if not math.isfinite(value):
            raise ValueError(f"the {name} is {value}, which is not finite")


@dataclass
class Ledger:
    """Pays a running episode, and keeps the `remainder` of the env's rewards that is unpaid."""

    say: float
    prediction: float = 0.0
    remainder: float = 0.0

    def pay(self, prediction: float, reward: float) -> float:
        """The reward to pay for a step on which the env paid `reward`."""
        if not math.isfinite(prediction + reward):
            _require_finite(prediction, reward)
        paid = _mix(self.say, prediction - self.prediction, reward)
        self.prediction = prediction
        self.remainder += reward - paid
        return paid


def step_credits(predictions: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each step's credit from episodes' cumulative `predictions`, less the first one's constant."""
    credits = [np.diff(each, prepend=0.0) for each in predictions]
    later = np.concatenate([credit[1:] for credit in credits])
    constant = np.mean([credit[0] for credit in credits]) - (later.mean() if len(later) else 0)
    for credit in credits:
        credit[0] -= constant
    return credits


def settle(
    predictions: np.ndarray,
    rewards: np.ndarray,
    say: float,
    preserve_return: bool = True,
    spread: bool = False,
) -> np.ndarray:
    """What a `Ledger` pays over a whole episode.

    Args:
        predictions: (T,) cumulative credit.
        rewards: (T,) the env's rewards.
        say: The model's share in each reward.
        preserve_return: Add the remainder to the last step.
        spread: Share whatever is not the model's credit among all steps, which only hindsight can.
    """
    _require_finite(predictions.sum(), rewards.sum())
    credit = np.diff(predictions, prepend=0.0)
    paid = _mix(say, credit, rewards)
    if preserve_return:
        paid[-1] += (rewards - paid).sum()
    return say * credit + (paid - say * credit).mean() if spread else paid
