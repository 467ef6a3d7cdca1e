"""Differentiable Hopfield retrieval, a block of queries at a time."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

_BLOCK_PAIRS = 2**19  # query-key pairs at a time
_MIN_BLOCK_QUERIES = 32
LOWEST_EXPONENT = -60.0  # a weight below 2^-60 changes no sum, and denormal numbers are slow
MASKED = -1e30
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


def retrieval_error(queries: Tensor, keys: Tensor, values: Tensor, targets: Tensor) -> Tensor:
    """The mean squared error of `retrieve` against `targets` (Q,), for a large memory.

    Knowing the loss, it takes each block's gradients at once, where `retrieve` must compute the
    block's weights a second time.
    """
    centre = keys.detach().mean(dim=0)
    return _RetrievalError.apply(queries - centre, keys - centre, values, targets)


class _Blocks:
    """The unnormalised softmax weights of one retrieval, computed on demand."""

    def __init__(
        self,
        queries: Tensor,
        keys: Tensor,
        query_episodes: Tensor | None,
        key_episodes: Tensor | None,
    ) -> None:
        # [2q, -1] . [k, |k|^2] is -|q - k|^2 up to a constant that the softmax ignores.
        self.queries = torch.cat([2 * queries, -torch.ones_like(queries[:, :1])], dim=1)
        self.keys = torch.cat([keys, keys.square().sum(dim=1, keepdim=True)], dim=1)
        self.query_episodes, self.key_episodes = query_episodes, key_episodes
        size = max(_MIN_BLOCK_QUERIES, _BLOCK_PAIRS // len(keys))
        self.slices = [slice(start, start + size) for start in range(0, len(queries), size)]
        self._buffer = keys.new_empty(min(size, len(queries)), len(keys))
        self._buffered: slice | None = None

    def weights(self, block: slice) -> Tensor:
        """(block, M), valid until the next call."""
        queries = self.queries[block]
        weights = self._buffer[: len(queries)]
        if block != self._buffered:
            torch.mm(queries * LOG2_E, self.keys.T, out=weights)  # exp2 is twice as fast as exp
            if self.query_episodes is not None and self.key_episodes is not None:
                weights.masked_fill_(self.query_episodes[block, None] == self.key_episodes, MASKED)
            weights.sub_(weights.amax(dim=1, keepdim=True)).clamp_min_(LOWEST_EXPONENT).exp2_()
            self._buffered = block
        return weights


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
        blocks = _Blocks(queries, keys, query_episodes, key_episodes)
        totals, sums = queries.new_empty(2, len(queries))
        for block in blocks.slices:
            weights = blocks.weights(block)
            torch.mv(weights, values, out=totals[block])
            torch.sum(weights, dim=1, out=sums[block])
        retrieved = totals / sums
        ctx.blocks = blocks
        ctx.save_for_backward(keys, values, retrieved, sums)
        return retrieved

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        keys, values, retrieved, sums = ctx.saved_tensors
        blocks: _Blocks = ctx.blocks
        scale = upstream / sums
        query_grad = keys.new_empty(len(retrieved), keys.shape[1])
        key_grad = keys.new_zeros(keys.shape[1] + 1, len(keys))
        pattern_scale, own = scale, blocks.key_episodes
        if own is not None:  # a query with no other episode's keys does not depend on any pattern
            pattern_scale = scale * ((blocks.query_episodes != own[0]) | (own != own[0]).any())
        for block in reversed(blocks.slices):  # the last block is still in the buffer
            weights = blocks.weights(block)
            # The gradient of the logits, but for each query's scale, which goes on the thin side.
            logit_grad = (values - retrieved[block, None]).mul_(weights)
            torch.mm(logit_grad, keys, out=query_grad[block])
            key_grad.addmm_((blocks.queries[block] * pattern_scale[block, None]).T, logit_grad)
        query_grad *= 2 * pattern_scale[:, None]
        return query_grad, _key_gradient(key_grad, keys), None, None, None


class _RetrievalError(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, targets: Tensor) -> Tensor:
        blocks = _Blocks(queries, keys, None, None)
        errors, query_grad = torch.empty_like(targets), torch.empty_like(queries)
        key_grad = keys.new_zeros(keys.shape[1] + 1, len(keys))
        offsets = keys.new_empty(len(queries[blocks.slices[0]]), len(keys))
        for block in blocks.slices:
            weights = blocks.weights(block)
            sums = weights.sum(dim=1, keepdim=True)
            retrieved = (weights @ values)[:, None] / sums
            errors[block] = retrieved[:, 0] - targets[block]
            scale = 2 / len(queries) * errors[block, None] / sums
            logit_grad = weights.mul_(torch.sub(values, retrieved, out=offsets[: len(weights)]))
            query_grad[block] = 2 * scale * (logit_grad @ keys)
            key_grad.addmm_((blocks.queries[block] * scale).T, logit_grad)
        ctx.save_for_backward(query_grad, _key_gradient(key_grad, keys))
        return errors.square().mean()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(upstream * grad for grad in ctx.saved_tensors), None, None


def _key_gradient(extended: Tensor, keys: Tensor) -> Tensor:
    """From the gradient (D + 1, M) of [k, |k|^2] to that of the keys (M, D)."""
    return extended[:-1].T + 2 * keys * extended[-1, :, None]
