"""Which of a table's columns play which part."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rudder_gym.data.categories import folded
from rudder_gym.datasets.ends import FLAG_NAMES
from rudder_gym.datasets.tables.files import Table, matches

NEW_COLUMN = "redistributed_reward"
EXCLUDED, NOT_CHOSEN = "excluded", "not chosen"
"""Why a column is left out, if the user has decided that."""
_INDEX = r"|unnamed: \d+(?:\.\d+)?|__index_level_\d+__"
"""What pandas, R and Arrow call the column of a saved index."""
Names = str | Sequence[str]


@dataclass
class Roles:
    """The positions of the columns for each part.

    Attributes:
        flags: By their names, the columns that may mark the ends of episodes.
        following: For a column of the observation, the one that has its next value.
        is_chosen: Whether the user named the observation's columns, so that none is left out.
        left_out: The columns that play no part, and why.
    """

    episode: list[int]
    action: list[int]
    reward: int
    order: int | None
    observation: list[int]
    categorical: set[int]
    flags: dict[str, int]
    following: dict[int, int]
    is_chosen: bool
    left_out: dict[int, str]

    @classmethod
    def of(
        cls,
        table: Table,
        episode: Names | None,
        action: Names,
        reward: str,
        order: str | None,
        observation: Names | None,
        exclude: Names,
        categorical: Names,
    ) -> Roles:
        """From the options of `datasets.load`."""
        left_out = dict.fromkeys(_find(table, exclude), EXCLUDED)
        if episode is None:
            episode = ["episode"] if "episode" in map(folded, table.names) else []
        ids, paid = _find(table, episode), _one(table, reward)
        chosen = [column for column in _find(table, action) if column not in left_out]
        times = None if order is None else _one(table, order)
        named = {*ids, *chosen, paid, times}
        if len(named) < len(ids) + len(chosen) + 1 or not chosen or named & left_out.keys():
            raise ValueError(
                "the episode, action and reward need columns of their own, not excluded"
            )

        rest = [c for c in range(len(table.names)) if c not in named and c not in left_out]
        names = {column: folded(table.names[column]) for column in rest}
        for column, name in names.items():
            if name == NEW_COLUMN or re.fullmatch(_INDEX, name):
                left_out[column] = "an earlier result" if name == NEW_COLUMN else "an index"
        seen = [column for column in rest if column not in left_out]
        if observation is not None:
            seen = [c for c in _find(table, observation) if left_out.get(c) != EXCLUDED]
            if paid in seen:
                raise ValueError("the reward cannot be part of the observation")
            left_out = {column: why for column, why in left_out.items() if column not in seen}
        free = {name: c for c, name in names.items() if observation is None or c not in seen}
        flags = {name: column for name, column in free.items() if name in FLAG_NAMES}
        following = {
            column: free[name]
            for column in seen
            for name in _next_names(folded(table.names[column]))
            if name in free
        }
        seen = [column for column in seen if column not in following.values()]
        used = {*seen, *flags.values(), *following.values(), *left_out}
        left_out |= {column: NOT_CHOSEN for column in rest if column not in used}
        listed = set(_find(table, categorical))
        is_chosen = observation is not None
        return cls(ids, chosen, paid, times, seen, listed, flags, following, is_chosen, left_out)


def listed(names: Names) -> list[str]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def present(table: Table, names: Names) -> list[str]:
    """Those of `names` that `table` has."""
    return [name for name in listed(names) if matches(table.names, name)]


def _find(table: Table, names: Names) -> list[int]:
    return list(dict.fromkeys(column for name in listed(names) for column in table.find(name)))


def _one(table: Table, name: str) -> int:
    if len(found := table.find(name)) > 1:
        raise ValueError(f"{name!r} must be one column, but is {[table.names[c] for c in found]}")
    return found[0]


def _next_names(name: str) -> list[str]:
    stem, bracket, index = name.partition("[")
    return [f"next{mark}{name}" for mark in "_. "] + [f"{stem}_next{bracket}{index}"]
