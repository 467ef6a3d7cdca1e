"""Ablation study of the default model's choices, the refit schedule and the guide.

python -m benchmarks.credit.rules
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.credit import cases
from benchmarks.credit.ablation import WHOLE, table
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import publish, select
from rudder_gym.core.model import fitted_copy

_SEEDS = (100, 101)  # this benchmark decides what is kept, so it stays off the reported seeds
FITS = "Fits"


class Study(NamedTuple):
    """Rules, each switched off by replacing one name in `rudder_gym`, and measures by column."""

    rules: dict[str, tuple[str, Any]]
    columns: dict[str, Sequence[Callable[[int], float]]]


def _never(*_: Any) -> bool:
    return False


def _each(measure: Callable[..., float], *arguments: Any) -> list[Callable[[int], float]]:
    return [partial(measure, each) for each in arguments]


_WEIGHTING = {
    "blends": ("auto.weighting._BLEND_PARTS", 1),
    "ties": ("auto.weighting._margin", lambda _: 1e-9),
    "a small error convinces": ("auto.weighting._Race.is_right", _never),
    "one jump loses a tie": ("auto.weighting._ONE_JUMP_ERROR", 0.05),
    "hindsight is refused": ("auto.weighting.is_hindsight", _never),
    "a step reward wins": ("auto.weighting.is_step_reward", _never),
    "a closer step reward beats foresight": ("auto.weighting._Race._is_outdone", _never),
    "useless candidates drop out": ("auto.weighting._Race._is_useless", _never),
    "few episodes prove nothing": ("auto.weighting._can_reject", lambda _: True),
    "foresight": ("auto.foresight.ForesightFitter.__call__", lambda *_, **__: None),
    "no foresight that drowns right credit": ("auto.foresight.Foresight.drowns", _never),
    "none where length decides the return": ("auto.foresight._length_decides", _never),
}
_TIMING = {
    "lags": ("formula.step_rewards.RewardRegression.with_lags", _never),
    "segment sums": ("auto.timing._are_sums", _never),
    "a fixed period suggests sums": ("auto.timing._is_periodic", _never),
    "rewards that build up": ("auto.timing._build_up", _never),
    "a late reward exceeds the noise": ("auto.timing._exceeds_noise", _never),
    "noise may hide a late reward": ("auto.timing._NOISY_ERROR", np.inf),
}
_SCHEDULE = {
    "an exact model rests": ("shaping.schedule.Schedule.rest_while_exact", _never),
    "a remainder ends that rest": ("shaping.schedule._EXACT_REMAINDER", np.inf),
    "a model with say rests": ("shaping.schedule._WORSE_RATIO", 0),
    "a rising error ends that rest": ("shaping.schedule._WORSE_RATIO", np.inf),
    "a model without say waits": ("shaping.say.Verdict.is_weak", False),
    "cheap parts are refreshed": ("shaping.schedule._REFRESH_STEPS", np.inf),
    "right credit keeps its say": ("shaping.say.SMALL_ERROR", 0),
}
_GUIDE = {
    "say follows the chance of pay": ("shaping.guide.Guide._count", _never),
    "it retires when matched": ("shaping.guide._MATCHED_LEVEL", np.inf),
    "it retires without progress": ("shaping.guide._PATIENCE", np.inf),
}
STUDIES = {
    "Choice": Study(
        _WEIGHTING | _TIMING,
        {
            "Withheld": _each(cases.withheld, "Taxi", "LunarLander", "RepeatPrevious", "smooth"),
            "Late by nature": _each(cases.variance_removed, "Dispatching", "RNA", "LogP", "Dose"),
            "Key-chest": _each(cases.key_chest, 8, 64),
            "Mixed": _each(cases.mixed, *cases.MIXED),
            "Unmoved": _each(cases.unmoved, *cases.ON_TIME),
        },
    ),
    "Schedule": Study(
        _SCHEDULE,
        {
            "Steady": _each(cases.after_a_change, (0, 1), (0.5, 1), (1e3, 1)),
            "Changed": _each(cases.after_a_change, (0, -1), (0.5, -1)),
        },
    ),
    "Guide": Study(_GUIDE, {name: _each(cases.guided, name) * 3 for name in cases.PRIZES}),
}


@contextmanager
def _shared_fits(fits: dict[Any, Any], count: Counter[str]) -> Iterator[None]:
    """Count the candidates' fits, and repeat none that an earlier rule has needed."""

    def fit(model: Any, episodes: Any) -> Any:
        count[FITS] += 1
        actions = tuple(episode.actions.tobytes() for episode in episodes)
        key = type(model), episodes.returns.tobytes(), actions
        if key not in fits:
            fits[key] = fitted_copy(model, episodes)
        return fits[key]

    with (
        patch("rudder_gym.core.validation.fitted_copy", fit),
        patch("rudder_gym.auto.model.fitted_copy", fit),
    ):
        yield


def scores(study: str, column: str, measure: int, seed: int) -> Row:
    """One measure, and the number of fits, without each rule of the `study`."""
    (rules, columns), fits, found = STUDIES[study], dict[Any, Any](), {}
    for rule in (WHOLE, *rules):
        (name, replacement), count = rules.get(rule, ("", None)), Counter[str]()
        switch = patch(f"rudder_gym.{name}", replacement) if name else nullcontext()
        with switch, _shared_fits(fits, count):
            found[rule] = columns[column][measure](seed + 10 * measure), count[FITS]
    return {"found": found}


def tables(rows: Sequence[Row]) -> list[str]:
    costs = [row | {"column": FITS, "score": row["fits"]} for row in rows]
    return [table(select([*rows, *costs], study=study)) for study in STUDIES]


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), arguments, "rules")
    cells = [
        {"study": study, "column": column, "measure": measure, "seed": seed}
        for seed in _SEEDS
        for study, (_, columns) in STUDIES.items()
        for column, measures in columns.items()
        for measure in range(len(measures))
    ]
    runs = run_cells(scores, cells, options.store, options.workers, options.scheduler)
    if len(runs) < len(cells):
        raise SystemExit(1)
    rows = [
        cell | {"without": rule, "score": score, "fits": fits}
        for cell, run in zip(cells, runs, strict=True)
        for rule, (score, fits) in run["found"].items()
    ]
    publish(options.output, "rules", rows, tables)


if __name__ == "__main__":
    main()
