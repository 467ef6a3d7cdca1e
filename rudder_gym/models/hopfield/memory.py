"""The stored patterns of a fitted Hopfield model, and retrieval from them."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rudder_gym.core.capabilities import Source

_BLOCK_PAIRS = 2**16
"""Query-key pairs at a time, so that their logits fit the processor's cache."""
_MIN_BLOCK_QUERIES = 16
"""Take at least this many queries at a time, however large the memory."""
_LOWEST_LOGIT = -60.0
"""A weight below e^-60 changes no sum, and underflow in exp is slow."""
_MAX_AXIS_SAMPLE = 256
"""Estimate a cluster's principal axis from at most this many of its members."""


@dataclass(frozen=True, eq=False)
class Memory:
    """M stored patterns. A query weighs each by `count * exp(-|query - key|^2)`.

    There is no beta: scale keys and queries by its square root.

    Attributes:
        keys: (M, D) float64.
        values: (M,) float64, the mean value of the steps that each pattern stands for.
        counts: (M,) how many steps each pattern stands for.
        episodes: (M,) the episode of one of those steps.
        steps: (M,) its index in that episode.
    """

    keys: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    episodes: np.ndarray
    steps: np.ndarray

    def __post_init__(self) -> None:
        if self.keys.ndim != 2 or len(self.keys) == 0:
            raise ValueError(f"a memory needs keys of shape (M, D), M > 0; got {self.keys.shape}")
        for name in ("values", "counts", "episodes", "steps"):
            if (shape := getattr(self, name).shape) != (len(self.keys),):
                raise ValueError(f"a memory of {len(self.keys)} keys has {name} of shape {shape}")
        if not (np.isfinite(self.keys).all() and np.isfinite(self.values).all()):
            raise ValueError("a memory's keys and values must be finite")
        if not (self.counts > 0).all():
            raise ValueError("a memory's counts must be positive")

    @classmethod
    def build(
        cls, keys: np.ndarray, values: np.ndarray, lengths: np.ndarray, limit: int | None = None
    ) -> Memory:
        """Store every step of some episodes.

        Equal keys are merged, which changes no prediction. If more than `limit` remain, nearby
        ones are pooled at their mean, which does.

        Args:
            keys: (N, D), float32, episode after episode.
            values: (N,), one a step.
            lengths: (E,) steps in each episode; they sum to N.
            limit: The most patterns to keep. None keeps retrieval exact.
        """
        keys = np.ascontiguousarray(keys)  # or each `take` would copy all of it
        rows, group = equal_rows(keys)
        counts = np.bincount(group)
        totals = np.bincount(group, values)
        if limit is None or len(rows) <= limit:
            centres = keys[rows].astype(np.float64)
        else:
            # BLAS can raise this flag on finite, thin matrices. The centres are checked anyway.
            with np.errstate(invalid="ignore"):
                clusters = _split_into_clusters(keys, rows, counts, limit)
            centres = np.empty((len(clusters), keys.shape[1]))
            cluster_of = np.empty(len(rows), np.int64)
            nearest = np.empty(len(clusters), np.int64)
            for index, cluster in enumerate(clusters):
                centres[index], nearest[index] = cluster.centre, cluster.nearest
                cluster_of[cluster.members] = index
            rows, totals = rows[nearest], np.bincount(cluster_of, totals)
            counts = np.bincount(cluster_of, counts).astype(np.int64)
        starts = np.cumsum(lengths) - lengths
        episodes = np.searchsorted(starts, rows, side="right") - 1
        return cls(centres, totals / counts, counts, episodes, rows - starts[episodes])

    def __len__(self) -> int:
        return len(self.keys)

    def retrieve(self, queries: np.ndarray) -> np.ndarray:
        """The weighted mean of the values for each query: (Q, D) -> (Q,)."""
        block = max(_MIN_BLOCK_QUERIES, _BLOCK_PAIRS // len(self))
        retrieved = np.empty(len(queries))
        for start in range(0, len(queries), block):
            sums = self._similarities(queries[start : start + block]) @ self._totals_and_counts.T
            retrieved[start : start + block] = sums[:, 0] / sums[:, 1]
        return retrieved

    def sources(self, query: np.ndarray, count: int = 5) -> list[Source]:
        """The `count` patterns with most weight for one query of shape (D,), heaviest first."""
        weights = self._similarities(query[None])[0] * self.counts
        weights /= weights.sum()
        columns = (self.episodes, self.steps, weights, self.values, self.counts)
        heaviest = np.argsort(-weights, kind="stable")[:count]
        return [Source(*(column[row].item() for column in columns)) for row in heaviest]

    def to_state(self) -> dict[str, np.ndarray]:
        """The arrays from which `from_state` rebuilds this memory."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Memory:
        """The inverse of `to_state`."""
        return cls(*(np.asarray(state[field.name]) for field in fields(cls)))

    @cached_property
    def _squared_norms(self) -> np.ndarray:
        return np.einsum("md,md->m", self.keys, self.keys)

    @cached_property
    def _totals_and_counts(self) -> np.ndarray:
        return np.stack([self.values * self.counts, self.counts])

    def _similarities(self, queries: np.ndarray) -> np.ndarray:
        """`exp(-|query - key|^2)`, scaled so that each query's largest is 1: (Q, M)."""
        logits = (2.0 * queries) @ self.keys.T
        logits -= self._squared_norms
        logits -= logits.max(axis=1, keepdims=True)
        np.maximum(logits, _LOWEST_LOGIT, out=logits)
        return np.exp(logits, out=logits)


def equal_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each group of equal float32 rows, and each row's group."""
    # Sorting 64-bit hashes needs no copy of the keys, which can take gigabytes.
    factors = np.random.default_rng(0).integers(2**64, size=keys.shape[1], dtype=np.uint64)
    hashes = np.empty(len(keys), np.uint64)
    block = max(1, _BLOCK_PAIRS // keys.shape[1])
    for start in range(0, len(keys), block):
        bits = (keys[start : start + block] + np.float32(0)).view(np.uint32)  # -0 becomes 0
        hashes[start : start + block] = (bits ^ (bits >> 23)) @ factors
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    return first, group


class _Cluster(NamedTuple):
    members: np.ndarray
    centre: np.ndarray
    nearest: int  # the member that is closest to the centre
    farthest: int  # the position, in `members`, of the one that is farthest from it


def _split_into_clusters(
    keys: np.ndarray, rows: np.ndarray, counts: np.ndarray, limit: int
) -> list[_Cluster]:
    """Cluster `keys[rows]` into `limit` by bisecting the cluster with the largest sum of squares.

    A rare pattern far from the rest, which is what a decisive step often looks like, ends in a
    cluster of its own. A random sample of the steps would lose it.
    """
    weights = counts.astype(keys.dtype)
    heap: list[tuple[float, int, _Cluster]] = []  # by the steps' summed squared distance

    def add(members: np.ndarray, points: np.ndarray) -> None:
        weight, offsets = weights[members], points - points[0]  # for accurate float32 sums
        shift = weight.dot(offsets) / weight.sum()
        offsets -= shift
        distances = np.einsum("nd,nd->n", offsets, offsets)
        ends = members[distances.argmin()], int(distances.argmax())
        cluster = _Cluster(members, points[0] + shift, *ends)
        heapq.heappush(heap, (-float(weight.dot(distances)), int(members[0]), cluster))

    add(np.arange(len(rows)), keys.take(rows, axis=0))
    while len(heap) < limit and heap[0][0] < 0:
        _, first, widest = heapq.heappop(heap)
        points = keys.take(rows[widest.members], axis=0)
        offsets = points - widest.centre
        # From the farthest member, one power iteration towards the principal axis.
        sample = offsets[:: 1 + len(offsets) // _MAX_AXIS_SAMPLE]
        is_far = offsets.dot(sample.dot(offsets[widest.farthest]).dot(sample)) > 0
        if 0 < np.count_nonzero(is_far) < len(is_far):
            for side in (is_far, ~is_far):
                add(widest.members[side], points.compress(side, axis=0))
        else:
            heapq.heappush(heap, (0.0, first, widest))
    return [cluster for _, _, cluster in heap]
