"""Early stopping on held-out episodes, alike for every model that trains a network."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_CHECK_UPDATES = 50
"""Measure the held-out error after this many updates."""
_HELD_OUT_STRIDE = 4
"""Hold out every fourth episode, in order of return."""
_MIN_TO_HOLD_OUT = 8
"""With fewer episodes, none are held out."""


class EarlyStopping:
    """Ends training when the held-out error has not fallen for `patience` updates, if any.

    Attributes:
        is_held_out: (N,) for the episodes with these `returns`, which must stay out of training.
    """

    def __init__(self, network: nn.Module, returns: np.ndarray, patience: int | None) -> None:
        self._network, self._patience = network, patience or 0
        self.is_held_out = np.zeros(len(returns), bool)
        if patience and len(returns) >= _MIN_TO_HOLD_OUT:
            self.is_held_out[np.argsort(returns, kind="stable")[1::_HELD_OUT_STRIDE]] = True
        self._error, self._update = math.inf, 0
        self._weights: dict[str, Any] | None = None

    def should_stop(self, update: int, held_out_error: Callable[[], Tensor]) -> bool:
        """Whether the `update`, counted from 0, was the last."""
        if (update + 1) % _CHECK_UPDATES or not self.is_held_out.any():
            return False
        with torch.no_grad():
            error = float(held_out_error())
        if error < self._error:
            self._error, self._update = error, update
            self._weights = copy.deepcopy(self._network.state_dict())
        return update - self._update >= self._patience

    def restore(self) -> None:
        """Give the network the weights that had the lowest error."""
        if self._weights is not None:
            self._network.load_state_dict(self._weights)
