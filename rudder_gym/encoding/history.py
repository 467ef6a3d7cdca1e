"""The paper's ways of compressing an episode's earlier steps into one vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

DECAYING_MAX = "decaying-max"
HISTORIES = ("reset-max", DECAYING_MAX, "max", "sum", "lstm-full", "lstm-sparse", "none")
_MAXIMA = (DECAYING_MAX, "max")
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


class _ResetGates(torch.autograd.Function):
    """h_t = m_t sigmoid(x_t + h_{t-1} R), for maxima m and inputs x of shape (T, B, J).

    Both passes loop in numpy, which is several times faster than autograd. m is data: no gradient.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, first: Tensor, recurrent: Tensor, maxima: Tensor
    ) -> Tensor:
        x, start, r, m = (
            part.detach().cpu().numpy() for part in (inputs, first, recurrent, maxima)
        )
        kept, gates = np.empty((len(x) + 1, *start.shape), x.dtype), np.empty(x.shape, x.dtype)
        kept[0], half_x, half_r, half_m = start, x / 2, r / 2, m / 2
        for t, gate in enumerate(gates):  # 2 sigmoid(x) = 1 + tanh(x / 2), which cannot overflow
            np.tanh(kept[t] @ half_r + half_x[t], out=gate)
            gate += 1
            np.multiply(gate, half_m[t], out=kept[t + 1])
        ctx.arrays = r, kept, gates
        return torch.from_numpy(kept[1:]).to(inputs.device)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        r, kept, gates = ctx.arrays
        total, carried = upstream.cpu().numpy(), np.zeros_like(kept[0])
        at_gate = kept[1:] * (1 - gates / 2)
        for t in reversed(range(len(gates))):
            at_gate[t] *= total[t] + carried
            carried = at_gate[t] @ r.T
        grads = at_gate, carried, kept[:-1].reshape(-1, len(r)).T @ at_gate.reshape(-1, len(r))
        return *(torch.from_numpy(grad).to(upstream.device) for grad in grads), None


class History(nn.Module):
    """Maps features (B, T, K) and a state (B, S) to patterns [history; v_t] and the next state.

    The history is of the earlier steps. "reset-max" is Equations 4 and 5 of Widrich et al. (2021):
    `h_t = max(v_1, ..., v_{t-1}) * sigmoid(W [h_{t-1}; v_t] + b)`, with 0 for the empty maximum.

    Args:
        kind: One of `HISTORIES`.
        width: K.
        signed: The columns that can be negative. "max" and "decaying-max" keep both signs.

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
            self.state_size = 2 * width + 1  # h, the maximum, and whether a step was taken
        if kind in ("reset-max", DECAYING_MAX):
            self.gate = nn.Linear(width if kind == DECAYING_MAX else 2 * width, self._size)
            nn.init.normal_(self.gate.bias, _GATE_BIAS)
        elif kind in _LSTMS:
            self.lstm = _lstm(width, sparse=kind == "lstm-sparse")

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if self.kind == "none":
            return features, state
        if self.kind == "reset-max":
            return self._reset_max(features, state)
        before = state[:, None, : self._size]
        if self.kind in _LSTMS:
            hidden, cell = (part[None].contiguous() for part in state.chunk(2, dim=1))
            after, (hidden, cell) = self.lstm(features, (hidden, cell))
            state = torch.cat([hidden[0], cell[0]], dim=1)
        else:
            after = self._pool(features, before)
            state = after[:, -1]
        return torch.cat([torch.cat([before, after[:, :-1]], dim=1), features], dim=2), state

    def _reset_max(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        first, highest, has_begun = state.split([self._size, self._size, 1], dim=1)
        earliest = torch.where(has_begun > 0, highest, features[:, 0])
        # Time goes last, where scans are fastest.
        running = torch.cat([earliest[:, None], features], dim=1).mT.contiguous().cummax(2).values
        maxima = torch.cat([highest[..., None], running[..., 1:-1]], dim=2).permute(2, 0, 1)
        recurrent, direct = self.gate.weight.split(self._size, dim=1)
        inputs = nn.functional.linear(features.transpose(0, 1), direct, self.gate.bias)
        kept = _ResetGates.apply(inputs, first, recurrent.T, maxima.contiguous())
        state = torch.cat([kept[-1], running[..., -1], torch.ones_like(has_begun)], dim=1)
        return torch.cat([kept.transpose(0, 1), features], dim=2), state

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
