"""The milestone model under its own name."""

from typing import Any

from rudder_gym.models.hopfield.model import MILESTONES, HopfieldModel


class MilestoneModel(HopfieldModel):
    """Finds the few events that decide the return, and retrieves each state's value given those.

    It is what `HopfieldModel()` fits when given no history, mapping or preset.

    Args:
        exact: Keep every distinct pattern. Otherwise nearby ones are pooled, so that a step's cost
            is bounded.
        options: `keys`, `features`, `seed` and `device`, as for every built-in model.
    """

    name = "milestone"

    def __init__(self, *, exact: bool = False, **options: Any) -> None:
        super().__init__(history=MILESTONES, exact=exact, **options)

    def _settings(self) -> dict[str, Any]:
        return {"exact": self.exact}
