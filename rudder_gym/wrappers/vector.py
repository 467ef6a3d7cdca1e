"""Hosts one reward rule for all the environments of a Gymnasium vector env."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from rudder_gym import trees
from rudder_gym.shaping.beliefs import Belief, BeliefHost, BeliefRule
from rudder_gym.shaping.redistribution import Redistribution, RedistributionHost
from rudder_gym.shaping.rule import RewardRule, Transition


class VectorRuleWrapper(VectorWrapper):
    """Pays the rewards that `rule` decides, and puts the envs' in `info["original_reward"]`."""

    def __init__(self, env: VectorEnv, rule: RewardRule) -> None:
        super().__init__(env)
        self.rule = rule
        # A Sync or Async env shares its metadata with others of the class, so it knows best itself.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._observations: trees.Tree = None
        self._resetting = np.zeros(self.num_envs, bool)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        chosen = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs)))
        observations, infos = self.env.reset(seed=seed, options=options)
        for slot in chosen.tolist():
            self.rule.begin(slot)
        self._resetting[chosen] = False
        self._observations = trees.snapshot(observations)
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, np.ndarray, Any, Any, dict[str, Any]]:
        if self._observations is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        chosen = trees.snapshot(actions)
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        previous, self._observations = self._observations, trees.snapshot(observations)
        ended, real = terminated | truncated, ~self._resetting
        transitions = []
        for slot in np.flatnonzero(real).tolist():
            following, info = trees.at(self._observations, slot), infos
            if ended[slot] and self._mode == AutoresetMode.SAME_STEP:
                following, info = trees.snapshot(infos["final_obs"][slot]), infos["final_info"]
            step = trees.at(previous, slot), trees.at(chosen, slot), float(rewards[slot]), following
            flags = bool(terminated[slot]), bool(truncated[slot])
            transitions.append(Transition(slot, *step, *flags, _error_info(info, slot)))
        paid = np.array(rewards, dtype=np.result_type(rewards, np.float32))
        paid[real] = self.rule.rewards(transitions)
        self._resetting = ended & (self._mode == AutoresetMode.NEXT_STEP)
        infos = {**infos, "original_reward": rewards.copy(), "_original_reward": real}
        return observations, paid, terminated, truncated, infos


class VectorRedistribution(RedistributionHost, VectorRuleWrapper):
    """`RewardRedistribution` for a Gymnasium vector env, with the same options and one learner."""

    def __init__(self, env: VectorEnv, model: Any = "auto", **options: Any) -> None:
        VectorRuleWrapper.__init__(self, env, Redistribution(*_spaces(env), model, **options))


class VectorBeliefShaping(BeliefHost, VectorRuleWrapper):
    """`BeliefShaping` for a Gymnasium vector env, with one set of counts and no `monitor`."""

    def __init__(self, env: VectorEnv, beliefs: Sequence[Belief] = (), **options: Any) -> None:
        VectorRuleWrapper.__init__(self, env, BeliefRule.for_env(*_spaces(env), beliefs, **options))


def _spaces(env: VectorEnv) -> tuple[gym.Space, gym.Space]:
    if not isinstance(env, VectorEnv):
        raise TypeError(
            f"expected a Gymnasium vector env, got {env!r}; for SB3's, see rudder_gym.sb3"
        )
    return env.single_observation_space, env.single_action_space


def _error_info(infos: dict[str, Any], slot: int) -> dict[str, Any]:
    """The one part of an env's info that rules read."""
    if "_error" not in infos or not infos["_error"][slot]:
        return {}
    return {"error": trees.at(infos["error"], slot)}
