"""Time and memory, as ratios within one run where possible. Times are CPU seconds on one thread.

python -m benchmarks.speed
python -m benchmarks.speed --parts fitting ppo
"""

import argparse
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import rudder_gym as rg
from benchmarks import synthetic_minerl
from benchmarks.agents.tasks import TASKS, build_agent
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.speed import growth, training
from benchmarks.speed.attention import attention
from benchmarks.speed.training import peak_gigabytes, seconds, times_plain
from benchmarks.summaries import grouped, markdown_table, publish
from rudder_gym.datasets import load_minerl
from rudder_gym.envs.key_chest import sample_episodes

ENV = "KeyChest-POMDP-nk3-pl50-v0"
EPISODES = 128
MINERL_RUNS, MINERL_STEPS, LIVE_STEPS = 120, 12_000, 18_000


def _peak_bytes(work: Callable[[], Any]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def fitting() -> Row:
    """How the milestone model's fit grows."""
    env = gym.make(ENV)
    fit = partial(rg.HopfieldModel().fit, sample_episodes(env, EPISODES, balanced=True))
    time_taken, memory, figures = seconds(fit, 5), _peak_bytes(fit), {}
    # Ten times the horizon with more keys, so that random play still fails often.
    longer = gym.make(ENV, horizon=1480, keys=8)
    for name, larger in (
        ("episodes", sample_episodes(env, 10 * EPISODES, balanced=True)),
        ("length", sample_episodes(longer, EPISODES, balanced=True)),
    ):
        fit = partial(rg.HopfieldModel().fit, larger)
        figures[f"The milestone model's fit with ten times the {name}"] = (
            f"{seconds(fit, 3) / time_taken:.1f} times the time, "
            f"{_peak_bytes(fit) / memory:.1f} times the peak of numpy's memory"
        )
    return figures


def ppo() -> Row:
    """PPO's training time with the online wrapper, against plain PPO's."""
    figures = {}
    for name, arm, steps in (
        ("key-chest-mdp-ppo", "hopfield", 16_384),
        ("key-chest-mdp-ppo", "ours", 16_384),
        ("pendulum-ppo", "ours", 40_960),
        ("reacher-ppo", "ours", 40_960),
    ):
        ratio = times_plain(TASKS[name], build_agent(TASKS[name], arm, seed=0)[0], steps)
        figures[f"PPO on {name}, {arm}, {steps:,} steps"] = f"{ratio:.2f} times plain"
    return figures


def wide() -> Row:
    """The longest refit and the memory of an online learner, on observations that are noise."""
    figures: Row = {}
    for features, episodes, steps in ((376, 200, 1000), (1000, 200, 100), (10_000, 200, 100)):
        env = rg.RewardRedistribution(rg.DelayedReward(_Wide(features, steps)))
        rg.AutoModel().fit(rg.collect(rg.DelayedReward(_Wide(2, 10)), 8))  # imports are no refit
        actions = np.random.default_rng(0).integers(2, size=(episodes, steps))
        before, longest = peak_gigabytes(), 0.0
        for index, row in enumerate(actions):
            _play(env, row[None, :-1], index)
            longest = max(longest, seconds(partial(env.step, row[-1])))
        growth = f", {1e3 * (peak_gigabytes() - before):.0f} MB more at the peak"
        name = f"Longest refit: {features:,} features, {episodes} episodes of {steps:,} steps"
        figures[name] = f"{longest:.1f} s{'' if figures else growth}"  # the peak is the first's
    return figures


class _Wide(gym.Env):
    """Pays the first feature times the action's sign."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, features: int, steps: int) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (features,))
        self._seen, self._steps = np.zeros(features, np.float32), steps

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._left = self._steps
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, self._left = float(self._seen[0] * (2 * action - 1)), self._left - 1
        return self._observe(), reward, not self._left, False, {}

    def _observe(self) -> np.ndarray:
        self._seen = self.np_random.standard_normal(len(self._seen), np.float32)
        return self._seen


def million_steps() -> Row:
    """Step time over a million steps of online learning, beside a frozen wrapper's in turns."""
    make = partial(gym.make, "KeyChest-MDP-nk1-pl0-v0")
    env = rg.RewardRedistribution(make())
    control = rg.RewardRedistribution(
        make(), rg.AutoModel().fit(rg.collect(make(), 512)), learn=False
    )
    times, peaks = [], []
    for part in range(100):
        actions = np.random.default_rng(part).integers(2, size=(313, 32))
        plays = ((env, actions), (control, actions[:: len(actions) // 32]))
        times.append([seconds(partial(_play, each, rows)) / rows.size for each, rows in plays])
        peaks.append(peak_gigabytes())
    tenths = 1e6 * np.reshape(times, (10, 10, 2)).mean(axis=1)
    return {
        "A million online steps, the second and the last tenth": (
            f"{tenths[1, 0]:.0f} and {tenths[-1, 0]:.0f} µs a step, beside the control's "
            f"{tenths[1, 1]:.0f} and {tenths[-1, 1]:.0f}; "
            f"the process's peak grows by {1e3 * (peaks[-1] - peaks[19]):.0f} MB"
        )
    }


def _play(env: gym.Env, episodes: np.ndarray, first_seed: int = 0) -> None:
    for index, actions in enumerate(episodes, first_seed):
        env.reset(seed=index)
        for action in actions:
            env.step(action)


class _Replay(gym.Env):
    """Shows recorded observations, round and round."""

    def __init__(self, episodes: rg.Episodes) -> None:
        self.observation_space, self.action_space = (
            episodes.observation_space,
            episodes.action_space,
        )
        self._vectors, self._step = max(episodes, key=len).observations["vector"], 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return {"vector": self._vectors[0]}, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._step += 1
        return {"vector": self._vectors[self._step % len(self._vectors)]}, 0.0, False, False, {}


def minerl() -> Row:
    """Fitting and stepping at the size of MineRL's data, and what pooling the memory costs."""
    root = synthetic_minerl.recording(0, MINERL_STEPS)
    runs = load_minerl(root, env_id=synthetic_minerl.OBFUSCATED)
    train, figures = runs[:MINERL_RUNS], {}
    models = {
        "milestone model": rg.HopfieldModel(),
        "`minerl` preset": rg.HopfieldModel(preset="minerl"),
    }
    for name, model in models.items():
        time_taken = seconds(partial(model.fit, train))
        figures[f"{name}: fit on {MINERL_RUNS} runs, {sum(map(len, train)):,} steps"] = (
            f"{time_taken:.0f} s; the process's peak so far is {peak_gigabytes():.1f} GB"
        )
        env = rg.RewardRedistribution(_Replay(train), model, learn=False)
        env.reset()
        step = partial(env.step, {"vector": train[0].actions["vector"][0]})
        first, *_, last = (1e3 * seconds(step, 1000) for _ in range(LIVE_STEPS // 1000))
        figures[f"{name}: a frozen step, in the first and the 18th thousand"] = (
            f"{first:.2f} ms and {last:.2f} ms"
        )
    preset = models["`minerl` preset"]
    fit = preset._require_fit()
    pooled: Any = fit.predictor

    def keys(run: rg.Episode) -> np.ndarray:
        return pooled.frozen.outputs(fit.encode(run))

    queries = np.concatenate([keys(run)[::300] for run in runs[MINERL_RUNS : MINERL_RUNS + 10]])
    log_weights = [
        (-torch.cdist(torch.tensor(queries), torch.tensor(keys(run))).square()).logsumexp(dim=1)
        for run in train
    ]
    wanted = train.returns @ torch.stack(log_weights).softmax(dim=0).numpy()
    errors = np.abs(pooled.memory.retrieve(queries) - wanted)
    figures[f"`minerl` preset: error against exact retrieval, {len(queries)} held-out steps"] = (
        f"mean {errors.mean():.3f}, largest {errors.max():.3f} "
        f"(the predictions' deviation is {wanted.std():.2f})"
    )
    return figures


_GROWTH = growth.replay, growth.many_envs, growth.long_episodes
_PARTS = attention, fitting, ppo, wide, million_steps, *_GROWTH, minerl
PARTS = {part.__name__: part for part in _PARTS}
TABLES = ("light_ppo", "race")


def tables(rows: Sequence[Row]) -> list[str]:
    """One table for common sizes, one for replay buffers and long episodes, and one for MineRL."""
    apart = {part.__name__: "growth" for part in _GROWTH} | {"minerl": "minerl"}
    groups = grouped((row | {"table": apart.get(row["part"])} for row in rows), "table")
    return [
        markdown_table(["What", "Measured"], [[row["what"], row["measured"]] for row in group])
        for group in groups.values()
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=[*TABLES, *PARTS], default=[*TABLES, *PARTS])
    options = parse_options(parser, arguments, "speed")
    run = partial(run_cells, store=options.store, scheduler=options.scheduler)
    if "light_ppo" in options.parts:
        cells: list[Row] = [{"task": task} for task in training.LIGHT_TASKS + training.LATE_TASKS]
        rows = run(training.light_cost, cells, workers=options.workers)
        publish(options.output, "light_ppo", rows, training.cost_tables)
    if "race" in options.parts:
        seeds = range(training.RACED_SEEDS)
        cells = [{"task": task, "seed": seed} for task in training.RACED_TASKS for seed in seeds]
        rows = run(training.race, cells, workers=options.workers)
        publish(options.output, "race", rows, training.race_tables)
    # With two workers a cell gets a new process, and so a peak memory of its own.
    rows = [
        {"part": name, "what": what, "measured": measured}
        for name in options.parts
        if name in PARTS
        for figures in run(PARTS[name], [{}], workers=2)
        for what, measured in figures.items()
    ]
    if rows:
        publish(options.output, "speed", rows, tables)
