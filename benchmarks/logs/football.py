"""Does the credit for football plays agree with the data's own expected points added?

python -m benchmarks.logs.football plays.csv

The file has play-by-play rows of nflscrapR-data (Horowitz, Yurko and Ventura).
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import rudder_gym as rg
from benchmarks.credit.agreement import withheld
from benchmarks.runner import Row, parse_options
from benchmarks.summaries import markdown_table, publish

SHOWN = ["down", "ydstogo", "yardline_100", "half_seconds_remaining", "score_differential"]


def drives(path: Path) -> tuple[rg.Episodes, list[np.ndarray]]:
    """An episode for each drive, and the expected points that each of its plays added."""
    plays = pd.read_csv(path).dropna(subset=["play_type", "posteam", "down"])
    plays["episode"] = plays.groupby(["game_id", "drive"], sort=False).ngroup()
    scored = (plays.touchdown == 1) & (plays.td_team == plays.posteam)
    points = (7 * scored + 3 * (plays.field_goal_result == "made")).groupby(plays.episode)
    is_last = ~plays.episode.duplicated(keep="last")
    table = plays[["episode", *SHOWN, "shotgun"]].assign(
        action=plays.play_type, reward=points.transform("sum") * is_last
    )
    added = [drive.epa.to_numpy() for _, drive in plays.groupby("episode")]
    return rg.datasets.load(table), added


def correlation(model: rg.ReturnModel, episodes: rg.Episodes, added: Sequence[np.ndarray]) -> float:
    """Of out-of-fold credit with the points `added`, without each drive's first and last play."""
    paid = [episode.rewards for episode in model.relabel(episodes)]
    ours, theirs = (np.concatenate([each[1:-1] for each in side]) for side in (paid, added))
    is_known = np.isfinite(theirs)
    return float(np.corrcoef(ours[is_known], theirs[is_known])[0, 1]) if ours.any() else 0.0


def tables(rows: Sequence[Row]) -> list[str]:
    lines = [[row["model"], f"{row['correlation']:.2f}"] for row in rows]
    return [markdown_table(["Model", "Correlation with expected points added"], lines)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plays", type=Path)
    options = parse_options(parser, arguments, "football")
    episodes, added = drives(options.plays)
    shuffled = map(withheld, episodes, np.random.default_rng(0).permutation(episodes.returns))
    rows = [
        {"model": name, "correlation": correlation(model, played, added)}
        for name, model, played in (
            ("default", rg.AutoModel(), episodes),
            ("value", rg.ValueModel(), episodes),
            ("default, shuffled returns", rg.AutoModel(), episodes.replaced(shuffled)),
        )
    ]
    publish(options.output, "football", rows, tables)


if __name__ == "__main__":
    main()
