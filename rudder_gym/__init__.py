"""Gymnasium environments and wrappers for tasks whose reward comes late.

Importing the package registers its environment ids. Every other name is loaded on first use, so
that making an environment loads neither torch nor stable-baselines3.
"""

from importlib import import_module
from typing import Any

from rudder_gym import envs as envs

__version__ = "0.1.0"

_MODULE_OF = {
    "Episode": "episodes",
    "Episodes": "episodes",
    "collect": "episodes",
    "ReturnModel": "models.base",
    "Tracker": "models.base",
    "HopfieldModel": "models.hopfield",
    "LSTMModel": "models.lstm",
    "AdditiveModel": "models.additive",
    "AutoModel": "models.auto",
    "load_model": "models.catalog",
    "Belief": "shaping.beliefs",
    "BeliefRule": "shaping.beliefs",
    "from_gym": "envs.old_gym",
    "RewardRedistribution": "wrappers.redistribution",
    "HopfieldRedistribution": "wrappers.redistribution",
    "VectorRedistribution": "wrappers.vector",
    "VectorBeliefShaping": "wrappers.vector",
    "PotentialShaping": "wrappers.potential",
    "MineRLSuccess": "wrappers.minerl",
    "FlatSpaces": "wrappers.flat_spaces",
    "plot_credit": "evaluation.plots",
    "top_steps": "evaluation.credit",
    "DelayedReward": "wrappers.delayed_reward",
    "RecentSteps": "wrappers.recent_steps",
    "BeliefShaping": "wrappers.beliefs",
    "rr_score": "evaluation.rr_score",
}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
