"""A rival to counting events: a small convolutional encoder that learns from every frame."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

import rudder_gym as rg
from rudder_gym.data.pictures import as_planes

LONGEST_SIDE, CROP, CODES, BANDS = 84, 16, 32, 2
UPDATES, BATCH, SAMPLED_STEPS = 1500, 64, 8192
LEARNING_RATE, SPARSITY = 2e-3, 0.02


class ConvEncoder:
    """An autoencoder of what changes in a step. It never sees a reward.

    Its code is a grid of sparse channels. Their sums and peaks, in bands of rows, describe a step
    wherever things are, and become the observation of the default model.
    """

    def __init__(self, episodes: rg.Episodes, seed: int, device: str = "cpu") -> None:
        self._device, rng = device, np.random.default_rng(seed)
        self._scale = max(float(episode.observations.max()) for episode in episodes)
        steps = (self._steps(episodes[index]) for index in rng.permutation(len(episodes)))
        sample: list[torch.Tensor] = []
        while len(sample) < SAMPLED_STEPS and (each := next(steps, None)) is not None:
            sample += [_crop(step, rng) for step in each]
        crops = torch.stack(sample).to(device)
        inputs, side = crops.shape[1], 1 if crops.shape[-1] < CROP else 2
        torch.manual_seed(seed)
        self._encoder = nn.Sequential(
            *(nn.Conv2d(inputs, 16, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(16, CODES, side + 2, side, padding=1), nn.ReLU()),
        ).to(device)
        decoder = nn.ConvTranspose2d(CODES, inputs // 2, side + 2, side, padding=1).to(device)
        optimizer = torch.optim.Adam(
            nn.Sequential(self._encoder, decoder).parameters(), LEARNING_RATE
        )
        for _ in range(UPDATES):
            batch = crops[rng.integers(len(crops), size=BATCH)]
            code = self._encoder(batch)
            error = (decoder(code) - batch[:, inputs // 2 :]).square().sum()
            # A code is sparse only against weights that cannot grow to make up for it.
            sizes = decoder.weight.flatten(1).norm(dim=1)
            optimizer.zero_grad()
            ((error + SPARSITY * code.sum(dim=(0, 2, 3)) @ sizes) / BATCH).backward()
            optimizer.step()

    def __call__(self, episodes: rg.Episodes) -> rg.Episodes:
        """`episodes`, with each observation replaced by the code of the step that led to it."""
        encoded = []
        for episode in episodes:
            with torch.no_grad():
                bands = self._encoder(self._steps(episode).to(self._device)).chunk(BANDS, dim=2)
            parts = [part for band in bands for part in (band.sum((2, 3)), band.amax((2, 3)))]
            seen = np.pad(torch.cat(parts, dim=1).cpu().numpy(), ((1, 0), (0, 0)))
            encoded.append(
                rg.Episode(seen, episode.actions, episode.rewards, truncated=episode.truncated)
            )
        return rg.Episodes(encoded, spaces.Box(0, np.inf, seen.shape[1:]), episodes.action_space)

    def _steps(self, episode: rg.Episode) -> torch.Tensor:
        """Each step's picture and its change, as channels: (T, 2 C, H, W)."""
        frames = torch.tensor(as_planes(episode.observations)).permute(0, 3, 1, 2) / self._scale
        frames = nn.functional.avg_pool2d(frames, math.ceil(max(frames.shape[2:]) / LONGEST_SIDE))
        return torch.cat([frames[:-1], frames.diff(dim=0)], dim=1)


def _crop(step: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """A square around a random pixel that changed. Most of a screen teaches nothing."""
    changed: Any = step[len(step) // 2 :].abs().sum(dim=0).nonzero().numpy()
    centre = changed[rng.integers(len(changed))] if len(changed) else np.zeros(2, int)
    top, left = np.maximum(np.minimum(centre - CROP // 2, np.array(step.shape[1:]) - CROP), 0)
    return step[:, top : top + CROP, left : left + CROP].clone()
