"""The key-chest comparison of Widrich et al. (2021), with two columns of our own.

python -m benchmarks.key_chest                       # the quick grid, its table and figures
python -m benchmarks.key_chest --preset paper        # the paper's protocol: for a cluster
python -m benchmarks.key_chest --preset long --columns ...   # ten times the quick updates
python -m benchmarks.key_chest --preset robustness   # 20 seeds, and other corridors
"""

import argparse
import time
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import rudder_gym as rg
from benchmarks.key_chest import report
from benchmarks.runner import Row, parse_options, read_csv, run_cells
from benchmarks.summaries import publish, select
from rudder_gym.envs.key_chest import sample_episodes
from rudder_gym.models.hopfield.model import PRESETS

ENVS = [name.removeprefix("KeyChest-").removesuffix("-v0") for name in rg.envs.KEY_CHEST_IDS]
HISTORIES = ("reset-max", "lstm-full", "lstm-sparse", "max", "sum", "none")
PAPER_COLUMNS = [
    *(f"hopfield/{history}/{mapping}" for history in HISTORIES for mapping in ("linear", "none")),
    *(f"lstm/{history}/{rate}" for history in ("reset-max", "none") for rate in ("1e-4", "1e-3")),
]
DEFAULT = "default"
OUR_COLUMNS = ["hopfield/decaying-max/linear", DEFAULT]
UNSTOPPED = "lstm-unstopped/reset-max/1e-3"
"""The paper's best LSTM without early stopping. Only the paper preset has it."""


class Protocol(NamedTuple):
    """The sizes of the training sets, the number of folds, and the test episodes in each."""

    sizes: tuple[int, ...]
    folds: int
    tests: int


_SHORT = Protocol((8, 32, 128, 512), 3, 64)
PROTOCOLS = {
    "quick": _SHORT,
    "long": _SHORT,
    "paper": Protocol((8, 16, 32, 64, 128, 256, 512), 10, 1000),
}
# The quick preset gives the LSTM a 25th of the paper's updates, at 25 times its learning rates.
QUICK_LSTM_SHARE = 25
LONG_FACTOR = 10  # the long preset is the quick one with this many times the updates

# Constructor arguments, each with a horizon at which about a third of random play succeeds.
CORRIDORS: dict[str, dict[str, Any]] = {
    "7 cells, 2 keys, loss 25%": {"length": 7, "keys": 2, "loss_probability": 0.25, "horizon": 35},
    "13 cells, 1 key": {"length": 13, "keys": 1, "loss_probability": 0.0, "horizon": 70},
    "13 cells, 2 keys, loss 30%": {
        "length": 13,
        "keys": 2,
        "loss_probability": 0.3,
        "horizon": 170,
    },
    "9 cells, 5 keys": {"keys": 5, "loss_probability": 0.0, "horizon": 65},
    "11 cells, key 9, chest 1": {
        "length": 11,
        "key_position": 9,
        "chest_position": 1,
        "keys": 2,
        "loss_probability": 0.1,
        "horizon": 110,
    },
}


def make_model(column: str, preset: str, seed: int) -> Any:
    """The unfitted model of one column."""
    if column == DEFAULT:
        return rg.HopfieldModel(seed=seed)
    family, history, last = column.split("/")
    factor, preset = (LONG_FACTOR, "quick") if preset == "long" else (1, preset)
    options: Row = {"history": history, "preset": preset, "seed": seed}
    if family == "hopfield":
        updates = factor * PRESETS[preset].training.updates
        return rg.HopfieldModel(mapping=last, updates=updates, **options)
    if column == UNSTOPPED:
        return rg.LSTMModel(history=history, preset="paper-unstopped", seed=seed)
    share = QUICK_LSTM_SHARE if preset == "quick" else 1
    updates = factor * 10_000 // share
    return rg.LSTMModel(updates=updates, learning_rate=float(last) * share, **options)


@lru_cache(maxsize=1)
def _fold(env: str, corridor: str, size: int, fold: int, tests: int) -> tuple[gym.Env, Any, Any]:
    made = gym.make(f"KeyChest-{env}-v0", **CORRIDORS.get(corridor, {}))
    seeds = np.random.SeedSequence([zlib.crc32(f"{env}{corridor}".encode()), size, fold])
    train, test = (
        sample_episodes(made, count, balanced=True, seed=int(seed))
        for count, seed in zip((size, tests), seeds.generate_state(2), strict=True)
    )
    return made, train, test


def score(env: str, size: int, fold: int, column: str, preset: str, corridor: str = "") -> Row:
    """Fit one column on one fold. Every column gets the same episodes."""
    made, train, test = _fold(env, corridor, size, fold, PROTOCOLS[preset].tests)
    start = time.process_time()
    model = make_model(column, preset, fold).fit(train)
    return {"fit_seconds": time.process_time() - start, "rr_score": rg.rr_score(model, made, test)}


def _cells(**axes: Sequence[Any]) -> list[Row]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def robustness_cells() -> list[Row]:
    """The default on 20 folds of the hardest env, and beside reset-max on other corridors."""
    seeds = _cells(
        env=["POMDP-nk3-pl50"], size=[128], fold=range(20), column=[DEFAULT], preset=["quick"]
    )
    return seeds + _cells(
        env=["POMDP-nk1-pl0", "MDP-nk1-pl0"],
        corridor=list(CORRIDORS),
        size=[32, 128],
        fold=range(3),
        column=[DEFAULT, PAPER_COLUMNS[0]],
        preset=["quick"],
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=[*PROTOCOLS, "robustness"], default="quick")
    parser.add_argument("--envs", nargs="+", choices=ENVS, default=ENVS, metavar="ENV")
    columns = [*PAPER_COLUMNS, *OUR_COLUMNS]
    parser.add_argument("--columns", nargs="+", choices=[*columns, UNSTOPPED], metavar="COLUMN")
    parser.add_argument(
        "--sizes", nargs="+", type=int, help="default: seven for paper, and otherwise four"
    )
    parser.add_argument("--folds", type=int, help="default: 10 for paper, and otherwise 3")
    parser.add_argument("--known", type=Path, help="a CSV file of cells that need not be run again")
    options = parse_options(parser, arguments, "key_chest")
    if options.preset == "robustness":
        cells = robustness_cells()
    else:
        protocol = PROTOCOLS[options.preset]
        columns += [UNSTOPPED] if options.preset == "paper" else []
        cells = _cells(
            fold=range(options.folds or protocol.folds),
            env=options.envs,
            size=options.sizes or protocol.sizes,
            column=options.columns or columns,
            preset=[options.preset],
        )
    known = read_csv(options.known) if options.known else []
    to_run = [cell for cell in cells if not select(known, **cell)]
    known += run_cells(score, to_run, options.store, options.workers, options.scheduler)
    rows = [row for cell in cells for row in select(known, **cell)[:1]]
    if rows:
        publish(options.output, f"key_chest_{options.preset}", rows, report.tables)
    if options.preset == "quick":
        report.draw_figures(rows, options.output)
    if len(rows) < len(cells):
        raise SystemExit(1)
