"""Hopfield-RUDDER as in the paper: a history, a mapping, and each episode's return as the value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rudder_gym._util.progress import progress
from rudder_gym.core.capabilities import Source
from rudder_gym.core.early_stopping import EarlyStopping
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.recurrent import FrozenNetwork, episode_features, standardised_returns
from rudder_gym.encoding.encoded import EncodedEpisode, StepBatch
from rudder_gym.encoding.history import signed_columns
from rudder_gym.models.hopfield.keys import KeyNetwork
from rudder_gym.models.hopfield.memory import Memory
from rudder_gym.models.hopfield.retrieval import retrieve

_CHUNK_STEPS = 512
"""Longer episodes are cut into chunks of this many steps, for truncated backpropagation."""
_REFRESH_UPDATES = 34
"""Recompute the chunks' initial states and the pool of stored patterns after this many updates."""
_MAX_POOL_STEPS = 2**15
"""The pool from which an update draws its stored patterns has at most this many."""
_BLOCK_NUMBERS = 2**18
"""Feature values at a time. Larger temporary arrays do not fit the processor's cache."""


class TrainingConfig(NamedTuple):
    """How much is trained, and on what. None means no limit.

    Attributes:
        updates: Adam updates, at most.
        learning_rate: Adam's, for gates and for the weights of features.
        mapping_rate: Adam's for the layers of a mapping, which need a lower one.
        query_episodes: Episodes that are taken out of the memory and queried. With None, the
            stored chunks are queried too, each ignoring its own episode.
        chunks: The most chunks that an update runs through the history.
        queries: The most state patterns in an update.
        stored: The most stored patterns in an update. With `query_episodes`, they come from all
            the other episodes, as of the pool's last refresh.
        deltas: Whether the observation's change is a feature.
        patience: Hold a quarter of the episodes out of training, stop when their error has not
            fallen for this many updates, and keep the weights with the lowest error.
    """

    updates: int
    learning_rate: float
    mapping_rate: float
    query_episodes: int | None
    chunks: int | None = None
    queries: int | None = None
    stored: int | None = None
    deltas: bool = False
    patience: int | None = None


