"""Readers of recorded play. Each returns `Episodes`, and none runs code from a file."""

from rudder_gym.datasets.crafter import load_crafter
from rudder_gym.datasets.minari import load_minari
from rudder_gym.datasets.minerl import load_minerl

__all__ = ["load_crafter", "load_minari", "load_minerl"]
