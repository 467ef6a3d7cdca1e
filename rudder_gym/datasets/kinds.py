"""What kind of recorded play a path or an object is, and which files hold it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rudder_gym._util.files import FilePath
from rudder_gym.datasets.array_files import SUFFIXES as ARRAY_SUFFIXES
from rudder_gym.datasets.minari import minari_files, minari_metadata
from rudder_gym.datasets.minerl import minerl_files
from rudder_gym.datasets.recordings import is_hidden

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx", ".jsonl")


def kind_of(source: Any) -> str:
    """One of "table", "array", "replay buffer", "Minari", "MineRL" and "Crafter"."""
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
        suffix = suffix_of(path)
        if suffix in (*TABLE_SUFFIXES, *ARRAY_SUFFIXES):
            return "table" if suffix in TABLE_SUFFIXES else "array"
        if path.is_file():
            raise ValueError(f"{path} must end in one of {(*TABLE_SUFFIXES, *ARRAY_SUFFIXES)}")
    if not path.is_dir() or minari_metadata(path):
        return "Minari"
    if any(path.glob("*/rendered.npz")) or any(path.glob("*/*/rendered.npz")):
        return "MineRL"
    if any(not is_hidden(each) for each in path.glob("*.npz")):
        return "Crafter"
    if parquet_files(path):
        return "table"
    raise ValueError(f"no episodes: {path} holds no MineRL, Crafter, Minari or Parquet files")


def files_of(source: str) -> list[Path]:
    """The files that hold the data of a path or a Minari id."""
    kind, path = kind_of(source), Path(source).expanduser()
    if kind == "Minari":
        return minari_files(source)
    if kind == "MineRL":
        return minerl_files(path)
    if kind == "Crafter":
        return list(path.glob("*.npz"))
    return parquet_files(path) if path.is_dir() else [path]


def suffix_of(path: FilePath) -> str:
    """The suffix in lower case, with the one before it if it is ".gz"."""
    suffixes = Path(Path(path).name.lower()).suffixes
    return "".join(suffixes[-2 if suffixes[-1:] == [".gz"] else -1 :])


def parquet_files(folder: Path) -> list[Path]:
    """The Parquet files under `folder`, with part-2 before part-10."""

    def by_number(file: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))

    found = (file for file in folder.rglob("*.parquet") if file.is_file())
    shown = (
        f for f in found if not any(p.startswith((".", "_")) for p in f.relative_to(folder).parts)
    )
    return sorted(shown, key=by_number)
