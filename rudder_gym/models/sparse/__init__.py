"""The return as a few products of step features, and functions of the final state."""

from rudder_gym.models.sparse.model import SparseModel

__all__ = ["SparseModel"]
