"""Playing an env and recording its episodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

from rudder_gym._util import trees
from rudder_gym._util.arguments import as_seed, require_single_agent, scalar_reward, whole_number
from rudder_gym._util.progress import progress
from rudder_gym._util.trees import Tree
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.data.players import Player, as_player, require_statistics

MAX_COLLECTED_STEPS = 1_000_000
"""An episode that reaches this many steps is taken to be endless, and raises an error."""
CHECKED_EPISODES = 8
"""After this many episodes, their observations are used to detect a missing `VecNormalize`."""


def collect(
    env: gym.Env,
    count: int,
    policy: Callable[[Tree], Tree] | Any = None,
    seed: int | None = 0,
    *,
    deterministic: bool = False,
    vec_normalize: Any = None,
) -> Episodes:
    """Play `count` episodes and record them.

    An SB3 agent plays as in `evaluate_policy`: with its recurrent state, the env's `action_masks`,
    and the `VecNormalize` of its own env. Random play keeps to the masks too. Episodes that end
    with a message in `info["error"]` are left out and played again.

    Args:
        env: The environment. Its episodes must end within a million steps.
        count: How many episodes to return.
        policy: A function from observation to action, an SB3 agent, or None for random actions.
        seed: Seeds the first reset and the random actions.
        deterministic: Take an agent's likeliest actions. By default they are sampled, since a
            model learns from differences between episodes.
        vec_normalize: The `VecNormalize` that a loaded agent was trained under, which SB3 saves
            apart from it, or False to play on raw observations. The recorded ones are always raw.
            An agent whose file shows that it needs one is refused without it. The file of an
            off-policy agent does not always show that.
    """
    require_single_env(env, "collect")
    count = episode_count(count)
    seed = None if seed is None else as_seed(seed)
    act = as_player(policy, env, seed, deterministic, vec_normalize)
    episodes: list[Episode] = []
    for _ in progress(range(count), "collecting episodes"):
        episodes.append(_play_until_clean(env, act, None if episodes else seed))
        if vec_normalize is None and len(episodes) == min(count, CHECKED_EPISODES):
            require_statistics(policy, [episode.observations for episode in episodes])
    return Episodes(episodes, env.observation_space, env.action_space)


def require_single_env(env: Any, caller: str) -> None:
    """Raise a TypeError if `env` is a vector env or has several agents."""
    require_single_agent(env)
    if is_vector_env(env):
        raise TypeError(
            f"{caller} plays a single environment, but this is a vector env. Pass one env of the "
            "kind that it holds, such as gymnasium.make(id) with your wrappers. If a policy needs "
            "this env's VecNormalize, pass that as vec_normalize"
        )


def is_vector_env(env: Any) -> bool:
    """Whether `env` is a vector env of Gymnasium's or of SB3's."""
    return isinstance(env, gym.vector.VectorEnv) or hasattr(env, "step_wait")


def episode_count(count: int) -> int:
    """How many episodes to make, as an int."""
    if count < 1:
        raise ValueError(f"no episodes to make: count is {count}")
    return whole_number("count", count, 1)


def _play_until_clean(env: gym.Env, act: Player, seed: int | None) -> Episode:
    attempts = 10
    for attempt in range(attempts):
        observation, _ = env.reset(seed=None if attempt else seed)
        observations = [trees.snapshot(observation)]
        actions: list[Tree] = []
        rewards: list[float] = []
        terminated = truncated = False
        while not (terminated or truncated):
            if len(rewards) == MAX_COLLECTED_STEPS:
                raise ValueError(
                    f"an episode has not ended after {MAX_COLLECTED_STEPS:,} steps; "
                    "wrap the environment in gymnasium.wrappers.TimeLimit"
                )
            action = act(observation, not actions)
            actions.append(trees.snapshot(action))
            observation, reward, terminated, truncated, info = env.step(action)
            observations.append(trees.snapshot(observation))
            rewards.append(scalar_reward(reward))
        if not ended_in_error(info):
            return Episode.played(
                observations,
                actions,
                rewards,
                not terminated,
                env.observation_space,
                env.action_space,
            )
    raise RuntimeError(f"{attempts} episodes in a row ended with an error: {info['error']}")


def ended_in_error(info: Mapping[str, Any]) -> bool:
    """Whether a last step's info has an error message, as MineRL's has on a lost connection.

    A number or a flag under that name is the task's own, such as a controller's tracking error.
    """
    error = info.get("error")
    return isinstance(error, str | BaseException) and error != ""
