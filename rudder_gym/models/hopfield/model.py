"""The public Hopfield model and its presets."""

from __future__ import annotations

from typing import Any, NamedTuple

from rudder_gym.arguments import require_choice, whole_number
from rudder_gym.episodes import Episode
from rudder_gym.models.encoded import FeatureModel
from rudder_gym.models.history import HISTORIES
from rudder_gym.models.hopfield.default import MEMORY, MilestonePredictor, fit_default
from rudder_gym.models.hopfield.keys import MAPPINGS
from rudder_gym.models.hopfield.memory import Source
from rudder_gym.models.hopfield.paper import PaperPredictor, Protocol, Trainer
from rudder_gym.models.predictor import EncodedEpisode, Encoders, Predictor

MILESTONES = "milestones"


class Preset(NamedTuple):
    """A way of training the paper's histories, with its usual mapping and memory size."""

    protocol: Protocol
    mapping: str
    memory: int | None


PRESETS = {
    "quick": Preset(
        Protocol(150, 0.03, 0.003, None, pieces=24, queries=192, stored=768), "weights", 4096
    ),
    "paper": Preset(Protocol(10_000, 0.01, 1e-3, query_episodes=4, patience=1000), "linear", None),
    "minerl": Preset(
        Protocol(100, 1e-3, 1e-4, 8, pieces=16, queries=512, stored=2048, deltas=True),
        "mlp",
        4096,
    ),
}


class HopfieldModel(FeatureModel):
    """Predicts the return by retrieving similar moments of the episodes it was fitted on.

    With no arguments it uses the "milestones" history, which needs the fewest episodes. Any other
    history, mapping or preset gives the method of Widrich et al. (2021).

    Args:
        history: "milestones", "reset-max", "max", "sum", "lstm-full", "lstm-sparse" or "none".
        mapping: "weights" (one for each feature), "linear" (to 16), "mlp" (to 128) or "none".
        preset: How the paper's method is trained: "quick" (150 sampled updates), "paper"
            (appendix A1.3) or "minerl" (appendix A2). The last two also set the mapping.
        updates: Replaces the preset's number of updates.
        exact: Keep every distinct pattern. Otherwise nearby ones are pooled, so that a step's cost
            is bounded. The "paper" preset is always exact.
        options: `keys`, `features`, `seed` and `device`, as for every built-in model.

    Examples:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> env = gym.make("KeyChest-POMDP-nk1-pl0-v0")
        >>> model = rg.HopfieldModel(seed=0).fit(rg.collect(env, 64))
        >>> rg.rr_score(model, env) > 90
        True
    """

    name = "hopfield"

    def __init__(
        self,
        *,
        history: str | None = None,
        mapping: str | None = None,
        preset: str | None = None,
        updates: int | None = None,
        exact: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        is_default = preset is None and updates is None and mapping in (None, "weights")
        self.history = history or (MILESTONES if is_default else "reset-max")
        require_choice("history", self.history, (MILESTONES, *HISTORIES))
        if self.history == MILESTONES and not is_default:
            raise ValueError("the milestones history takes no preset, updates or other mapping")
        require_choice("preset", preset or "quick", PRESETS)
        self.mapping = mapping or PRESETS[preset or "quick"].mapping
        require_choice("mapping", self.mapping, MAPPINGS)
        self.preset, self.exact = preset, exact
        self.updates = None if updates is None else whole_number("updates", updates, 0)

    def sources(self, episode: Episode, step: int, count: int = 5) -> list[Source]:
        """The `count` stored patterns that weigh most in the prediction at `step` of `episode`."""
        if step not in range(-len(episode), len(episode)):
            raise ValueError(f"step {step} is outside an episode of {len(episode)} steps")
        count = whole_number("count", count, 1)
        return self._predictor().sources(self._encode(episode), int(step), count)

    def _train(self, episodes: list[EncodedEpisode], encoders: Encoders) -> Predictor:
        if self.history == MILESTONES:
            return fit_default(episodes, self.device, None if self.exact else MEMORY)
        protocol, _, memory = PRESETS[self.preset or "quick"]
        if self.updates is not None:
            protocol = protocol._replace(updates=self.updates)
        trainer = Trainer(episodes, self.history, self.mapping, protocol, self.device)
        return trainer.fit(None if self.exact else memory)

    def _settings(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for name in ("history", "mapping", "preset", "updates", "exact")
        }

    def _load_predictor(self, state: dict[str, Any]) -> Predictor:
        return (MilestonePredictor if self.history == MILESTONES else PaperPredictor).from_state(
            state
        )
