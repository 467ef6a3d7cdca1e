"""Belief shaping in backgammon: TD(lambda) self-play with no, simple and complex priors.

python -m benchmarks.backgammon
"""

import argparse
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks import figures
from benchmarks.backgammon import td
from benchmarks.backgammon.opponents import Player, gnubg, match, pubeval
from benchmarks.runner import Row, parse_options, run_cells, write_csv
from benchmarks.summaries import markdown_table, mean_and_spread, publish, select
from rudder_gym.envs.backgammon.rules import Board, legal_plays

PRIORS = {"none": "no shaping", "simple": "simple priors", "complex": "complex priors"}
CHECKPOINTS = (100, 300, 600, 1000, 1500, 2000, 3000, 5000, 10_000, 20_000, 30_000)
MILESTONE = 0.2


def greedy_player(network: td.Network) -> Player:
    """Return a player that follows the network alone, with no priors."""
    no_priors = td.new_priors("none")

    def play(board: Board, player: int, dice: tuple[int, int]) -> Board:
        plays = legal_plays(board, player, *dice)
        return np.asarray(plays[td.choose(network, no_priors, plays, player)])

    return play


def train(
    priors: str, seed: int, checkpoints: list[int], test_games: int, final_games: int
) -> dict[str, Any]:
    """Train one network. Score it against pubeval at each checkpoint, and gnubg at the last."""
    rng = np.random.default_rng([seed, 0])
    network, beliefs = td.new_network(rng), td.new_priors(priors)
    player = greedy_player(network)
    td.self_play(network, beliefs, 0, rng)  # compiles, so that the clock times games alone
    wins, seconds = [], 0.0
    for done, goal in zip([0, *checkpoints], checkpoints, strict=False):
        start = time.process_time()
        td.self_play(network, beliefs, goal - done, rng)
        seconds += time.process_time() - start
        games = final_games if goal == checkpoints[-1] else test_games
        points = match(player, pubeval, games, np.random.default_rng([seed, 1, goal]))
        wins.append(np.mean(points > 0))
    points = match(player, gnubg, test_games * 2, np.random.default_rng([seed, 2]))
    return {
        "pubeval_wins": wins,
        "gnubg_wins": np.mean(points > 0),
        "gnubg_points": np.mean(points),
        "games_per_second": checkpoints[-1] / seconds,
    }


def games_to_milestone(wins: Sequence[float]) -> float:
    """When the curve `wins` first reaches 20%, by linear interpolation; infinity if never."""
    games, rates = np.array([0, *CHECKPOINTS]), np.array([0, *wins])
    if rates.max() < MILESTONE:
        return np.inf
    after = int((rates >= MILESTONE).argmax())
    return float(np.interp(MILESTONE, rates[after - 1 : after + 1], games[after - 1 : after + 1]))


def _table(runs: Sequence[Row]) -> str:
    shown, lines = (1000, 3000, 10_000, 30_000), []
    for priors, label in PRIORS.items():
        chosen = select(runs, priors=priors)
        wins = np.array([run["pubeval_wins"] for run in chosen])
        lines.append(
            [
                label,
                *(mean_and_spread(100 * wins[:, CHECKPOINTS.index(games)]) for games in shown),
                mean_and_spread([games_to_milestone(curve) for curve in wins], 0),
                mean_and_spread([100 * run["gnubg_wins"] for run in chosen]),
                mean_and_spread([run["gnubg_points"] for run in chosen], 2),
                f"{min(run['games_per_second'] for run in chosen):.0f}",
            ]
        )
    header = ["Games to 20%", "% against gnubg", "Points a game against gnubg", "Games/s, slowest"]
    return markdown_table(["Priors", *(f"% after {games:,}" for games in shown), *header], lines)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), arguments, "backgammon")
    budget = {"checkpoints": list(CHECKPOINTS), "test_games": 500, "final_games": 2000}
    cells = [{"priors": priors, "seed": seed, **budget} for seed in range(5) for priors in PRIORS]
    runs = run_cells(train, cells, options.store, options.workers, options.scheduler)
    rows = [
        {
            **{key: run[key] for key in ("priors", "seed", "gnubg_wins", "gnubg_points")},
            **{f"wins_{n}": won for n, won in zip(CHECKPOINTS, run["pubeval_wins"], strict=True)},
        }
        for run in runs
    ]
    write_csv(options.output / "backgammon.csv", rows)
    axes = figures.panels(1, 1, (8, 3))
    for index, (priors, label) in enumerate(PRIORS.items()):
        wins = 100 * np.array([run["pubeval_wins"] for run in select(runs, priors=priors)])
        figures.band(axes[0], CHECKPOINTS, wins, label, f"C{index}")
    axes[0].set(xscale="log", xlabel="training games", ylabel="% wins against pubeval")
    figures.save(axes, options.output / "backgammon.png")
    publish(options.output / "backgammon.md", _table(runs))
