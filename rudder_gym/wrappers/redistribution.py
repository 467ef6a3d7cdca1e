"""Reward redistribution for one environment."""

from collections.abc import Iterable, Sequence
from typing import Any

from rudder_gym.core.registry import make_model
from rudder_gym.data.episodes import Episode
from rudder_gym.encoding.features import FeatureFunction
from rudder_gym.envs.old_gym import from_gym
from rudder_gym.shaping.redistribution import RedistributionMixin
from rudder_gym.wrappers.agent.link import AttachedRedistribution
from rudder_gym.wrappers.single import ShapingWrapper


class RewardRedistribution(RedistributionMixin, ShapingWrapper):
    """Moves reward to the steps that earned it. Each episode's rewards keep their sum.

    Args:
        env: A Gymnasium env, or one with the old Gym API such as MineRL's.
        model: A model, a saved file, or a name: "auto", "sparse", "milestone", "hopfield",
            "picture", "alignment", "additive", "value", "lstm", or one given to `register`.
        learn: Refit the model on finished episodes. The object passed in is never changed.
        preserve_return: Pay on an episode's last step whatever is left of its return.
        max_episodes: How many episodes the learner remembers.
        seed: Seeds a model that is given by name, and torch while a user's model is fitted.
            None draws a new seed.
        demonstrations: Episodes to start from; a few successes will do. They guide the agent from
            its first step until its own episodes take over, and are part of every refit.
        attach: Find the SB3 agent that trains on this env, to relabel its replay buffer or
            adjust its rollouts, and to resume a learner that was saved with it.

    Examples:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> env = rg.RewardRedistribution(gym.make("KeyChest-MDP-nk1-pl0-v0"))
        >>> _ = rg.collect(env, 64)
        >>> env.model.choice
        'hopfield'
    """

    def __init__(
        self,
        env: Any,
        model: Any = "auto",
        *,
        learn: bool = True,
        preserve_return: bool = True,
        max_episodes: int = 512,
        seed: int | None = 0,
        demonstrations: Iterable[Episode] | None = None,
        attach: bool = True,
    ) -> None:
        options = self._record(
            model=model,
            learn=learn,
            preserve_return=preserve_return,
            max_episodes=max_episodes,
            seed=seed,
            demonstrations=demonstrations,
            attach=attach,
        )
        env = from_gym(env)
        shaper = AttachedRedistribution(env.observation_space, env.action_space, 1, **options)
        ShapingWrapper.__init__(self, env, shaper, monitor=not preserve_return)


class HopfieldRedistribution(RewardRedistribution):
    """`RewardRedistribution` whose model is a new `HopfieldModel`, unless one is passed.

    Args:
        env: A Gymnasium env, or one with the old Gym API such as MineRL's.
        model: A model or a saved file to start from.
        keys: The observation entries that a new model uses.
        features: A function from an observation to a vector, instead of `keys`.
        device: The torch device on which a new model is trained.

    The other arguments are those of `RewardRedistribution`.
    """

    def __init__(
        self,
        env: Any,
        model: Any = None,
        *,
        keys: Sequence[str] | None = None,
        features: FeatureFunction | None = None,
        device: str | None = None,
        learn: bool = True,
        preserve_return: bool = True,
        max_episodes: int = 512,
        seed: int | None = 0,
        demonstrations: Iterable[Episode] | None = None,
        attach: bool = True,
    ) -> None:
        options = self._record(
            model=model,
            keys=keys,
            features=features,
            device=device,
            learn=learn,
            preserve_return=preserve_return,
            max_episodes=max_episodes,
            seed=seed,
            demonstrations=demonstrations,
            attach=attach,
        )
        own = {name: options.pop(name) for name in ("keys", "features", "device")}
        own = {name: value for name, value in own.items() if value is not None}
        if options["model"] is None:
            options["model"] = make_model("hopfield", seed=seed, **own)
        elif own:
            raise ValueError(f"{', '.join(own)} would set up a new model, but a model was passed")
        super().__init__(env, **options)
