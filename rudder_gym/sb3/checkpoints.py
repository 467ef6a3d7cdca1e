"""Keeps learners in an agent's own file, so that whatever saves the agent saves them too."""

import io
import warnings
from itertools import cycle
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from rudder_gym.models.storage import to_bytes
from rudder_gym.shaping.redistribution import Redistribution

_ATTRIBUTE = "rudder_gym_learners"


def keep_with(agent: BaseAlgorithm, shapers: list[Redistribution]) -> None:
    """Resume fresh `shapers` from what `agent` was saved with, and from now on save them too."""
    saved = getattr(agent, _ATTRIBUTE, None)
    for shaper, file in zip(shapers, cycle(saved if isinstance(saved, list) else [])):
        if shaper.learn and shaper.learner.is_fresh:
            try:
                shaper.learner.load(io.BytesIO(file))
            except (TypeError, ValueError) as error:
                warnings.warn(
                    f"the learner that was saved with the agent is not resumed: {error}",
                    stacklevel=2,
                )
    setattr(agent, _ATTRIBUTE, _Learners(shapers))


class _Learners:
    """SB3 pickles an agent's attributes. This one becomes a list of learner files, as bytes."""

    __slots__ = ("_shapers",)

    def __init__(self, shapers: list[Redistribution]) -> None:
        self._shapers = shapers

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            files = [to_bytes("learner", shaper.learner.to_state()) for shaper in self._shapers]
        except TypeError as error:
            warnings.warn(f"the agent is saved without its learner: {error}", stacklevel=2)
            files = []
        return list, (files,)
