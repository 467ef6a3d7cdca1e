"""The public `compare`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space

from rudder_gym._util.arguments import require_function, whole_number
from rudder_gym._util.files import FilePath
from rudder_gym.data.collecting import require_single_env
from rudder_gym.sb3.comparison.arms import WRAPPED, Experiment
from rudder_gym.sb3.comparison.result import Comparison
from rudder_gym.sb3.comparison.runs import claim, run_all


def compare(
    make_env: Callable[[], gym.Env] | str,
    algorithm: Any = PPO,
    *,
    steps: int = 100_000,
    seeds: int = 4,
    n_envs: int = 1,
    agent_options: Mapping[str, Any] | None = None,
    wrapper_options: Mapping[str, Any] | None = None,
    policy: Any = None,
    normalize: bool = False,
    executor: Any = None,
    folder: FilePath | None = None,
) -> Comparison:
    """Does the wrapper help your agent on your task? Trains it in three ways, on several seeds.

    One is plain, and one is wrapped. The third is the best that is free without the wrapper:
    `gamma=1, gae_lambda=1`, or for an off-policy agent, each return spread evenly over its steps.

    Args:
        make_env: Makes one env with its own rewards, or is its id. It may be a lambda.
        algorithm: A class of stable-baselines3 or sb3-contrib, such as `MaskablePPO`.
        steps: Of each run, over all its envs.
        seeds: How many runs each arm gets. No two of them share an env seed.
        n_envs: The envs of each run.
        agent_options: For `algorithm`, in every arm.
        wrapper_options: For `VecRedistribution`.
        policy: By default the algorithm's own for such observations.
        normalize: Put `VecNormalize` on every arm.
        executor: A Dask client or a `concurrent.futures` executor that runs one job at a time in
            each process. By default there is a process on each core.
        folder: Keeps each finished run, so that a later call resumes, or adds seeds. It notes the
            settings but not your code: after changing the env, choose another.
    """
    if not (isinstance(algorithm, type) and issubclass(algorithm, BaseAlgorithm)):
        raise TypeError(f"algorithm must be a class such as PPO, got {algorithm!r}")
    if fixed := {"seed", "env", "policy"} & set(agent_options or ()):
        raise ValueError(f"compare sets {min(fixed)!r} itself; leave it out of agent_options")
    make_env = partial(gym.make, make_env) if isinstance(make_env, str) else make_env
    require_function("make_env", make_env)
    steps, seeds = whole_number("steps", steps, 1), whole_number("seeds", seeds, 2)
    n_envs, env = whole_number("n_envs", n_envs, 1), make_env()
    require_single_env(env, "compare")
    env.close()
    spec = gym.registry.get(env.unwrapped.spec.id) if env.unwrapped.spec else None
    options = dict(agent_options or {}), dict(wrapper_options or {})
    policy = policy or _policy_for(algorithm, env.observation_space)
    experiment = Experiment(make_env, spec, algorithm, policy, steps, n_envs, normalize, *options)
    experiment.agent(WRAPPED, 0)[0].env.close()  # bad options fail here, and not in every process

    if folder is not None:
        shown = vars(experiment) | {"make_env": env, "spec": env.spec and env.spec.kwargs}
        settings = {name: re.sub(" at 0x\\w+", "", repr(value)) for name, value in shown.items()}
        claim(folder := Path(folder).expanduser(), settings | {"version": version("rudder_gym")})
    # SB3 seeds env i with seed + i.
    runs = [(arm, index * n_envs) for index in range(seeds) for arm in experiment.arms[::-1]]
    outcomes = run_all(experiment, runs, executor, folder)

    def by_arm(key: str) -> dict[str, np.ndarray]:
        return {
            arm: np.array([outcomes[run][key] for run in runs if run[0] == arm])
            for arm in experiment.arms
        }

    return Comparison(by_arm("curve"), by_arm("seconds"), steps)


def _policy_for(algorithm: Any, space: gym.Space) -> str:
    kind = "MultiInput" if isinstance(space, gym.spaces.Dict) else "Mlp"
    # SB3's default network needs pictures of at least 36 by 36.
    if is_image_space(space) and sorted(space.shape or ())[1] >= 36:
        kind = "Cnn"
    return next(name for name in algorithm.policy_aliases if name.startswith(kind))
