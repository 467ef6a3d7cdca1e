"""Does an offline agent learn from relabelled logs as it would from the true dense reward?

pip install --no-deps d3rlpy==2.8.1   # it pins an older Gymnasium, which it does not need here
pip install colorama dataclasses-json scikit-learn structlog
python -m benchmarks.logs.offline
"""

import argparse
import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

import rudder_gym as rg
from benchmarks.agents.comparison import share_of_gain
from benchmarks.agents.tasks import EVALUATION_SEED
from benchmarks.credit.agreement import withheld
from benchmarks.envs import catalog
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import distinct, markdown_table, publish, select, with_interval
from rudder_gym.datasets.arrays import as_arrays
from rudder_gym.sb3.comparison.bootstrap import interquartile_mean, resampled

RIVALS = ("raw", "spread")
ARMS = (*RIVALS, "ours", "control", "dense")
EVALUATION_EPISODES = 200


@dataclass(frozen=True)
class Task:
    """A log of `episodes` of random play, and the d3rlpy agent that is trained on it."""

    env_id: str
    episodes: int
    agent: str
    updates: int
    settings: dict[str, Any]


TASKS = {
    "treatment": Task(
        "Treatment", 300, "DiscreteCQL", 3_000, {"learning_rate": 1e-3, "alpha": 0.1}
    ),
    "reacher": Task(
        "Reacher-v5",
        1_000,
        "IQL",
        6_000,
        {"actor_learning_rate": 1e-3, "critic_learning_rate": 1e-3, "tau": 0.02, "gamma": 0.9},
    ),
}


def rewarded(dense: rg.Episodes, arm: str, seed: int) -> rg.Episodes:
    """The log with the rewards that `arm` trains on. Only "dense" sees more than the returns."""
    if arm == "dense":
        return dense
    if arm == "spread":
        return dense.replaced(e.with_rewards(np.full(len(e), e.rewards.mean())) for e in dense)
    is_control = arm == "control"
    returns = (
        np.random.default_rng(seed).permutation(dense.returns) if is_control else dense.returns
    )
    late = dense.replaced(map(withheld, dense, returns))
    return late if arm == "raw" else rg.AutoModel(seed=seed).relabel(late)


def train(task: str, arm: str, seed: int) -> Row:
    """Record a log, train on it, and return the mean true return of the greedy policy."""
    import d3rlpy

    spec = TASKS[task]
    env = catalog.make(spec.env_id)
    log = as_arrays(rewarded(rg.collect(env, spec.episodes, seed=seed), arm, seed))
    del log["next_observations"]
    if arm == "raw":  # d3rlpy drops the step before a time-out, which holds all of the reward
        log["terminals"], log["timeouts"] = log["terminals"] | log["timeouts"], None
    d3rlpy.seed(seed)
    network = d3rlpy.models.VectorEncoderFactory([64, 64])
    parts = ["actor_", "critic_", "value_"] if spec.agent == "IQL" else [""]
    agent = getattr(d3rlpy.algos, f"{spec.agent}Config")(
        batch_size=256,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        reward_scaler=d3rlpy.preprocessing.StandardRewardScaler(),
        **{f"{part}encoder_factory": network for part in parts},
        **spec.settings,
    ).create()
    with contextlib.redirect_stdout(io.StringIO()):
        agent.fit(
            d3rlpy.dataset.MDPDataset(**log),
            n_steps=spec.updates,
            n_steps_per_epoch=spec.updates,
            logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
            show_progress=False,
        )
    played = rg.collect(
        env, EVALUATION_EPISODES, lambda seen: agent.predict(seen[None])[0], EVALUATION_SEED
    )
    return {"final": played.returns.mean()}


def tables(rows: Sequence[Row]) -> list[str]:
    table = []
    for task in distinct(rows, "task"):
        finals = {a: np.array([r["final"] for r in select(rows, task=task, arm=a)]) for a in ARMS}
        best = max(RIVALS, key=lambda arm: float(interquartile_mean(finals[arm])))
        shown = [with_interval(interquartile_mean(v), resampled(v), 1) for v in finals.values()]
        recovery = share_of_gain(finals["ours"], finals[best], finals["dense"])
        table.append([f"{task}, {TASKS[task].agent}", *shown, recovery])
    return [markdown_table(["Task", *ARMS, "Recovery"], table)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    options = parse_options(parser, arguments, "offline")
    axes = product(options.tasks, ARMS, options.seeds)
    cells = [dict(zip(("task", "arm", "seed"), cell, strict=True)) for cell in axes]
    rows = run_cells(train, cells, options.store, options.workers, options.scheduler)
    publish(options.output, "offline", rows, tables)


if __name__ == "__main__":
    main()
