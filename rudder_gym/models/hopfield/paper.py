"""Hopfield-RUDDER as in the paper: a history, a mapping, and each episode's return as the value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rudder_gym.models.history import History, signed_columns
from rudder_gym.models.hopfield.memory import Memory, Source
from rudder_gym.models.hopfield.retrieval import retrieval_error, retrieve
from rudder_gym.models.predictor import EncodedEpisode, Predictor, StepBatch
from rudder_gym.models.recurrent import (
    FrozenNetwork,
    episode_features,
    standardised_returns,
)
from rudder_gym.progress import progress

MAPPINGS = ("none", "weights", "linear", "mlp")
PIECE_STEPS = 512
"""Longer episodes are trained in pieces, and gradients stop at a piece's start."""

_LINEAR_SIZE, _MLP_SIZE = 16, 128
_BETA = 8.0  # divided by the root of the key's length
_MAPPING_RATE = 0.003  # the layers of a mapping bear less than gates and weights do
_REFRESH_UPDATES = 34
_BLOCK_NUMBERS = 2**18  # features at a time: larger temporaries leave the processor's cache


class Protocol(NamedTuple):
    """How much is trained, and on what. None means no limit.

    Attributes:
        updates: Adam updates.
        learning_rate: Adam's.
        query_episodes: Episodes that are taken out of the memory and queried. With None, the
            stored pieces are queried too, each ignoring its own episode.
        pieces: The most pieces on each side of an update.
        queries: The most state patterns in an update.
        stored: The most stored patterns in an update.
        deltas: Whether the observation's change is a feature.
    """

    updates: int
    learning_rate: float
    query_episodes: int | None
    pieces: int | None = None
    queries: int | None = None
    stored: int | None = None
    deltas: bool = False


class KeyNetwork(nn.Module):
    """From step features to keys, whose squared distance is the negative logit."""

    def __init__(self, history: str, mapping: str, width: int, signed: np.ndarray) -> None:
        super().__init__()
        self.arguments = [history, mapping, width, signed]
        self.history = History(history, width, signed)
        self.state_size, size = self.history.state_size, self.history.pattern_size
        self.log_weights = nn.Parameter(torch.zeros(size)) if mapping == "weights" else None
        self.mapping: nn.Module = nn.Identity()
        if mapping == "linear":
            self.mapping = nn.Linear(size, _LINEAR_SIZE)
        elif mapping == "mlp":
            hidden = [
                nn.Linear(size, _MLP_SIZE),
                nn.ReLU(),
                nn.Linear(_MLP_SIZE, _MLP_SIZE),
                nn.ReLU(),
            ]
            self.mapping = nn.Sequential(*hidden, nn.Linear(_MLP_SIZE, _MLP_SIZE))

    def keys(self, patterns: Tensor) -> Tensor:
        """Map patterns (..., P) to keys."""
        if self.log_weights is not None:
            return patterns * self.log_weights.exp()
        mapped = self.mapping(patterns)
        # Between layer-normalised vectors, beta times the dot product is a squared distance.
        half_beta = _BETA / math.sqrt(mapped.shape[-1]) / 2
        return nn.functional.layer_norm(mapped, mapped.shape[-1:]) * math.sqrt(half_beta)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        patterns, state = self.history(features, state)
        return self.keys(patterns), state


