"""Imports of optional packages."""

from importlib import import_module
from types import ModuleType


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or raise an ImportError that names the install command of `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{module} is not installed. In the rudder_gym folder, run: "
            f'pip install ".[{extra}]" (the extra rudder_gym[{extra}])',
            name=error.name,
        ) from error
