"""Reads a table as episodes, and says how it did."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.arguments import require_choice
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.data.schema import MISSING, Field, Schema, element_names, spaces_of
from rudder_gym.datasets.tables.cells import Cells
from rudder_gym.datasets.tables.fields import NO_ACTION, Entries, read_actions, read_observations
from rudder_gym.datasets.tables.files import Table, read_table
from rudder_gym.datasets.tables.nested import flattened
from rudder_gym.datasets.tables.rewards import read_rewards
from rudder_gym.datasets.tables.roles import Names, Roles, listed, present
from rudder_gym.datasets.tables.rows import Rows, find_rows
from rudder_gym.datasets.tables.suspects import gives_away, only_orders

_REWARD_PER = {
    "step": "each step's own",
    "episode": "one outcome an episode, paid on its last step",
    None: "each step's own, and the same in every row",
}


@dataclass(frozen=True)
class Log:
    """A table and its episodes.

    Attributes:
        table: As it was given.
        step_rows: The table's row for each step of each episode in turn.
        own_rewards: For each row of the table, its reward if it belongs to no episode, or NaN.
        roles: For people: by role, the columns that have it.
        notes: For people: what they may want to change.
    """

    table: Table
    episodes: Episodes
    step_rows: np.ndarray
    own_rewards: np.ndarray
    decimal: str
    roles: dict[str, list[str]]
    notes: list[str]

    def rewards_by_row(self, relabelled: Episodes) -> np.ndarray:
        """The rewards of `relabelled` for each row of the table, and NaN where there is no step."""
        rewards = self.own_rewards.copy()
        rewards[self.step_rows] = np.concatenate([episode.rewards for episode in relabelled])
        return rewards


def read_log(
    source: Any,
    *,
    episode: Names | None = None,
    action: Names | None = None,
    reward: str | None = None,
    order: str | None = None,
    observation: Names | None = None,
    exclude: Names = (),
    categorical: Names = (),
    reward_per: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    like: Schema | None = None,
) -> Log:
    """Read a table of steps. `datasets.load` describes the arguments."""
    known = like.options if like else {}
    episode, order = episode or known.get("episode"), order or known.get("order")
    action, reward = (
        action or known.get("action", "action"),
        reward or known.get("reward", "reward"),
    )
    reward_per = reward_per or known.get("reward_per")
    require_choice("reward_per", reward_per or "step", ("step", "episode"))
    given = read_table(source, [*listed(episode or ()), *listed(action), reward], encoding)
    exclude = [*listed(exclude), *present(given, known.get("exclude", ()))]
    table = flattened(given, exclude)
    if like and known:
        texts = [field.name for field in like.fields if field.labels]
        categorical = [*listed(categorical), *present(table, texts)]
        observation = present(table, known["observation"]) if observation is None else observation
    roles = Roles.of(table, episode, action, reward, order, observation, exclude, categorical)
    cells = Cells(table, decimal, [roles.reward, *roles.observation, *roles.action])
    _refuse_extra_cells(cells)

    notes: list[str] = []
    has_blanks = like and any(NO_ACTION in field.labels for field in like.fields)
    rows = find_rows(cells, roles, like.has_final_rows if like and has_blanks else None, notes)
    actions = read_actions(cells, roles, rows)
    rewards, reward_per = read_rewards(cells, roles, rows, reward_per)
    observations, unread = read_observations(cells, roles, rows, notes)
    leaks = _suspects(observations, rows, np.add.reduceat(rewards, rows.step_edges[:-1]), notes)

    options = {
        "episode": [table.names[column] for column in roles.episode],
        "observation": [table.names[column] for column in roles.observation],
        **{"action": listed(action), "reward": reward, "order": order, "exclude": exclude},
        "reward_per": reward_per,
    }
    schema = Schema((*observations, *actions), options, not rows.is_step.all(), leaks)
    episodes = _episodes(schema, observations | actions, rewards, unread, rows)
    own_rewards = np.full(len(table.cells), np.nan)
    if len(rows.ranked) < len(cells.rows):
        own_rewards[cells.rows] = cells.numbers(roles.reward)
    step_rows = cells.rows[rows.ranked[rows.is_step]]
    described = _described(cells, roles, schema)
    return Log(given, episodes, step_rows, own_rewards, cells.decimal, described, notes)


def _refuse_extra_cells(cells: Cells) -> None:
    for column in reversed(range(len(cells.table.names))):
        if cells.table.names[column]:
            return
        if not (is_blank := cells.are_blank(column)).all():
            cells.refuse(is_blank.argmin(), column, "the row has more cells than the header")


def _episodes(
    schema: Schema, entries: Entries, rewards: np.ndarray, unread: dict[str, np.ndarray], rows: Rows
) -> Episodes:
    tree = trees.from_paths({field.path: values for field, values in entries.items()})
    step_edges, episodes = rows.step_edges.tolist(), []
    for index, (name, truncated) in enumerate(
        zip(rows.names, rows.truncated.tolist(), strict=True)
    ):
        start, stop = step_edges[index : index + 2]
        steps, shown = slice(start, stop), slice(start + index, stop + index + 1)
        extras = {"name": name, "schema": schema, "left_out": trees.at(unread, shown)}
        parts = trees.at(tree["observation"], shown), trees.at(tree["action"], steps)
        episodes.append(Episode.unchecked(*parts, rewards[steps], truncated, extras))
    return Episodes(episodes[:1], *spaces_of(schema.fields)).replaced(episodes)


def _suspects(
    observations: Entries, rows: Rows, returns: np.ndarray, notes: list[str]
) -> tuple[str, ...]:
    """The columns that give the outcome away. They go to `notes`, as do those that only order."""
    leaks, edges = [], rows.shown_edges
    by_row = np.argsort(rows.observed(np.arange(rows.ranked.max() + 1)), kind="stable")
    for field, values in observations.items():
        columns = values.reshape(len(values), -1).T
        for name, column in zip(element_names(field.name, field.shape), columns, strict=True):
            if gives_away(column, edges, returns, bool(field.labels)):
                leaks.append(name.removesuffix(MISSING))
            elif len(returns) > 1 and not field.labels and only_orders(column[by_row]):
                notes.append(
                    f"column {name!r} only orders the rows; make it the order, or exclude it"
                )
    advice = (
        "gives the outcome away before the actions could; if it was filled in later, exclude it"
    )
    notes += [f"column {name!r} {advice}" for name in dict.fromkeys(leaks)]
    return tuple(dict.fromkeys(leaks))


def _described(cells: Cells, roles: Roles, schema: Schema) -> dict[str, list[str]]:
    names = cells.table.names
    kinds = {names[column]: kind for column, kind in cells.kinds.items()}
    flagged = {f.name.removesuffix(MISSING) for f in schema.fields if f.name.endswith(MISSING)}

    def typed(field: Field) -> str:
        kind = kinds.get(field.name, "number")
        if field.sizes and not field.shape:
            kind = f"{field.sizes[0]} {'categories' if field.labels else 'choices'}"
            kind = kind if field.sizes[0] > 1 else "one value"
        elif field.shape:
            kind = f"{np.prod(field.shape)} {'choices' if field.sizes else 'numbers'}"
        return f"{field.name} ({kind}{', some missing' * (field.name in flagged)})"

    shown = [field for field in schema.fields if not field.name.endswith(MISSING)]
    left_out = {
        c: why for c, why in roles.left_out.items() if names[c] or not cells.are_blank(c).all()
    }
    return {
        "episode": schema.options["episode"],
        "order": [] if roles.order is None else [names[roles.order]],
        "observation": [typed(field) for field in shown if field.path[0] == "observation"],
        "next observation": [names[column] for column in roles.following.values()],
        "action": [typed(field) for field in shown if field.path[0] == "action"],
        "reward": [f"{names[roles.reward]} ({_REWARD_PER[schema.options['reward_per']]})"],
        "end": [names[column] for column in roles.flags.values()],
        "left out": [f"{names[c] or f'column {c + 1}'} ({why})" for c, why in left_out.items()],
    }
