"""Models from files, from names and from users' objects."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from rudder_gym._util.archive import read_file
from rudder_gym._util.files import FilePath
from rudder_gym.core.adopted import adopt
from rudder_gym.core.estimator import Estimator, model_from_state
from rudder_gym.core.model import ReturnModel
from rudder_gym.core.registry import make_model, model_names
from rudder_gym.encoding.features import FeatureFunction
from rudder_gym.saved.migrations import migrate


def load_model(path: FilePath, *, features: FeatureFunction | None = None) -> Estimator:
    """Read a file written by `model.save` or `save_learner`. No code from the file is run.

    Args:
        path: The file. It may unpack to at most 4 GiB. If it holds a model of your own, import
            the module that registers it first.
        features: The model's feature function, if it was made with one.
    """
    builders = {
        "model": lambda state: model_from_state(state, features),
        "learner": lambda state: model_from_state(state["model"], features),
    }
    return read_file(path, builders, migrate)


def as_model(model: Any, seed: int = 0) -> ReturnModel:
    """Turn a model, a model's name or a saved file into a model; `seed` is for a name."""
    if isinstance(model, str) and model in model_names():
        return make_model(model, seed=seed)
    if isinstance(model, str | os.PathLike):
        if not Path(model).expanduser().is_file():
            raise ValueError(f"model {str(model)!r} is neither a file nor one of {model_names()}")
        return load_model(model)
    return adopt(model)
