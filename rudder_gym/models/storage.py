"""The one file format: an .npz archive of arrays and a JSON header. Nothing is pickled."""

import io
import json
import os
import stat
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 4 * 2**30
FilePath = str | os.PathLike[str]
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


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A path to write to, whose file then takes the place of `path` in one step.

    An earlier file passes on its permissions. A symbolic link stays, and its target is replaced.
    """
    path, target = Path(path).expanduser(), real_path(path)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        earlier = None
        with suppress(FileNotFoundError):
            earlier = path.stat()
        if earlier and not stat.S_ISREG(earlier.st_mode):  # a device or a pipe must stay one
            yield path
            return
        partial.touch(0o600 if earlier else 0o666, exist_ok=False)
        yield partial
        with partial.open("ab") as file:
            os.fsync(file.fileno())
        if earlier:
            _copy_permissions(earlier, partial)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def real_path(path: FilePath) -> Path:
    """Where `path` leads once its missing folders are made, without `~`, `..` or links."""
    return Path(os.path.realpath(Path(path).expanduser()))


def _copy_permissions(earlier: os.stat_result, path: Path) -> None:
    mode, made = stat.S_IMODE(earlier.st_mode), path.stat()
    if made.st_gid != earlier.st_gid:
        try:
            os.chown(path, -1, earlier.st_gid)
        except OSError:  # the group's rights must not pass to another group
            mode &= ~stat.S_IRWXG
    if made.st_uid != earlier.st_uid:
        with suppress(OSError):  # only root may give a file away
            os.chown(path, earlier.st_uid, -1)
    with suppress(PermissionError):  # file systems without modes, such as FAT, refuse
        path.chmod(mode)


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
    path: FilePath | io.BytesIO, builders: Mapping[str, Callable[[dict[str, Any]], Built]]
) -> Built:
    """Read what `write_file` wrote, and return what the builder for its kind makes of its state.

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
        state = header["state"]
        if header["version"] == 1:
            from rudder_gym.models.format_1 import migrate  # it loads every old model

            state = migrate(header["kind"], state)
        return builders[header["kind"]](state)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except (LookupError, TypeError, AttributeError, RuntimeError, zlib.error) as error:
        raise ValueError(f"{path} is damaged or is not a {kind} file: {error!r}") from error


def read_arrays(
    path: FilePath | io.BytesIO, limit: int = MAX_UNPACKED_BYTES, prefixes: tuple[str, ...] = ("",)
) -> dict[str, np.ndarray]:
    """Read the arrays of an .npz file whose names start with one of `prefixes`.

    Pickles are refused, and so is a file that unpacks to more than `limit` bytes.
    """
    with path if isinstance(path, io.BytesIO) else Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size <= limit:
                    return {
                        name.removesuffix(".npy"): _read_member(archive, name)
                        for name in archive.namelist()
                        if name.startswith(prefixes)
                    }
        except Exception as error:  # zipfile, zlib and numpy each fail in several ways
            raise ValueError(f"{path} is damaged or is not an .npz file: {error!r}") from error
    raise ValueError(f"{path} unpacks to {size:,} bytes, past the limit of {limit:,}")


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is tested only once the end is reached
            raise ValueError(f"{name} is longer than its header says")
        return array
