"""Which steps of an episode got the most credit, and what happened in them."""

from typing import Any, NamedTuple

import numpy as np

from rudder_gym._util.arguments import whole_number
from rudder_gym.core.capabilities import regions_of
from rudder_gym.core.model import ReturnModel
from rudder_gym.core.rewards import settle
from rudder_gym.data.episodes import Episode
from rudder_gym.evaluation.reasons import action_of, changes, circumstances
from rudder_gym.saved.loading import as_model


class CreditedStep(NamedTuple):
    """A step's index, its credit in reward units, and in words its action and what changed."""

    step: int
    credit: float
    changes: str


def step_credit(model: Any, episode: Episode) -> np.ndarray:
    """Each step's credit in reward units, shape (T,), with the first and the last set to 0.

    The first step carries the mean return, and the last whatever the model left unexplained.
    """
    model = as_model(model)
    credit = settle(model.predict(episode), episode.rewards, model.say, preserve_return=False)
    credit[[0, -1]] = 0
    return credit


def top_steps(
    model: Any, episode: Episode, count: int = 5, plain: Episode | None = None
) -> list[CreditedStep]:
    """The `count` steps with the largest credit of either sign, largest first.

    Each names its action, and the fast-changing features whose values decided the credit, as in
    "drug=a while marker is high (1.77)". Most models see what an action did only on the next step.
    So without such features, the changes that a step arrived with are named with their action, or
    if there are none, those that it caused. Of a picture, the event that earned most is named.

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
    shown = plain or episode
    reasons = [""] * len(ranked) if plain else circumstances(model, episode, ranked)

    def what_happened(step: int, reason: str) -> str:
        event = "" if plain else _main_event(model, episode, step)
        if not (event or reason) and (arrived_with := changes(shown, step - 1)):
            return f"{action_of(shown, step - 1)}: {arrived_with}"
        text = action_of(shown, step) + (f" while {reason}" if reason else "")
        if event := event or changes(shown, step, only_events=bool(reason)):
            return f"{text}: {event}"
        arrived_with = changes(shown, step - 1, only_events=True)
        return f"{text}, after {arrived_with}" if arrived_with else text

    return [
        CreditedStep(step, float(credit[step]), what_happened(step, reason))
        for step, reason in zip(ranked.tolist(), reasons, strict=True)
    ]


def _main_event(model: ReturnModel, episode: Episode, step: int) -> str:
    regions = regions_of(model, episode, step)
    return max(regions, key=lambda region: abs(region.credit)).event if regions else ""
