"""Matches the episodes of one table to the fields of another, by the names of their columns."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from functools import lru_cache

import gymnasium as gym
import numpy as np

from rudder_gym._util import trees
from rudder_gym.data.categories import UNKNOWN, folded
from rudder_gym.data.episodes import Episode, Episodes, all_equal
from rudder_gym.data.schema import (
    MISSING,
    Field,
    Schema,
    column_name,
    element_names,
    filled,
    schema_of,
    spaces_of,
)

_MAX_NAMED = 5
"""A warning names this many new categories."""
_Columns = dict[tuple[str, str], np.ndarray]
"""By root and name: floats with NaN where one is missing, or an array of strings."""


def matched(episodes: Sequence[Episode], target: Schema) -> list[Episode]:
    """`episodes` with the fields, categories and fill values of `target`.

    An episode that comes from no table stays as it is. A field that its table lacks is left out.
    New categories become `UNKNOWN`, with a warning.
    """
    new: dict[str, set[str]] = {}
    result = [_matched(episode, target, new) for episode in episodes]
    for name, values in new.items():
        listed = ", ".join(map(repr, sorted(values)[:_MAX_NAMED]))
        more = f" and {len(values) - _MAX_NAMED} more" * (len(values) > _MAX_NAMED)
        warnings.warn(
            f"column {name!r} has new categories, which get no credit: {listed}{more}", stacklevel=2
        )
    return result


def matched_episodes(episodes: Episodes, target: Schema) -> Episodes:
    """`matched`, with the spaces that result."""
    result = episodes.replaced(matched(episodes, target))
    if not schema_of(result[0]) and schema_of(episodes[0]):
        found = dict(trees.leaves(_tree(result[0])))
        fields = tuple(each for each in target.fields if each.path in found)
        result.observation_space, result.action_space = spaces_of(fields)
    return result


def in_spaces(
    episodes: Sequence[Episode], observation_space: gym.Space, action_space: gym.Space
) -> list[Episode]:
    """`episodes`, with those from a table in the structure and the types of an env's spaces."""
    if not any(map(schema_of, episodes)):
        return list(episodes)
    leaves = dict(trees.leaves({"observation": observation_space, "action": action_space}))
    result = matched(episodes, Schema.of_spaces(observation_space, action_space))
    for given, episode in zip(episodes, result, strict=True):
        if episode is not given:
            typed = {p: _cast(v, leaves[p].dtype) for p, v in trees.leaves(_tree(episode))}
            tree = trees.from_paths(typed)
            episode.observations, episode.actions = tree["observation"], tree["action"]
    return result


def _cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A value that is no whole number stays, so that the check of the space names it."""
    cast = values.astype(dtype)
    return cast if dtype.kind == "f" or (cast == values).all() else values


def _tree(episode: Episode) -> trees.Tree:
    return {"observation": episode.observations, "action": episode.actions}


def _matched(episode: Episode, target: Schema, new: dict[str, set[str]]) -> Episode:
    source = schema_of(episode)
    if source is None or source is target or source == target:
        return episode
    columns, leaves = _columns(episode, source), {}
    for field in target.fields:
        if (values := _values(field, columns, new)) is not None:
            leaves[field.path] = values
    tree = trees.from_paths(leaves)
    if lacking := [each for each in target.fields if each.path[0] not in tree]:
        there = [each.name for each in source.fields]
        raise ValueError(f"the table has no column for {lacking[0].name!r}; it has {there}")

    rewards = episode.rewards
    # A batch with one outcome cannot show that its reward is an episode's.
    was_unclear = source.options["reward_per"] is None and all_equal(rewards)
    if was_unclear and target.options.get("reward_per") == "episode":
        rewards = np.append(np.zeros(len(rewards) - 1), rewards[-1])
    actions = [v.reshape(len(v), -1) for _, v in trees.leaves(tree["action"])]
    extras = episode.extras | {"schema": None}
    if (is_new := (np.hstack(actions) == UNKNOWN).any(axis=1)).any():
        extras["is_new"] = is_new  # the steps whose action gets no credit
    return Episode.unchecked(
        tree["observation"], tree["action"], rewards, episode.truncated, extras
    )


def _columns(episode: Episode, schema: Schema) -> _Columns:
    unread = episode.extras.get("left_out", {})
    columns = {("observation", folded(name)): values for name, values in unread.items()}
    for field in schema.fields:
        root = str(field.path[0])
        values = trees.stacked_leaf(_tree(episode), field.path, "episode")
        values = _texts(field.labels)[values] if field.labels else values.astype(float)
        for name in {field.name, column_name(field.path)}:
            keys = [(root, folded(each)) for each in element_names(name, field.shape)]
            columns.update(zip(keys, values.reshape(len(values), -1).T, strict=True))
    for root, name in list(columns):
        if (flags := columns.get((root, name + MISSING))) is not None:
            columns[root, name] = np.where(flags > 0, np.nan, columns[root, name])
    return columns


def _values(field: Field, columns: _Columns, new: dict[str, set[str]]) -> np.ndarray | None:
    root, elements = str(field.path[0]), []
    for index, name in enumerate(element_names(column_name(field.path), field.shape)):
        flagged = folded(name).removesuffix(MISSING)
        if flagged != folded(name) and (root, flagged) in columns:
            values = np.isnan(_as_numbers(columns[root, flagged], flagged)).astype(float)
        elif (values := columns.get((root, folded(name)))) is None:  # type: ignore[assignment]
            return None
        if field.labels or field.sizes:
            given, values = values, _as_indices(values, field, index)
            if (values == UNKNOWN).any():
                new.setdefault(field.name, set()).update(map(_as_text, given[values == UNKNOWN]))
        else:
            values = _as_numbers(values, field.name)
            if np.isnan(values).any():
                values = filled(values, 0, field.fills[index] if field.fills else np.nan)
            if np.isnan(values).any():
                raise ValueError(f"column {name!r} begins with a missing number")
        elements.append(values)
    return np.stack(elements, axis=1).reshape(-1, *field.shape)


def _as_numbers(values: np.ndarray, name: str) -> np.ndarray:
    try:
        return values.astype(float)
    except ValueError as error:
        raise ValueError(f"column {name!r} must hold numbers: {error}") from None


def _as_indices(values: np.ndarray, field: Field, element: int) -> np.ndarray:
    if field.labels:
        indices = _indices(field.labels)
        keys = ["" if value != value else value for value in values.tolist()]
        return np.array([indices.get(key, UNKNOWN) for key in keys])
    values = _as_numbers(values, field.name)
    is_known = np.isin(values, np.arange(field.sizes[element]))
    return np.where(is_known, values, UNKNOWN).astype(int)


def _as_text(value: float | str) -> str:
    return value if isinstance(value, str) else "" if np.isnan(value) else f"{value:g}"


@lru_cache(256)
def _texts(labels: tuple[str, ...]) -> np.ndarray:
    return np.array(labels, object)


@lru_cache(256)
def _indices(labels: tuple[str, ...]) -> dict[float | str, int]:
    """Labels' indices, also by their numbers: a batch with only "5 mg" and "10 mg" has numbers."""
    found: dict[float | str, int] = {}
    for index, label in enumerate(map(folded, labels)):
        found[label] = index
        digits = {"false": "0", "true": "1"}.get(label, label)
        number = re.fullmatch(r"([^-\d]?)(-?\d+(?:\.\d+)?)(\D*)", digits)
        if number and (float(number[2]) not in found or number[2] == digits):
            found[float(number[2])] = index
    return found
