"""The built-in models, one file or folder each. Most load torch, so they are imported on use."""

from rudder_gym.core.registry import declare

declare("hopfield", "rudder_gym.models.hopfield.model")
declare("milestone", "rudder_gym.models.hopfield.model")
declare("sparse", "rudder_gym.models.sparse")
declare("picture", "rudder_gym.models.picture.model")
declare("alignment", "rudder_gym.models.alignment.model")
declare("additive", "rudder_gym.models.additive.model")
declare("value", "rudder_gym.models.value")
declare("lstm", "rudder_gym.models.lstm")

DEFAULT_CANDIDATES = ("hopfield", "sparse", "additive", "value", "picture", "alignment")
"""What the auto model tries by default. Their order does not matter."""
DEFAULT_IMITATOR = "alignment"
"""What learns from demonstrations if the user's model cannot learn from successes alone."""
