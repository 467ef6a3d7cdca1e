"""From Crafter's pictures and 0/1 returns alone, does credit land on the milestones?

python -m benchmarks.pictures.crafter
"""

import argparse
from collections.abc import Sequence

import numpy as np

import rudder_gym as rg
from benchmarks.crafter_player import recording
from benchmarks.demonstrations.milestones import (
    CRAFTER_MILESTONES,
    TRAINING_EPISODES,
    shuffled_returns,
    windows,
)
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import markdown_table, publish, select
from rudder_gym.core.registry import make_model
from rudder_gym.datasets import load_crafter

_NO_CREDIT = 1e-9
ARMS = [(model, shuffled) for model in ("auto", "picture") for shuffled in (False, True)]


def measure(model: rg.ReturnModel, episodes: Sequence[rg.Episode]) -> Row:
    """The mean credit of two steps at each milestone, and its mean size in any other two."""
    found: dict[str, list[float]] = {name: [] for name in CRAFTER_MILESTONES}
    elsewhere = []
    for episode in episodes:
        reached = {n: step for n, step in episode.extras["achievements"].items() if n in found}
        credit, is_clear = windows(model, episode, reached.values())
        for name, step in reached.items():
            if 0 < step < len(credit):
                found[name].append(credit[step])
        elsewhere.append(np.abs(credit[is_clear]))
    at_milestones, other = np.concatenate(list(found.values())), np.concatenate(elsewhere).mean()
    means = {name: np.mean(credits) for name, credits in found.items()}
    if other < _NO_CREDIT:
        return {**means, "other": 0, "ratio": np.inf if at_milestones.mean() > _NO_CREDIT else 0}
    return {**means, "other": other, "ratio": at_milestones.mean() / other}


def score(model: str, shuffled: bool, seed: int) -> Row:
    """Fit on 120 episodes, and measure on the other 40. Say is ignored, to test the control."""
    episodes = load_crafter(recording(seed), success=CRAFTER_MILESTONES[-1], images=True)
    train = episodes[:TRAINING_EPISODES]
    fitted = make_model(model, seed=seed).fit(shuffled_returns(train, seed) if shuffled else train)
    choice = getattr(fitted, "choice", model)
    return {"choice": choice, **measure(fitted, episodes[TRAINING_EPISODES:])}


def tables(rows: Sequence[Row]) -> list[str]:
    table = []
    for model, shuffled in ARMS:
        chosen = select(rows, model=model, shuffled=shuffled)
        means = [np.mean([row[name] for row in chosen]) for name in (*CRAFTER_MILESTONES, "other")]
        ratio = ", ".join(f"{row['ratio']:.1f}" for row in chosen)
        table.append(
            [f"{model}, shuffled" if shuffled else model, ratio, *(f"{mean:.3f}" for mean in means)]
        )
    header = [
        "Model",
        "Ratio in each",
        *(name.replace("_", " ") for name in CRAFTER_MILESTONES),
        "other",
    ]
    return [markdown_table(header, table)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parse_options(parser, arguments, "crafter_pictures")
    for seed in options.seeds:  # recorded once, before workers race to
        recording(seed)
    cells = [{"model": m, "shuffled": s, "seed": seed} for m, s in ARMS for seed in options.seeds]
    rows = run_cells(score, cells, options.store, options.workers, options.scheduler)
    publish(options.output, "crafter_pictures", rows, tables)


if __name__ == "__main__":
    main()
