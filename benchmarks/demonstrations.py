"""Does credit land on the milestones, when a model sees only whether each run succeeded?

python -m benchmarks.demonstrations
"""

import argparse
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import rudder_gym as rg
from benchmarks import synthetic_minerl
from benchmarks.credit import withheld
from benchmarks.runner import Row, parse_options, run_cells, write_csv
from benchmarks.summaries import markdown_table, mean_and_spread, publish, select
from rudder_gym.datasets import load_crafter, load_minerl
from rudder_gym.datasets.minerl import load_plain_twin
from rudder_gym.evaluation.credit import step_credit

TRAINING_EPISODES = 120
CRAFTER_MILESTONES = (
    "collect_wood",
    "place_table",
    "make_wood_pickaxe",
    "collect_stone",
    "make_stone_pickaxe",
)
SOURCES = ("crafter", "synthetic-minerl")
MODELS: dict[str, dict[str, Any]] = {"default": {}, "minerl preset": {"preset": "minerl"}}


def load(source: str, seed: int) -> tuple[rg.Episodes, list[list[int]]]:
    """One seed's episodes, and the steps at which each first reaches a milestone."""
    if source == "crafter":
        from benchmarks.crafter_player import recording

        episodes = load_crafter(recording(seed), success=CRAFTER_MILESTONES[-1])
        reached = [episode.extras["achievements"] for episode in episodes]
        return episodes, [[r[name] for name in CRAFTER_MILESTONES if name in r] for r in reached]
    episodes = load_minerl(synthetic_minerl.recording(seed), env_id=synthetic_minerl.OBFUSCATED)
    return episodes, [np.flatnonzero(e.extras["env_rewards"]).tolist() for e in episodes]


def shuffled_returns(episodes: rg.Episodes, seed: int) -> rg.Episodes:
    """The same play, with the returns dealt out at random."""
    returns = np.random.default_rng(seed).permutation(episodes.returns)
    return episodes.replaced(map(withheld, episodes, returns))


def measure(model: Any, episodes: Sequence[rg.Episode], milestones: list[list[int]]) -> Row:
    """Compare a milestone's credit (its step and the next) with that of the other steps."""
    at_milestones, elsewhere = [], []
    for episode, steps in zip(episodes, milestones, strict=True):
        credit = step_credit(model, episode)
        inner = [step for step in steps if 0 < step < len(episode) - 1]
        at_milestones += [credit[step : step + 2].sum() for step in inner]
        elsewhere.append(np.delete(credit, [0, -1, *inner, *(step + 1 for step in inner)]))
    other = np.abs(np.concatenate(elsewhere)).mean()
    return {
        "milestone_credit": np.mean(at_milestones),
        "other_credit": other,
        "ratio": np.mean(at_milestones) / other,
    }


def score(source: str, model: str, shuffled: bool, seed: int) -> Row:
    """Fit on 120 episodes, and measure on the other 40."""
    episodes, milestones = load(source, seed)
    train = episodes[:TRAINING_EPISODES]
    fitted = rg.HopfieldModel(seed=seed, **MODELS[model])
    fitted.fit(shuffled_returns(train, seed) if shuffled else train)
    held_out = measure(fitted, episodes[TRAINING_EPISODES:], milestones[TRAINING_EPISODES:])
    return {"success_rate": episodes.returns.mean(), **held_out}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parse_options(parser, arguments, "demonstrations")
    for source, seed in product(SOURCES, options.seeds):  # recorded once, before workers race to
        load(source, seed)
    arms = [("default", False), ("minerl preset", False), ("default", True)]
    cells = [
        {"source": source, "model": model, "shuffled": shuffled, "seed": seed}
        for source, (model, shuffled), seed in product(SOURCES, arms, options.seeds)
    ]
    rows = run_cells(score, cells, options.store, options.workers, options.scheduler)
    write_csv(options.output / "demonstrations.csv", rows)
    table = []
    for source, (model, shuffled) in product(SOURCES, arms):
        chosen = select(rows, source=source, model=model, shuffled=shuffled)
        figures = [
            mean_and_spread([row[name] for row in chosen], digits)
            for name, digits in (("milestone_credit", 4), ("other_credit", 5), ("ratio", 1))
        ]
        table.append([source, model + ", shuffled returns" * shuffled, *figures])
    header = ["Source", "Model", "Credit at a milestone", "Mean absolute elsewhere", "Ratio"]
    publish(options.output / "demonstrations.md", markdown_table(header, table))
    example = load(SOURCES[1], options.seeds[0])[0]
    _draw_example(example, synthetic_minerl.recording(options.seeds[0]), options.output)


def _draw_example(episodes: rg.Episodes, root: Path, output: Path) -> None:
    """The first successful held-out run, labelled from its plain twin."""
    model = rg.HopfieldModel().fit(episodes[:TRAINING_EPISODES])
    episode = next(e for e in episodes[TRAINING_EPISODES:] if e.total_reward)
    plain = load_plain_twin(
        root / synthetic_minerl.OBFUSCATED, episode.extras["name"], len(episode)
    )
    rg.plot_credit(model, episode, plain=plain, top=8).savefig(output / "demonstration.png", dpi=90)


if __name__ == "__main__":
    main()
