"""Categories that have names."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

UNKNOWN = -(2**24)
"""The index of a category that a model was not fitted on. Its one-hot columns are all 0."""


class Enum(spaces.Discrete):
    """A Discrete space whose values stand for `names`."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(len(names))
        self.names = tuple(map(str, names))

    def index(self, value: Any) -> int:
        """The number of a name. Numbers pass, and unknown names become "other" if there is one."""
        value = np.asarray(value).item()
        name = value.decode() if isinstance(value, bytes) else value
        if name in self.names:
            return self.names.index(name)
        if isinstance(name, str) and "other" in self.names:
            return self.names.index("other")
        if name in range(len(self.names)):
            return int(name)
        raise ValueError(f"{name!r} is outside the space {self.names}")


def folded(name: str) -> str:
    """`name` case-folded, with its whitespace and its Unicode normalised."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()
