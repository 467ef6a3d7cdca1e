"""Applies one reward shaper to all the environments of an SB3 VecEnv."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor, is_vecenv_wrapped

from rudder_gym._util import trees
from rudder_gym._util.arguments import require_single_agent, scalar_rewards
from rudder_gym.data.episodes import Episode
from rudder_gym.data.steps import ALL, Steps
from rudder_gym.shaping.beliefs import Belief, BeliefMixin, BeliefRule
from rudder_gym.shaping.redistribution import RedistributionMixin
from rudder_gym.shaping.shaper import (
    HER_REFUSAL,
    Ending,
    RewardShaper,
    Transitions,
    final_observation,
    invalidating_on_failure,
)
from rudder_gym.wrappers.agent.link import AttachedRedistribution
from rudder_gym.wrappers.order import OrderCheck
from rudder_gym.wrappers.stack import StackControls


class VecShapingWrapper(StackControls, VecEnvWrapper):
    """Pays the rewards that `shaper` decides, and puts the envs' in `info["original_reward"]`."""

    def __init__(self, venv: VecEnv, shaper: RewardShaper, monitor: bool) -> None:
        if monitor and not (
            is_vecenv_wrapped(venv, VecMonitor) or all(venv.env_is_wrapped(Monitor))
        ):
            venv = VecMonitor(venv)
        super().__init__(venv)
        self.shaper = shaper
        self._order = OrderCheck(self, changes_sums=monitor)
        self._observations: trees.Batch = []
        self._actions: trees.Batch = []

    def reset(self) -> Any:
        self._order.look_outside()
        observations = self.venv.reset()
        for env_index in range(self.num_envs):
            self.shaper.begin(env_index)
        self._observations = trees.unbatch(self.observation_space, observations, self.num_envs)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        if not len(self._observations):
            raise RuntimeError("call reset() before step()")
        self._actions = trees.unbatch(None, actions, self.num_envs)
        self.venv.step_async(actions)

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        with invalidating_on_failure(self.shaper, self.num_envs):
            observations, rewards, dones, infos = self.venv.step_wait()
            previous = self._observations
            self._observations = trees.unbatch(self.observation_space, observations, self.num_envs)
            transitions = self._transitions(previous, rewards, dones, infos)
        paid = self.shaper.rewards(transitions).astype(np.result_type(rewards, np.float32))
        originals = zip(infos, rewards.tolist(), strict=True)
        return observations, paid, dones, [{**i, "original_reward": r} for i, r in originals]

    def _transitions(
        self, previous: trees.Batch, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[Any]
    ) -> Transitions:
        (terminated, truncated), endings, finals = np.zeros((2, self.num_envs), bool), [], {}
        for index in np.flatnonzero(dones).tolist():
            info = infos[index]
            finals[index] = final_observation(info, "terminal_observation", previous[index])
            truncated[index] = bool(info.get("TimeLimit.truncated"))
            terminated[index] = not truncated[index]
            endings.append(Ending(index, index, not truncated[index], info))
        following = trees.replaced(self._observations, finals)
        rewards = scalar_rewards(rewards, self.num_envs)
        steps = Steps(previous, self._actions, rewards, following, terminated, truncated)
        return Transitions(ALL, steps, endings)

    def env_method(self, method_name: str, *arguments: Any, **options: Any) -> list[Any]:
        if method_name == "compute_reward":
            raise NotImplementedError(HER_REFUSAL)
        return super().env_method(method_name, *arguments, **options)

    def getattr_depth_check(self, name: str, already_found: bool) -> str | None:
        # SB3 refuses a name that two wrappers have, but these reach the inner ones themselves.
        if name in vars(StackControls) and not already_found:
            return None
        return super().getattr_depth_check(name, already_found)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        if attr_name == "learn":  # passed on, it would be set on envs that never read it
            setattr(self, attr_name, value)
        else:
            super().set_attr(attr_name, value, indices)


class VecRedistribution(RedistributionMixin, VecShapingWrapper):
    """`RewardRedistribution` for a VecEnv, with the same options: one learner for all its envs.

    Examples:
        >>> from stable_baselines3.common.env_util import make_vec_env
        >>> venv = VecRedistribution(make_vec_env("KeyChest-MDP-nk1-pl0-v0", n_envs=4))
        >>> venv.model.say
        0.0
    """

    def __init__(
        self,
        venv: VecEnv,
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
            *_spaces(venv),
            venv.num_envs,
            model,
            learn=learn,
            preserve_return=preserve_return,
            max_episodes=max_episodes,
            seed=seed,
            demonstrations=demonstrations,
            attach=attach,
        )
        VecShapingWrapper.__init__(self, venv, shaper, monitor=not shaper.preserve_return)


class VecBeliefShaping(BeliefMixin, VecShapingWrapper):
    """`BeliefShaping` for a VecEnv, with the same options: one set of counts for all its envs."""

    def __init__(
        self,
        venv: VecEnv,
        beliefs: Sequence[Belief] = (),
        *,
        model: Any = None,
        pseudo_count: float | None = None,
        combine: str = "mean",
        learn: bool = True,
        monitor: bool = True,
    ) -> None:
        shaper = BeliefRule.for_env(
            *_spaces(venv),
            beliefs,
            num_envs=venv.num_envs,
            model=model,
            pseudo_count=pseudo_count,
            combine=combine,
            learn=learn,
        )
        VecShapingWrapper.__init__(self, venv, shaper, monitor)


def _spaces(venv: VecEnv) -> tuple[gym.Space, gym.Space]:
    if not isinstance(venv, VecEnv):
        require_single_agent(venv)
        raise TypeError(f"expected an SB3 VecEnv, got {venv!r}")
    return venv.observation_space, venv.action_space
