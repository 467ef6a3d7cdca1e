"""Belief reward shaping for one environment."""

from collections.abc import Sequence
from typing import Any

from rudder_gym.envs.old_gym import from_gym
from rudder_gym.shaping.beliefs import Belief, BeliefMixin, BeliefRule
from rudder_gym.wrappers.single import ShapingWrapper


class BeliefShaping(BeliefMixin, ShapingWrapper):
    """Blends prior beliefs into the reward, less with every transition that matches them.

    Args:
        env: The environment.
        beliefs: The priors.
        model: A fitted model or its file. Its redistributed reward is then the mean of one more
            belief, named "model", which matches every transition.
        pseudo_count: That belief's pseudo-count; 3,000 by default.
        combine: How beliefs that match together are combined: "mean" or "sum".
        learn: Whether matches are counted. If not, the priors stop fading.
        monitor: Put SB3's Monitor inside, unless there is one, so that SB3 logs the true return.

    Examples:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> right = rg.Belief(lambda s, action, s2: action == 1, mean=6.0, pseudo_count=1)
        >>> env = rg.BeliefShaping(gym.make("KeyChest-MDP-nk1-pl0-v0"), [right])
        >>> _ = env.reset(seed=0)
        >>> [env.step(action)[1] for action in (1, 0, 1)]
        [3.0, 0.0, 2.0]
    """

    def __init__(
        self,
        env: Any,
        beliefs: Sequence[Belief] = (),
        *,
        model: Any = None,
        pseudo_count: float | None = None,
        combine: str = "mean",
        learn: bool = True,
        monitor: bool = True,
    ) -> None:
        options = self._record(
            beliefs=beliefs,
            model=model,
            pseudo_count=pseudo_count,
            combine=combine,
            learn=learn,
            monitor=monitor,
        )
        del options["monitor"]
        env = from_gym(env)
        shaper = BeliefRule.for_env(env.observation_space, env.action_space, **options)
        ShapingWrapper.__init__(self, env, shaper, monitor)
