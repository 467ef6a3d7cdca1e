"""Fisher and Thompson's 6 by 6 job shop, ft06, in two packages. An action picks a job."""

import contextlib
import io
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.envs.natural.scored import Scored, Start, Step, unbounded


def ft06() -> Any:
    """The instance, as job-shop-lib ships it."""
    from job_shop_lib.benchmarking import load_benchmark_instance

    return load_benchmark_instance("ft06")


def graph_env(reward_function: str = "trivial") -> Any:
    """graph-jsp-env's own environment for ft06."""
    from matplotlib import cm, colormaps

    with contextlib.redirect_stdout(io.StringIO()):  # importing it prints a banner
        from graph_jsp_env.disjunctive_graph_jsp_env import DisjunctiveGraphJspEnv

    jobs = ft06().jobs
    machines = [[operation.machine_id for operation in job] for job in jobs]
    durations = [[operation.duration for operation in job] for job in jobs]
    # It picks its colours with a function that matplotlib 3.11 no longer has.
    with mock.patch.object(cm, "get_cmap", colormaps.get_cmap, create=True):
        return DisjunctiveGraphJspEnv(
            np.array([machines, durations]), action_mode="job", reward_function=reward_function
        )


class JobShop(gym.Wrapper):
    """graph-jsp-env: the disjunctive graph is shown, and the end pays minus the makespan."""

    def __init__(self) -> None:
        self._shop = graph_env()
        super().__init__(self._shop)
        self._longest_job = self._shop.makespan_previous_step

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        # The package's reset leaves the last episode's makespan here.
        self._shop.makespan_previous_step = self._longest_job
        return self._shop.reset(seed=seed)[0], {}

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, _ = self._shop.step(int(action))
        return observation, float(reward), terminated, truncated, {}

    def action_masks(self) -> np.ndarray:
        return np.array(self._shop.valid_action_mask())

    def score(self) -> float:
        """Minus the graph's longest path. Its change is the package's `zhang` reward."""
        return -float(self._shop.makespan_previous_step)


class Dispatching(Scored):
    """job-shop-lib's Dispatcher. The end pays minus the makespan.

    Shown are each job's progress, and when each job and machine is free and its work left.
    """

    STEPS = 36

    def __init__(self) -> None:
        from job_shop_lib.dispatching import Dispatcher

        self._instance = ft06()
        self.dispatcher = Dispatcher(self._instance)
        jobs, machines = self._instance.num_jobs, self._instance.num_machines
        self.observation_space = unbounded(3 * jobs + 2 * machines)
        self.action_space = spaces.Discrete(jobs)

    def action_masks(self) -> np.ndarray:
        return np.array(self._job_work) > 0

    def score(self) -> float:
        """Minus a lower bound of the makespan, which is exact once no work is left."""
        return -float(np.add(self._free_at(), self._job_work + self._machine_work).max())

    def _free_at(self) -> list[int]:
        dispatcher = self.dispatcher
        return [*dispatcher.job_next_available_time, *dispatcher.machine_next_available_time]

    def _begin(self) -> None:
        self.dispatcher.reset()
        self._job_work = list(self._instance.job_durations)
        self._machine_work = list(self._instance.machine_loads)

    def _observe(self) -> Any:
        progress = self.dispatcher.job_next_operation_index
        return [*progress, *self._free_at(), *self._job_work, *self._machine_work]

    def _act(self, action: Any) -> None:
        operation = self.dispatcher.next_operation(int(action))
        self.dispatcher.dispatch(operation, operation.machine_id)
        self._job_work[operation.job_id] -= operation.duration
        self._machine_work[operation.machine_id] -= operation.duration
