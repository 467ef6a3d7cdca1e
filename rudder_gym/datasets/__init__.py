"""Reading and writing recorded play as `Episodes`. No reader runs code from a file."""

from rudder_gym.datasets.crafter import load_crafter
from rudder_gym.datasets.minari import load_minari
from rudder_gym.datasets.minerl import load_minerl
from rudder_gym.datasets.sources import load, save

__all__ = ["load", "load_crafter", "load_minari", "load_minerl", "save"]
