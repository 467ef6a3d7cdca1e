"""Model classes by name. A file stores only the name, so loading it never imports its choice."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from rudder_gym._util.arguments import require_choice
from rudder_gym.core.model import ReturnModel

_Class = TypeVar("_Class", bound=type[ReturnModel])

_classes: dict[str, type[ReturnModel]] = {}
_modules: dict[str, str] = {}


def register(name: str) -> Callable[[_Class], _Class]:
    """A class decorator that makes a model usable by `name`, and lets its files be loaded.

    A subclass needs a name of its own. The module must be imported before such a file is loaded.

    Examples:
        >>> import rudder_gym as rg
        >>> @rg.register("my-sparse")
        ... class MySparse(rg.SparseModel):
        ...     pass
        >>> rg.AutoModel(candidates=["my-sparse", "additive"]).candidates
        ['my-sparse', 'additive']
    """
    if not (isinstance(name, str) and name):
        raise TypeError(f'register takes a name, as in @register("mine"); got {name!r}')

    def decorate(cls: _Class) -> _Class:
        if not (isinstance(cls, type) and issubclass(cls, ReturnModel)):
            raise TypeError(f"only a subclass of ReturnModel can be registered, got {cls!r}")
        # A notebook cell that is run again defines the same class anew.
        is_redefined = name not in _classes or _full_name(_classes[name]) == _full_name(cls)
        if not is_redefined or _modules.get(name, cls.__module__) != cls.__module__:
            raise ValueError(f"the name {name!r} is taken by {_full_name(model_class(name))}")
        if registered_name(cls) not in (None, name):
            raise ValueError(f"{cls.__name__} is already registered as {registered_name(cls)!r}")
        _classes[name], cls.name = cls, name  # type: ignore[attr-defined]
        return cls

    return decorate


def declare(name: str, module: str) -> None:
    """Reserve `name` for `module`, which registers it. That is imported on first use."""
    _modules[name] = module


def model_names() -> list[str]:
    """The names of all models."""
    return list(_modules | _classes)


def model_class(name: str) -> type[ReturnModel]:
    """The class that is registered as `name`."""
    require_choice("model", name, model_names())
    if name not in _classes:
        import_module(_modules[name])
    return _classes[name]


def make_model(name: str, **options: Any) -> ReturnModel:
    """A new model of the class `name`, with those `options` that its constructor takes."""
    cls = model_class(name)
    accepted = constructor_arguments(cls)
    return cls(**{option: value for option, value in options.items() if option in accepted})


def registered_name(cls: type) -> str | None:
    """The name of `cls` itself. That of a base class does not count."""
    name = vars(cls).get("name")
    is_registered = isinstance(name, str) and name in _classes
    return name if is_registered and _full_name(_classes[str(name)]) == _full_name(cls) else None


def constructor_arguments(cls: type) -> list[str]:
    """The named arguments of `cls`, with those that it passes on to a base class as `**kwargs`."""
    names: list[str] = []
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            names += [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            if not any(p.kind == p.VAR_KEYWORD for p in parameters):
                break
    return list(dict.fromkeys(names))


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
