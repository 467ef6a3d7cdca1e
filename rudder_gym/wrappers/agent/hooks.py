"""Listens to a method of one of the agent's buffers."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any


def call_after(buffer: Any, method: str, listener: Callable[[], None]) -> None:
    """Call the bound method `listener` after each call of `method`, in place of an earlier one."""
    setattr(buffer, method, _CallAndNotify(buffer, method, listener))


class _CallAndNotify:
    """References are weak, so that `del agent` frees the buffer."""

    def __init__(self, buffer: Any, method: str, listener: Callable[[], None]) -> None:
        self._buffer, self._listener = weakref.ref(buffer), weakref.WeakMethod(listener)
        self._method = method

    def __call__(self, *arguments: Any, **options: Any) -> None:
        buffer = self._buffer()
        getattr(type(buffer), self._method)(buffer, *arguments, **options)
        if listener := self._listener():
            listener()

    def __reduce__(self) -> tuple[Any, ...]:
        """A saved buffer gets its own method back, and loads without this library."""
        return getattr, (self._buffer(), self._method)
