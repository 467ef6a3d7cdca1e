"""Gymnasium environments and wrappers for tasks whose reward comes late.

Importing the package registers its environment ids and model names. Everything else is loaded on
first use, so that making an environment loads neither torch nor stable-baselines3.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rudder_gym import auto as auto
from rudder_gym import envs as envs
from rudder_gym import models as models

if TYPE_CHECKING:  # what type checkers and editors see in place of `__getattr__`
    from rudder_gym.auto.model import AutoModel as AutoModel
    from rudder_gym.core.feature_model import FeatureModel as FeatureModel
    from rudder_gym.core.model import ReturnModel as ReturnModel
    from rudder_gym.core.model import Tracker as Tracker
    from rudder_gym.core.model import Traits as Traits
    from rudder_gym.core.predictor import Predictor as Predictor
    from rudder_gym.core.registry import register as register
    from rudder_gym.data.collecting import collect as collect
    from rudder_gym.data.episodes import Episode as Episode
    from rudder_gym.data.episodes import Episodes as Episodes
    from rudder_gym.encoding.encoded import EncodedEpisode as EncodedEpisode
    from rudder_gym.encoding.encoded import Encoders as Encoders
    from rudder_gym.encoding.encoded import StepBatch as StepBatch
    from rudder_gym.envs.old_gym import from_gym as from_gym
    from rudder_gym.evaluation.actions import ActionCredit as ActionCredit
    from rudder_gym.evaluation.actions import action_credit as action_credit
    from rudder_gym.evaluation.checks import check_model as check_model
    from rudder_gym.evaluation.credit import top_steps as top_steps
    from rudder_gym.evaluation.diagnosis import diagnose as diagnose
    from rudder_gym.evaluation.plots import plot_credit as plot_credit
    from rudder_gym.evaluation.report import Diagnosis as Diagnosis
    from rudder_gym.evaluation.rr_score import rr_score as rr_score
    from rudder_gym.models.additive import AdditiveModel as AdditiveModel
    from rudder_gym.models.alignment import AlignmentModel as AlignmentModel
    from rudder_gym.models.hopfield import HopfieldModel as HopfieldModel
    from rudder_gym.models.hopfield import MilestoneModel as MilestoneModel
    from rudder_gym.models.lstm import LSTMModel as LSTMModel
    from rudder_gym.models.picture import PictureModel as PictureModel
    from rudder_gym.models.sparse import SparseModel as SparseModel
    from rudder_gym.models.value import ValueModel as ValueModel
    from rudder_gym.saved.loading import load_model as load_model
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

__version__ = "0.2.0"

_MODULE_OF = {
    "AutoModel": "auto.model",
    "FeatureModel": "core.feature_model",
    "ReturnModel": "core.model",
    "Tracker": "core.model",
    "Traits": "core.model",
    "Predictor": "core.predictor",
    "register": "core.registry",
    "collect": "data.collecting",
    "Episode": "data.episodes",
    "Episodes": "data.episodes",
    "EncodedEpisode": "encoding.encoded",
    "StepBatch": "encoding.encoded",
    "Encoders": "encoding.encoded",
    "from_gym": "envs.old_gym",
    "action_credit": "evaluation.actions",
    "ActionCredit": "evaluation.actions",
    "check_model": "evaluation.checks",
    "top_steps": "evaluation.credit",
    "diagnose": "evaluation.diagnosis",
    "plot_credit": "evaluation.plots",
    "Diagnosis": "evaluation.report",
    "rr_score": "evaluation.rr_score",
    "AdditiveModel": "models.additive",
    "AlignmentModel": "models.alignment",
    "HopfieldModel": "models.hopfield",
    "MilestoneModel": "models.hopfield",
    "LSTMModel": "models.lstm",
    "PictureModel": "models.picture",
    "SparseModel": "models.sparse",
    "ValueModel": "models.value",
    "load_model": "saved.loading",
    "Belief": "shaping.beliefs",
    "BeliefRule": "shaping.beliefs",
    "BeliefShaping": "wrappers.beliefs",
    "DelayedReward": "wrappers.delayed_reward",
    "FlatSpaces": "wrappers.flat_spaces",
    "MineRLSuccess": "wrappers.minerl",
    "PotentialShaping": "wrappers.potential",
    "RecentSteps": "wrappers.recent_steps",
    "RewardRedistribution": "wrappers.redistribution",
    "HopfieldRedistribution": "wrappers.redistribution",
    "VectorRedistribution": "wrappers.vector",
    "VectorBeliefShaping": "wrappers.vector",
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
