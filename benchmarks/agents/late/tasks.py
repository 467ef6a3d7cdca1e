"""The tasks that are late by nature, their seeds, and one run on one of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from benchmarks.agents.tasks import LIGHT, RIVALS, TASKS, Task, trained_agent
from benchmarks.runner import Row

# SB3 seeds env i with seed + i, so seeds lie further apart than any task has envs.
SEEDS = {"reporting": range(20_000, 20_500, 100), "tuning": range(30_000, 30_500, 100)}
DEFAULT_GAMMA = "default"
GAMMAS = (DEFAULT_GAMMA, "0.9")
ARMS = (*RIVALS, "ours", "dense")


def _task(env_id: str, steps: int, scored: bool = False, **options: Any) -> Task:
    arms = ("plain", "undiscounted", "ours", *(["dense"] if scored else []))
    return Task(env_id, steps, arms, scored=scored, **LIGHT, **options)


DEVELOPMENT = {
    "job-shop": _task("JobShop", 40_000, scored=True, masked=True),
    "dispatch": _task("Dispatching", 60_000, scored=True, masked=True),
    "logp": _task("LogP", 50_000, scored=True),
    "qed": _task("QED", 50_000, scored=True),
    "rna": _task("RNA", 60_000),
    "minecart": _task("Minecart", 60_000),
    "stocks": _task("Stocks", 60_000, scored=True),
    "stocks-open-profit": _task("StocksOpenProfit", 60_000, scored=True),
    "connect-four": _task("ConnectFour", 50_000, masked=True),
    "discounting-chain": _task("DiscountingChain", 60_000),
    "contest": _task("Contest", 60_000, scored=True),
    "wear": _task("Wear", 150_000, scored=True),
    "loan": _task("Loan", 50_000),
}
HELD_OUT = {
    "hex": _task("Hex", 60_000, masked=True),
    "coating": _task("Coating", 60_000),
    "packing": _task("Packing", 60_000, masked=True),
    "network": _task("Network", 60_000),
    "bottles": _task("Bottles", 60_000),
}
"""Tasks for judging a finished design. A wrapped run on one of them uses it up."""

ALL_TASKS = {**DEVELOPMENT, **HELD_OUT, **TASKS}


def cells(tasks: Sequence[str], gammas: Sequence[str], seeds: Sequence[int]) -> list[Row]:
    """The arguments of every run. Another discount than the default has `plain` and `ours`."""
    return [
        {"task": task, "arm": arm, "gamma": gamma, "seed": seed, "steps": ALL_TASKS[task].steps}
        for gamma in gammas
        for task in tasks
        for arm in ALL_TASKS[task].arms
        if arm in (ARMS if gamma == DEFAULT_GAMMA else ("plain", "ours"))
        for seed in seeds
    ]


def run(task: str, arm: str, gamma: str, seed: int, steps: int) -> Row:
    """Train one agent, with the task's own discount if `gamma` is "default"."""
    spec = ALL_TASKS[task]
    if gamma != DEFAULT_GAMMA:
        spec = replace(spec, settings={**spec.settings, "gamma": float(gamma)})
    return trained_agent(spec, arm, seed, steps)[1]
