"""Which steps of an episode got the most credit, and what happened in them."""

from typing import Any, NamedTuple

import numpy as np

from rudder_gym import trees
from rudder_gym.arguments import whole_number
from rudder_gym.episodes import Episode
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.catalog import as_model

_MOST_NAMED = 3


class CreditedStep(NamedTuple):
    """A step's index, its credit in reward units, and what changed in the observation."""

    step: int
    credit: float
    changes: str


def step_credit(model: Any, episode: Episode) -> np.ndarray:
    """Each step's credit in reward units, shape (T,), with the first and the last set to 0.

    The first step carries the mean return, and the last whatever the model left unexplained.
    """
    credit = np.diff(as_model(model).predict(episode), prepend=0.0)
    credit[[0, -1]] = 0
    return credit


def top_steps(
    model: Any, episode: Episode, count: int = 5, plain: Episode | None = None
) -> list[CreditedStep]:
    """The `count` steps with the largest credit of either sign, largest first.

    A model sees what an action did only on the next step. So a step's changes are those that it
    arrived with, or if there are none, those that it caused. Of a picture, the event that earned
    most is named.

    Args:
        model: A model or a saved file.
        episode: The episode as the model reads it.
        count: The most steps to return. Steps without credit are left out.
        plain: The same play with readable observations, if the model's are obfuscated.
    """
    count = whole_number("count", count, 0)
    if plain is not None and len(plain) != len(episode):
        raise ValueError(f"the plain episode has {len(plain)} steps, but the other {len(episode)}")
    model = as_model(model)
    credit = step_credit(model, episode)
    ranked = np.argsort(-np.abs(credit), kind="stable")[: min(count, np.count_nonzero(credit))]
    seen = (plain or episode).observations

    def what_happened(step: int) -> str:
        event = "" if plain else _main_event(model, episode, step)
        return event or _changes(seen, step - 1) or _changes(seen, step) or "no change"

    return [CreditedStep(t, float(credit[t]), what_happened(t)) for t in ranked.tolist()]


def _main_event(model: ReturnModel, episode: Episode, step: int) -> str:
    regions = model.regions(episode, step)
    return max(regions, key=lambda region: abs(region.credit)).event if regions else ""


def _changes(observations: trees.Tree, step: int) -> str:
    """Name the numbers that `step` changed, those that seldom change first."""
    found: list[tuple[Any, str]] = []
    for path, values in trees.leaves(observations):
        if values.dtype.kind not in "biuf":  # text
            continue
        if values.ndim > 2:
            if not np.array_equal(values[step], values[step + 1]):
                found.append((len(values), f"{path[-1] if path else 'the picture'} changes"))
            continue
        columns = values.reshape(len(values), -1)
        for column in np.flatnonzero(columns[step] != columns[step + 1]):
            differences = np.diff(columns[:, column].astype(float))
            name = f"{path[-1] if path else 'observation'}" + f"[{column}]" * (values.ndim > 1)
            found.append((np.count_nonzero(differences), f"{name} {differences[step]:+.3g}"))
    names = [text for _, text in sorted(found, key=lambda item: item[0])]
    return ", ".join(names[:_MOST_NAMED] + ["..."] * (len(names) > _MOST_NAMED))
