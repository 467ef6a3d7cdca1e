"""Minari datasets."""

import json
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from rudder_gym._util.extras import require
from rudder_gym._util.progress import progress
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.datasets.arrays import trained_rewards

_OWN_METADATA = (
    *("dataset_id", "observation_space", "action_space", "data_format", "jpeg_encoding"),
    *("minari_version", "total_episodes", "total_steps", "dataset_size"),
)
"""What Minari writes anew for each dataset. The rest, such as `env_spec`, is passed on."""


def load_minari(dataset: Any) -> Episodes:
    """Read a `MinariDataset`, the id of a local one, or its folder. Nothing is downloaded."""
    if isinstance(dataset, str | Path):
        dataset = _open(dataset)
    episodes, about = [], dataset.storage.metadata
    about = {key: value for key, value in about.items() if key not in _OWN_METADATA}
    for index in progress(range(len(dataset)), "reading episodes"):
        try:
            data = dataset[index]
            truncated = bool(data.truncations[-1] and not data.terminations[-1])
            arrays = data.observations, data.actions, data.rewards
            episode = Episode(*arrays, truncated=truncated, extras={"name": str(data.id)})
        except (ValueError, OSError, LookupError, RuntimeError, AssertionError) as error:
            raise ValueError(f"episode {index} of {dataset.id} is damaged: {error}") from None
        (metadata,) = dataset.storage.get_episode_metadata([data.id])
        if (steps := metadata.get("total_steps", 0)) > len(data.rewards):
            raise ValueError(
                f"episode {index} of {dataset.id} has {steps:,} steps, but Minari hands back only "
                f"{len(data.rewards):,}, as Minari 0.5 does with long Arrow and Parquet episodes. "
                "Upgrade Minari, or record the dataset with data_format='hdf5'"
            )
        kept = {name: getattr(data, name) for name in ("terminations", "truncations", "infos")}
        kept |= {name: metadata.get(name) for name in ("seed", "options")}
        episode.extras["minari"] = about, kept
        episodes.append(episode)
    return Episodes(episodes, dataset.observation_space, dataset.action_space)


def new_minari_folder(name: str) -> Path:
    """Where a new local dataset with the id `name` goes. An id that is taken is refused."""
    if not re.fullmatch(r"\w[-\w]*(/[-\w]+)*-v\d+", name):
        raise ValueError(
            f"{name!r} is neither a table, an .npz or .hdf5 file, nor a Minari id such "
            "as 'relabelled-v0'"
        )
    folder = require("minari", extra="minari").storage.get_dataset_path(name)
    if folder.exists():
        raise ValueError(f"the Minari dataset {name} already exists, and is never overwritten")
    return folder


def save_minari(episodes: Episodes, name: str) -> None:
    """Write a new local Minari dataset with the id `name`, and all that its source had, if any."""
    folder, minari = new_minari_folder(name), require("minari", extra="minari")
    buffers, abouts = [], []
    for episode in episodes:
        is_last = np.arange(len(episode)) == len(episode) - 1
        ends = {
            "terminations": is_last & (not episode.truncated),
            "truncations": is_last & episode.truncated,
        }
        about, kept = episode.extras.get("minari", ({}, {}))
        steps = {"observations": episode.observations, "actions": episode.actions, "infos": {}}
        steps["rewards"] = trained_rewards(episode)
        buffers.append(minari.data_collector.EpisodeBuffer(**steps | ends | kept))
        abouts.append(about)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it asks for an author, an env and the like
        try:
            dataset = minari.create_dataset_from_buffers(
                name,
                buffers,
                observation_space=episodes.observation_space,
                action_space=episodes.action_space,
                jpeg_encoding=False,
            )
            # As text: given an `env`, Minari would run its entry point.
            shared = {k: v for k, v in abouts[0].items() if all(v == a.get(k) for a in abouts)}
            dataset.storage.update_metadata(shared)
        except BaseException:  # Minari writes in place, and half a dataset would keep the id
            shutil.rmtree(folder, ignore_errors=True)
            raise


def minari_metadata(folder: Path) -> Path | None:
    """The dataset's metadata file, if `folder` is a Minari dataset or its data folder."""
    files = folder / "data/metadata.json", folder / "metadata.json"
    return next((f for f in files if f.is_file() and f.absolute().parent.name == "data"), None)


def minari_files(name: str | Path) -> list[Path]:
    """The files of the dataset with this id or folder. Arrow data has a folder an episode."""
    data = _find_metadata(name).parent
    return [*data.glob("*"), *data.glob("*/*")]


def _find_metadata(name: str | Path) -> Path:
    by_id = require("minari", extra="minari").storage.get_dataset_path() / name
    metadata = minari_metadata(by_id) or minari_metadata(Path(name).expanduser())
    if metadata is None:
        raise FileNotFoundError(f"{name} is not a Minari dataset, here or at {by_id}")
    return metadata


def _open(name: str | Path) -> Any:
    minari, metadata = require("minari", extra="minari"), _find_metadata(name)
    try:
        # Without its spaces, Minari would import and call whatever entry point the file names.
        if not {"observation_space", "action_space"} <= json.loads(metadata.read_bytes()).keys():
            raise ValueError("it lists no spaces; if you trust it, pass minari.load_dataset(id)")
        return minari.MinariDataset(metadata.parent)
    except (ValueError, LookupError, AttributeError, AssertionError) as error:
        raise ValueError(f"cannot read {metadata}: {error}") from None
