"""Ridge regression that learns from the data how much to trust each feature."""

import numpy as np

_ROUNDS = 6
_POOLING = 1.0
"""How strongly a feature's prior variance is drawn to its group's, in features of evidence."""

_NOISE_GRID = np.logspace(-7, 2, 28)


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, groups: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, float]:
    """Fit `targets ≈ features @ weights + free * slope` with MacKay's evidence updates.

    Args:
        features: (N, F).
        targets: (N,).
        groups: (F,) integers. Features of one group are expected to matter alike.
        free: (N,) a feature whose slope is not penalised.

    Returns:
        The weights (F,), and the slope.
    """
    unit = free / np.linalg.norm(free)
    x, y = features - np.outer(unit, unit @ features), targets - unit * (unit @ targets)
    sizes = np.maximum(np.bincount(groups), 1)
    spread = np.bincount(groups, np.einsum("nf,nf->f", x, x))
    variances = np.where(spread > 1e-12 * len(y), 1 / np.maximum(spread, 1e-300), 0)[groups]
    weights = np.zeros(len(groups))
    for _ in range(_ROUNDS if variances.any() and y @ y > 1e-20 * (targets @ targets) else 0):
        scaled = x * np.sqrt(variances)
        strengths, basis = _spectrum(scaled)
        along = y @ basis
        noise = _likeliest_noise(strengths, along, y)
        loadings = basis.T @ scaled
        weights = np.sqrt(variances) * ((along / (strengths + noise)) @ loadings)
        # How far the data, and not the prior, decided each weight.
        decided = (1 / (strengths + noise)) @ loadings**2
        pooled_square, pooled_decided = (
            (_POOLING * np.bincount(groups, part) / sizes)[groups] for part in (weights**2, decided)
        )
        variances = (weights**2 + pooled_square) / (decided + pooled_decided + 1e-300)
        if not variances.any():
            break
    slope = free @ (targets - features @ weights) / (free @ free)
    return weights, float(slope)


def _spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The non-zero eigenvalues of `matrix @ matrix.T`, and their eigenvectors."""
    wide = len(matrix) <= matrix.shape[1]
    values, vectors = np.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    kept = values > 1e-11 * values[-1]
    values, vectors = values[kept], vectors[:, kept]
    return values, vectors if wide else matrix @ vectors / np.sqrt(values)


def _likeliest_noise(strengths: np.ndarray, along: np.ndarray, y: np.ndarray) -> float:
    noise, freedom = _NOISE_GRID * strengths[-1], len(y) - 1
    totals = strengths + noise[:, None]
    misfit = (along**2 / totals).sum(axis=1) + max(y @ y - along @ along, 0) / noise
    volume = np.log(totals).sum(axis=1) + (freedom - len(strengths)) * np.log(noise)
    return float(noise[np.argmin(freedom * np.log(misfit) + volume)])
