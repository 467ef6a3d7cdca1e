"""Redistributed rewards for a whole dataset, from models that have not seen each episode."""

from __future__ import annotations

from rudder_gym.episodes import Episodes
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.validation import fitted_copy, folds
from rudder_gym.progress import progress


def relabel(model: ReturnModel, episodes: Episodes) -> Episodes:
    """`episodes` with `model`'s rewards, or for those that it has seen, a refitted copy's."""
    if not isinstance(episodes, Episodes):
        raise TypeError(f"relabel needs Episodes, got a {type(episodes).__name__}")
    model.check_spaces(episodes.observation_space, episodes.action_space)
    is_seen = model.has_seen(episodes)
    scorers = {id(episode): model for episode in episodes}
    if is_seen.any():
        seen = episodes.subset(is_seen)
        if len(seen) < max(2, (model.episodes_fitted or 0) / 2):
            raise ValueError(
                f"{len(seen)} of these episodes are too few to relabel out of fold. Pass all that "
                "the model was fitted on, or call redistribute, whose credit flatters those"
            )
        for training, held_out in folds(seen, every=True):
            fitted = fitted_copy(model, training)
            scorers.update({id(episode): fitted for episode in held_out})
    return episodes.replaced(
        episode.with_rewards(scorers[id(episode)].redistribute(episode))
        for episode in progress(episodes, "relabelling")
    )
