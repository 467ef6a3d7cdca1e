"""What the readers of recording folders share."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from gymnasium import spaces

from rudder_gym._util.files import FilePath
from rudder_gym._util.progress import progress
from rudder_gym._util.trees import leaves, path_name
from rudder_gym.data.episodes import Episode, Episodes, check_episode

MAX_RECORDING_BYTES = 2**30
"""By default, a file that unpacks to more than 1 GiB is refused."""
Recording = tuple[Episode, spaces.Space, spaces.Space]


def existing_folder(folder: FilePath) -> Path:
    """`folder` as a path, with ~ expanded."""
    path = Path(folder).expanduser()
    if not path.is_dir():
        raise FileNotFoundError(f"{path} is not a folder")
    return path


def is_hidden(path: Path) -> bool:
    """Whether `path` is the kind of thing that operating systems and archivers leave around."""
    return path.name.startswith((".", "__MACOSX"))


def final_reward(steps: int, success: bool) -> np.ndarray:
    """Rewards that pay 1 for success on the last step, and nothing else."""
    return np.append(np.zeros(steps - 1), float(success))


def read_recordings(
    paths: Sequence[Path], read: Callable[[Path], Recording], skip_damaged: bool
) -> Episodes:
    """Read each path. One is damaged if it cannot be read, or its entries differ from most."""

    def reject(path: Path, why: object) -> None:
        if not skip_damaged:
            raise ValueError(f"the demonstration {path} is damaged: {why}") from None
        warnings.warn(f"skipping the damaged demonstration {path}: {why}", stacklevel=4)

    found: dict[Path, Recording] = {}
    for path in progress(paths, "reading demonstrations"):
        try:
            recording = read(path)
            check_episode(*recording)
            found[path] = recording
        except KeyError as error:
            reject(path, f"it has no array {error}")
        except (ValueError, OSError, IndexError, TypeError) as error:
            reject(path, error)
    if not found:
        raise ValueError(f"no episodes: all {len(paths)} demonstrations are damaged")
    layouts = {path: _layout(recording) for path, recording in found.items()}
    commonest = Counter(layouts.values()).most_common(1)[0][0]
    for path, layout in layouts.items():
        if layout != commonest:
            reject(
                path, f"it differs from the others in {sorted({e[0] for e in layout ^ commonest})}"
            )
            del found[path]
    _, observation_space, action_space = next(iter(found.values()))
    return Episodes([episode for episode, _, _ in found.values()], observation_space, action_space)


def _layout(recording: Recording) -> frozenset[tuple[str, object]]:
    return frozenset(
        (path_name(root, path), (leaf.shape, getattr(leaf, "n", None)))
        for root, space in zip(("observation", "action"), recording[1:], strict=True)
        for path, leaf in leaves(space)
    )
