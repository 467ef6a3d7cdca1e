"""Episodes written by Crafter's recorder."""

from pathlib import Path

import numpy as np
from gymnasium import spaces

from rudder_gym._util.archive import read_arrays
from rudder_gym._util.files import FilePath
from rudder_gym.data import pictures
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.data.frames import Frames
from rudder_gym.datasets import recordings

_ACTIONS = 17
_MAX_COUNT = 9
"""Crafter caps every item and vital at this, and the vitals start there."""
_VITALS = ("health", "food", "drink", "energy")


def load_crafter(
    folder: FilePath,
    *,
    success: str | None = None,
    images: bool = False,
    skip_damaged: bool = False,
    max_bytes: int = recordings.MAX_RECORDING_BYTES,
) -> Episodes:
    """Read every .npz file in `folder`, in order of name.

    Each episode's `extras` hold its "name", Crafter's own "env_rewards" (T,), and "achievements":
    the step at which each was first reached.

    Args:
        folder: Where `crafter.Recorder` wrote.
        success: An achievement, such as "make_stone_pickaxe". The return is then 1 if it was
            reached and otherwise 0. By default the rewards are Crafter's own.
        images: Observe the pictures, and not `{"inventory": {item: count}}`. The live env shows
            only pictures, so only such a model can be put on it. An episode's `observations` are
            pooled to 8 by 8, and its `frames` are whole.
        skip_damaged: Warn about a damaged file and go on, instead of raising a ValueError.
        max_bytes: A file that unpacks to more is refused unread.
    """
    folder = recordings.existing_folder(folder)
    paths = sorted(path for path in folder.glob("*.npz") if not recordings.is_hidden(path))
    if not paths:
        raise ValueError(f"no episodes: {folder} holds no .npz files")
    wanted = ("action", "reward", "discount", "achievement_", "image" if images else "ainventory_")

    def read(path: Path) -> recordings.Recording:
        arrays = read_arrays(path, max_bytes, wanted)
        rewards, achievements = arrays["reward"][1:], _with_prefix(arrays, "achievement_")
        if success is not None and success not in achievements:
            raise _UnknownAchievement(f"{success!r} is not one of {list(achievements)}")
        reached = {
            name: int(n[1:].astype(bool).argmax()) for name, n in achievements.items() if n.any()
        }
        observations, space = _pictures(arrays) if images else _inventory(arrays)
        episode = Episode(
            observations,
            arrays["action"][1:],
            rewards
            if success is None
            else recordings.final_reward(len(rewards), success in reached),
            truncated="discount" in arrays and arrays["discount"][-1] > 0,
            extras={"name": path.stem, "env_rewards": rewards, "achievements": reached},
        )
        if images:
            episode.frames = {(): Frames.of(arrays["image"]).packed()}
        return episode, space, spaces.Discrete(_ACTIONS)

    try:
        return recordings.read_recordings(paths, read, skip_damaged)
    except _UnknownAchievement as error:
        raise ValueError(f"success: {error}") from None


class _UnknownAchievement(Exception):
    """The caller's mistake, which must not be reported as a damaged file."""


def _with_prefix(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {k.removeprefix(prefix): array for k, array in arrays.items() if k.startswith(prefix)}


def _pictures(arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, spaces.Space]:
    pooled = pictures.pool(arrays["image"])
    return pooled, spaces.Box(0, 255, pooled.shape[1:], np.uint8)


def _inventory(arrays: dict[str, np.ndarray]) -> tuple[dict[str, object], spaces.Space]:
    inventory = _with_prefix(arrays, "ainventory_")
    if not inventory:
        raise KeyError("ainventory_*")
    for name in inventory.keys() & _VITALS:  # the recorder fills row 0 with zeros
        inventory[name][0] = _MAX_COUNT
    counts = spaces.Dict({name: spaces.Box(0, _MAX_COUNT, (), np.int64) for name in inventory})
    return {"inventory": inventory}, spaces.Dict({"inventory": counts})
