"""MineRL demonstrations, read without MineRL."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.archive import read_arrays
from rudder_gym._util.files import FilePath
from rudder_gym.data.categories import Enum
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.datasets import recordings
from rudder_gym.envs.minerl_tasks import DIAMOND_REWARD, goal_of, reached

_FILES = ("rendered.npz", "metadata.json", "recording.mp4")
_TOOLS = tuple(f"{m}_{tool}" for m in ("wooden", "stone", "iron") for tool in ("axe", "pickaxe"))
# In the order by which the oldest files number them. MineRL 0.4 sorts them.
_ENUMS = {
    "type": ("none", "air", *_TOOLS, "other"),
    "equip": ("none", "air", *_TOOLS),
    "craft": ("none", "torch", "stick", "planks", "crafting_table"),
    "place": ("none", "dirt", "stone", "cobblestone", "crafting_table", "furnace", "torch"),
    "nearbyCraft": ("none", *_TOOLS, "furnace"),
    "nearbySmelt": ("none", "iron_ingot", "coal"),
}
_ITEMS = sorted(
    {*_TOOLS, *_ENUMS["craft"], *_ENUMS["place"], *_ENUMS["nearbySmelt"], "iron_ore", "log"}
    - {"none"}
)


def load_minerl(
    folder: FilePath,
    *,
    env_id: str | None = None,
    success: float | str | None = "auto",
    skip_damaged: bool = False,
    max_bytes: int = recordings.MAX_RECORDING_BYTES,
) -> Episodes:
    """Read demonstrations in order of name, without their videos.

    Entries are named as in the live env. Each episode's `extras` hold its "name", and MineRL's
    milestone rewards as "env_rewards" (T,).

    Args:
        folder: The data root, or one environment's folder in it.
        env_id: Which environment to read, if the root holds several.
        success: The return is 1 if the run got an item worth this much, and otherwise 0; the
            metadata's own flag is unreliable. None keeps MineRL's rewards. "auto" takes the
            diamond or the iron pickaxe, as the folder's name says, and None for other tasks.
        skip_damaged: Warn about a damaged demonstration and go on, instead of raising a ValueError.
        max_bytes: A file that unpacks to more is refused unread.
    """
    if isinstance(success, str) and success != "auto":
        raise ValueError(f"success must be a reward, None or 'auto', got {success!r}")
    folder = env_folder(folder, env_id)
    task, read = folder.resolve().name, partial(_read_run, max_bytes=max_bytes)
    episodes = recordings.read_recordings(_runs(folder), read, skip_damaged)
    if isinstance(success, str):  # a renamed folder tells nothing, but a diamond in it does
        has_diamond = max(episode.rewards.max() for episode in episodes) >= DIAMOND_REWARD
        success = goal_of(task) or (DIAMOND_REWARD if has_diamond else None)
    if success is not None:
        for episode in episodes:
            won = reached(success, task, episode.rewards, episode.observations.get("inventory"))
            episode.rewards = recordings.final_reward(len(episode), won)
    return episodes


def load_plain_twin(obfuscated: Path, name: str, steps: int) -> Episode | None:
    """The run `name` of `steps` steps, if the plain env's folder beside `obfuscated` has it."""
    twin = _plain_folder(obfuscated) / name
    if twin.parent == obfuscated.resolve() or not (twin / _FILES[0]).is_file():
        return None
    read = partial(_read_run, max_bytes=recordings.MAX_RECORDING_BYTES)
    (episode,) = recordings.read_recordings([twin], read, skip_damaged=False)
    return episode if len(episode) == steps else None


def minerl_files(root: Path) -> list[Path]:
    """The files of all demonstrations in a data root or an env's folder, and of plain twins."""
    folders = [root, *_subfolders(root)]
    folders += [_plain_folder(folder) for folder in folders]
    return [path for folder in folders for name in _FILES for path in folder.glob(f"*/{name}")]


def _plain_folder(obfuscated: Path) -> Path:
    folder = obfuscated.resolve()
    return folder.with_name(folder.name.replace("VectorObf", ""))


