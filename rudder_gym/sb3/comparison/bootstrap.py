"""Interquartile means over seeds, and their bootstrap (Agarwal et al. 2021)."""

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2000


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean of the middle half along the last axis. Values at its edges count in part."""
    ordered = np.sort(np.asarray(values, dtype=float), axis=-1)
    weights = np.diff(np.clip(np.linspace(0, 1, ordered.shape[-1] + 1), 0.25, 0.75))
    return ordered @ weights * 2


def bootstrap_picks(count: int) -> np.ndarray:
    """Indices of bootstrap samples, one sample a row. They depend on `count` alone."""
    return np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))


def resampled(values: ArrayLike) -> np.ndarray:
    """Interquartile means of bootstrap samples. Equally many values are resampled in pairs."""
    values = np.asarray(values, dtype=float)
    return interquartile_mean(values[bootstrap_picks(len(values))])


def clearly_above(high: np.ndarray, low: np.ndarray) -> bool:
    """Whether the 95% interval of the difference of interquartile means lies above 0."""
    return bool(np.percentile(resampled(high) - resampled(low), 2.5) > 0)