@dataclass(frozen=True, eq=False)
class PaperPredictor(Predictor):
    """Retrieves the mean return of the stored steps that resemble the current one."""

    reads_next_observation = False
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
    """Holds the training episodes, cut into padded chunks, and the network that is trained."""

    def __init__(
        self,
        episodes: Sequence[EncodedEpisode],
        history: str,
        mapping: str,
        config: TrainingConfig,
        device: str = "cpu",
    ) -> None:
        self._episodes, self._config, self._device = episodes, config, device
        self._lengths = np.array([len(episode) for episode in episodes])
        size = min(_CHUNK_STEPS, self._lengths.max())
        counts = -(-self._lengths // size)
        firsts = np.cumsum(counts) - counts
        self._owners = np.repeat(np.arange(len(episodes)), counts)
        self._ranks = np.arange(counts.sum()) - firsts[self._owners]
        self._is_real = (
            self._ranks[:, None] * size + np.arange(size) < self._lengths[self._owners, None]
        )
        width = episode_features(episodes[0], config.deltas).shape[1]
        self._features = np.zeros((counts.sum(), size, width), np.float32)
        self._block = max(1, _BLOCK_NUMBERS // self._features[0].size)
        rows = self._features.reshape(-1, width)
        for first, episode in zip(firsts * size, episodes, strict=True):
            rows[first : first + len(episode)] = episode_features(episode, config.deltas)
        self._targets = standardised_returns(episodes)[0].astype(np.float32)
        self.network = KeyNetwork.untrained(history, mapping, width, signed_columns([rows]))
        self.network.to(device)
        self._states = torch.zeros(counts.sum(), self.network.state_size, device=device)
        self._stopping = EarlyStopping(self.network, self._targets, config.patience)
        self._is_held_out = self._stopping.is_held_out
        self._pool: tuple[Tensor, np.ndarray] | None = None
        if mapping == "mlp":
            self.network.whiten(self._sampled_patterns()[0], episodes[0].observations.shape[1])

    def fit(self, limit: int | None) -> PaperPredictor:
        """Train, and store every step in a memory of at most `limit` patterns."""
        if list(self.network.parameters()):
            self._train()
        keys = self._sweep(self.network.keys)
        del self._features  # gigabytes, at MineRL's size
        returns = np.repeat([episode.total_reward for episode in self._episodes], self._lengths)
        width = self._episodes[0].observations.shape[1]
        frozen = FrozenNetwork(self.network, width, self._config.deltas)
        return PaperPredictor(frozen, Memory.build(keys, returns, self._lengths, limit))

    def _train(self) -> None:
        config, optimizer = self._config, self._optimizer()
        is_pooled = bool(config.query_episodes and config.stored)
        checked = [np.flatnonzero(self._is_held_out[self._owners] == out) for out in (True, False)]
        for update in progress(range(config.updates), "fitting Hopfield-RUDDER"):
            if update % _REFRESH_UPDATES == 0 and (is_pooled or self._ranks.any()):
                sampled = self._sampled_patterns()  # which updates the chunks' initial states too
                self._pool = sampled if is_pooled else None
            optimizer.zero_grad()
            self.loss(*self._draw_chunks()).backward()
            optimizer.step()
            if self._stopping.should_stop(update, lambda: self.loss(*checked)):
                break
        self._stopping.restore()

    def loss(self, queried: np.ndarray, stored: np.ndarray) -> Tensor:
        """The squared error of the standardised returns of chunks `queried`, read from `stored`."""
        if self._pool is not None:
            return self._loss_from_pool(queried, stored, *self._pool)
        shared = queried is stored
        chunks = queried if shared else np.concatenate([queried, stored])
        rows = np.flatnonzero(self._is_real[chunks])
        split = np.count_nonzero(self._is_real[queried])
        query_rows = _sample(rows[:split], self._config.queries)
        rows = np.append(query_rows, _sample(rows if shared else rows[split:], self._config.stored))
        owners = self._owners[chunks][rows // self._is_real.shape[1]]
        sizes = [len(query_rows), len(rows) - len(query_rows)]
        queries, keys = self.network.keys(self._patterns(chunks, rows)).split(sizes)
        wanted, values = self._tensor(self._targets[owners]).split(sizes)
        left_out = self._tensor(owners).split(sizes) if shared else ()
        return (retrieve(queries, keys, values, *left_out) - wanted).square().mean()

    def _loss_from_pool(
        self, queried: np.ndarray, stored: np.ndarray, pool: Tensor, owners: np.ndarray
    ) -> Tensor:
        rows = _sample(np.flatnonzero(self._is_real[queried]), self._config.queries)
        others = np.flatnonzero(np.isin(owners, self._owners[stored]))
        kept = _sample(others if others.size else np.arange(len(pool)), self._config.stored)
        queries, keys = map(self.network.keys, (self._patterns(queried, rows), pool[kept]))
        wanted = self._targets[self._owners[queried][rows // self._is_real.shape[1]]]
        found = retrieve(queries, keys, self._tensor(self._targets[owners[kept]]))
        return (found - self._tensor(wanted)).square().mean()

    def _sampled_patterns(self) -> tuple[Tensor, np.ndarray]:
        """Evenly spaced patterns of all episodes, and the episode of each."""
        stride = 1 + self._lengths.sum() // _MAX_POOL_STEPS
        owners = np.repeat(np.arange(len(self._lengths)), self._lengths)
        return self._tensor(self._sweep(lambda patterns: patterns, stride)), owners[::stride]

    def _patterns(self, chunks: np.ndarray, rows: np.ndarray) -> Tensor:
        """The patterns at `rows` of the steps of `chunks`, computed a few chunks at a time."""
        size, parts, order = self._is_real.shape[1], [], []
        for start in range(0, len(chunks), self._block):
            block = chunks[start : start + self._block]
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
        rate, mapping = self._config.learning_rate, set(self.network.mapping.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.network.parameters() if p not in mapping], "lr": rate},
            {"params": list(self.network.mapping.parameters()), "lr": self._config.mapping_rate},
        ]
        return torch.optim.Adam(groups, fused=True)

    def _draw_chunks(self) -> tuple[np.ndarray, np.ndarray]:
        limit, count = self._config.chunks, self._config.query_episodes
        if count is None:
            chunks = _sample(np.arange(len(self._owners)), limit)
            return chunks, chunks
        trained = np.flatnonzero(~self._is_held_out)
        queried = np.isin(self._owners, _sample(trained, min(count, len(trained) // 2)))
        stored = ~queried & ~self._is_held_out[self._owners]
        return _sample(np.flatnonzero(queried), limit), np.flatnonzero(stored)

    @torch.no_grad()
    def _sweep(self, read: Callable[[Tensor], Tensor], stride: int = 1) -> np.ndarray:
        """Update each chunk's initial state, and `read` the pattern of every `stride`th step."""
        sizes = self._is_real.sum(axis=1)
        starts, outputs = np.cumsum(sizes) - sizes, np.empty((0, 0), np.float32)
        for rank in range(self._ranks.max() + 1):
            ranked = np.flatnonzero(self._ranks == rank)
            for chunks in np.split(ranked, range(self._block, len(ranked), self._block)):
                patterns, states = self.network.history(
                    self._tensor(self._features[chunks]), self._states[chunks]
                )
                rows = starts[chunks, None] + np.arange(self._is_real.shape[1])
                is_read = self._is_real[chunks] & (rows % stride == 0)
                found = read(patterns[self._tensor(is_read)]).cpu().numpy()
                if not outputs.size:
                    outputs = np.empty((-(-sizes.sum() // stride), found.shape[1]), np.float32)
                outputs[rows[is_read] // stride] = found
                continued = np.flatnonzero(np.append(self._ranks, 0)[chunks + 1])
                self._states[chunks[continued] + 1] = states[continued]
        return outputs

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)


def _sample(items: np.ndarray, limit: int | None) -> np.ndarray:
    if limit is None or len(items) <= limit:
        return items
    return items[torch.randperm(len(items))[:limit].numpy()]
