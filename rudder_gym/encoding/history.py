"""The paper's ways of compressing an episode's earlier steps into one vector."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

HISTORIES = ("reset-max", "max", "sum", "lstm-full", "lstm-sparse", "none")
_MAXIMA = ("reset-max", "max")
_LSTMS = ("lstm-full", "lstm-sparse")
_GATE_BIAS = 5.0
"""The mean initial bias of a forget gate: sigmoid(5) = 0.993, so it starts by remembering."""
_ALWAYS_OPEN = 20.0
"""A bias at which a gate is 1 in float32."""


def step_features(
    observations: np.ndarray, previous: np.ndarray | None, actions: np.ndarray
) -> np.ndarray:
    """[observation, its change since `previous` if that is given, action], on the last axis."""
    changes = [] if previous is None else [observations - previous]
    return np.concatenate([observations, *changes, actions], axis=-1)


def signed_columns(features: Sequence[np.ndarray]) -> np.ndarray:
    """The columns in which any of the (T, K) arrays is negative."""
    return np.flatnonzero(np.min([steps.min(axis=0) for steps in features], axis=0) < 0)


class History(nn.Module):
    """Maps features (B, T, K) and a state (B, S) to patterns [h_{t-1}; v_t] and the next state.

    Args:
        kind: One of `HISTORIES`.
        width: K.
        signed: The columns that can be negative. A maximum keeps these in two channels.

    Attributes:
        pattern_size: The length of a pattern.
        state_size: S. An episode starts from zeros.
    """

    def __init__(self, kind: str, width: int, signed: np.ndarray) -> None:
        super().__init__()
        self.kind, self.signed = kind, signed
        channels = width + len(signed) if kind in _MAXIMA else width
        self._size = 0 if kind == "none" else channels
        self.pattern_size = self._size + width
        self.state_size = 2 * self._size if kind in _LSTMS else self._size
        if kind == "reset-max":
            self.gate = nn.Linear(width, self._size)
            nn.init.normal_(self.gate.bias, _GATE_BIAS)
        elif kind in _LSTMS:
            self.lstm = _lstm(width, sparse=kind == "lstm-sparse")

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if self.kind == "none":
            return features, state
        before = state[:, None, : self._size]
        if self.kind in _LSTMS:
            hidden, cell = (part[None].contiguous() for part in state.chunk(2, dim=1))
            after, (hidden, cell) = self.lstm(features, (hidden, cell))
            state = torch.cat([hidden[0], cell[0]], dim=1)
        else:
            after = self._pool(features, before)
            state = after[:, -1]
        return torch.cat([torch.cat([before, after[:, :-1]], dim=1), features], dim=2), state

    def _pool(self, features: Tensor, before: Tensor) -> Tensor:
        if self.kind == "sum":
            return before + features.cumsum(dim=1)
        channels = torch.cat([features, -features[..., self.signed]], dim=2).clamp_min(0)
        if self.kind == "max":
            return torch.maximum(before, channels.cummax(dim=1).values)
        # h_t = max(h_{t-1} gate_t, v_t) is the largest v_s exp(c_t - c_s), with c the summed
        # log-gates. Time goes last, where scans are fastest; long sums need float64.
        decay = nn.functional.logsigmoid(self.gate(features)).mT.cumsum(2, dtype=torch.float64)
        candidates = torch.cat([before, channels], dim=1).mT.contiguous()
        decay = nn.functional.pad(decay, (1, 0))
        with torch.no_grad():
            winners = (candidates.clamp_min(1e-30).log() - decay).cummax(dim=2).indices
        kept = (decay - decay.gather(2, winners)).to(features.dtype).exp()
        return (candidates.gather(2, winners) * kept)[..., 1:].mT


def _lstm(width: int, sparse: bool) -> nn.LSTM:
    lstm = nn.LSTM(width, width, batch_first=True)
    entry, forget, cell, output = (slice(i * width, (i + 1) * width) for i in range(4))
    with torch.no_grad():
        weights = dict(lstm.named_parameters())
        weights["bias_ih_l0"][forget].normal_(_GATE_BIAS)
        if sparse:
            for name, parameter in weights.items():
                mask = torch.ones_like(parameter)
                mask[entry] = mask[output] = 0
                mask[cell] = name != "weight_hh_l0"
                parameter.mul_(mask)
                parameter.register_hook(lambda grad, mask=mask: grad * mask.to(grad))
            weights["bias_ih_l0"][entry] = weights["bias_ih_l0"][output] = _ALWAYS_OPEN
    return lstm
