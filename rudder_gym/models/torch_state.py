"""Training inside someone else's program without touching their torch state."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def isolated_torch(seed: int) -> Iterator[None]:
    """Allow gradients, even under `no_grad` or `inference_mode`, with a private CPU generator.

    Draw random numbers on the CPU and move them: other devices' generators are not forked.
    """
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
