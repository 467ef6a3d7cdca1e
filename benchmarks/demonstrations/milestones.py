"""Does credit land on the milestones, when a model sees only whether each run succeeded?

python -m benchmarks.demonstrations
"""

import argparse
from collections.abc import Iterable, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

import rudder_gym as rg
from benchmarks import synthetic_minerl
from benchmarks.credit.agreement import withheld
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import grouped, markdown_table, mean_and_spread, publish
from rudder_gym._util import trees
from rudder_gym.datasets import load_crafter, load_minerl
from rudder_gym.datasets.minerl import load_plain_twin
from rudder_gym.evaluation.credit import step_credit

TRAINING_EPISODES = 120
EXAMPLES, DRAWS = 10, 2
"""A model sees this many successes and as many failures. A recording gives two such sets."""
CRAFTER_MILESTONES = (
    "collect_wood",
    "place_table",
    "make_wood_pickaxe",
    "collect_stone",
    "make_stone_pickaxe",
)
SOURCES = ("crafter", "synthetic-minerl")
FROM_SUCCESSES = "10 successes"
MODELS: dict[str, dict[str, Any]] = {"milestone": {}, "minerl preset": {"preset": "minerl"}}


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


def unrelated_returns(episodes: rg.Episodes, milestones: list[list[int]], seed: int) -> rg.Episodes:
    """The same play, where of each two runs that got equally far, one succeeds at random.

    Freely shuffled returns go with progress by chance.
    """
    rng = np.random.default_rng(seed)
    ranked = np.lexsort((list(map(len, episodes)), list(map(len, milestones))))
    returns = np.zeros(len(episodes))
    for pair in ranked.reshape(-1, 2):
        returns[rng.choice(pair)] = 1
    return episodes.replaced(map(withheld, episodes, returns))


def shuffled_features(episodes: rg.Episodes, seed: int) -> rg.Episodes:
    """Runs that each have their features in another order, so that they share events by chance."""
    rng = np.random.default_rng(seed)

    def shuffled(episode: rg.Episode) -> rg.Episode:
        columns = iter(rng.permutation(_as_matrix(episode).T))
        seen = trees.map_leaves(
            lambda v: np.transpose(list(islice(columns, v[0].size))).reshape(v.shape),
            episode.observations,
        )
        return rg.Episode(seen, episode.actions, episode.rewards)

    return episodes.replaced(map(shuffled, episodes))


def _as_matrix(episode: rg.Episode) -> np.ndarray:
    return np.column_stack([values for _, values in trees.leaves(episode.observations)])


def windows(model: Any, episode: rg.Episode, steps: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
    """The credit of each step with the next, (T-1,), and which pairs are clear of `steps`."""
    credit = step_credit(model, episode)
    is_clear = np.ones(len(credit) - 1, bool)
    for step in steps:
        if 0 < step < len(is_clear):
            is_clear[step - 1 : step + 2] = False
    return credit[:-1] + credit[1:], is_clear


def measure(model: Any, episodes: Sequence[rg.Episode], milestones: list[list[int]]) -> Row:
    """The share of a success that is paid at its milestones, and the credit of pairs of steps.

    None is a ratio of credits, which would show a model that has learned nothing as large as any.
    """
    shares, at_milestones, at_changes = [], [], []
    for episode, steps in zip(episodes, milestones, strict=True):
        pairs, is_clear = windows(model, episode, steps)
        inner = [step for step in steps if 0 < step < len(pairs)]
        is_change = np.diff(_as_matrix(episode)[:-1], axis=0).any(axis=1)
        at_milestones.append(pairs[inner])
        at_changes.append(pairs[is_clear & is_change])
        if episode.total_reward:
            paid = step_credit(model, episode)[list({*inner, *(step + 1 for step in inner)})]
            shares.append(paid.sum() / episode.total_reward)
    return {
        "share": np.mean(shares),
        "milestone_credit": np.concatenate(at_milestones).mean(),
        "change_credit": np.abs(np.concatenate(at_changes)).mean(),
    }


def score(source: str, model: str, is_control: bool, seed: int, draw: int = 0) -> Row:
    """Fit on one `draw` from the first 120 episodes, and measure on the other 40."""
    episodes, milestones = load(source, seed)
    successes, failures = (
        np.flatnonzero(episodes.returns[:TRAINING_EPISODES] == outcome)[draw::DRAWS][:EXAMPLES]
        for outcome in (1, 0)
    )
    chosen = successes if model == FROM_SUCCESSES else np.append(successes, failures)
    train = episodes.replaced(episodes[index] for index in chosen)
    fitted: rg.ReturnModel
    if model == FROM_SUCCESSES:
        fitted, control = rg.AutoModel(), shuffled_features(train, seed)
    else:
        fitted = rg.HopfieldModel(seed=seed, **MODELS[model])
        control = unrelated_returns(train, [milestones[i] for i in chosen], DRAWS * seed + draw)
    fitted.fit(control if is_control else train)
    held_out = measure(fitted, episodes[TRAINING_EPISODES:], milestones[TRAINING_EPISODES:])
    return {"episodes": len(train), **held_out}


def tables(rows: Sequence[Row]) -> list[str]:
    lines = []
    for (source, model, is_control), runs in grouped(rows, "source", "model", "is_control").items():
        figures = (
            mean_and_spread([run[name] for run in runs], digits)
            for name, digits in (("share", 2), ("milestone_credit", 3), ("change_credit", 3))
        )
        lines.append([source, "its control" if is_control else model, *figures])
    header = ["Source", "Model", "Share at milestones", "Credit at one", "Size at other changes"]
    return [markdown_table(header, lines)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parse_options(parser, arguments, "demonstrations")
    for source, seed in product(SOURCES, options.seeds):  # recorded once, before workers race to
        load(source, seed)
    arms = [
        {"source": source, "model": model, "is_control": is_control}
        for source, model, is_control in product(SOURCES, [FROM_SUCCESSES, *MODELS], (False, True))
    ]
    draws = list(product(options.seeds, range(DRAWS)))
    cells = [{**arm, "seed": seed, "draw": draw} for arm in arms for seed, draw in draws]
    rows = run_cells(score, cells, options.store, options.workers, options.scheduler)
    publish(options.output, "demonstrations", rows, tables)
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
