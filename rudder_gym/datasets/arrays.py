"""Steps as long arrays, in the layout of D4RL and d3rlpy, or of robomimic."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.trees import Tree
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.datasets.array_files import Contents, read_contents, write_contents
from rudder_gym.datasets.ends import FLAG_NAMES, Flags, differ, find_ends

_NEEDED = ("observations", "actions", "rewards")
_READ = (*_NEEDED, "next_observations", *FLAG_NAMES)
_ROBOMIMIC = {"obs": "observations", "next_obs": "next_observations"}
_MAX_CATEGORIES = 10_000
"""Integers from 0 are read as categories if they are all below this."""
_Arrays = dict[trees.Path, Any]


@dataclass(frozen=True, eq=False)
class _Source:
    """All that was given, the same in D4RL's layout, and where the former has its rewards."""

    contents: Contents
    steps: _Arrays
    reward_paths: list[trees.Path]
    episodes: int


def load_arrays(source: Mapping[str, Any] | Path) -> Episodes:
    """Cut arrays of N steps into episodes. An unfinished one at the end is left out."""
    is_file = isinstance(source, Path)
    contents = read_contents(source) if is_file else Contents(dict(trees.leaves(source)), {})  # type: ignore[arg-type]
    steps, reward_paths = _in_one_run(contents.arrays)
    arrays = _checked(steps)
    rewards = _as_vector(arrays["rewards"], "rewards").astype(np.float64)
    flags = {name: _as_vector(arrays[name], name) > 0 for name in FLAG_NAMES if name in arrays}
    seen = dict(trees.leaves(arrays["observations"]))
    shown = arrays.get("next_observations", arrays["observations"])
    following = {path: trees.leaf(shown, path, "next_observations") for path in seen}
    is_reset = None
    if "next_observations" in arrays:
        is_reset = np.any([differ(following[p][:-1], seen[p][1:]) for p in seen], axis=0)
    stops, truncated, notes = find_ends(Flags.of(flags, len(rewards)), is_reset)
    _require_finite(arrays, stops)
    for note in notes:
        warnings.warn(note, stacklevel=3)

    joined = {p: _with_finals(values, following[p], stops) for p, values in seen.items()}
    observations = trees.from_paths(joined)
    actions = trees.map_leaves(_indices, arrays["actions"])
    origin = _Source(contents, steps, reward_paths, len(stops))
    episodes = [
        Episode.unchecked(
            trees.at(observations, slice(start + index, stop + index + 1)),
            trees.at(actions, slice(start, stop)),
            rewards[start:stop],
            bool(truncated[index]),
            {"name": str(index), "arrays": (origin, start)},
        )
        for index, (start, stop) in enumerate(pairwise([0, *stops.tolist()]))
    ]
    observed, taken = (
        trees.as_space(trees.map_leaves(space_of, t)) for t in (observations, actions)
    )
    return Episodes(episodes[:1], observed, taken).replaced(episodes)


def space_of(values: np.ndarray) -> spaces.Space:
    """The space of stacked values. A single whole number from 0 is taken for a category."""
    is_integer = values.dtype.kind in "iu" and values.ndim == 1
    if is_integer and values.min() >= 0 and values.max() < _MAX_CATEGORIES:
        return spaces.Discrete(int(values.max()) + 1)
    if values.dtype in (np.uint8, bool):
        high = 1 if values.dtype == bool else 255
        return spaces.Box(0, high, values.shape[1:], values.dtype.type)
    return spaces.Box(-np.inf, np.inf, values.shape[1:], np.float64)


def _in_one_run(arrays: _Arrays) -> tuple[_Arrays, list[trees.Path]]:
    """`arrays` in D4RL's layout, and the paths of their rewards. robomimic has a group a demo."""
    demos: dict[int, _Arrays] = {}
    for path, values in arrays.items():
        if len(path) > 2 and (demo := re.fullmatch(r"data/demo_(\d+)", f"{path[0]}/{path[1]}")):
            key = _ROBOMIMIC.get(str(path[2]), path[2])
            demos.setdefault(int(demo[1]), {})[(key, *path[3:])] = values
    if not demos:
        return arrays, [("rewards",)]
    first, *others = demos.values()
    if any(demo.keys() != first.keys() for demo in others) or ("rewards",) not in first:
        raise ValueError("every demo needs rewards, and the same arrays as the others")
    ordered = [demos[number] for number in sorted(demos)]
    steps = {p: np.concatenate([demo[p] for demo in ordered]) for p in first if np.ndim(first[p])}
    stops = np.cumsum([len(demo["rewards",]) for demo in ordered])
    steps["episode_terminals",] = np.isin(np.arange(stops[-1]), stops - 1)
    return steps, [("data", f"demo_{number}", "rewards") for number in sorted(demos)]


def _checked(steps: _Arrays) -> dict[str, Tree]:
    """The arrays that make episodes, each with a row for every reward."""
    read = {path: np.asarray(values) for path, values in steps.items() if path[0] in _READ}
    arrays = trees.from_paths(read)
    if lacking := [name for name in _NEEDED if name not in arrays]:
        names = list(dict.fromkeys(path[0] for path in steps))
        raise ValueError(f"there is no array {lacking[0]!r}; there are {names}")
    if not (count := len(_as_vector(arrays["rewards"], "rewards"))):
        raise ValueError("the arrays have no steps")
    for path, values in read.items():
        if values.shape[:1] != (count,) or values.dtype.kind not in "biuf":
            raise ValueError(
                f"{'.'.join(map(str, path))} must have numbers for each of the {count:,} "
                f"rewards, but has shape {values.shape} and dtype {values.dtype}"
            )
    return arrays


