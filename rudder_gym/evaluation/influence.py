"""How much of the credit the agent's actions decide, measured on recorded play alone."""

from collections.abc import Sequence

import numpy as np
import torch

from rudder_gym._util.torch_state import isolated_torch
from rudder_gym.encoding.encoded import EncodedEpisode

_HORIZON = 8
"""Upcoming credit is summed over this many steps."""
_RECENT_STEPS = 4
"""The second attempt also sees this many earlier steps."""
_MAX_RECENT_INPUTS = 256
"""It sees fewer of them if they would add more inputs than this."""
_UPDATES = 1500
_BATCH = 256
_WIDTH = 64
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.1
"""Strong, since the network soon over-fits a few hundred episodes."""
_MIN_SCALE = 0.1
"""A column is divided by at least this share of its range, so that a rare flag is not blown up."""
_SIGNIFICANT_T = 3.0
"""A gain is significant at this many standard errors. It is high as there are up to six tests."""


def action_share(
    episodes: Sequence[EncodedEpisode], credits: Sequence[np.ndarray], seed: int
) -> float:
    """Partial R² of the action for upcoming credit, given the observation.

    One small network predicts a step's credit, its change on the next step, and its sum over the
    next 8, with and without the action. The largest gain on held-out episodes counts, or 0 if none
    is significant. In that case it is tried again, with the preceding steps as further inputs.

    Args:
        episodes: At least 8.
        credits: (T,) for each of them.
        seed: Seeds the network.
    """
    alone = _partial_r2(
        [episode.observations[:-1] for episode in episodes], episodes, credits, seed
    )
    # More inputs over-fit a short log, so they come second.
    return alone or _partial_r2(list(map(_context, episodes, credits)), episodes, credits, seed)


def _partial_r2(
    contexts: Sequence[np.ndarray],
    episodes: Sequence[EncodedEpisode],
    credits: Sequence[np.ndarray],
    seed: int,
) -> float:
    owners = np.repeat(np.arange(len(episodes)), [len(episode) for episode in episodes])
    observations, actions, targets = (
        _standardised(np.concatenate(parts))
        for parts in (
            contexts,
            [episode.actions for episode in episodes],
            [_targets(credit) for credit in credits],
        )
    )
    is_held_out = owners % 4 == 0
    training = torch.as_tensor(np.flatnonzero(~is_held_out))
    with isolated_torch(seed):
        network = torch.nn.Sequential(
            torch.nn.Linear(observations.shape[1] + actions.shape[1] + 1, _WIDTH),
            torch.nn.SiLU(),
            torch.nn.Linear(_WIDTH, _WIDTH),
            torch.nn.SiLU(),
            torch.nn.Linear(_WIDTH, targets.shape[1]),
        )

        def squared_errors(rows: torch.Tensor, is_shown: torch.Tensor) -> torch.Tensor:
            inputs = torch.cat([observations[rows], actions[rows] * is_shown, is_shown], dim=1)
            return (network(inputs) - targets[rows]) ** 2

        optimizer = torch.optim.AdamW(
            network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _UPDATES)
        is_shown = (torch.arange(_BATCH) % 2).float()[:, None]
        for _ in range(_UPDATES):
            optimizer.zero_grad()
            rows = training[torch.randint(len(training), (_BATCH,))]
            squared_errors(rows, is_shown).mean().backward()
            optimizer.step()
            schedule.step()
        rows = torch.as_tensor(np.flatnonzero(is_held_out))
        without_action, with_action = (
            squared_errors(rows, torch.full((len(rows), 1), shown)).detach().numpy()
            for shown in (0.0, 1.0)
        )
    # Steps of one episode are not independent, so the episodes are the samples.
    gains = np.add.reduceat(
        without_action - with_action, np.unique(owners[is_held_out], return_index=True)[1]
    )
    is_significant = gains.mean(axis=0) * np.sqrt(len(gains) - 1) > _SIGNIFICANT_T * gains.std(
        axis=0
    )
    shares = gains.sum(axis=0) / (without_action.sum(axis=0) + 1e-12)
    return float(shares[is_significant].max(initial=0))


def _context(episode: EncodedEpisode, credit: np.ndarray) -> np.ndarray:
    """Each observation, the credit so far and the preceding steps, which may reveal the state."""
    steps = np.hstack([episode.observations[:-1], episode.actions])
    lags = range(1, 1 + min(_RECENT_STEPS, _MAX_RECENT_INPUTS // steps.shape[1]))
    earlier = [np.pad(steps, ((lag, 0), (0, 0)))[: len(steps)] for lag in lags]
    so_far = np.cumsum(credit) - credit
    return np.column_stack([episode.observations[:-1], so_far.astype(np.float32), *earlier])


def _targets(credit: np.ndarray) -> np.ndarray:
    padded = np.append(credit, np.zeros(_HORIZON))
    totals = np.cumsum(padded)
    following = padded[1 : len(credit) + 1]
    return np.column_stack([credit, following - credit, totals[_HORIZON:] - totals[:-_HORIZON]])


def _standardised(values: np.ndarray) -> torch.Tensor:
    """Each column centred, and divided by max(standard deviation, 0.1 * range)."""
    scale = np.maximum(values.std(axis=0), _MIN_SCALE * np.ptp(values, axis=0)) + 1e-12
    return torch.as_tensor((values - values.mean(axis=0)) / scale, dtype=torch.float32)
