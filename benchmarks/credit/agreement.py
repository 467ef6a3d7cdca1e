"""Does a model find the step rewards that were withheld from it?

python -m benchmarks.credit
python -m benchmarks.credit --model sparse --tasks trade Hopper
"""

import argparse
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import rudder_gym as rg
from benchmarks.envs import catalog
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import distinct, markdown_table, publish, select
from rudder_gym.core.registry import make_model, model_names

DISCOUNT = 0.7
TEST_EPISODES = 32


class Task(NamedTuple):
    """An environment, its step limit, and whether the models were developed on it."""

    env_id: str
    limit: int | None
    developed_on: bool


class Setting(NamedTuple):
    """How much data a model gets, and the agreement that counts as finding the reward."""

    episodes: int
    noise: float  # added to each return, in deviations of the returns
    shuffled: bool
    enough: float


TASKS = {
    "Hopper": Task("Hopper-v5", 200, True),
    "Pendulum": Task("Pendulum-v1", 50, True),
    "Taxi": Task("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3", 60, True),
    "LunarLander": Task("LunarLander-v3", 300, True),
    "RepeatPrevious": Task("popgym:popgym-RepeatPreviousEasy-v0", None, True),
    "HigherLower": Task("popgym:popgym-HigherLowerEasy-v0", None, True),
    "trade": Task("Trade", None, True),
    "smooth": Task("Smooth", None, True),
    "Ant": Task("Ant-v5", 60, False),
    "Reacher": Task("Reacher-v5", 50, False),
    "CliffWalking": Task("CliffWalking-v1", 40, False),
    "BipedalWalker": Task("BipedalWalker-v3", 100, True),
    "RepeatFirst": Task("popgym:popgym-RepeatFirstEasy-v0", None, True),
    "CountRecall": Task("popgym:popgym-CountRecallEasy-v0", None, False),
    "dispatch": Task("Dispatch", None, False),
    "inventory": Task("Inventory", None, False),
}
SETTINGS = {
    "512 episodes": Setting(512, 0.0, False, 0.9),
    "128 episodes": Setting(128, 0.0, False, 0.8),
    "512, noisy": Setting(512, 0.3, False, 0.8),
    "128, shuffled": Setting(128, 0.0, True, 0.8),
}


def withheld(episode: rg.Episode, total: float) -> rg.Episode:
    """`episode` with `total` on its last step as its only reward."""
    return episode.with_rewards(np.append(np.zeros(len(episode) - 1), total))


def agreement(paid: Sequence[np.ndarray], true: Sequence[np.ndarray]) -> float:
    """The correlation of discounted rewards-to-go, without each episode's first and last step."""
    to_go = []
    for episodes in (paid, true):
        inner = [rewards[1:-1] for rewards in episodes if len(rewards) > 2]
        mean = np.concatenate(inner).mean()
        to_go.append(np.concatenate([_to_go(rewards - mean) for rewards in inner]))
    return float(np.corrcoef(to_go)[0, 1]) if to_go[0].std() > 1e-9 * to_go[1].std() else 0.0


def _to_go(rewards: np.ndarray) -> np.ndarray:
    return np.convolve(rewards[::-1], DISCOUNT ** np.arange(len(rewards)))[len(rewards) - 1 :: -1]


@lru_cache(maxsize=1)
def random_play(task: str, seed: int) -> rg.Episodes:
    """Enough episodes for every setting, followed by the test episodes."""
    env_id, limit, _ = TASKS[task]
    options: dict[str, Any] = {"max_episode_steps": limit} if limit else {}
    count = max(setting.episodes for setting in SETTINGS.values()) + TEST_EPISODES
    return rg.collect(catalog.make(env_id, **options), count, seed=seed)


def score(task: str, setting: str, model: str, seed: int) -> Row:
    """Fit on episodes whose reward is withheld, and redistribute unseen ones."""
    played, (count, noise, shuffled, _) = random_play(task, seed), SETTINGS[setting]
    rng, returns = np.random.default_rng(seed), played[:count].returns
    returns = returns + noise * returns.std() * rng.normal(size=count)
    late = map(withheld, played[:count], rng.permutation(returns) if shuffled else returns)
    episodes = rg.Episodes(late, played.observation_space, played.action_space)
    start = time.process_time()
    fitted = make_model(model, seed=seed).fit(episodes)
    seconds, unseen = time.process_time() - start, played[-TEST_EPISODES:]
    if isinstance(fitted, rg.AutoModel):  # foresight differs from a step reward by design
        fitted = fitted.without_foresight()
    paid = [fitted.redistribute(withheld(episode, episode.total_reward)) for episode in unseen]
    return {
        "agreement": agreement(paid, [episode.rewards for episode in unseen]),
        "choice": getattr(fitted, "choice", model),
        "fit_seconds": seconds,
    }


def tables(rows: Sequence[Row]) -> list[str]:
    lines, found = [], dict.fromkeys(SETTINGS, 0)
    for task in distinct(rows, "task"):
        line = [task, "yes" if TASKS[task].developed_on else ""]
        for name, setting in SETTINGS.items():
            values = [row["agreement"] for row in select(rows, task=task, setting=name)]
            found[name] += bool(np.mean(values) >= setting.enough)
            spread = f" ({min(values):.2f} to {max(values):.2f})" if np.ptp(values) > 0.02 else ""
            line.append(f"{np.mean(values):.2f}{spread}")
        lines.append(line)
    totals = [f"{found[name]} at {setting.enough} or more" for name, setting in SETTINGS.items()]
    header = ["Task", "Used in development", *SETTINGS]
    return [markdown_table(header, [*lines, ["Tasks", "", *totals]])]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--model", choices=model_names(), default="auto")
    parser.add_argument("--seeds", type=int, default=2)
    options = parse_options(parser, arguments, "credit")
    cells = [
        {"task": task, "setting": setting, "model": options.model, "seed": seed}
        for task in options.tasks
        for seed in range(options.seeds)
        for setting in SETTINGS
    ]
    rows = run_cells(score, cells, options.store, options.workers, options.scheduler)
    if len(rows) < len(cells):
        raise SystemExit(1)
    publish(options.output, "credit", rows, tables)
