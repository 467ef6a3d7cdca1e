"""Adjusts an on-policy agent's rollouts, where a reward pays for earlier steps.

None of them could be paid as reward: they change the return, or act in hindsight.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from rudder_gym.core.capabilities import timing_of
from rudder_gym.shaping.redistribution import Redistribution
from rudder_gym.shaping.shaper import Transitions
from rudder_gym.wrappers.agent.hooks import call_after

UNMODELLED_WEIGHT = 0.5
"""GAE gives the last TD error the weight (gamma * lambda)^k at k steps before the end, so early
steps would hardly learn of the return. While no model has say, the weight is at least this."""
_BASELINE_EPISODES = 32
"""Baselines, for the first reward and the last TD error, are means over this many episodes."""


class Rollout:
    """Follows one rollout `buffer`, for shapers and the envs that each pays.

    Args:
        buffer: An SB3 `RolloutBuffer`.
        normalizer: The agent's `VecNormalize`, or None.
        shapers: Each with the indices of its envs.
    """

    def __init__(self, buffer: Any, normalizer: Any, shapers: Mapping[Any, range]) -> None:
        self.buffer, self._shapers = buffer, shapers
        self._normalizer = normalizer if normalizer and normalizer.norm_reward else None
        # For the step that is yet to be stored, and for each row: what the shapers paid, whether
        # the model has full say in the episode, whether the step ended it with a remainder, and
        # the credit so far that the env pays only at a time that the agent chooses.
        self._step = np.zeros((4, buffer.n_envs))
        self._rows = np.zeros((4, buffer.buffer_size, buffer.n_envs))
        self._is_discounted = np.zeros(buffer.n_envs, bool)
        self._received = np.zeros((buffer.buffer_size, buffer.n_envs))
        self._first_rewards: deque[float] = deque(maxlen=_BASELINE_EPISODES)
        self._last_errors: deque[float] = deque(maxlen=_BASELINE_EPISODES)
        self._scale = self._normalizer and _RewardScale(self._normalizer)
        for shaper, envs in shapers.items():
            shaper.learner.rollout_steps = buffer.buffer_size * len(envs)
        call_after(buffer, "add", self._note_stored)
        call_after(buffer, "compute_returns_and_advantage", self._spread_remainders)

    def rewards(self, shaper: Redistribution, transitions: Transitions) -> np.ndarray:
        """The rewards of `shaper` for a step that the agent will store."""
        envs = self._shapers[shaper]
        paid, has_say, has_remainder, advance = self._step[:, envs.start : envs.stop]
        is_discounted = self._is_discounted[envs.start : envs.stop]
        has_remainder[:] = False
        is_first, (model, say, _) = shaper.steps_taken == 0, shaper.learner.scorer
        if model is not None and (transitions.endings or is_first.any()):
            timing = timing_of(model)
            has_say[is_first] = say == 1 and (timing.ends_late() or timing.is_timed_by_agent())
            is_discounted[is_first], advance[is_first] = timing.is_timed_by_agent(), 0
            if (timing.ends_late() if say else timing.is_all_late()) and not timing.is_exact():
                has_remainder[[ending.env_index for ending in transitions.endings]] = True
        rewards = paid[transitions.envs] = shaper.score(transitions)
        if is_discounted.any():
            advance[transitions.envs] += rewards - transitions.steps.rewards
            advance *= is_discounted
        return rewards

    def _note_stored(self) -> None:
        row, paid, normalizer = self.buffer.pos - 1, self._step[0], self._normalizer
        self._received[row] = normalizer.normalize_reward(paid) if normalizer else paid
        self._rows[:, row] = self._step
        paid[:] = 0
        if self.buffer.full and self._rows[1].any():
            self._adjust_rewards()

    def _adjust_rewards(self) -> None:
        """Subtract the mean return, which a model pays on the first step whatever the action.

        The critic would have to fit that spike, and `VecNormalize` would scale all else down.

        An agent that has been paid for a goal in advance is in no hurry to get there. So that
        advance is discounted, as the potential is in potential-based shaping (Ng et al. 1999).
        """
        paid, has_say, starts = self._rows[0], self._rows[1] > 0, self.buffer.episode_starts > 0
        # On an episode's last step the agent may have added a value to the reward.
        matches = np.isclose(self.buffer.rewards, self._received, rtol=1e-4, atol=1e-7)
        if not (matches[:-1] | starts[1:]).all():
            return  # a wrapper outside ours changes rewards
        self._first_rewards.extend(paid[starts & has_say])
        centred = paid - starts * np.mean(self._first_rewards or [0])
        centred -= (1 - self.buffer.gamma) * self._rows[3]
        if self._scale:
            centred = self._scale(centred, starts, has_say)
        self.buffer.rewards[has_say] += (centred - self._received)[has_say]

    def _spread_remainders(self) -> None:
        """Give each step its episode's last TD error, which holds all that the model has missed.

        That keeps a wrong model from leading the agent astray, but may be mostly noise. So it gets
        the weight at which it varies as much as the rest of the advantage, and at most 1.
        """
        buffer, has_say, has_remainder = self.buffer, self._rows[1] > 0, self._rows[2] > 0
        if not has_remainder.any():
            return
        # There the advantage is the TD error. At a time limit that it cannot see, it has a mean.
        self._last_errors.extend(buffer.advantages[has_remainder])
        baseline = np.mean(self._last_errors)
        errors, given = np.zeros((2, *has_say.shape))
        error, weight = np.zeros((2, buffer.n_envs))
        for row in reversed(range(buffer.buffer_size)):
            ends = has_remainder[row]
            error[ends], weight[ends] = buffer.advantages[row, ends] - baseline, 1
            errors[row], given[row] = error, weight
            weight *= buffer.gamma * buffer.gae_lambda
            error[buffer.episode_starts[row] > 0] = 0
        rest, weights = buffer.advantages - given * errors, np.maximum(given, UNMODELLED_WEIGHT)
        if (is_modelled := has_say & (errors != 0)).any():
            credit, remainder = np.var(rest[is_modelled]), np.mean(errors[is_modelled] ** 2)
            weights[is_modelled] = min(np.sqrt(credit / remainder), 1)
        buffer.advantages[:] = rest + weights * errors


class _RewardScale:
    """`VecNormalize`'s scaling of rewards, with statistics of its own and for whole rollouts."""

    def __init__(self, normalizer: Any) -> None:
        self._normalizer = normalizer
        self._statistics = type(normalizer.ret_rms)(shape=())
        self._returns = np.zeros(normalizer.num_envs)

    def __call__(self, rewards: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Scale `rewards` (rows, envs), after adding those where `counts` to the statistics."""
        returns, gamma = np.empty_like(rewards), self._normalizer.gamma
        for row, (reward, is_start) in enumerate(zip(rewards, starts, strict=True)):
            returns[row] = self._returns = gamma * self._returns * ~is_start + reward
        self._statistics.update(returns[counts])
        std = np.sqrt(self._statistics.var + self._normalizer.epsilon)
        return np.clip(rewards / std, -self._normalizer.clip_reward, self._normalizer.clip_reward)