def _require_finite(arrays: dict[str, Tree], stops: np.ndarray) -> None:
    for path, values in trees.leaves(arrays):
        if values.dtype.kind == "f":
            # A model refuses an infinite observation only if it reads that entry.
            is_bad = np.isnan(values) if "observations" in str(path[0]) else ~np.isfinite(values)
            if (is_bad := is_bad[: stops[-1]]).any():
                step = np.argwhere(is_bad)[0, 0]
                index = np.searchsorted(stops, step, "right")
                raise ValueError(
                    f"episode {index}, which begins at index {[0, *stops][index]}: "
                    f"{'.'.join(map(str, path))} at index {step} is not finite"
                )


def _with_finals(values: np.ndarray, following: np.ndarray, stops: np.ndarray) -> np.ndarray:
    kept = values[: stops[-1]].astype(np.result_type(values, following), copy=False)
    return np.insert(kept, stops, following[stops - 1], axis=0)


def _indices(actions: np.ndarray) -> np.ndarray:
    return actions[:, 0] if actions.dtype.kind in "iu" and actions.shape[1:] == (1,) else actions


def _as_vector(values: Any, name: str) -> np.ndarray:
    if not isinstance(values, np.ndarray) or not values.ndim or values.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have shape (N,) or (N, 1), got {np.shape(values)}")
    return values.ravel()


def trained_rewards(episode: Episode) -> np.ndarray:
    """The rewards to write for offline RL, which never trains on the last step of a time-out.

    What `relabel` paid on that step goes to the one before, so that the return is kept.
    """
    rewards = episode.rewards
    if episode.truncated and episode.extras.get("relabelled") and len(rewards) > 1:
        return np.concatenate([rewards[:-2], [rewards[-2:].sum(), 0]])
    return rewards


def as_arrays(episodes: Episodes) -> dict[str, Tree]:
    """The inverse of `load_arrays`."""

    def joined(root: str, steps: slice) -> Tree:
        space = getattr(episodes, f"{root}_space")
        leaves = {
            path: np.concatenate(
                [trees.stacked_leaf(getattr(e, f"{root}s"), path, root)[steps] for e in episodes]
            )
            for path, _ in trees.leaves(space)
        }
        return trees.from_leaves(space, leaves)

    lengths = [len(episode) for episode in episodes]
    is_last = np.isin(np.arange(sum(lengths)), np.cumsum(lengths) - 1)
    is_cut = np.repeat([episode.truncated for episode in episodes], lengths)
    return {
        "observations": joined("observation", slice(-1)),
        "next_observations": joined("observation", slice(1, None)),
        "actions": joined("action", slice(None)),
        "rewards": np.concatenate(list(map(trained_rewards, episodes))),
        "terminals": is_last & ~is_cut,
        "timeouts": is_last & is_cut,
    }


def save_arrays(episodes: Episodes, path: Path) -> None:
    """Write an .npz or HDF5 file. Of episodes that were read from arrays, only rewards change."""
    arrays = dict(trees.leaves(as_arrays(episodes)))
    if strange := [path for path, values in arrays.items() if values.dtype.kind not in "biuf"]:
        name = "/".join(map(str, strange[0]))
        raise ValueError(f"{name} is not of numbers, so it cannot be saved as an array")
    write_contents(_as_given(episodes, arrays) or Contents(arrays, {}), path)


def _as_given(episodes: Episodes, arrays: _Arrays) -> Contents | None:
    """The source of `episodes` with their rewards, unless they have none or differ from it."""
    sources, starts = zip(*(e.extras.get("arrays", (None, 0)) for e in episodes), strict=True)
    if (source := sources[0]) is None or any(other is not source for other in sources):
        return None
    rows = np.concatenate([s + np.arange(len(e)) for s, e in zip(starts, episodes, strict=True)])
    given = {tuple(map(str, path)): values for path, values in source.steps.items()}
    for path, values in arrays.items():
        if path[0] in ("observations", "actions"):
            was = given.get(tuple(map(str, path)))
            if was is None or not np.array_equal(np.asarray(was)[rows].ravel(), values.ravel()):
                return None

    old = np.asarray(source.steps["rewards",])
    rewards = old.astype(old.dtype if old.dtype.kind == "f" else np.float64)
    new = arrays["rewards",].astype(rewards.dtype).reshape(-1, *old.shape[1:])
    if len(episodes) != source.episodes or (np.diff(starts) <= 0).any():
        chosen = {p: _rows_of(values, rows, len(old)) for p, values in source.steps.items()}
        return Contents(chosen | {("rewards",): new}, {})
    rewards[rows] = new
    lengths = [len(source.contents.arrays[path]) for path in source.reward_paths]
    parts = zip(source.reward_paths, np.split(rewards, np.cumsum(lengths)[:-1]), strict=True)
    return source.contents._replace(arrays=source.contents.arrays | dict(parts))


def _rows_of(values: Any, rows: np.ndarray, count: int) -> Any:
    return np.asarray(values)[rows] if np.shape(values)[:1] == (count,) else values
