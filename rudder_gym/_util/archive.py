"""The one file format: an .npz archive of arrays and a JSON header. Nothing is pickled."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rudder_gym._util.files import FilePath, replacing

FORMAT_VERSION = 8
MAX_UNPACKED_BYTES = 4 * 2**30
"""A file that unpacks to more is refused, as it may be a zip bomb."""
Built = TypeVar("Built")

_HEADER = "header"
_ARRAY = "$array"


def write_file(path: FilePath, kind: str, state: dict[str, Any]) -> None:
    """Save `state` at exactly `path`. A crash on the way leaves an earlier file whole.

    Args:
        path: Where to write. Missing folders are made.
        kind: What the file holds, such as "model"; `read_file` checks it.
        state: Nested dicts and lists of JSON values and numpy arrays.
    """
    if Path(path).expanduser().is_dir():
        raise IsADirectoryError(f"{path} is a folder; a {kind} needs a file name")
    arrays = _as_arrays(kind, state)
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def to_bytes(kind: str, state: dict[str, Any]) -> bytes:
    """The contents of the file that `write_file` would write."""
    file = io.BytesIO()
    np.savez_compressed(file, **_as_arrays(kind, state))
    return file.getvalue()


def _as_arrays(kind: str, state: dict[str, Any]) -> dict[str, Any]:
    arrays: dict[str, Any] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise TypeError(f"a {kind} file cannot hold {value!r}")
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {_ARRAY: name}

    header = {"kind": kind, "version": FORMAT_VERSION, "state": state}
    text = json.dumps(header, default=set_aside)
    return arrays | {_HEADER: np.frombuffer(text.encode(), np.uint8)}


def read_file(
    path: FilePath | io.BytesIO,
    builders: Mapping[str, Callable[[dict[str, Any]], Built]],
    migrate: Callable[[str, int, dict[str, Any]], dict[str, Any]],
) -> Built:
    """Read what `write_file` wrote, and return what the builder for its kind makes of its state.

    Args:
        path: The file.
        builders: A function for each kind of file that is accepted.
        migrate: From a file's kind, format version and state to the state in today's format.

    Raises:
        ValueError: The file is damaged, too large, of another kind, or from a newer release.
    """
    kind = next(iter(builders))
    arrays = read_arrays(path)
    try:
        header = json.loads(
            arrays[_HEADER].tobytes(),
            object_hook=lambda item: arrays[item[_ARRAY]] if _ARRAY in item else item,
        )
        if header["version"] > FORMAT_VERSION:
            raise ValueError(
                f"its format version {header['version']} is newer than this release's "
                f"({FORMAT_VERSION}); upgrade rudder_gym"
            )
        if header["kind"] not in builders:
            raise ValueError(f"it is a {header['kind']} file, not a {kind} file")
        state = migrate(header["kind"], header["version"], header["state"])
        return builders[header["kind"]](state)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except (LookupError, TypeError, AttributeError, RuntimeError, zlib.error) as error:
        raise ValueError(f"{path} is damaged or is not a {kind} file: {error!r}") from error


def read_arrays(
    path: FilePath | io.BytesIO,
    limit: int = MAX_UNPACKED_BYTES,
    prefixes: tuple[str, ...] = ("",),
    skips_pickles: bool = False,
) -> dict[str, Any]:
    """Read the arrays of an .npz file whose names start with one of `prefixes`.

    Pickles are refused, or given as None. A file that unpacks to over `limit` bytes is refused.
    """
    with path if isinstance(path, io.BytesIO) else Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size <= limit:
                    return {
                        name.removesuffix(".npy"): _read_member(archive, name, skips_pickles)
                        for name in archive.namelist()
                        if name.startswith(prefixes)
                    }
        except Exception as error:  # zipfile, zlib and numpy each fail in several ways
            raise ValueError(f"{path} is damaged or is not an .npz file: {error!r}") from error
    raise ValueError(f"{path} unpacks to {size:,} bytes, past the limit of {limit:,}")


def _read_member(archive: zipfile.ZipFile, name: str, skips_pickles: bool) -> np.ndarray | None:
    with archive.open(name) as member:
        try:
            array = np.lib.format.read_array(member, allow_pickle=False)
        except ValueError as error:
            if skips_pickles and "allow_pickle" in str(error):
                return None
            raise
        if member.read(1):  # the checksum is tested only once the end is reached
            raise ValueError(f"{name} is longer than its header says")
        return array
