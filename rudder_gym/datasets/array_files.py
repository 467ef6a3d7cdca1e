"""Named arrays in .npz and HDF5 files."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.archive import MAX_UNPACKED_BYTES, read_arrays
from rudder_gym._util.extras import require
from rudder_gym._util.files import replacing

SUFFIXES = (".npz", ".h5", ".hdf5")


class Contents(NamedTuple):
    """A file's `arrays`, None where one cannot be read safely, and HDF5 `attributes` by name."""

    arrays: dict[trees.Path, Any]
    attributes: dict[str, dict[str, Any]]


def read_contents(path: Path) -> Contents:
    """Everything in the file. A name such as `infos/goal` is a path."""
    if path.suffix.lower() == ".npz":
        return Contents(_by_path(read_arrays(path, skips_pickles=True)), {})
    h5py, items = require("h5py", extra="tables"), {}
    with h5py.File(path) as file:
        file.visititems(lambda name, item: items.update({name: item}))  # this follows no links
        found = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
        # External and virtual datasets would read other files.
        own = {name: item for name, item in found.items() if not (item.external or item.is_virtual)}
        if (size := sum(item.nbytes for item in own.values())) > MAX_UNPACKED_BYTES:
            raise ValueError(f"{path} has {size:,} bytes, past the limit of {MAX_UNPACKED_BYTES:,}")
        arrays = {name: own[name][()] if name in own else None for name in found}
        attributes = {name: dict(item.attrs) for name, item in {"/": file, **items}.items()}
    return Contents(_by_path(arrays), attributes)


def write_contents(contents: Contents, path: Path) -> None:
    """Write an .npz or an HDF5 file, atomically. Nothing is pickled."""
    is_npz, arrays = path.suffix.lower() == ".npz", {}
    for keys, values in contents.arrays.items():
        name = "/".join(map(str, keys))
        if (storable := _storable(values, is_npz)) is None:
            warnings.warn(f"{name!r} is neither numbers nor text, and is not saved", stacklevel=2)
        else:
            arrays[name] = storable
    with replacing(path) as partial:
        if is_npz:
            with partial.open("wb") as file:
                np.savez_compressed(file, **arrays)
            return
        with require("h5py", extra="tables").File(partial, "w") as file:
            file.update(arrays)
            for name, attributes in contents.attributes.items():
                (file[name] if name in file else file.create_group(name)).attrs.update(attributes)


def _by_path(arrays: dict[str, Any]) -> dict[trees.Path, Any]:
    return {tuple(name.split("/")): values for name, values in arrays.items()}


def _storable(values: Any, is_npz: bool) -> Any:
    array = np.asarray(values, object if isinstance(values, bytes) else None)
    if array.dtype.kind not in "OU":
        return array
    if not all(isinstance(each, str | bytes) for each in array.flat):
        return None
    if is_npz:
        return np.array(array.tolist())
    return array.astype(require("h5py", extra="tables").string_dtype())
