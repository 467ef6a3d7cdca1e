"""Replacing a file in one step, so that a crash loses nothing."""

from __future__ import annotations

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FilePath = str | os.PathLike[str]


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
