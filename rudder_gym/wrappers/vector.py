"""Applies one reward shaper to all the environments of a Gymnasium vector env."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from rudder_gym._util import trees
from rudder_gym._util.arguments import require_single_agent, scalar_rewards
from rudder_gym.data.episodes import Episode
from rudder_gym.data.steps import ALL, Steps
from rudder_gym.shaping.beliefs import Belief, BeliefMixin, BeliefRule
from rudder_gym.shaping.redistribution import RedistributionMixin
from rudder_gym.shaping.shaper import (
    Ending,
    RewardShaper,
    Transitions,
    final_observation,
    invalidating_on_failure,
)
from rudder_gym.wrappers.agent.link import AttachedRedistribution
from rudder_gym.wrappers.order import OrderCheck
from rudder_gym.wrappers.stack import GYMNASIUM_POOLS, StackControls, is_a


class VectorShapingWrapper(StackControls, VectorWrapper):
    """Pays the rewards that `shaper` decides, and puts the envs' in `info["original_reward"]`."""

    def __init__(self, env: VectorEnv, shaper: RewardShaper, changes_sums: bool) -> None:
        super().__init__(env)
        self.shaper = shaper
        # A Sync or Async env shares its metadata with others of the class, so prefer its attribute.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._order = OrderCheck(self, changes_sums)
        self._observations: trees.Batch = []
        self._resetting = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._order.look_outside()
        is_reset = np.array((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)
        observations, infos = self.env.reset(seed=seed, options=options)
        previous, self._observations = self._observations, self._each(observations)
        # Other vector envs may ignore the mask, which shows in the observations.
        if len(previous) and not isinstance(self.env.unwrapped, GYMNASIUM_POOLS):
            kept = np.flatnonzero(~is_reset)
            is_reset |= not all(data_equivalence(previous[i], self._observations[i]) for i in kept)
        for env_index in np.flatnonzero(is_reset).tolist():
            self.shaper.begin(env_index)
        self._resetting[is_reset] = False
        return observations, _with_original(infos, np.zeros(self.num_envs), is_reset)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, Any, Any, Any]:
        if not len(self._observations):
            raise gym.error.ResetNeeded("call reset() before step()")
        chosen = trees.unbatch(self.single_action_space, _as_numpy(actions), self.num_envs)
        with invalidating_on_failure(self.shaper, self.num_envs):
            observations, rewards, terminated, truncated, infos = self.env.step(actions)
            previous, self._observations = self._observations, self._each(observations)
            real = ~self._resetting
            terminal, cut = np.array(_as_numpy((terminated, truncated)), bool)
            self._resetting = (terminal | cut) & (self._mode == AutoresetMode.NEXT_STEP)
            envs, endings, finals = np.flatnonzero(real), [], {}
            for position in np.flatnonzero((terminal | cut)[envs]).tolist():
                env_index = int(envs[position])
                info = _info_of(infos, env_index)
                if self._mode == AutoresetMode.SAME_STEP:
                    final = final_observation(info, "final_obs", previous[env_index])
                    finals[env_index] = trees.snapshot(_as_numpy(final))
                    info = info.get("final_info", {})
                endings.append(Ending(position, env_index, terminal[env_index], info))
            following = trees.replaced(self._observations, finals)
            given = np.asarray(_as_numpy(rewards))
            own = scalar_rewards(given, self.num_envs)
            steps = Steps(previous, chosen, own, following, terminal, cut)
            rows, steps = (ALL, steps) if real.all() else (envs, steps.take(envs))
        paid = own.astype(np.result_type(given, np.float32))
        paid[real] = self.shaper.rewards(Transitions(rows, steps, endings))
        if _is_tensor(rewards):
            paid = _like(rewards, paid)
        return observations, paid, terminated, truncated, _with_original(infos, given, real)

    def _each(self, observations: Any) -> trees.Batch:
        return trees.unbatch(self.single_observation_space, _as_numpy(observations), self.num_envs)


class VectorRedistribution(RedistributionMixin, VectorShapingWrapper):
    """`RewardRedistribution` for a Gymnasium vector env, with the same options and one learner."""

    def __init__(
        self,
        env: VectorEnv,
        model: Any = "auto",
        *,
        learn: bool = True,
        preserve_return: bool = True,
        max_episodes: int = 512,
        seed: int | None = 0,
        demonstrations: Iterable[Episode] | None = None,
        attach: bool = True,
    ) -> None:
        shaper = AttachedRedistribution(
            *_spaces(env),
            env.num_envs,
            model,
            learn=learn,
            preserve_return=preserve_return,
            max_episodes=max_episodes,
            seed=seed,
            demonstrations=demonstrations,
            attach=attach,
        )
        VectorShapingWrapper.__init__(self, env, shaper, changes_sums=not shaper.preserve_return)


class VectorBeliefShaping(BeliefMixin, VectorShapingWrapper):
    """`BeliefShaping` for a Gymnasium vector env, with one set of counts and no `monitor`."""

    def __init__(
        self,
        env: VectorEnv,
        beliefs: Sequence[Belief] = (),
        *,
        model: Any = None,
        pseudo_count: float | None = None,
        combine: str = "mean",
        learn: bool = True,
    ) -> None:
        shaper = BeliefRule.for_env(
            *_spaces(env),
            beliefs,
            num_envs=env.num_envs,
            model=model,
            pseudo_count=pseudo_count,
            combine=combine,
            learn=learn,
        )
        VectorShapingWrapper.__init__(self, env, shaper, changes_sums=True)


def _spaces(env: VectorEnv) -> tuple[gym.Space, gym.Space]:
    if not isinstance(env, VectorEnv):
        require_single_agent(env)
        raise TypeError(
            f"expected a Gymnasium vector env, got {env!r}; for SB3's, see rudder_gym.sb3"
        )
    if getattr(env.unwrapped, "batch_size", env.num_envs) != env.num_envs:
        raise ValueError("every step must step all envs, so batch_size must equal num_envs")
    return env.single_observation_space, env.single_action_space


def _is_tensor(value: Any) -> bool:
    return is_a(value, "Tensor")


def _as_numpy(tree: trees.Tree) -> trees.Tree:
    """`tree` with arrays in place of torch tensors, which GPU simulators return."""
    return trees.map_leaves(lambda x: x.numpy(force=True) if _is_tensor(x) else x, tree)


def _like(tensor: Any, values: np.ndarray) -> Any:
    """`values` as a tensor on the device of `tensor`."""
    import torch

    return torch.from_numpy(values).to(tensor.device)


def _info_of(infos: Any, env_index: int) -> dict[str, Any]:
    """The parts of one env's info that shapers read, from Gymnasium's batched form or a list."""
    if isinstance(infos, list):
        return infos[env_index]
    has = {key for key in infos if f"_{key}" not in infos or infos[f"_{key}"][env_index]}
    info = {
        key: infos[key][env_index]
        for key in has & {"error", "final_obs"}
        if isinstance(infos[key], np.ndarray) or _is_tensor(infos[key])
    }
    return info | {key: _info_of(infos[key], env_index) for key in has & {"final_info"}}


def _with_original(infos: Any, rewards: np.ndarray, is_real: np.ndarray) -> Any:
    if isinstance(infos, list):
        return [{**info, "original_reward": r} for info, r in zip(infos, rewards, strict=True)]
    return {**infos, "original_reward": rewards.copy(), "_original_reward": is_real}
