"""Progress bars that appear only when work takes long."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str) -> Iterable[Item]:
    """Iterate over `items`, with a bar on stderr after two seconds. `TQDM_DISABLE=1` hides it."""
    return tqdm(items, desc=description, delay=2.0, leave=False)
