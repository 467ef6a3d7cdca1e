"""The built-in models by name, and models from files."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from rudder_gym.arguments import require_choice
from rudder_gym.features import FeatureFunction
from rudder_gym.models.base import AdoptedModel, ReturnModel
from rudder_gym.models.encoded import BuiltInModel
from rudder_gym.models.storage import FilePath, read_file

# Each name is also the module's, which is imported on demand because it loads torch.
MODEL_CLASSES = {
    "auto": "AutoModel",
    "hopfield": "HopfieldModel",
    "milestone": "MilestoneModel",
    "sparse": "SparseModel",
    "picture": "PictureModel",
    "alignment": "AlignmentModel",
    "additive": "AdditiveModel",
    "lstm": "LSTMModel",
}
CANDIDATES = ("hopfield", "sparse", "additive", "picture", "alignment")
"""What `AutoModel` tries by default. Of those that compare returns, the first needs fewest."""


def model_class(name: str) -> type[BuiltInModel]:
    """The built-in model class called `name`."""
    require_choice("model", name, MODEL_CLASSES)
    return getattr(import_module(f"rudder_gym.models.{name}"), MODEL_CLASSES[name])


def model_from_state(
    state: dict[str, Any], features: FeatureFunction | None = None
) -> BuiltInModel:
    """The inverse of any built-in model's `to_state`."""
    return model_class(state["name"]).from_state(state, features)


def load_model(path: FilePath, *, features: FeatureFunction | None = None) -> BuiltInModel:
    """Read a file written by `model.save` or `save_learner`. No code from the file is run.

    Args:
        path: The file. It may unpack to at most 4 GiB.
        features: The model's feature function, if it was made with one.
    """
    return read_file(
        path,
        {
            "model": lambda state: model_from_state(state, features),
            "learner": lambda state: model_from_state(state["model"], features),
        },
    )


def as_model(model: Any, seed: int = 0) -> ReturnModel:
    """Turn a model, a model's name or a saved file into a model; `seed` is for a name."""
    if isinstance(model, ReturnModel):
        return model
    if isinstance(model, str) and model in MODEL_CLASSES:
        return model_class(model)(seed=seed)
    if isinstance(model, str | os.PathLike):
        if not Path(model).expanduser().is_file():
            raise ValueError(
                f"model {str(model)!r} is neither a file nor one of {list(MODEL_CLASSES)}"
            )
        return load_model(model)
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "tracker")):
        raise TypeError(
            f"model must be an object with fit and tracker, a name or a file; got {model!r}"
        )
    return AdoptedModel(model)
