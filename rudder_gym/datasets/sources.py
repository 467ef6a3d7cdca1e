"""One reader and one writer for every kind of recorded play."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rudder_gym.data.episodes import Episodes
from rudder_gym.datasets import arrays
from rudder_gym.datasets.crafter import load_crafter
from rudder_gym.datasets.minari import load_minari, minari_files, minari_metadata, save_minari
from rudder_gym.datasets.minerl import load_minerl, minerl_files
from rudder_gym.datasets.recordings import is_hidden

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
OPTIONS_OF = {
    "table": {
        *("episode", "action", "reward", "order", "observation"),
        *("reward_per", "decimal", "encoding"),
    },
    "MineRL": {"success", "env_id", "skip_damaged", "max_bytes"},
    "Crafter": {"success", "images", "skip_damaged", "max_bytes"},
    "Minari": set(),
    "array": set(),
    "replay buffer": set(),
}


class _ReaderDefault:
    """Marks an option that was not passed. None cannot, since it is a value of `success`."""

    def __repr__(self) -> str:
        return "<default>"


_DEFAULT: Any = _ReaderDefault()


def kind_of(source: Any) -> str:
    """Which of `OPTIONS_OF` the `source` is."""
    if isinstance(source, Mapping):
        return "array"
    if not isinstance(source, str | os.PathLike):
        # By their attributes, so that no optional package is imported to find out.
        marks = {"columns": "table", "timeouts": "replay buffer", "iterate_episodes": "Minari"}
        if kind := next((kind for mark, kind in marks.items() if hasattr(source, mark)), None):
            return kind
        raise TypeError(
            "expected a file, a folder, a DataFrame, a dict of arrays, a replay buffer or a "
            f"Minari dataset; got a {type(source).__name__}"
        )
    path = Path(source).expanduser()
    if not path.is_dir():
        suffix = path.suffix.lower()
        if suffix in (*TABLE_SUFFIXES, *arrays.SUFFIXES):
            return "table" if suffix in TABLE_SUFFIXES else "array"
        if path.is_file():
            raise ValueError(f"{path} must end in one of {(*TABLE_SUFFIXES, *arrays.SUFFIXES)}")
    if not path.is_dir() or minari_metadata(path):
        return "Minari"
    if any(path.glob("*/rendered.npz")) or any(path.glob("*/*/rendered.npz")):
        return "MineRL"
    if any(not is_hidden(each) for each in path.glob("*.npz")):
        return "Crafter"
    raise ValueError(f"no episodes: {path} holds no MineRL, Crafter or Minari recordings")


def files_of(source: str) -> list[Path]:
    """The files that hold the data of a path or a Minari id."""
    kind, path = kind_of(source), Path(source).expanduser()
    if kind == "Minari":
        return minari_files(source)
    if kind == "MineRL":
        return minerl_files(path)
    return list(path.glob("*.npz")) if kind == "Crafter" else [path]


def load(
    source: Any,
    *,
    episode: str = _DEFAULT,
    action: str | Sequence[str] = _DEFAULT,
    reward: str = _DEFAULT,
    order: str | None = _DEFAULT,
    observation: str | Sequence[str] | None = _DEFAULT,
    reward_per: str | None = _DEFAULT,
    decimal: str | None = _DEFAULT,
    encoding: str | None = _DEFAULT,
    success: float | str | None = _DEFAULT,
    env_id: str | None = _DEFAULT,
    images: bool = _DEFAULT,
    skip_damaged: bool = _DEFAULT,
    max_bytes: int = _DEFAULT,
) -> Episodes:
    """Read recorded play of any kind. No code from a file is run.

    Args:
        source: A table with one row a step (a DataFrame, or a CSV or Parquet file); D4RL-style
            arrays (a dict, or an .npz or HDF5 file); an SB3 replay buffer; a Minari dataset or its
            id; or a folder of MineRL or Crafter recordings.
        episode: Tables: the column that names a row's episode. By default "episode".
        action: Tables: the action's column or columns. By default "action".
        reward: Tables: the reward's column. By default "reward".
        order: Tables: the column of numbers or dates that orders an episode. By default the rows
            are in order.
        observation: Tables: the observation's columns. By default all the others.
        reward_per: Tables: "step" or "episode". By default it is inferred from the rewards.
        decimal: Tables: "." or ",". By default it is inferred from the numbers.
        encoding: CSV files: by default UTF-8.
        success: MineRL: the reward that counts as a success, as in `load_minerl`; by default
            "auto". Crafter: the achievement that does, as in `load_crafter`; by default None.
        env_id: MineRL: which environment to read, if the folder holds several.
        images: Crafter: observe the pictures. By default the inventory is observed.
        skip_damaged: MineRL and Crafter: warn about a damaged recording and go on. By default it
            raises a ValueError.
        max_bytes: MineRL and Crafter: refuse a file that unpacks to more. By default 1 GiB.

    Raises:
        TypeError: If an option is passed that does not apply to this kind of data.
    """
    arguments = {
        "episode": episode,
        "action": action,
        "reward": reward,
        "order": order,
        "observation": observation,
        "reward_per": reward_per,
        "decimal": decimal,
        "encoding": encoding,
        "success": success,
        "env_id": env_id,
        "images": images,
        "skip_damaged": skip_damaged,
        "max_bytes": max_bytes,
    }
    options: dict[str, Any] = {k: value for k, value in arguments.items() if value is not _DEFAULT}
    kind = kind_of(source)
    if unused := options.keys() - OPTIONS_OF[kind]:
        raise TypeError(f"{min(unused)} does not apply to {kind} data")
    if kind == "table":
        from rudder_gym.datasets.tables.log import read_log

        return read_log(source, **options).episodes
    if kind == "replay buffer":
        from rudder_gym.datasets.replay_buffer import load_replay_buffer

        return load_replay_buffer(source)
    if kind == "array":
        return arrays.load_arrays(
            source if isinstance(source, Mapping) else Path(source).expanduser()
        )
    readers: dict[str, Any] = {
        "MineRL": load_minerl,
        "Crafter": load_crafter,
        "Minari": load_minari,
    }
    return readers[kind](source, **options)


def save(episodes: Episodes, path: str | os.PathLike[str]) -> None:
    """Write `episodes` so that `load` reads them. A crash on the way leaves an earlier file whole.

    Args:
        episodes: What to write.
        path: A .csv, .tsv or .parquet file for a table; an .npz, .h5 or .hdf5 file for D4RL-style
            arrays; or the id of a new local Minari dataset, such as "relabelled-v0".
    """
    if not isinstance(episodes, Episodes):
        raise TypeError(f"save needs Episodes and then a path, got a {type(episodes).__name__}")
    suffix = Path(path).suffix.lower()
    if suffix in TABLE_SUFFIXES:
        from rudder_gym.datasets.tables.files import write_table
        from rudder_gym.datasets.tables.log import as_table

        write_table(as_table(episodes), path)
    elif suffix in arrays.SUFFIXES:
        arrays.save_arrays(episodes, Path(path))
    else:
        save_minari(episodes, str(path))
