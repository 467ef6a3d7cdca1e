"""Hopfield-RUDDER: predict the return by retrieving similar moments of stored episodes."""

from rudder_gym.models.hopfield.memory import Source
from rudder_gym.models.hopfield.model import HopfieldModel

__all__ = ["HopfieldModel", "Source"]
