"""Measures of learning curves. An arm's curves are an array of (seeds, points).

A point is the mean true return in one of equal stretches of training.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from rudder_gym.sb3.comparison.bootstrap import bootstrap_picks, clearly_above, interquartile_mean

POINTS = 32
# On a plateau, noise would decide when the whole of the gain is reached.
SHARE_OF_GAIN = 0.95


def learning_curve(
    ends: ArrayLike, returns: ArrayLike, steps: int, points: int = POINTS
) -> np.ndarray:
    """The curve of episodes with these `returns`, which ended after `ends` of all `steps`."""
    edges = np.linspace(0, steps, points + 1)
    counts, totals = (np.histogram(ends, edges, weights=each)[0] for each in (None, returns))
    return np.interp(edges[1:], edges[1:][counts > 0], totals[counts > 0] / counts[counts > 0])


def final_return(curves: np.ndarray) -> np.ndarray:
    """The mean over the last quarter of training."""
    return np.asarray(curves[..., -(curves.shape[-1] // 4) :].mean(axis=-1))


def area(curves: np.ndarray) -> np.ndarray:
    """The area under the curve divided by the budget, so in units of return."""
    return np.asarray(curves.mean(axis=-1))


def stretch_centres(points: int) -> np.ndarray:
    """Where each point of a curve lies, as a share of the budget."""
    return (np.arange(points) + 0.5) / points


def time_to_reach(curve: np.ndarray, target: float) -> float:
    """The share of the budget after which one curve reaches `target`, or infinity.

    Isotonic regression smooths it, so there is one crossing, and a peak that is lost again is
    averaged with what follows.
    """
    rising, times = isotonic_regression(curve).x, stretch_centres(len(curve))
    if rising[-1] < target:
        return np.inf
    after = int(np.argmax(rising >= target))
    around = slice(max(after - 1, 0), after + 1)
    return float(np.interp(target, rising[around], times[around]))


def best_of(rivals: Sequence[np.ndarray]) -> int:
    """The index of the arm with the highest final return."""
    return int(np.argmax([interquartile_mean(final_return(curves)) for curves in rivals]))


def has_learned(curves: np.ndarray) -> bool:
    """Whether an arm ends clearly above its first point."""
    return clearly_above(final_return(curves), curves[:, 0])


@dataclass(frozen=True)
class SpeedUp:
    """The rivals' steps to the target, over an arm's. It is 0 if the arm never gets there.

    Attributes:
        ratio: For the interquartile means of the seeds' curves.
        interval: Its central 95% over bootstrap samples of the seeds, which are paired.
        seeds_reaching: How many of the arm's own curves reach the target.
    """

    ratio: float
    interval: tuple[float, float]
    seeds_reaching: int


def speed_up(curves: np.ndarray, rivals: Sequence[np.ndarray]) -> SpeedUp | None:
    """How much sooner `curves` reach the best rival's final return. None if it has not learned."""
    best = best_of(rivals)
    if not has_learned(rivals[best]):
        return None

    def ratio_and_target(seeds: np.ndarray) -> tuple[float, float]:
        own, *others = (interquartile_mean(arm[seeds].T) for arm in (curves, *rivals))
        final = float(final_return(others[best]))
        target = final - (1 - SHARE_OF_GAIN) * abs(final - others[best][0])
        # Of two rivals that end level, the slower one must not be the yardstick.
        needed = min(1.0, *(time_to_reach(other, target) for other in others))
        return needed / time_to_reach(own, target), target

    ratio, target = ratio_and_target(np.arange(len(curves)))
    # Few seeds have few distinct samples, so each is measured once.
    samples, index = np.unique(np.sort(bootstrap_picks(len(curves))), axis=0, return_inverse=True)
    ratios = np.array([ratio_and_target(seeds)[0] for seeds in samples])[index]
    low, high = np.percentile(ratios, [2.5, 97.5])
    reaching = sum(time_to_reach(curve, target) < np.inf for curve in curves)
    return SpeedUp(ratio, (float(low), float(high)), reaching)
