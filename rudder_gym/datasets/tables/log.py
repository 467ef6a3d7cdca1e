"""From a table's rows to episodes, and from episodes to rows."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.arguments import require_choice
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.datasets.arrays import space_of
from rudder_gym.datasets.tables.cells import MAX_CATEGORIES, Cells
from rudder_gym.datasets.tables.files import Table, folded, read_table
from rudder_gym.envs.old_gym import Enum

NEW_COLUMN, TRUNCATED = "redistributed_reward", "truncated"
_QUANTITY = r"[-+]?[$€£¥] ?[-+]?[\d., ]+|[-+]?[\d., ]+[^\d., ]\D{0,7}"
"""A number with a currency sign or a unit, such as "$5" or "3 kg"."""
Names = str | Sequence[str]
Entries = dict[str, tuple[np.ndarray, spaces.Space]]


@dataclass(frozen=True)
class Log:
    """A table, its episodes, and the table's row of each of their steps, one after the other."""

    table: Table
    episodes: Episodes
    step_rows: np.ndarray
    decimal: str

    def with_rewards(self, relabelled: Episodes) -> Table:
        """The table with the rewards of `relabelled` as a new column, empty where no step is."""
        rewards = np.full(len(self.table.cells), np.nan)
        rewards[self.step_rows] = np.concatenate([episode.rewards for episode in relabelled])
        return self.table.with_column(NEW_COLUMN, rewards, self.decimal)


