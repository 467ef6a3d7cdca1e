"""Follows an agent's replay buffer, and tells each shaper's relabeller of every stored step."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

from rudder_gym.shaping.redistribution import Redistribution
from rudder_gym.wrappers.agent.hooks import call_after
from rudder_gym.wrappers.agent.lookup import find_agent
from rudder_gym.wrappers.agent.relabelling import Relabeller
from rudder_gym.wrappers.agent.replay_rows import ReplayRows

_OTHER_REWARDS = (
    "the replay buffer does not hold the rewards that the redistribution wrapper paid, so it "
    "cannot be relabelled. Move wrappers that change rewards or skip frames inside it "
    "(VecNormalize may stay outside), or pass"
)


class Replay:
    """The relabellers of one `buffer`, for `shapers` and the envs that each pays.

    Attributes:
        relabellers: By shaper. There are none once the buffer is seen to get other rewards.
        is_strict: Whether that raises, or only warns.
    """

    def __init__(self, buffer: Any, shapers: Iterable[tuple[Redistribution, range]]) -> None:
        self.is_strict, self._rows = False, ReplayRows(buffer)
        self.relabellers = {s: Relabeller(self._rows, s, envs) for s, envs in shapers}
        call_after(buffer, "add", self._note_stored)

    def follows(self, buffer: Any) -> bool:
        """Whether `buffer` is this one, with no change that went unseen."""
        return buffer is self._rows.buffer and not self._rows.unseen

    def _note_stored(self) -> None:
        is_one_row, is_by_agent = self._rows.unseen <= 1, find_agent() is not None
        self._rows.catch_up()
        checks = [each.note_stored(is_by_agent) for each in self.relabellers.values()]
        if checks and not (is_one_row and all(checks)):
            self.relabellers = {}
            if self.is_strict:
                raise ValueError(f"{_OTHER_REWARDS} relabel=None")
            warnings.warn(f"{_OTHER_REWARDS} attach=False", stacklevel=2)
