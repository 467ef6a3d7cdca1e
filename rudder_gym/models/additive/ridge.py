"""Bayesian ridge regression, with a prior variance for each group of features."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

_MAX_EVIDENCE_ROWS = 512
"""The variances are set from this many rows, evenly spaced, since the cost is cubic in them."""
_MAX_ROUNDS = 30
_MIN_GAIN = 0.3
"""The updates stop once one raises the log evidence by less than this."""
_MIN_NOISE = 1e-9
"""As a share of the targets' variance. It keeps the covariance invertible if the fit is exact."""


class Ridge(NamedTuple):
    """`weights` (F,), `slopes` (U,), and each weight's `prior` deviation (F,) over the noise's."""

    weights: np.ndarray
    slopes: np.ndarray
    prior: np.ndarray


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, groups: np.ndarray, unpenalised: np.ndarray
) -> Ridge:
    """Fit `targets ≈ features @ weights + unpenalised @ slopes`, maximising the evidence.

    Args:
        features: (N, F).
        targets: (N,).
        groups: (F,) integers. Features of one group are expected to matter alike.
        unpenalised: (N, U) more features, whose slopes have no prior.
    """
    projection = np.linalg.pinv(unpenalised)
    x, y = (each - unpenalised @ (projection @ each) for each in (features, targets))
    squares = np.bincount(groups, np.einsum("nf,nf->f", x, x)) / len(y)
    is_varied = squares > 1e-10 * np.bincount(groups, np.mean(features**2, axis=0))
    used, (weights, prior) = np.flatnonzero(is_varied[groups]), np.zeros((2, len(groups)))
    if len(used) and y @ y > 1e-20 * (targets @ targets):
        # Each group and the targets are scaled to unit variance.
        scales, size = 1 / np.sqrt(squares[groups[used]]), np.sqrt(np.mean(y**2))
        x, y = x[:, used] * scales, y / size
        rows = np.unique(np.linspace(0, len(y) - 1, _MAX_EVIDENCE_ROWS).astype(int))
        numbers = np.unique(groups[used], return_inverse=True)[1]
        *variances, noise = _likeliest_variances(x[rows], y[rows], numbers, unpenalised[rows])
        priors = np.sqrt(variances)[numbers]
        weights[used] = size * scales * priors * _posterior_mean(x * priors, y, noise)
        prior[used] = scales * priors / np.sqrt(noise)
    return Ridge(weights, projection @ (targets - features @ weights), prior)


def refit_ridge(
    features: np.ndarray, targets: np.ndarray, prior: np.ndarray, unpenalised: np.ndarray
) -> Ridge:
    """As `fit_ridge`, but with the `prior` of an earlier fit, which spares most of the work."""
    projection = np.linalg.pinv(unpenalised)
    x, y = (each - unpenalised @ (projection @ each) for each in (features * prior, targets))
    weights = prior * _posterior_mean(x, y, 1.0)
    return Ridge(weights, projection @ (targets - features @ weights), prior)


def _likeliest_variances(
    x: np.ndarray, y: np.ndarray, groups: np.ndarray, unpenalised: np.ndarray
) -> np.ndarray:
    """Each group's prior variance and then the noise's, by MacKay's updates in the dual."""
    blocks = (x[:, groups == group] for group in range(groups.max() + 1))
    # The slopes take the directions of their features, which must not count as free of noise.
    taken = unpenalised @ np.linalg.pinv(unpenalised)
    kernels = np.array([*(_packed(b @ b.T) for b in blocks), _packed(np.eye(len(y)) - taken)])
    fixed, multiplicities = _packed(taken), _packed(2 - np.eye(len(y)))
    variances, best = np.append(np.full(len(kernels) - 1, 0.5 / len(kernels)), 0.5), -np.inf
    for _ in range(_MAX_ROUNDS):
        covariance = lapack.dtpttr(len(y), variances @ kernels + fixed, "L")[0]
        factor = cho_factor(covariance, lower=True, overwrite_a=True, check_finite=False)[0]
        duals = cho_solve((factor, True), y, check_finite=False)
        log_evidence = -duals @ y / 2 - np.log(np.diag(factor)).sum()
        if log_evidence < best + _MIN_GAIN:
            break
        precision = lapack.dtrttp(lapack.dpotri(factor, lower=True, overwrite_c=True)[0], "L")[0]
        best, traces = log_evidence, kernels @ (multiplicities * precision)
        unexplained = duals - taken @ duals
        squares = np.append(np.bincount(groups, (duals @ x) ** 2), unexplained @ unexplained)
        variances *= squares / np.maximum(traces, 1e-300)
        variances[-1] = max(variances[-1], _MIN_NOISE * max(variances.sum(), 1))
    return variances


def _packed(symmetric: np.ndarray) -> np.ndarray:
    """One triangle as a vector. Reading the kernels takes most of a round, and this halves it."""
    return lapack.dtrttp(symmetric.T, "L")[0]


def _posterior_mean(x: np.ndarray, y: np.ndarray, noise: float) -> np.ndarray:
    """The weights under a standard normal prior, solved in the smaller of the two dimensions."""
    if len(y) < x.shape[1]:
        return x.T @ np.linalg.solve(x @ x.T + noise * np.eye(len(y)), y)
    return np.linalg.solve(x.T @ x + noise * np.eye(x.shape[1]), y @ x)
