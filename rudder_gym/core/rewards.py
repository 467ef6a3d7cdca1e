"""The one rule that turns predictions into rewards: live, offline and in a replay buffer."""

from collections.abc import Sequence

import numpy as np


def _mix(say: float | np.ndarray, credit: np.ndarray, reward: np.ndarray) -> np.ndarray:
    return say * credit + (1 - say) * reward


def _require_finite(predictions: np.ndarray, rewards: np.ndarray) -> None:
    for name, values in (("reward", rewards), ("model's prediction", predictions)):
        if not (is_finite := np.isfinite(values)).all():
            raise ValueError(f"the {name} is {values[~is_finite][0]}, which is not finite")


class Ledger:
    """Pays `count` running episodes, each of which has a row.

    Attributes:
        say: (count,) the model's share in each reward.
        remainder: (count,) what is unpaid of the env's rewards.
    """

    def __init__(self, count: int) -> None:
        self.say, self.remainder, self._predictions = (np.zeros(count) for _ in range(3))

    def restart(self, row: int, say: float) -> None:
        """Start a new episode in `row`."""
        self.say[row], self.remainder[row], self._predictions[row] = say, 0, 0

    def due(
        self, rows: np.ndarray | slice, predictions: np.ndarray, rewards: np.ndarray
    ) -> np.ndarray:
        """The rewards (B,) to pay for steps on which the envs paid `rewards`."""
        _require_finite(predictions, rewards)
        return _mix(self.say[rows], predictions - self._predictions[rows], rewards)

    def pay(
        self, rows: np.ndarray | slice, predictions: np.ndarray, rewards: np.ndarray
    ) -> np.ndarray:
        """What is `due`, which is noted as paid."""
        paid = self.due(rows, predictions, rewards)
        self._predictions[rows] = predictions
        self.remainder[rows] += rewards - paid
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
    _require_finite(predictions, rewards)
    credit = np.diff(predictions, prepend=0.0)
    paid = _mix(say, credit, rewards)
    if preserve_return:
        paid[-1] += (rewards - paid).sum()
    return say * credit + (paid - say * credit).mean() if spread else paid
