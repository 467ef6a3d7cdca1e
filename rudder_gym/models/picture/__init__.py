"""The return as the counts of a few events in pictures."""

from rudder_gym.models.picture.model import PictureModel

__all__ = ["PictureModel"]
