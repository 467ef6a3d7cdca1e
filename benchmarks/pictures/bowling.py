"""Atari Bowling with its own rewards: does credit move to the pins, the steering and the throw?

python -m benchmarks.pictures.bowling
"""

import argparse
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import rudder_gym as rg
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import distinct, markdown_table, mean_and_spread, publish, select
from rudder_gym.auto.timing import segments_of
from rudder_gym.data.compression import Compressor
from rudder_gym.data.recorder import Recording

GAMES, TESTS = 32, 8
LONGEST_HOLD = 24
BALL_X, PINS = 30, slice(57, 67)  # addresses in RAM
RELEASED_X, AT_PINS_X, FALLEN = 33, 112, 255
PHASES = ("aim and throw", "roll and steer", "pins fall", "afterwards")
RAM = gym.spaces.Box(0, 255, (128,), np.uint8)


def play(seed: int, count: int) -> rg.Episodes:
    """Whole games, as a learner remembers them, with the RAM in `extras`.

    Each random action is held for a while. A new one on every step throws and steers at once,
    which nearly always hits the same three pins.
    """
    env: Any = gym.make("ale_py:ALE/Bowling-v5")
    traits = rg.AutoModel().traits(env.observation_space, env.action_space)
    compressor = Compressor(env.observation_space, traits.entries, traits.frames)
    rng, games = np.random.default_rng(seed), []
    for game in range(count):
        screen, _ = env.reset(seed=1000 * seed + game)
        recording, ram, held = (
            Recording(compressor, env.action_space),
            [env.unwrapped.ale.getRAM()],
            0,
        )
        terminated = truncated = False
        while not (terminated or truncated):
            if not held:
                action, held = rng.integers(env.action_space.n), int(rng.integers(LONGEST_HOLD)) + 1
            following, reward, terminated, truncated, _ = env.step(action)
            recording.extend([screen], [action], np.array([reward]))
            ram.append(env.unwrapped.ale.getRAM())
            screen, held = following, held - 1
        games.append(recording.finish(screen, truncated))
        games[-1].extras["ram"] = np.array(ram)
    return rg.Episodes(games, compressor.space, env.action_space)


def throws(game: rg.Episode) -> list[tuple[list[Any], int]]:
    """For each throw, the steps at which its phases start and end, and the pins that it fells."""
    x, down = game.extras["ram"][:, BALL_X].astype(int), game.extras["ram"][:, PINS] == FALLEN
    released, near = (
        np.flatnonzero((x[:-1] < at) & (x[1:] >= at)) for at in (RELEASED_X, AT_PINS_X)
    )
    # The ball is back a little before the score is paid and the next throw can begin.
    back = np.flatnonzero((x[:-1] >= RELEASED_X) & (x[1:] < RELEASED_X)) + 10
    found = []
    for (start, stop), out, at_pins in zip(
        pairwise([0, *back[:-1], len(game)]), released, near, strict=True
    ):
        past = stop - x[start:stop][::-1].argmax()
        found.append(([start, out, at_pins, past, stop], down[past].sum() - down[at_pins].sum()))
    return found


def shares(games: Sequence[rg.Episode], paid: Sequence[np.ndarray]) -> Row:
    """How much more each phase of a throw is paid for each pin that the throw fells."""
    sums, pins = [], []
    for game, rewards in zip(games, paid, strict=True):
        for edges, felled in throws(game):
            sums.append([rewards[start:stop].sum() for start, stop in pairwise(edges)])
            pins.append(felled)
    return dict(zip(PHASES, np.polyfit(pins, sums, 1)[0].tolist(), strict=True))


def from_ram(game: rg.Episode) -> rg.Episode:
    """`game` with the RAM as its observations."""
    return rg.Episode(game.extras["ram"], game.actions, game.rewards, truncated=game.truncated)


def score(seed: int, figure: str) -> Row:
    """Fit each arm on some games, and measure on others. Draws to `figure` unless it is empty."""
    games = play(seed, GAMES + TESTS)
    ram, unseen = rg.Episodes(map(from_ram, games), RAM, games.action_space), games[GAMES:]
    paid = {"the env's reward": [game.rewards for game in unseen]}
    for name, episodes in (("default, screen", games), ("default, RAM", ram)):
        model: Any = rg.AutoModel(seed=seed).fit(episodes[:GAMES])
        paid[name] = [model.redistribute(game) for game in episodes[GAMES:]]
        if figure and episodes is games:
            _draw(model, unseen[0], Path(figure))
    # These predict the return to come, and could so credit a good throw. They need short episodes.
    frames = ram.replaced(piece for game in ram[:GAMES] for piece in segments_of(game))
    for name, model in (
        ("milestone", rg.MilestoneModel(seed=seed)),
        ("LSTM", rg.LSTMModel(seed=seed)),
    ):
        model.fit(frames)
        paid[f"{name}, RAM"] = [
            np.concatenate([model.redistribute(piece) for piece in segments_of(game)])
            for game in ram[GAMES:]
        ]
    return {"arms": [{"arm": name, **shares(unseen, rewards)} for name, rewards in paid.items()]}


def _draw(model: Any, game: rg.Episode, path: Path) -> None:
    """The game up to its third reward, with each roll shaded."""
    shown = game.between(0, min(np.flatnonzero(game.rewards)[2] + 10, len(game)))
    figure = rg.plot_credit(model, shown)
    curve = next(ax for ax in figure.get_axes() if ax.get_ylabel() == "credit")
    for index, (edges, _) in enumerate(each for each in throws(game) if each[0][3] < len(shown)):
        curve.axvspan(*edges[1:3], color="0.9", label=None if index else "the ball rolls")
    curve.legend(loc="upper left", fontsize=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def tables(rows: Sequence[Row]) -> list[str]:
    table = [
        [arm, *(mean_and_spread([row[p] for row in select(rows, arm=arm)], 2) for p in PHASES)]
        for arm in distinct(rows, "arm")
    ]
    return [markdown_table(["Reward for each pin", *PHASES], table)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    options = parse_options(parser, arguments, "bowling")
    figure = str(options.output / "bowling.png")
    cells = [{"seed": seed, "figure": "" if seed else figure} for seed in range(options.seeds)]
    runs = run_cells(score, cells, options.store, options.workers, options.scheduler)
    rows = [{"seed": run["seed"], **arm} for run in runs for arm in run["arms"]]
    publish(options.output, "bowling", rows, tables)


if __name__ == "__main__":
    main()
