"""Progress bars that appear only when work takes long."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str) -> Iterable[Item]:
    """Iterate over `items`, with a bar on a terminal after 2 seconds. `TQDM_DISABLE=1` hides it."""
    if not (sys.stderr and sys.stderr.isatty()):
        return items
    return tqdm(items, desc=description, delay=2.0, leave=False)
