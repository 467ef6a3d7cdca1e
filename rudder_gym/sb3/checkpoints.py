"""Keeps learners in an agent's own file, so that whatever saves the agent saves them too."""

import io
import warnings
from itertools import cycle
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from rudder_gym.models.storage import to_bytes
from rudder_gym.shaping.redistribution import Redistribution

_ATTRIBUTE = "rudder_gym_learners"


def keep_with(agent: BaseAlgorithm, rules: list[Redistribution]) -> None:
    """Resume fresh `rules` from what `agent` was saved with, and save them with it from now on."""
    saved = getattr(agent, _ATTRIBUTE, None)
    for rule, file in zip(rules, cycle(saved if isinstance(saved, list) else [])):
        if rule.learn and rule.learner.is_fresh:
            try:
                rule.learner.load(io.BytesIO(file))
            except (TypeError, ValueError) as error:
                warnings.warn(
                    f"the learner that was saved with the agent is not resumed: {error}",
                    stacklevel=2,
                )
    setattr(agent, _ATTRIBUTE, _Learners(rules))


class _Learners:
    """SB3 pickles an agent's attributes. This one becomes a list of learner files, as bytes."""

    __slots__ = ("_rules",)

    def __init__(self, rules: list[Redistribution]) -> None:
        self._rules = rules

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            files = [to_bytes("learner", rule.learner.to_state()) for rule in self._rules]
        except TypeError as error:
            warnings.warn(f"the agent is saved without its learner: {error}", stacklevel=2)
            files = []
        return list, (files,)
