"""Credit for progress along the events that successful runs share."""

from rudder_gym.models.alignment.model import AlignmentModel

__all__ = ["AlignmentModel"]