def _read_run(run: Path, max_bytes: int) -> recordings.Recording:
    arrays = read_arrays(run / _FILES[0], max_bytes, ("observation", "action", "reward"))
    milestones = arrays.pop("reward")
    found: dict[str, dict[trees.Path, np.ndarray]] = {"observation": {}, "action": {}}
    for key, values in arrays.items():
        for (root, *path), entry in _entries(key, values).items():
            found.get(root, {})[tuple(path)] = entry
    observations, observation_space = _nest(found["observation"], "observation")
    actions, action_space = _nest(found["action"], "action")
    extras = {"name": run.name, "env_rewards": milestones}
    episode = Episode(observations, actions, milestones, extras=extras)
    return episode, observation_space, action_space


def env_folder(folder: FilePath, env_id: str | None = None) -> Path:
    """The folder that holds one environment's demonstrations."""
    folder = recordings.existing_folder(folder)
    candidates = [path for path in (folder, *_subfolders(folder)) if _runs(path)]
    if not candidates:
        raise ValueError(f"no episodes: found no <name>/{_FILES[0]} in {folder} or its subfolders")
    names = [path.resolve().name for path in candidates]
    if env_id is None and (len(candidates) == 1 or candidates[0] == folder):
        return candidates[0]
    if env_id not in names:
        raise ValueError(f"{folder} holds {names}: choose one by its folder, or with env_id")
    return candidates[names.index(env_id)]


def _subfolders(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.is_dir() and not recordings.is_hidden(path)
    )


def _runs(folder: Path) -> list[Path]:
    runs = [run for run in _subfolders(folder) if any((run / name).is_file() for name in _FILES)]
    return runs if any((run / _FILES[0]).is_file() for run in runs) else []


def _entries(key: str, values: np.ndarray) -> dict[tuple[str, ...], np.ndarray]:
    """An array of any of the three generations of files, under the newest one's paths."""
    if "$" in key:
        root, _, rest = key.partition("$")
        # Dots nest only in older observations: "hotbar.1" is the name of one action.
        path = rest.split("$" if "$" in rest or root == "action" else ".")
    else:
        root, _, name = key.partition("_")
        path = (
            ["equipped_items", "mainhand", name]
            if name in ("type", "damage", "maxDamage")
            else [name]
        )
        if name in _ENUMS and values.dtype.kind in "iu":
            if values.min() < 0 or values.max() >= len(_ENUMS[name]):
                raise ValueError(f"{key} holds numbers outside its {len(_ENUMS[name])} values")
            values = np.array(_ENUMS[name])[values]
    if path != ["inventory"]:
        return {(root, *path): values}
    if values.shape[1:] != (len(_ITEMS),):
        raise ValueError(f"{key} has shape {values.shape}, but there are {len(_ITEMS)} items")
    return {
        (root, "inventory", item): counts for item, counts in zip(_ITEMS, values.T, strict=True)
    }


def _nest(entries: dict[trees.Path, np.ndarray], root: str) -> tuple[trees.Tree, spaces.Space]:
    if not entries:
        raise ValueError(f"it has no {root}s")
    nested: dict[Any, Any] = {}
    for path in sorted(entries):
        branch = nested
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        try:
            entries[path], branch[path[-1]] = _with_space(entries[path], str(path[-1]), root)
        except ValueError as error:
            raise ValueError(f"{trees.path_name(root, path)}: {error}") from None
    space = trees.as_space(nested)
    return trees.from_leaves(space, entries), space


def _with_space(values: np.ndarray, name: str, root: str) -> tuple[np.ndarray, spaces.Space]:
    if name in _ENUMS:
        space = Enum(sorted(_ENUMS[name]))
        distinct, which = np.unique(values, return_inverse=True)
        return np.array([space.index(value) for value in distinct])[which.ravel()], space
    if root == "action" and values.ndim == 1:
        return values, spaces.Discrete(2)
    # Recorded values exceed the declared bounds, as with the camera.
    return values.astype(np.float32, copy=False), spaces.Box(-np.inf, np.inf, values.shape[1:])
