"""What does the wrapper cost beside PPO with a CnnPolicy, on Breakout with its reward withheld?

python -m benchmarks.pictures.atari_cost
"""

import argparse
import resource
import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecFrameStack

import rudder_gym as rg
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import markdown_table, publish
from rudder_gym.sb3 import VecRedistribution

ENVS = 8
# RL Zoo's settings for Atari. SB3's defaults train for longer, and would flatter the ratio.
SETTINGS: dict[str, Any] = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "clip_range": 0.1}
SETTINGS |= {"learning_rate": 2.5e-4, "ent_coef": 0.01}


class Stopwatch(VecEnvWrapper):
    """Notes the wall time of each step of the vector env inside it."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self.seconds: list[float] = []

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        start = time.perf_counter()
        result = self.venv.step_wait()
        self.seconds.append(time.perf_counter() - start)
        return result


def _breakout() -> gym.Env:
    env = gym.make("ale_py:BreakoutNoFrameskip-v4")
    return rg.DelayedReward(AtariWrapper(env, terminal_on_life_loss=False))


def train(wrapped: bool, steps: int) -> dict[str, Any]:
    """Train one agent. Its process must do nothing else, or the peak of memory is not its own."""
    inner = Stopwatch(VecFrameStack(DummyVecEnv([_breakout] * ENVS), 4))
    outer = Stopwatch(VecRedistribution(inner) if wrapped else inner)
    start = time.perf_counter()
    PPO("CnnPolicy", outer, seed=0, **SETTINGS).learn(steps)
    seconds = time.perf_counter() - start
    own = np.subtract(outer.seconds, inner.seconds[-len(outer.seconds) :])
    return {
        "seconds": seconds,
        "wrapper_seconds": own.sum(),
        "longest_step": own.max(),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "say": outer.stats()["say"] if wrapped else "",
    }


def tables(rows: Sequence[Row]) -> list[str]:
    plain, ours = rows
    rest = ours["seconds"] - ours["wrapper_seconds"]
    lines = [
        ["Wall time over plain PPO's", f"{ours['seconds'] / plain['seconds']:.2f}"],
        ["The same, from the time spent in the wrapper", f"{ours['seconds'] / rest:.2f}"],
        ["Longest step of the wrapper, with its refit", f"{ours['longest_step']:.1f} s"],
        ["More memory at the peak", f"{ours['peak_megabytes'] - plain['peak_megabytes']:.0f} MB"],
    ]
    return [markdown_table(["What", "Measured"], lines)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=81_920)
    options = parse_options(parser, arguments, "atari_cost")
    cells = [{"wrapped": wrapped, "steps": options.steps} for wrapped in (False, True)]
    # Side by side, so that each has a process of its own and the same load on the machine.
    rows = run_cells(train, cells, options.store, workers=2)
    publish(options.output, "atari_cost", rows, tables)


if __name__ == "__main__":
    main()
