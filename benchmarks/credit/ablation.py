"""Ablation study of the milestone model: each part is switched off in turn.

python -m benchmarks.credit.ablation      # needs the synthetic MineRL recordings of seeds 0 and 1
"""

import argparse
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np

import rudder_gym as rg
from benchmarks.credit import agreement
from benchmarks.demonstrations import milestones
from benchmarks.envs import catalog
from benchmarks.envs.late import Room
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import distinct, markdown_table, publish, select
from rudder_gym.envs.key_chest import sample_episodes
from rudder_gym.models.hopfield.search import _milestones_reached

WHOLE = "nothing"
_SEED = 100  # this benchmark decides what is kept, so it stays off the reported seeds

# A part is switched off by replacing one name in `rudder_gym.models.hopfield`.
PARTS: dict[str, tuple[str, Any]] = {
    "milestones": ("search._milestones_reached", lambda *given: 0 * _milestones_reached(*given)),
    "sets of bits as events": ("events._MAX_BIT_PATTERNS", 0),
    "most relevant event is kept": ("events._TOP_EVENT_BONUS", 0),
    "linear value": ("milestones.linear_value", lambda _, sample: np.zeros(sample.shape[1])),
    "summed actions": ("milestones._is_deterministic", lambda _: True),
    "no summed actions if moves are seen": ("milestones._is_deterministic", lambda _: False),
    "time limit": ("default.Deadline.find", lambda *_: None),
    "clocks are ignored": (
        "values.StoredSteps.always_rising",
        lambda _, p: np.zeros(p.shape[1], bool),
    ),
    "actions count alike": ("values.StoredSteps._weights", lambda _, groups: np.ones(len(groups))),
    "Bellman equation": ("values._MAX_SWEEPS", 0),
    "learned value weights": ("default._ROUNDS", 0),
    "sharper levels": ("default._MAX_LEVELS", 0),
}


@cache
def key_chest_episodes(variant: str, size: int, stuck: int, seed: int) -> tuple[gym.Env, Any, Any]:
    """The env, episodes to fit on, of which `stuck` repeat one action, and episodes to test on."""
    env = gym.make(f"KeyChest-{variant}-v0")
    train = sample_episodes(env, size, balanced=True, seed=seed)
    if stuck:
        train = train.replaced([*train, *rg.collect(env, stuck, lambda _: seed % 2)])
    return env, train, sample_episodes(env, 16, balanced=True, seed=seed + 1000)


def _rr_score(variant: str, size: int, stuck: int, seed: int) -> float:
    env, train, test = key_chest_episodes(variant, size, stuck, seed)
    return rg.rr_score(rg.MilestoneModel(seed=seed).fit(train), env, test)


@cache
def _late_and_on_time(env_id: str, seed: int) -> tuple[rg.Episodes, rg.Episodes]:
    played = rg.collect(catalog.make(env_id, on_time=True), 144, seed=seed)
    return played.replaced(agreement.withheld(e, e.total_reward) for e in played), played


def _agreement(env_id: str, seed: int) -> float:
    late, on_time = _late_and_on_time(env_id, seed)
    model = rg.MilestoneModel(seed=seed).fit(late[:128])
    paid = [model.redistribute(episode) for episode in late[128:]]
    return 100 * agreement.agreement(paid, [episode.rewards for episode in on_time[128:]])


def _room_accuracy(shows_key: bool, size: int, seed: int) -> float:
    env = Room(shows_key)
    model, hits = rg.MilestoneModel(seed=seed).fit(rg.collect(env, size, seed=seed)), []
    for episode in rg.collect(env, 10, seed=seed + 1000):
        tracker, _ = model.tracker(), env.reset()
        for step in episode.steps():
            if (best := env.best_action()) is not None:
                hits.append(np.argmax([tracker.peek(step[0], a) for a in range(4)]) == best)
            tracker.step(*step)
            env.step(step[1])
    return 100 * float(np.mean(hits))


def _milestone_credit(seed: int) -> float:
    row = milestones.score("synthetic-minerl", "milestone", False, seed - _SEED)
    return 1000 * row["milestone_credit"]


_VARIANTS = ("MDP-nk3-pl50-rnd", "POMDP-nk3-pl50", "POMDP-nk3-pl0-rnd")
# Each column is the mean of some measures, over the given number of seeds.
COLUMNS: dict[str, tuple[list[Callable[[int], float]], int]] = {
    "Key-chest, 8": ([partial(_rr_score, variant, 8, 0) for variant in _VARIANTS], 4),
    "Key-chest, 64": ([partial(_rr_score, variant, 64, 0) for variant in _VARIANTS], 2),
    "Stuck play": ([partial(_rr_score, "MDP-nk3-pl50", 6, 24)], 4),
    "Room": (
        [partial(_room_accuracy, *case) for case in ((True, 32), (False, 32), (False, 128))],
        3,
    ),
    "Agreement": ([partial(_agreement, env_id) for env_id in ("Dose", "Inventory", "Smooth")], 2),
    "MineRL": ([_milestone_credit], 2),
}


def score(without: str, column: str, measure: int, seed: int) -> Row:
    """One measure of the model `without` one of its `PARTS`."""
    name, replacement = PARTS.get(without, ("", None))
    with patch(f"rudder_gym.models.hopfield.{name}", replacement) if name else nullcontext():
        return {"score": COLUMNS[column][0][measure](seed)}


def table(rows: Sequence[Row]) -> str:
    """The whole's mean score in each column, and its change without each part."""
    columns, (_, *parts) = distinct(rows, "column"), distinct(rows, "without")

    def scores(without: str, column: str) -> np.ndarray:
        return np.array([row["score"] for row in select(rows, without=without, column=column)])

    lines = [[WHOLE, *(f"{scores(WHOLE, column).mean():.1f}" for column in columns)]]
    for part in parts:
        changes = [scores(part, column) - scores(WHOLE, column) for column in columns]
        errors = [each.std(ddof=1) / np.sqrt(len(each)) for each in changes]
        cells = [
            f"{c.mean():+.1f} ± {e:.1f}" if c.any() else ""
            for c, e in zip(changes, errors, strict=True)
        ]
        lines.append([part, *cells])
    return markdown_table(["Switched off", *columns], lines)


def tables(rows: Sequence[Row]) -> list[str]:
    return [table(rows)]


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), arguments, "ablation")
    cells = [
        {"without": part, "column": column, "measure": measure, "seed": _SEED + seed}
        for column, (measures, seeds) in COLUMNS.items()
        for measure in range(len(measures))
        for seed in range(seeds)
        for part in (WHOLE, *PARTS)
    ]
    rows = run_cells(score, cells, options.store, options.workers, options.scheduler)
    if len(rows) < len(cells):
        raise SystemExit(1)
    publish(options.output, "ablation", rows, tables)


if __name__ == "__main__":
    main()