def read_log(
    source: Any,
    *,
    episode: str = "episode",
    action: Names = "action",
    reward: str = "reward",
    order: str | None = None,
    observation: Names | None = None,
    reward_per: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Log:
    """Read a table of steps. `datasets.load` describes the arguments."""
    require_choice("reward_per", reward_per or "step", ("step", "episode"))
    table = read_table(source, [episode, *_listed(action), reward], encoding)
    ids, paid = (_one(table, name) for name in (episode, reward))
    times = None if order is None else _one(table, order)
    chosen = [column for name in _listed(action) for column in table.find(name)]
    ends = [c for c, name in enumerate(table.names) if folded(name) == TRUNCATED]
    if observation is None:
        seen = [
            column
            for column, name in enumerate(table.names)
            if column not in (ids, paid, times, *chosen, *ends)
            and folded(name) not in ("", NEW_COLUMN)
        ]
    else:
        seen = [column for name in _listed(observation) for column in table.find(name)]
    if len({ids, paid, *chosen}) < 2 + len(chosen) or paid in seen:
        raise ValueError("the episode, action and reward need columns of their own")
    cells = Cells(table, decimal, [paid, *seen, *chosen])
    _refuse_extra_cells(cells)

    ranked, edges, names = _sorted_rows(cells, ids, times)
    actions, has_action = _actions(cells, chosen, ranked, edges)
    rewards = _rewards(cells, paid, ranked, edges, has_action, reward_per)
    entries = _observations(cells, seen, ranked, edges)
    is_cut = np.zeros(len(ranked), bool)
    for column in ends:
        is_cut = cells.text(column).str.lower().isin(["1", "1.0", "true", "yes"]).to_numpy()[ranked]

    columns = {
        (root, key)[: 2 if root == "observation" or len(each) > 1 else 1]: (
            key,
            getattr(space, "names", ()),
        )
        for root, each in (("observation", entries), ("action", actions))
        for key, (_, space) in each.items()
    }

    def one(name: str, start: int, stop: int) -> Episode:
        steps = slice(start, stop - 1 + has_action[stop - 1])
        shown = np.minimum(np.arange(start, steps.stop + 1), stop - 1)
        taken = {key: values[steps] for key, (values, _) in actions.items()}
        return Episode(
            {key: values[shown] for key, (values, _) in entries.items()},
            taken if len(taken) > 1 else taken.popitem()[1],
            rewards[steps],
            truncated=bool(is_cut[start:stop].any()),
            extras={"name": name, "columns": columns},
        )

    observed, taken = (
        spaces.Dict([(key, space) for key, (_, space) in each.items()])
        for each in (entries, actions)
    )
    played = (one(name, *span) for name, span in zip(names, pairwise(edges), strict=True))
    episodes = Episodes(played, observed, taken if len(taken) > 1 else next(iter(taken.values())))
    return Log(table, episodes, cells.rows[ranked[has_action]], cells.decimal)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _one(table: Table, name: str) -> int:
    if len(found := table.find(name)) > 1:
        raise ValueError(f"{name!r} must be one column, but is {[table.names[c] for c in found]}")
    return found[0]


def _refuse_extra_cells(cells: Cells) -> None:
    for column in reversed(range(len(cells.table.names))):
        if cells.table.names[column]:
            return
        if (is_filled := (cells.text(column) != "").to_numpy(bool)).any():
            cells.refuse(is_filled.argmax(), column, "the row has more cells than the header")


def _sorted_rows(
    cells: Cells, ids: int, times: int | None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The rows by episode and order, where each episode begins among those, and its name."""
    codes, names = pd.factorize(cells.text(ids))
    if "" in names:
        cells.refuse((codes == names.get_loc("")).argmax(), ids, "each row needs its episode")
    if (is_case_variant := names.str.casefold().duplicated()).any():
        cause = "another episode's name differs from that by letter case alone"
        cells.refuse((codes == is_case_variant.argmax()).argmax(), ids, cause)
    edges = np.append(0, np.cumsum(np.bincount(codes)))
    if times is None:
        return np.argsort(codes, kind="stable"), edges, names.tolist()
    orderings = cells.times(times)
    ranked, *others = (np.lexsort((ordering, codes)) for ordering in orderings)
    for other in others:
        if (other != ranked).any():
            cause = "the day or the month may come first; write dates as 2024-01-31"
            cells.refuse(ranked[(other != ranked).argmax()], times, cause)
    is_tied = (np.diff(orderings[0][ranked]) == 0) & (np.diff(codes[ranked]) == 0)
    if is_tied.any():
        cause = "so does another row of that episode, and their order is unknown"
        cells.refuse(ranked[is_tied.argmax() + 1], times, cause)
    return ranked, edges, names.tolist()


def _actions(
    cells: Cells, columns: list[int], ranked: np.ndarray, edges: np.ndarray
) -> tuple[Entries, np.ndarray]:
    """The actions, and which rows have one: all but those of final observations."""
    is_empty = np.array([(cells.text(column) == "").to_numpy(bool)[ranked] for column in columns])
    is_final = np.zeros(len(ranked), bool)
    is_final[edges[1:][np.diff(edges) > 1] - 1] = True
    has_action = ~(is_final & is_empty.all(axis=0))
    actions: Entries = {}
    for column, is_missing in zip(columns, is_empty, strict=True):
        numbers = cells.numbers(column)
        is_missing = has_action & (is_missing if numbers is None else np.isnan(numbers[ranked]))
        if is_missing.any():
            cause = "only an episode's last row, its final observation, may lack an action"
            cells.refuse(ranked[is_missing.argmax()], column, cause)
        if numbers is None:
            codes, names = cells.categories(column)
            entry: Any = codes[ranked] - (names[0] == ""), Enum([name for name in names if name])
        else:
            values = np.nan_to_num(numbers[ranked])
            is_index = (
                (values % 1 == 0).all() and values.min() >= 0 and values.max() < MAX_CATEGORIES
            )
            values = values.astype(int) if is_index else values
            entry = values, space_of(values)
        actions[cells.table.names[column]] = entry
    return actions, has_action


def _rewards(
    cells: Cells,
    column: int,
    ranked: np.ndarray,
    edges: np.ndarray,
    has_action: np.ndarray,
    reward_per: str | None,
) -> np.ndarray:
    """Each row's reward. An episode's one outcome goes to its last step, wherever it stands."""
    numbers = cells.numbers(column)
    if numbers is None:
        cells.refuse((cells.text(column) != "").to_numpy().argmax(), column, "it must be a number")
    values, starts = numbers[ranked], edges[:-1]
    low, high = (reduce.reduceat(values, starts) for reduce in (np.fmin, np.fmax))
    if np.isnan(low).any():
        cause = "its episode has no reward at all; fill in 0, or leave the episode out"
        cells.refuse(ranked[starts[np.isnan(low).argmax()]], column, cause)
    if reward_per == "episode" and (low < high).any():
        cause = "an outcome must be the same in all rows of its episode that have it"
        cells.refuse(ranked[starts[(low < high).argmax()]], column, cause)
    last_steps, counts = (
        edges[1:] - 2 + has_action[edges[1:] - 1],
        np.add.reduceat(~np.isnan(values), starts),
    )
    # The same reward in every row of the table is a step's, as in CartPole.
    is_outcome = (low == high).all() and (np.ptp(low) > 0 or counts.max() == 1)
    rewards = np.nan_to_num(values) * has_action
    if reward_per == "episode" or (is_outcome and reward_per is None):
        rewards[:], rewards[last_steps] = 0, low
    else:
        rewards[last_steps] += (np.nan_to_num(values) * ~has_action)[edges[1:] - 1]
    return rewards


def _observations(
    cells: Cells, columns: list[int], ranked: np.ndarray, edges: np.ndarray
) -> Entries:
    """Fill a missing number forward in its episode, or else with the median, and add a flag."""
    entries: Entries = {}
    first_rows = np.repeat(edges[:-1], np.diff(edges))
    for column in columns:
        name, numbers = cells.table.names[column], cells.numbers(column)
        if name in entries:
            raise ValueError(f"more than one column is called {name!r}")
        if numbers is None:
            codes, names = cells.categories(column)
            entries[name] = codes[ranked], Enum(names)
            if all(re.fullmatch(_QUANTITY, each) for each in names if each) and len(names) > 2:
                advice = "take the units out to have it read as numbers"
                warnings.warn(f"column {name!r} is read as categories; {advice}", stacklevel=2)
            continue
        values = numbers[ranked]
        if (is_missing := np.isnan(values)).all():
            warnings.warn(f"column {name!r} is empty, and is left out", stacklevel=2)
            continue
        latest = np.maximum.accumulate(np.where(is_missing, -1, np.arange(len(values))))
        values = np.where(latest >= first_rows, values[latest], np.nanmedian(values))
        entries[name] = values, space_of(values)
        if is_missing.any():
            entries[f"{name} is missing"] = is_missing.astype(float), space_of(values)
    if not entries:
        steps = (np.arange(len(ranked)) - first_rows).astype(float)
        entries["step"] = steps, space_of(steps)
    return entries


def as_table(episodes: Episodes) -> Table:
    """One row for each step, and one without an action for each final observation."""
    counts = np.array([len(episode) + 1 for episode in episodes])
    names = [str(episode.extras.get("name")) for episode in episodes]
    is_named = len(set(map(folded, names)) - {"none", ""}) == len(names)
    columns: list[tuple[str, Any]] = [
        ("episode", np.repeat(names if is_named else np.arange(len(names)), counts))
    ]
    is_step = np.ones(counts.sum(), bool)
    is_step[np.cumsum(counts) - 1] = False
    every, steps = np.arange(len(is_step)), np.flatnonzero(is_step)
    for root, rows in (("observation", every), ("action", steps)):
        for path, space in trees.leaves(getattr(episodes, f"{root}_space")):
            parts = [trees.stacked_leaf(getattr(e, f"{root}s"), path, root) for e in episodes]
            values, name = np.concatenate(parts), trees.path_name(root, path)
            values = np.array(space.names)[values] if isinstance(space, Enum) else values
            name = name.removeprefix("observation.")
            for index in np.ndindex(values.shape[1:]):
                column = pd.Series(values[(slice(None), *index)], rows)
                column = column.astype("Int64") if values.dtype.kind in "iub" else column
                columns.append((f"{name}{list(index)}" if index else name, column.reindex(every)))
    rewards = pd.Series(np.concatenate([episode.rewards for episode in episodes]), steps)
    columns.append(("reward", rewards.reindex(every)))
    columns.append((TRUNCATED, np.repeat([e.truncated for e in episodes], counts) & ~is_step))
    if len(dict(columns)) < len(columns):
        raise ValueError(
            f"an observation's entry has the name of another column: {list(dict(columns))}"
        )
    return Table(pd.DataFrame(dict(columns)), list(dict(columns)))
