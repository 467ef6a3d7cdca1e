"""Differentiable Hopfield retrieval, a block of keys at a time.

Torch's own attention is clearly slower: see `benchmarks.speed`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_BLOCK_PAIRS = 2**18
"""Query-key pairs at a time, to fit a CPU's cache."""
_GPU_BLOCK_PAIRS = 2**24
"""Query-key pairs at a time on a GPU."""
_MIN_BLOCK_KEYS = 32
"""Take at least this many keys at a time, however many queries there are."""
LOWEST_EXPONENT = -60.0
"""A weight below 2^-60 changes no sum, and denormal numbers are slow."""
MASKED = -1e30
"""The logit of a key that a query must ignore."""
LOG2_E = math.log2(math.e)


def retrieve(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_episodes: Tensor | None = None,
    key_episodes: Tensor | None = None,
) -> Tensor:
    """`softmax(-|query - key|^2) @ values` for each query, with gradients for both sides.

    The query-by-key matrix is never held whole, in either pass.

    Args:
        queries: (Q, D).
        keys: (M, D).
        values: (M,) constants: they get no gradient.
        query_episodes: (Q,) integers. With `key_episodes` (M,), a query ignores the keys of its
            own episode. A query that has no other keys gets the mean value.

    Returns:
        (Q,) retrieved values.
    """
    # Distances ignore a common shift, and small numbers lose less to rounding.
    centre = keys.detach().mean(dim=0)
    return _Retrieval.apply(queries - centre, keys - centre, values, query_episodes, key_episodes)


class _Blocks:
    """The logits of one retrieval, to base 2, for a few keys and all queries at a time."""

    def __init__(
        self,
        queries: Tensor,
        keys: Tensor,
        query_episodes: Tensor | None,
        key_episodes: Tensor | None,
    ) -> None:
        # [2q, -1] . [k, |k|^2] is -|q - k|^2 up to a constant that the softmax ignores.
        self.queries = torch.cat([2 * queries.T, -torch.ones_like(queries.T[:1])])
        self._scaled = self.queries * LOG2_E  # exp2 is twice as fast as exp
        self._keys = torch.cat([keys, keys.square().sum(dim=1, keepdim=True)], dim=1)
        self._query_episodes, self._key_episodes = query_episodes, key_episodes
        pairs = _BLOCK_PAIRS if keys.is_cpu else _GPU_BLOCK_PAIRS
        self._size = min(len(keys), max(_MIN_BLOCK_KEYS, pairs // len(queries)))

    def buffer(self) -> Tensor:
        """An uninitialised (block, Q) tensor."""
        return self._keys.new_empty(self._size, self.queries.shape[1])

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        """Each block of keys, and its logits (block, Q), which the next ones overwrite."""
        buffer = self.buffer()
        for start in range(0, len(self._keys), self._size):
            keys = self._keys[block := slice(start, start + self._size)]
            logits = torch.mm(keys, self._scaled, out=buffer[: len(keys)])
            if self._query_episodes is not None and self._key_episodes is not None:
                logits.masked_fill_(self._key_episodes[block, None] == self._query_episodes, MASKED)
            yield block, logits


def _weights(logits: Tensor, highest: Tensor) -> Tensor:
    return logits.sub_(highest).clamp_min_(LOWEST_EXPONENT).exp2_()


class _Retrieval(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        query_episodes: Tensor | None,
        key_episodes: Tensor | None,
    ) -> Tensor:
        ctx.blocks = _Blocks(queries, keys, query_episodes, key_episodes)
        summed = torch.stack([values, torch.ones_like(values)])
        sums, highest = (
            queries.new_zeros(2, len(queries)),
            queries.new_full(queries.shape[:1], MASKED),
        )
        for block, logits in ctx.blocks:
            before, highest = highest, torch.maximum(highest, logits.amax(dim=0))
            sums.mul_((before - highest).exp2_()).addmm_(
                summed[:, block], _weights(logits, highest)
            )
        retrieved = sums[0] / sums[1]
        ctx.save_for_backward(keys, values, retrieved, sums[1], highest)
        return retrieved

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        keys, values, retrieved, sums, highest = ctx.saved_tensors
        # A query with no other episode's keys does not depend on any pattern.
        scale = torch.where(highest > MASKED, upstream / sums, 0)
        scaled_queries = ctx.blocks.queries * scale
        query_grad, key_grads = keys.new_zeros(keys.shape[1], len(retrieved)), []
        buffer = ctx.blocks.buffer()
        for block, logits in ctx.blocks:
            # The logits' gradient, up to each query's scale, which is cheaper to apply to (D, Q).
            offsets = torch.sub(values[block, None], retrieved, out=buffer[: len(logits)])
            logit_grad = _weights(logits, highest).mul_(offsets)
            query_grad.addmm_(keys[block].T, logit_grad)
            key_grads.append(scaled_queries @ logit_grad.T)
        extended = torch.cat(key_grads, dim=1).T  # with respect to [k, |k|^2]
        key_grad = extended[:, :-1] + 2 * keys * extended[:, -1:]
        return (2 * scale * query_grad).T, key_grad, None, None, None
