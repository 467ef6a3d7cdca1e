"""Puts into words what a step did, and what was true when it did."""

from collections.abc import Iterator, Sequence

import numpy as np

from rudder_gym._util import trees
from rudder_gym.core.model import ReturnModel
from rudder_gym.data.episodes import Episode
from rudder_gym.data.schema import MISSING, schema_of

_MAX_NAMED = 3
"""A list shows this many items, and then "..."."""
_MAX_EVENT_RATE = 0.25
"""A change is an event if the feature changes on at most this share of steps."""
_MIN_EFFECT = 0.25
"""Name a feature if its minimum or maximum would change a step's credit by over this share."""
_MAX_PERTURBED = 250_000
"""Skip that test beyond this many features times steps. Each feature costs two predictions."""


def action_of(episode: Episode, step: int) -> str:
    """The action at `step`. Of one with several entries, those that are not 0 are named."""
    entries, texts = list(trees.leaves(episode.actions)), []
    for path, values in entries:
        name, labels = named(episode, "action", path)
        if labels or len(entries) == 1 or values.dtype.kind not in "biuf" or values[step].any():
            numbers = [_as_text(value, labels) for value in np.ravel(values[step])]
            texts.append(f"{name}={numbers[0] if len(numbers) == 1 else f'({_listed(numbers)})'}")
    return _listed(texts) or "no action"


def changes(episode: Episode, step: int, only_events: bool = False) -> str:
    """Name the features that `step` changed, those that seldom change first."""
    found = [
        (len(values), f"{path[-1] if path else 'the picture'} changes")
        for path, values in trees.leaves(episode.observations)
        if values.ndim > 2 and not np.array_equal(values[step], values[step + 1])
    ]
    for _, _, name, labels, column in scalar_columns(episode):
        count = int(np.count_nonzero(column[1:] != column[:-1]))
        if column[step] != column[step + 1] and not (
            only_events and count > _MAX_EVENT_RATE * len(episode)
        ):
            change = float(column[step + 1]) - float(column[step])
            how = f"becomes {_as_text(column[step + 1], labels)}" if labels else f"{change:+.3g}"
            found.append((count, f"{name} {how}"))
    return _listed([text for _, text in sorted(found, key=lambda item: item[0])])


def circumstances(model: ReturnModel, episode: Episode, steps: np.ndarray) -> list[str]:
    """For each of `steps`, name the fast-changing features to which its credit is sensitive."""
    varying = [
        c for c in scalar_columns(episode) if np.mean(c[-1][1:] != c[-1][:-1]) > _MAX_EVENT_RATE
    ]
    if len(varying) * len(episode) > _MAX_PERTURBED or not len(steps):
        return [""] * len(steps)

    def credit_with(path: trees.Path, index: int, value: float) -> np.ndarray:
        changed = episode.with_rewards(episode.rewards)
        changed.observations = trees.map_leaves(np.copy, episode.observations)
        leaf = trees.stacked_leaf(changed.observations, path, "observation")
        (leaf if leaf.ndim == 2 else leaf[:, None])[steps, index] = value
        return np.diff(model.predict(changed), prepend=0.0)[steps]

    credit = np.diff(model.predict(episode), prepend=0.0)[steps]
    found: list[list[tuple[float, str]]] = [[] for _ in steps]
    for path, index, name, labels, column in varying:
        if_low, if_high = (
            np.abs(credit_with(path, index, value) - credit) for value in (min(column), max(column))
        )
        is_continuous = column.dtype.kind == "f" and len(np.unique(column)) > 2
        for row in np.flatnonzero(np.maximum(if_low, if_high) > _MIN_EFFECT * np.abs(credit)):
            value = _as_text(column[steps[row]], labels)
            level = _level(model, path, index, column[steps[row]]) if is_continuous else ""
            text = f"{name} is {level} ({value})" if level else f"{name} is {value}"
            if name.endswith(MISSING):
                text = name if column[steps[row]] else f"{name.removesuffix(MISSING)} is known"
            found[row].append((max(if_low[row], if_high[row]), text))
    return [_listed([text for _, text in sorted(each, reverse=True)]) for each in found]


def _level(model: ReturnModel, path: trees.Path, index: int, value: float) -> str:
    """ "high" or "low" beside the median of the model's table. One episode is no yardstick."""
    for field in getattr(getattr(model, "schema", None), "fields", ()):
        if field.path == ("observation", *path) and field.fills and value != field.fills[index]:
            return "high" if value > field.fills[index] else "low"
    return ""


def scalar_columns(
    episode: Episode,
) -> Iterator[tuple[trees.Path, int, str, Sequence[str], np.ndarray]]:
    """Each scalar feature outside pictures: its entry, index, name, categories and T+1 values."""
    for path, values in trees.leaves(episode.observations):
        if values.dtype.kind in "biuf" and values.ndim <= 2:
            name, labels = named(episode, "observation", path)
            for index, column in enumerate(values.reshape(len(values), -1).T):
                yield path, index, f"{name}[{index}]" if values.ndim > 1 else name, labels, column


def named(episode: Episode, root: str, path: trees.Path) -> tuple[str, Sequence[str]]:
    """An entry's name, and those of its categories if a table gave any."""
    default = str(path[-1]) if path and isinstance(path[-1], str) else trees.path_name(root, path)
    fields = getattr(schema_of(episode), "fields", ())
    return next(((f.name, f.labels) for f in fields if f.path == (root, *path)), (default, ()))


def _as_text(value: np.generic, labels: Sequence[str]) -> str:
    if labels:
        return labels[int(value)] or "empty"
    return (
        f"{value:.{3 if abs(value) < 1000 else 6}g}"
        if isinstance(value, np.floating)
        else str(value)
    )


def _listed(texts: list[str]) -> str:
    return ", ".join(texts[:_MAX_NAMED] + ["..."] * (len(texts) > _MAX_NAMED))
