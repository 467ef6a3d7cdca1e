"""Belief shaping in backgammon: TD(lambda) self-play with no, simple and complex priors.

python -m benchmarks.backgammon
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import backgammon_td as td
from benchmarks.backgammon_opponents import Player, gnubg, match, pubeval
from benchmarks.runner import RESULTS, RUNS, Row, add_runner_arguments, run_cells, write_csv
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


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_runner_arguments(parser)
    options = parser.parse_args(arguments)
    cells = [
        dict(priors=p, seed=s, checkpoints=list(CHECKPOINTS), test_games=500, final_games=2000)
        for s in range(5)
        for p in PRIORS
    ]
    run_cells(train, cells, RUNS / "backgammon", options.workers, options.scheduler)


if __name__ == "__main__":
    main()
