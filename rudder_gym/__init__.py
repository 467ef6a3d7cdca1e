"""Gymnasium environments and wrappers for tasks whose reward comes late.

Importing the package registers its environment ids. Every other name is loaded on first use, so
that making an environment loads neither torch nor stable-baselines3.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rudder_gym import envs as envs

if TYPE_CHECKING:  # what type checkers and editors see in place of `__getattr__`
    from rudder_gym.envs.old_gym import from_gym as from_gym
    from rudder_gym.episodes import Episode as Episode
    from rudder_gym.episodes import Episodes as Episodes
    from rudder_gym.episodes import collect as collect
    from rudder_gym.evaluation.credit import top_steps as top_steps
    from rudder_gym.evaluation.diagnosis import diagnose as diagnose
    from rudder_gym.evaluation.plots import plot_credit as plot_credit
    from rudder_gym.evaluation.report import Diagnosis as Diagnosis
    from rudder_gym.evaluation.rr_score import rr_score as rr_score
    from rudder_gym.models.additive import AdditiveModel as AdditiveModel
    from rudder_gym.models.alignment import AlignmentModel as AlignmentModel
    from rudder_gym.models.auto import AutoModel as AutoModel
    from rudder_gym.models.base import ReturnModel as ReturnModel
    from rudder_gym.models.base import Tracker as Tracker
    from rudder_gym.models.catalog import load_model as load_model
    from rudder_gym.models.hopfield import HopfieldModel as HopfieldModel
    from rudder_gym.models.lstm import LSTMModel as LSTMModel
    from rudder_gym.models.milestone import MilestoneModel as MilestoneModel
    from rudder_gym.models.picture import PictureModel as PictureModel
    from rudder_gym.models.sparse import SparseModel as SparseModel
    from rudder_gym.shaping.beliefs import Belief as Belief
    from rudder_gym.shaping.beliefs import BeliefRule as BeliefRule
    from rudder_gym.wrappers.beliefs import BeliefShaping as BeliefShaping
    from rudder_gym.wrappers.delayed_reward import DelayedReward as DelayedReward
    from rudder_gym.wrappers.flat_spaces import FlatSpaces as FlatSpaces
    from rudder_gym.wrappers.minerl import MineRLSuccess as MineRLSuccess
    from rudder_gym.wrappers.potential import PotentialShaping as PotentialShaping
    from rudder_gym.wrappers.recent_steps import RecentSteps as RecentSteps
    from rudder_gym.wrappers.redistribution import HopfieldRedistribution as HopfieldRedistribution
    from rudder_gym.wrappers.redistribution import RewardRedistribution as RewardRedistribution
    from rudder_gym.wrappers.vector import VectorBeliefShaping as VectorBeliefShaping
    from rudder_gym.wrappers.vector import VectorRedistribution as VectorRedistribution

__version__ = "0.1.0"

_MODULE_OF = {
    "Episode": "episodes",
    "Episodes": "episodes",
    "collect": "episodes",
    "ReturnModel": "models.base",
    "Tracker": "models.base",
    "HopfieldModel": "models.hopfield",
    "MilestoneModel": "models.milestone",
    "SparseModel": "models.sparse",
    "PictureModel": "models.picture",
    "AlignmentModel": "models.alignment",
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
    "diagnose": "evaluation.diagnosis",
    "Diagnosis": "evaluation.report",
    "plot_credit": "evaluation.plots",
    "top_steps": "evaluation.credit",
    "DelayedReward": "wrappers.delayed_reward",
    "RecentSteps": "wrappers.recent_steps",
    "BeliefShaping": "wrappers.beliefs",
    "rr_score": "evaluation.rr_score",
}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in ("datasets", "sb3"):
        return import_module(f"{__name__}.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
