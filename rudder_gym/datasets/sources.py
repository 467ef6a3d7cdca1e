"""One reader and one writer for every kind of recorded play."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rudder_gym.data.episodes import Episodes
from rudder_gym.datasets.arrays import load_arrays, save_arrays
from rudder_gym.datasets.crafter import load_crafter
from rudder_gym.datasets.kinds import ARRAY_SUFFIXES, TABLE_SUFFIXES, kind_of, suffix_of
from rudder_gym.datasets.minari import load_minari, save_minari
from rudder_gym.datasets.minerl import load_minerl

OPTIONS_OF = {
    "table": {
        *("episode", "action", "reward", "order", "observation", "exclude", "categorical"),
        *("reward_per", "decimal", "encoding", "like"),
    },
    "MineRL": {"success", "env_id", "skip_damaged", "max_bytes"},
    "Crafter": {"success", "images", "skip_damaged", "max_bytes"},
    "Minari": set(),
    "array": set(),
    "replay buffer": {"time_limit", "scaled_actions"},
}


class _ReaderDefault:
    """Marks an option that was not passed. None cannot, since it is a value of `success`."""

    def __repr__(self) -> str:
        return "<default>"


_DEFAULT: Any = _ReaderDefault()


def load(
    source: Any,
    *,
    episode: str | Sequence[str] = _DEFAULT,
    action: str | Sequence[str] = _DEFAULT,
    reward: str = _DEFAULT,
    order: str | None = _DEFAULT,
    observation: str | Sequence[str] | None = _DEFAULT,
    exclude: str | Sequence[str] = _DEFAULT,
    categorical: str | Sequence[str] = _DEFAULT,
    reward_per: str | None = _DEFAULT,
    decimal: str | None = _DEFAULT,
    encoding: str | None = _DEFAULT,
    like: Any = _DEFAULT,
    time_limit: float | None = _DEFAULT,
    scaled_actions: bool | None = _DEFAULT,
    success: float | str | None = _DEFAULT,
    env_id: str | None = _DEFAULT,
    images: bool = _DEFAULT,
    skip_damaged: bool = _DEFAULT,
    max_bytes: int = _DEFAULT,
) -> Episodes:
    """Read recorded play of any kind. No code from a file is run.

    Args:
        source: A table with one row a step (a DataFrame; a CSV, Parquet, .xlsx or .jsonl file; or a
            folder of Parquet files); D4RL or robomimic arrays (a dict, or an .npz or HDF5 file); an
            SB3 replay buffer; a Minari dataset or its id; or a folder of MineRL or Crafter
            recordings.
        episode: Tables: the column or columns that name a row's episode. By default "episode", and
            without that, flags such as "done" end episodes.
        action: Tables: the action's column or columns. By default "action".
        reward: Tables: the reward's column. By default "reward".
        order: Tables: the column of numbers or dates that orders an episode. By default the rows
            are in order.
        observation: Tables: the observation's columns. By default all the others.
        exclude: Tables: columns to leave out.
        categorical: Tables: columns to read as categories, even where they hold numbers.
        reward_per: Tables: "step" or "episode". By default it is inferred from the rewards.
        decimal: Tables: "." or ",". By default it is inferred from the numbers.
        encoding: CSV files: by default UTF-8.
        like: Tables: a model that was fitted on a table, whose options become the defaults.
        time_limit: Replay buffers without time-out flags: the env's limit in steps, or `math.inf`.
            By default it is inferred from the resets.
        scaled_actions: Replay buffers: whether actions are stored from -1 to 1, as SB3's agents do.
            By default it is inferred from their range.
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
    options = {k: value for k, value in locals().items() if value is not _DEFAULT and k != "source"}
    kind = kind_of(source)
    if unused := options.keys() - OPTIONS_OF[kind]:
        raise TypeError(f"{min(unused)} does not apply to {kind} data")
    if kind == "table":
        from rudder_gym.datasets.tables.log import read_log
        from rudder_gym.datasets.tables.roles import EXCLUDED, NOT_CHOSEN

        if (model := options.pop("like", None)) is not None:
            if not (schema := getattr(model, "schema", None)):
                raise ValueError(f"like needs a model that was fitted on a table, got {model!r}")
            options["like"] = schema
        log = read_log(source, **options)
        asked = f"({EXCLUDED})", f"({NOT_CHOSEN})"
        dropped = [each for each in log.roles["left out"] if not each.endswith(asked)]
        for note in [f"left out: {', '.join(dropped)}"] * bool(dropped) + log.notes:
            warnings.warn(note, stacklevel=2)
        return log.episodes
    if kind == "replay buffer":
        from rudder_gym.datasets.replay_buffer import load_replay_buffer

        return load_replay_buffer(source, **options)
    if kind == "array":
        return load_arrays(source if isinstance(source, Mapping) else Path(source).expanduser())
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
        path: A .csv, .tsv, .csv.gz, .parquet, .xlsx or .jsonl file for a table; an .npz, .h5 or
            .hdf5 file for arrays; or the id of a new local Minari dataset, such as "relabelled-v0".
    """
    if not isinstance(episodes, Episodes):
        raise TypeError(f"save needs Episodes and then a path, got a {type(episodes).__name__}")
    if suffix_of(path) in TABLE_SUFFIXES:
        from rudder_gym.datasets.tables.writing import as_table, write_table

        write_table(as_table(episodes), path)
    elif suffix_of(path) in ARRAY_SUFFIXES:
        save_arrays(episodes, Path(path))
    else:
        save_minari(episodes, str(path))