@dataclass(frozen=True, eq=False)
class PaperPredictor(Predictor):
    """Retrieves the mean return of the stored steps that resemble the current one."""

    frozen: FrozenNetwork
    memory: Memory

    def start(self) -> np.ndarray:
        return self.frozen.start()

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        states, queries = self.frozen.advance(states, steps.observations, steps.actions)
        return states, self.memory.retrieve(queries)

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        return self.memory.retrieve(self.frozen.outputs(episode))

    def sources(self, episode: EncodedEpisode, step: int, count: int) -> list[Source]:
        """The stored patterns behind the prediction at `step`."""
        return self.memory.sources(self.frozen.outputs(episode)[step], count)

    def to_state(self) -> dict[str, Any]:
        return {**self.frozen.to_state(), "memory": self.memory.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> PaperPredictor:
        """The inverse of `to_state`."""
        return cls(FrozenNetwork.from_state(state, KeyNetwork), Memory.from_state(state["memory"]))


class Trainer:
    """Holds the training episodes, cut into padded pieces, and the network that is trained."""

    def __init__(
        self,
        episodes: Sequence[EncodedEpisode],
        history: str,
        mapping: str,
        protocol: Protocol,
        device: str = "cpu",
    ) -> None:
        self._episodes, self._protocol, self._device = episodes, protocol, device
        self._lengths = np.array([len(episode) for episode in episodes])
        size = min(PIECE_STEPS, self._lengths.max())
        counts = -(-self._lengths // size)
        firsts = np.cumsum(counts) - counts
        self._owners = np.repeat(np.arange(len(episodes)), counts)
        self._ranks = np.arange(counts.sum()) - firsts[self._owners]
        self._is_real = (
            self._ranks[:, None] * size + np.arange(size) < self._lengths[self._owners, None]
        )
        width = episode_features(episodes[0], protocol.deltas).shape[1]
        self._features = np.zeros((counts.sum(), size, width), np.float32)
        self._block = max(1, _BLOCK_NUMBERS // self._features[0].size)
        rows = self._features.reshape(-1, width)
        for first, episode in zip(firsts * size, episodes, strict=True):
            rows[first : first + len(episode)] = episode_features(episode, protocol.deltas)
        self._targets = standardised_returns(episodes)[0].astype(np.float32)
        self.network = KeyNetwork(history, mapping, width, signed_columns([rows])).to(device)
        self._states = torch.zeros(counts.sum(), self.network.state_size, device=device)

    def fit(self, limit: int | None) -> PaperPredictor:
        """Train, and store every step in a memory of at most `limit` patterns."""
        if list(self.network.parameters()):
            optimizer = self._optimizer()
            for update in progress(range(self._protocol.updates), "fitting Hopfield-RUDDER"):
                if update % _REFRESH_UPDATES == 0 and self._ranks.any():
                    self._sweep()
                optimizer.zero_grad()
                self.loss(*self._draw_pieces()).backward()
                optimizer.step()
        keys = self._sweep()
        del self._features  # gigabytes, at MineRL's size
        returns = np.repeat([episode.total_reward for episode in self._episodes], self._lengths)
        width = self._episodes[0].observations.shape[1]
        frozen = FrozenNetwork(self.network, width, self._protocol.deltas)
        return PaperPredictor(frozen, Memory.build(keys, returns, self._lengths, limit))

    def loss(self, asked: np.ndarray, stored: np.ndarray) -> Tensor:
        """The squared error of the standardised returns of pieces `asked`, read from `stored`."""
        shared = asked is stored
        pieces = asked if shared else np.concatenate([asked, stored])
        rows = np.flatnonzero(self._is_real[pieces])
        split = np.count_nonzero(self._is_real[asked])
        query_rows = _sample(rows[:split], self._protocol.queries)
        rows = np.append(
            query_rows, _sample(rows if shared else rows[split:], self._protocol.stored)
        )
        owners = self._owners[pieces][rows // self._is_real.shape[1]]
        sizes = [len(query_rows), len(rows) - len(query_rows)]
        queries, keys = self.network.keys(self._patterns(pieces, rows)).split(sizes)
        wanted, values = self._tensor(self._targets[owners]).split(sizes)
        if not shared:
            return retrieval_error(queries, keys, values, wanted)
        left_out = self._tensor(owners).split(sizes)
        return (retrieve(queries, keys, values, *left_out) - wanted).square().mean()

    def _patterns(self, pieces: np.ndarray, rows: np.ndarray) -> Tensor:
        """The patterns at `rows` of the steps of `pieces`, computed a few pieces at a time."""
        size, parts, order = self._is_real.shape[1], [], []
        for start in range(0, len(pieces), self._block):
            block = pieces[start : start + self._block]
            patterns = self.network.history(
                self._tensor(self._features[block]), self._states[block]
            )[0]
            order.append(np.flatnonzero(rows // size // self._block == start // self._block))
            within = self._tensor(rows[order[-1]] - start * size)
            parts.append(patterns.flatten(0, 1).index_select(0, within))
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts)[self._tensor(np.argsort(np.concatenate(order)))]

    def _optimizer(self) -> torch.optim.Optimizer:
        rate, mapping = self._protocol.learning_rate, set(self.network.mapping.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.network.parameters() if p not in mapping], "lr": rate},
            {"params": list(self.network.mapping.parameters()), "lr": min(rate, _MAPPING_RATE)},
        ]
        return torch.optim.Adam(groups, fused=True)

    def _draw_pieces(self) -> tuple[np.ndarray, np.ndarray]:
        most, count = self._protocol.pieces, self._protocol.query_episodes
        if count is None:
            pieces = _sample(np.arange(len(self._owners)), most)
            return pieces, pieces
        episodes = len(self._episodes)
        asked = np.isin(self._owners, _sample(np.arange(episodes), min(count, episodes // 2)))
        return _sample(np.flatnonzero(asked), most), _sample(np.flatnonzero(~asked), most)

    @torch.no_grad()
    def _sweep(self) -> np.ndarray:
        """Run every episode through: update each piece's first state, and return all keys."""
        sizes = self._is_real.sum(axis=1)
        starts, keys = np.cumsum(sizes) - sizes, np.empty((0, 0), np.float32)
        for rank in range(self._ranks.max() + 1):
            ranked = np.flatnonzero(self._ranks == rank)
            for pieces in np.split(ranked, range(self._block, len(ranked), self._block)):
                found, states = self.network(
                    self._tensor(self._features[pieces]), self._states[pieces]
                )
                if not keys.size:
                    keys = np.empty((sizes.sum(), found.shape[2]), np.float32)
                real = self._is_real[pieces]
                rows = starts[pieces, None] + np.arange(real.shape[1])
                keys[rows[real]] = found.cpu().numpy()[real]
                continued = np.flatnonzero(np.append(self._ranks, 0)[pieces + 1])
                self._states[pieces[continued] + 1] = states[continued]
        return keys

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)


def _sample(items: np.ndarray, most: int | None) -> np.ndarray:
    if most is None or len(items) <= most:
        return items
    return items[torch.randperm(len(items))[:most].numpy()]
