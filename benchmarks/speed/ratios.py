"""Time and memory, as ratios within one run where possible. Times are CPU seconds on one thread.

python -m benchmarks.speed
python -m benchmarks.speed --parts fitting ppo
"""

import argparse
import resource
import time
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
from benchmarks.speed.dense_reference import dense_loss
from benchmarks.summaries import markdown_table, publish
from rudder_gym.datasets import load_minerl
from rudder_gym.envs.key_chest import sample_episodes
from rudder_gym.models.hopfield.model import PRESETS
from rudder_gym.models.hopfield.paper import Trainer
from rudder_gym.models.predictor import EncodedEpisode

ENV = "KeyChest-POMDP-nk3-pl50-v0"
EPISODES, QUERIED = 128, 4
MINERL_RUNS, MINERL_STEPS, LIVE_STEPS = 120, 12_000, 18_000


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The median CPU time of `work`."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))


def _peak_bytes(work: Callable[[], Any]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _peak_process_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def fitting() -> Row:
    """One `paper` update and the default fit, beside the dense reference; and how the fit grows."""
    env = gym.make(ENV)
    episodes = sample_episodes(env, EPISODES, balanced=True)
    one_hot = np.eye(2, dtype=np.float32)
    encoded = [EncodedEpisode(e.observations, one_hot[e.actions], e.rewards) for e in episodes]
    trainer = Trainer(encoded, "reset-max", "linear", PRESETS["paper"].protocol)
    features = torch.tensor(
        np.array([np.hstack([e.observations[:-1], e.actions]) for e in encoded])
    )
    returns = torch.tensor(2 * episodes.returns - 1, dtype=torch.float32)
    optimizer = torch.optim.Adam(trainer.network.parameters(), 1e-3, fused=True)

    def update(loss: Callable[[], torch.Tensor]) -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    dense = partial(dense_loss, trainer.network, features, returns, QUERIED)
    blocked = partial(trainer.loss, np.arange(QUERIED), np.arange(QUERIED, EPISODES))
    reference, ours = (seconds(partial(update, loss), 15) for loss in (dense, blocked))
    fit = partial(rg.HopfieldModel().fit, episodes)
    time_taken, memory = seconds(fit, 5), _peak_bytes(fit)
    figures = {
        "One `paper` update, against the dense reference": (
            f"{reference / ours:.1f} times faster ({ours:.3f} s and {reference:.3f} s)"
        ),
        "The default fit, against 10,000 reference updates": (
            f"{1e4 * reference / time_taken:,.0f} times faster ({time_taken:.2f} s)"
        ),
    }
    # Ten times the horizon with more keys, so that random play still fails often.
    longer = gym.make(ENV, horizon=1480, keys=8)
    for name, larger in (
        ("episodes", sample_episodes(env, 10 * EPISODES, balanced=True)),
        ("length", sample_episodes(longer, EPISODES, balanced=True)),
    ):
        fit = partial(rg.HopfieldModel().fit, larger)
        figures[f"The default fit with ten times the {name}"] = (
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
        agents = [build_agent(TASKS[name], each, seed=0)[0] for each in ("plain", arm)]
        # In turns, so that both meet the same load on the machine.
        plain, ours = np.sum(
            [
                [seconds(partial(agent.learn, 2048, reset_num_timesteps=False)) for agent in agents]
                for _ in range(steps // 2048)
            ],
            axis=0,
        )
        figures[f"PPO on {name}, {arm}, {steps:,} steps"] = f"{ours / plain:.2f} times plain"
    return figures


def million_steps() -> Row:
    """Step time, refits included, and memory over a million steps of online learning."""
    env = rg.RewardRedistribution(gym.make("KeyChest-MDP-nk1-pl0-v0"))
    times, peaks = [], []
    for tenth in range(10):
        play = partial(_play, env, np.random.default_rng(tenth).integers(2, size=(3125, 32)))
        times.append(10 * seconds(play))
        peaks.append(_peak_process_gigabytes())
    return {
        "A million online steps, the second and the last tenth": (
            f"{times[1]:.0f} and {times[-1]:.0f} µs a step; "
            f"the process's peak grows by {1e3 * (peaks[-1] - peaks[1]):.0f} MB"
        )
    }


def _play(env: gym.Env, episodes: np.ndarray) -> None:
    for index, actions in enumerate(episodes):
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
    models = {"default": rg.HopfieldModel(), "`minerl` preset": rg.HopfieldModel(preset="minerl")}
    for name, model in models.items():
        time_taken = seconds(partial(model.fit, train))
        figures[f"{name}: fit on {MINERL_RUNS} runs, {sum(map(len, train)):,} steps"] = (
            f"{time_taken:.0f} s; the process's peak so far is {_peak_process_gigabytes():.1f} GB"
        )
        env = rg.RewardRedistribution(_Replay(train), model, learn=False)
        env.reset()
        step = partial(env.step, {"vector": train[0].actions["vector"][0]})
        first, *_, last = (1e3 * seconds(step, 1000) for _ in range(LIVE_STEPS // 1000))
        figures[f"{name}: a frozen step, in the first and the 18th thousand"] = (
            f"{first:.2f} ms and {last:.2f} ms"
        )
    preset = models["`minerl` preset"]
    pooled = preset._predictor()

    def keys(run: rg.Episode) -> np.ndarray:
        return pooled.frozen.outputs(preset._encode(run))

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


PARTS = {part.__name__: part for part in (fitting, ppo, million_steps, minerl)}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parse_options(parser, arguments, "speed")
    lines: list[tuple[str, str]] = []
    for part in options.parts:
        # With two workers a cell gets a new process, and so a peak memory of its own.
        for figures in run_cells(PARTS[part], [{}], options.store, 2, options.scheduler):
            lines += figures.items()
    publish(options.output / "speed.md", markdown_table(["What", "Measured"], lines))
