"""Checks of arguments, so that a bad one fails where it is given and not in mid-training."""

from collections.abc import Iterable


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raise a ValueError that lists `choices` unless `value` is one of them."""
    if value not in list(choices):
        raise ValueError(f"unknown {name} {value!r}; choose from {list(choices)}")
