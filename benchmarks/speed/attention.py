"""Our Hopfield retrieval beside torch's own attention, forward and backward."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from benchmarks.runner import Row
from benchmarks.speed.training import seconds
from rudder_gym.models.hopfield.retrieval import retrieve

QUERIES, KEYS, WIDTH = 4 * 148, 124 * 148, 16
"""A `paper` update on 128 episodes of 148 steps."""
DEVIATIONS = (1, 2, 4)


def by_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """`retrieve`, as a dot product of [2q, -1] and [k, |k|^2]."""
    extended = torch.cat([keys, keys.square().sum(dim=1, keepdim=True)], dim=1)
    # The fast kernel needs values as wide as the keys.
    parts = pad(2 * queries, (0, 1), value=-1), extended, pad(values[:, None], (0, keys.shape[1]))
    query, key, value = (part[None, None] for part in parts)
    return scaled_dot_product_attention(query, key, value, scale=1)[0, 0, :, 0]


def attention() -> Row:
    """Torch's time over ours, as retrieval gets sharper."""

    def update(function: Callable[..., Tensor], deviation: float) -> None:
        torch.manual_seed(0)
        queries, keys = (
            (deviation * torch.randn(n, WIDTH)).requires_grad_() for n in (QUERIES, KEYS)
        )
        function(queries, keys, torch.randn(KEYS)).square().sum().backward()

    ratios = [
        seconds(partial(update, by_attention, each), 7)
        / seconds(partial(update, retrieve, each), 7)
        for each in DEVIATIONS
    ]
    name = "Torch's attention over our retrieval, on normal keys of standard deviation 1, 2 and 4"
    return {name: ", ".join(f"{ratio:.1f}" for ratio in ratios) + " times the time"}
