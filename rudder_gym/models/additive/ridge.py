"""Bayesian ridge regression with automatic relevance determination, pooled within groups."""

import numpy as np

_ROUNDS = 6
"""Iterations of the evidence updates."""
_POOLING = 1.0
"""A feature's prior variance is shrunk towards its group's, which counts as this many features."""
_NOISE_GRID = np.logspace(-7, 2, 28)
"""The noise variances to try, as multiples of the largest eigenvalue."""


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, groups: np.ndarray, unpenalised: np.ndarray
) -> tuple[np.ndarray, float]:
    """Fit `targets ≈ features @ weights + unpenalised * slope` with MacKay's evidence updates.

    Args:
        features: (N, F).
        targets: (N,).
        groups: (F,) integers. Features of one group are expected to matter alike.
        unpenalised: (N,) one more feature, whose slope has no prior.

    Returns:
        The weights (F,), and the slope.
    """
    unit = unpenalised / np.linalg.norm(unpenalised)
    x, y = features - np.outer(unit, unit @ features), targets - unit * (unit @ targets)
    sizes = np.maximum(np.bincount(groups), 1)
    group_squares = np.bincount(groups, np.einsum("nf,nf->f", x, x))
    variances = np.where(group_squares > 1e-12 * len(y), 1 / np.maximum(group_squares, 1e-300), 0)[
        groups
    ]
    weights = np.zeros(len(groups))
    for _ in range(_ROUNDS if variances.any() and y @ y > 1e-20 * (targets @ targets) else 0):
        scaled = x * np.sqrt(variances)
        eigenvalues, basis = _spectrum(scaled)
        projections = y @ basis
        noise = _likeliest_noise(eigenvalues, projections, y)
        loadings = basis.T @ scaled
        weights = np.sqrt(variances) * ((projections / (eigenvalues + noise)) @ loadings)
        # MacKay's gamma: from 0 to 1, how well the data determine each weight.
        determined = (1 / (eigenvalues + noise)) @ loadings**2
        pooled_square, pooled_determined = (
            (_POOLING * np.bincount(groups, part) / sizes)[groups]
            for part in (weights**2, determined)
        )
        variances = (weights**2 + pooled_square) / (determined + pooled_determined + 1e-300)
        if not variances.any():
            break
    slope = unpenalised @ (targets - features @ weights) / (unpenalised @ unpenalised)
    return weights, float(slope)


def _spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The non-zero eigenvalues of `matrix @ matrix.T`, and their eigenvectors."""
    wide = len(matrix) <= matrix.shape[1]
    values, vectors = np.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    kept = values > 1e-11 * values[-1]
    values, vectors = values[kept], vectors[:, kept]
    return values, vectors if wide else matrix @ vectors / np.sqrt(values)


def _likeliest_noise(eigenvalues: np.ndarray, projections: np.ndarray, y: np.ndarray) -> float:
    noise, dof = _NOISE_GRID * eigenvalues[-1], len(y) - 1
    totals = eigenvalues + noise[:, None]
    misfit = (projections**2 / totals).sum(axis=1) + max(
        y @ y - projections @ projections, 0
    ) / noise
    log_det = np.log(totals).sum(axis=1) + (dof - len(eigenvalues)) * np.log(noise)
    return float(noise[np.argmin(dof * np.log(misfit) + log_det)])
