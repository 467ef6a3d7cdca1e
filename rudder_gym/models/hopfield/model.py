"""The public Hopfield model and its presets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym

from rudder_gym._util.arguments import require_choice, whole_number
from rudder_gym.core.capabilities import Source, checked_step
from rudder_gym.core.model import Traits
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.registry import register
from rudder_gym.data.episodes import Episode
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders
from rudder_gym.encoding.features import FeatureFunction
from rudder_gym.encoding.history import HISTORIES
from rudder_gym.formula.summary import SummarisedModel
from rudder_gym.models.hopfield.default import MAX_PATTERNS, MilestonePredictor, fit_default
from rudder_gym.models.hopfield.keys import MAPPINGS
from rudder_gym.models.hopfield.paper import PaperPredictor, Trainer, TrainingConfig

MILESTONES = "milestones"


class Preset(NamedTuple):
    """How the paper's method is trained, its default mapping, and the most patterns it stores."""

    training: TrainingConfig
    mapping: str
    memory: int | None


PRESETS = {
    "quick": Preset(
        TrainingConfig(150, 0.03, 0.003, None, chunks=24, queries=192, stored=768), "weights", 4096
    ),
    "paper": Preset(
        TrainingConfig(10_000, 0.01, 1e-3, query_episodes=4, patience=1000), "linear", None
    ),
    "minerl": Preset(
        TrainingConfig(100, 1e-3, 1e-4, 8, chunks=16, queries=512, stored=2048, deltas=True),
        "mlp",
        4096,
    ),
}


@register("hopfield")
class HopfieldModel(SummarisedModel):
    """Predicts the return by retrieving similar moments of the episodes it was fitted on.

    With no arguments it uses the "milestones" history, which needs the fewest episodes. Any other
    history, mapping or preset gives the method of Widrich et al. (2021).

    Args:
        history: "milestones", the paper's "reset-max", "max", "sum", "lstm-full", "lstm-sparse" or
            "none", or "decaying-max", whose gate learns to forget in fewer updates.
        mapping: "weights" (one for each feature), "linear" (to 16), "mlp" (to 128) or "none".
        preset: How the paper's method is trained: "quick" (150 sampled updates), "paper"
            (appendix A1.3) or "minerl" (appendix A2). The last two also set the mapping.
        updates: Replaces the preset's number of updates.
        exact: Keep every distinct pattern. Otherwise nearby ones are pooled, so that a step's cost
            is bounded. The "paper" preset is always exact.
        keys: The observation entries to use. By default all of them.
        features: A function from one observation to a vector, instead of `keys`.
        seed: Seeds the fit. None draws a new seed.
        device: The torch device to train on.

    Examples:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> env = gym.make("KeyChest-POMDP-nk1-pl0-v0")
        >>> model = rg.HopfieldModel(seed=0).fit(rg.collect(env, 64))
        >>> rg.rr_score(model, env) > 90
        True
    """

    _complexity = 1

    def __init__(
        self,
        *,
        history: str | None = None,
        mapping: str | None = None,
        preset: str | None = None,
        updates: int | None = None,
        exact: bool = False,
        keys: Sequence[str] | None = None,
        features: FeatureFunction | None = None,
        seed: int | None = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(keys=keys, features=features, seed=seed, device=device)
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
        step, count = checked_step(episode, step), whole_number("count", count, 1)
        fit = self._require_fit()
        assert isinstance(fit.predictor, MilestonePredictor | PaperPredictor)
        return fit.predictor.sources(fit.encode(self._matched_one(episode)), step, count)

    def traits(self, observation_space: gym.Space, action_space: gym.Space) -> Traits:
        return replace(super().traits(observation_space, action_space), foresees=True)

    def train(self, episodes: list[EncodedEpisode], encoders: Encoders) -> Predictor:
        if self.history == MILESTONES:
            return fit_default(episodes, self.device, None if self.exact else MAX_PATTERNS)
        training, _, memory = PRESETS[self.preset or "quick"]
        if self.updates is not None:
            training = training._replace(updates=self.updates)
        trainer = Trainer(episodes, self.history, self.mapping, training, self.device)
        return trainer.fit(None if self.exact else memory)

    def load_predictor(self, state: dict[str, Any]) -> Predictor:
        return (MilestonePredictor if self.history == MILESTONES else PaperPredictor).from_state(
            state
        )


@register("milestone")
class MilestoneModel(HopfieldModel):
    """Finds the few events that decide the return, and retrieves each state's value given those.

    It is what `HopfieldModel()` fits when given no history, mapping or preset.

    Args:
        exact: Keep every distinct pattern. Otherwise nearby ones are pooled, so that a step's cost
            is bounded.
        keys: The observation entries to use. By default all of them.
        features: A function from one observation to a vector, instead of `keys`.
        seed: Seeds the fit. None draws a new seed.
        device: The torch device to train on.
    """

    def __init__(
        self,
        *,
        exact: bool = False,
        keys: Sequence[str] | None = None,
        features: FeatureFunction | None = None,
        seed: int | None = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(
            history=MILESTONES, exact=exact, keys=keys, features=features, seed=seed, device=device
        )
