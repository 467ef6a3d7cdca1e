"""LSTM-RUDDER (Arjona-Medina et al. 2019), the baseline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rudder_gym._util.arguments import require_choice, whole_number
from rudder_gym._util.progress import progress
from rudder_gym.core.early_stopping import EarlyStopping
from rudder_gym.core.model import Traits
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.recurrent import FrozenNetwork, episode_features, standardised_returns
from rudder_gym.core.registry import register
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders, StepBatch
from rudder_gym.encoding.features import FeatureFunction
from rudder_gym.encoding.history import DECAYING_MAX, History, signed_columns
from rudder_gym.formula.summary import SummarisedModel

CELLS = 16
LOOK_AHEAD = 10
"""The second head predicts the first head's output this many steps later."""
_AUXILIARY_WEIGHT = 0.1
"""The weight of the two auxiliary losses, relative to the last step's error."""
PRESETS = {
    "quick": (1000, 0.02, 16, None),
    "paper": (10_000, 1e-3, 4, 1000),
    "paper-unstopped": (10_000, 1e-3, 4, None),
}
"""(Adam updates, learning rate, episodes in an update, the patience of early stopping)."""


class _CellRecurrence(torch.autograd.Function):
    """c_t = c_{t-1} + sigmoid(c_{t-1} R + b) z_t, for inputs z of shape (T, B, C).

    Both passes loop in numpy, which for so few cells is several times faster than autograd.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, first: Tensor, recurrent: Tensor, bias: Tensor) -> Tensor:
        z, start, r, b = (part.detach().cpu().numpy() for part in (inputs, first, recurrent, bias))
        cells, gates = np.empty((len(z) + 1, *start.shape), z.dtype), np.empty(z.shape, z.dtype)
        cells[0], half_z, half_r, half_b = start, z / 2, r / 2, b / 2
        for t, gate in enumerate(gates):  # 2 sigmoid(x) = 1 + tanh(x / 2), which cannot overflow
            np.tanh(cells[t] @ half_r + half_b, out=gate)
            gate += 1
            np.add(cells[t], gate * half_z[t], out=cells[t + 1])
        ctx.arrays = z, r, cells, gates / 2
        return torch.from_numpy(cells[1:]).to(inputs.device)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, ...]:
        z, r, cells, gates = ctx.arrays
        total, slopes = upstream.cpu().numpy().copy(), z * gates * (1 - gates)
        carried = np.zeros_like(cells[0])
        for t in reversed(range(len(z))):
            total[t] += carried
            carried = total[t] + (total[t] * slopes[t]) @ r.T
        at_gate = (total * slopes).reshape(-1, len(r))
        grads = total * gates, carried, cells[:-1].reshape(-1, len(r)).T @ at_gate, at_gate.sum(0)
        return tuple(torch.from_numpy(grad).to(upstream.device) for grad in grads)


class RudderNetwork(nn.Module):
    """Cells with no forget or output gate, and heads for the return and the later prediction."""

    def __init__(self, history: str, width: int, signed: np.ndarray) -> None:
        super().__init__()
        self.arguments = [history, width, signed]
        self.history = History(history, width, signed)
        self.state_size = self.history.state_size + CELLS
        self.cell_input = nn.Linear(self.history.pattern_size, CELLS)
        self.recurrent = nn.Parameter(0.1 * torch.randn(CELLS, CELLS))
        self.gate_bias = nn.Parameter(torch.randn(CELLS) * 0.1 - 3)
        self.heads = nn.Linear(CELLS, 2)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        patterns, remembered = self.history(features, state[:, :-CELLS])
        inputs = self.cell_input(patterns).tanh().transpose(0, 1)
        cells = _CellRecurrence.apply(inputs, state[:, -CELLS:], self.recurrent, self.gate_bias)
        return self.heads(cells).transpose(0, 1), torch.cat([remembered, cells[-1]], dim=1)


def rudder_loss(outputs: Tensor, targets: Tensor, lengths: Tensor) -> Tensor:
    """L_m + 0.1 (L_c + L_e) for `outputs` (B, T, 2), padded beyond `lengths` (B,).

    L_m is the squared error of the return on the last step, L_c its mean over all steps, and L_e
    the mean squared error of the look-ahead head.
    """
    main, ahead = outputs.unbind(dim=2)
    steps, last = torch.arange(main.shape[1], device=main.device), lengths[:, None] - 1
    errors = (main - targets[:, None]).square()
    future = main.detach().gather(1, torch.minimum(steps + LOOK_AHEAD, last))
    auxiliary = ((errors + (ahead - future).square()) * (steps <= last)).sum(dim=1) / lengths
    return errors.gather(1, last).mean() + _AUXILIARY_WEIGHT * auxiliary.mean()


@dataclass(frozen=True, eq=False)
class _LSTMPredictor(Predictor):
    reads_next_observation = False
    frozen: FrozenNetwork
    mean: float
    std: float

    def start(self) -> np.ndarray:
        return self.frozen.start()

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        states, outputs = self.frozen.advance(states, steps.observations, steps.actions)
        return states, self.mean + self.std * outputs[:, 0]

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        return self.mean + self.std * self.frozen.outputs(episode)[:, 0]

    def to_state(self) -> dict[str, Any]:
        return {**self.frozen.to_state(), "scale": [self.mean, self.std]}


@register("lstm")
class LSTMModel(SummarisedModel):
    """Predicts the return at every step with RUDDER's LSTM of 16 cells.

    Its inputs are the observation, the observation's change and the action.

    Args:
        history: "none", or "reset-max" or "decaying-max" to add that history to the inputs.
        preset: "quick" (1,000 updates of 16 episodes at 0.02), "paper" (up to 10,000 of 4 at
            0.001, with early stopping), or "paper-unstopped" (all 10,000, on all episodes).
        updates: Replaces the preset's number of Adam updates.
        learning_rate: Replaces the preset's.
        keys: The observation entries to use. By default all of them.
        features: A function from one observation to a vector, instead of `keys`.
        seed: Seeds the fit. None draws a new seed.
        device: The torch device to train on.
    """

    def __init__(
        self,
        *,
        history: str = "none",
        preset: str = "quick",
        updates: int | None = None,
        learning_rate: float | None = None,
        keys: Sequence[str] | None = None,
        features: FeatureFunction | None = None,
        seed: int | None = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(keys=keys, features=features, seed=seed, device=device)
        require_choice("history", history, ("none", "reset-max", DECAYING_MAX))
        require_choice("preset", preset, PRESETS)
        self.history, self.preset = history, preset
        self.updates = (
            PRESETS[preset][0] if updates is None else whole_number("updates", updates, 0)
        )
        self.learning_rate = PRESETS[preset][1] if learning_rate is None else learning_rate
        if not 0 <= self.learning_rate < np.inf:
            raise ValueError(f"learning_rate must be finite and not negative, got {learning_rate}")

    def traits(self, observation_space: gym.Space, action_space: gym.Space) -> Traits:
        return replace(super().traits(observation_space, action_space), foresees=True)

    def train(self, episodes: list[EncodedEpisode], encoders: Encoders) -> Predictor:
        arrays = [episode_features(episode, deltas=True) for episode in episodes]
        features = [torch.from_numpy(array).to(self.device) for array in arrays]
        returns, mean, std = standardised_returns(episodes)
        targets = torch.tensor(returns, dtype=torch.float32, device=self.device)
        lengths = torch.tensor([len(episode) for episode in episodes], device=self.device)
        network = RudderNetwork(self.history, arrays[0].shape[1], signed_columns(arrays))
        network.to(self.device)
        optimizer = torch.optim.Adam(network.parameters(), self.learning_rate, fused=True)
        batch_size, patience = PRESETS[self.preset][2:]
        stopping = EarlyStopping(network, returns, patience)
        held_out, trained = (np.flatnonzero(stopping.is_held_out == out) for out in (True, False))

        def loss(batch: np.ndarray) -> Tensor:
            inputs = nn.utils.rnn.pad_sequence([features[i] for i in batch], True)
            outputs, _ = network(inputs, inputs.new_zeros(len(batch), network.state_size))
            return rudder_loss(outputs, targets[batch], lengths[batch])

        for update in progress(range(self.updates), "fitting LSTM-RUDDER"):
            optimizer.zero_grad()
            loss(trained[torch.randperm(len(trained))[:batch_size].numpy()]).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimizer.step()
            if stopping.should_stop(update, lambda: loss(held_out)):
                break
        stopping.restore()
        width = episodes[0].observations.shape[1]
        return _LSTMPredictor(FrozenNetwork(network, width, deltas=True), mean, std)

    def load_predictor(self, state: dict[str, Any]) -> Predictor:
        return _LSTMPredictor(FrozenNetwork.from_state(state, RudderNetwork), *state["scale"])
