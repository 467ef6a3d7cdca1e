"""Hopfield-RUDDER: predict the return by retrieving similar moments of stored episodes."""

from rudder_gym.models.hopfield.model import HopfieldModel, MilestoneModel

__all__ = ["HopfieldModel", "MilestoneModel"]
