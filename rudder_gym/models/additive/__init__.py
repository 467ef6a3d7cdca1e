"""The return as a sum of one term for each step."""

from rudder_gym.models.additive.model import AdditiveModel

__all__ = ["AdditiveModel"]
