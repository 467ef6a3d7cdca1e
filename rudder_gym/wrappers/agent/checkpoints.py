"""The learners in an agent's own file: which are resumed, and which are saved."""

import io
import warnings
from collections.abc import Sequence

from rudder_gym._util.archive import to_bytes
from rudder_gym.shaping.learner import Learner, episodes_seen_in


def resume(learners: Sequence[Learner], files: Sequence[bytes]) -> list[bytes]:
    """Resume `learners` from `files`, and return the files that none has taken over."""
    unused = dict(enumerate(files))
    for position, learner in enumerate(learners if files else ()):
        # An agent may have been saved with more envs or fewer, or with files for other wrappers.
        indices = [(position + shift) % len(files) for shift in range(len(files))]
        errors = []
        for index in indices:
            try:
                _take_over(learner, files[index])
            except (TypeError, ValueError) as error:
                errors.append(error)
            else:
                unused.pop(index, None)
                break
        else:
            warnings.warn(
                "the learner that was saved with the agent is not resumed, and stays in the "
                f"agent's file: {errors[0]}",
                stacklevel=2,
            )
    return list(unused.values())


def _take_over(learner: Learner, file: bytes) -> None:
    """Load `file` into `learner`, unless that is in use, or is fitted and the file is empty."""
    saved = episodes_seen_in(io.BytesIO(file))
    if learner.is_in_use and learner.episodes_seen < saved:
        raise ValueError("the wrapper has a learner that was loaded, or that an agent trained with")
    if not learner.is_in_use and (saved or not learner.model.episodes_fitted):
        learner.load(io.BytesIO(file))


def as_files(learners: Sequence[Learner]) -> list[bytes]:
    """The contents of a file for each of `learners` that can be saved."""
    files = []
    for learner in learners:
        try:
            files.append(to_bytes("learner", learner.to_state()))
        except TypeError as error:
            warnings.warn(f"the agent is saved without its learner: {error}", stacklevel=2)
    return files
