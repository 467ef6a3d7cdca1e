"""Training inside someone else's program without touching their torch state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_GENERATOR_IN_USE = threading.RLock()
"""All threads share torch's generator, so their fits take turns."""


@contextmanager
def isolated_torch(seed: int) -> Iterator[None]:
    """Allow gradients, even under `no_grad` or `inference_mode`, with a private CPU generator.

    Draw random numbers on the CPU and move them: other devices' generators are not forked.
    """
    with (
        _GENERATOR_IN_USE,
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.random.fork_rng(devices=[]),
    ):
        torch.default_generator.manual_seed(seed)
        yield


def require_device(device: str) -> None:
    """Raise a ValueError if `device` is no torch device, or is a GPU that is not there."""
    try:
        kind = torch.device(device).type
    except (RuntimeError, TypeError):
        raise ValueError(f"unknown device {device!r}; use one such as 'cpu' or 'cuda'") from None
    if kind == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device is {device!r}, but torch finds no CUDA GPU")
