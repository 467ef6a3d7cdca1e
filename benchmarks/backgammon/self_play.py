"""Figures 7 and 8 of Marom and Rosman (2018): TD(lambda) self-play under prior beliefs.

python -m benchmarks.backgammon
"""

import argparse
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from benchmarks import figures
from benchmarks.backgammon import td
from benchmarks.backgammon.opponents import Player, gnubg, match, pubeval
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import (
    as_cell,
    from_cell,
    markdown_table,
    mean_and_spread,
    publish,
    select,
)
from rudder_gym.envs.backgammon.rules import Board, legal_plays

ARMS: dict[str, tuple[Any, ...]] = {
    "no shaping": ("none",),
    "simple": ("simple",),
    "simple, summed": ("simple", True, "sum"),
    "simple, never fading": ("simple", False),
    "complex": ("complex",),
    "complex, summed": ("complex", True, "sum"),
    "complex, never fading": ("complex", False),
}
"""The arguments of `td.new_priors`."""
GAMES, ROUND, YARDSTICK_GAMES = 50_000, 500, 1000
"""Training and the match against the baseline alternate, with `ROUND` games each."""
SMOOTHING = 5
"""A figure in the table is the mean of this many matches, centred on its number of games."""
_BASELINE_SEED = 1000


def greedy_player(network: td.Network) -> Player:
    """Return a player that follows the network alone, with no priors."""
    no_priors = td.new_priors("none")

    def play(board: Board, player: int, dice: tuple[int, int]) -> Board:
        plays = legal_plays(board, player, *dice)
        return np.asarray(plays[td.choose(network, no_priors, plays, player)])

    return play


@cache
def _baseline(games: int) -> td.Network:
    rng = np.random.default_rng(_BASELINE_SEED)
    td.self_play(network := td.new_network(rng), td.new_priors("none"), games, rng)
    return network


def train(arm: str, seed: int, games: int) -> Row:
    """Train one network. It meets the baseline after each round, and pubeval and gnubg last."""
    rng, testing = np.random.default_rng(seed).spawn(2)
    network, priors, shares = td.new_network(rng), td.new_priors(*ARMS[arm]), []
    baseline, no_priors = _baseline(games), td.new_priors("none")
    for _ in range(games // ROUND):
        td.self_play(network, priors, ROUND, rng)
        shares.append(td.share_of_points(network, baseline, no_priors, ROUND, testing))
    wins = {
        opponent.__name__: np.mean(
            match(greedy_player(network), opponent, YARDSTICK_GAMES, testing) > 0
        )
        for opponent in (pubeval, gnubg)
    }
    return {"shares": shares, **wins}


def _line(arm: str, runs: Sequence[Row], unshaped: Sequence[Row]) -> list[str]:
    def smoothed(runs: Sequence[Row]) -> np.ndarray:
        shares, reach = 100 * np.array([run["shares"] for run in runs]), SMOOTHING // 2
        windows = (slice(max(at - reach, 0), at + reach + 1) for at in range(shares.shape[1]))
        return np.transpose([shares[:, window].mean(axis=1) for window in windows])

    curves, early = smoothed(runs), 10_000 // ROUND - 1
    is_level = smoothed(unshaped).mean(axis=0) >= curves[:, early].mean()
    return [
        arm,
        mean_and_spread(curves[:, early]),
        f"{ROUND * (is_level.argmax() + 1):,}" if is_level.any() else "never",
        *map(mean_and_spread, (curves[:, -1], curves.max(axis=1))),
        *(mean_and_spread([100 * run[name] for run in runs]) for name in ("pubeval", "gnubg")),
    ]


def tables(rows: Sequence[Row]) -> list[str]:
    runs = [row | {"shares": from_cell(row["shares"])} for row in rows]
    lines = [_line(arm, select(runs, arm=arm), select(runs, arm="no shaping")) for arm in ARMS]
    header = ["At 10,000 games", "Games that no shaping needs for that", "At the end", "Highest"]
    return [markdown_table(["Priors", *header, "Wins against pubeval", "against gnubg"], lines)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    options = parse_options(parser, arguments, "backgammon")
    cells = [{"arm": arm, "seed": s, "games": GAMES} for s in range(options.seeds) for arm in ARMS]
    runs = run_cells(train, cells, options.store, options.workers, options.scheduler)
    if len(runs) < len(cells):
        raise SystemExit(1)
    rows = [run | {"shares": as_cell(run["shares"], ".3f")} for run in runs]
    axes, games = figures.panels(2, 2, (5.5, 3), sharey=True), np.arange(ROUND, GAMES + 1, ROUND)
    for index, (arm, (priors, *_)) in enumerate(ARMS.items()):
        shares = 100 * np.array([run["shares"] for run in select(runs, arm=arm)])
        for ax, shown in zip(axes, ("simple", "complex"), strict=True):
            if priors in ("none", shown):
                figures.band(ax, games, shares, arm, f"C{index}")
                ax.set(xlabel="training games", ylabel="% of points against the baseline")
    figures.save(axes, options.output / "backgammon.png")
    publish(options.output, "backgammon", rows, tables)
