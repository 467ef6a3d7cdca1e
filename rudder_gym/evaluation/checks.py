"""Tests that a model keeps the contract, as scikit-learn's `check_estimator` does."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.trees import Tree
from rudder_gym.core.estimator import Estimator, predict_all
from rudder_gym.core.model import Inapplicable, ReturnModel, fitted_copy
from rudder_gym.core.registry import registered_name
from rudder_gym.core.trackers import TrackerPool
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.data.steps import ALL, Steps
from rudder_gym.saved.loading import as_model, load_model

_EPISODES = 32
_UNSEEN = 4
_STEPS = 12


def check_model(model: Any, episodes: Episodes | None = None) -> None:
    """Fit a copy of `model`, and test what the wrappers rely on. It does not judge the credit.

    Fitting and predicting must leave the episodes unchanged. Predictions must be finite, and equal
    whether they come from `predict`, from a tracker or from a batch of trackers. `peek` must not
    advance, and redistributed rewards must keep their sum. A model with a `seed` must fit the same
    twice, and a registered `FeatureModel` must load from its file unchanged.

    Args:
        model: A model, an object with `fit` and `tracker`, or a name. It is not changed.
        episodes: At least 8, of which the last 4 are held out. By default a synthetic task with
            vector observations, or with pictures if the model needs them.

    Raises:
        AssertionError: It names the promise that was broken.

    Examples:
        >>> import rudder_gym as rg
        >>> rg.check_model(rg.SparseModel())
    """
    model = as_model(model)
    episodes = _synthetic_episodes_for(model) if episodes is None else episodes
    if not isinstance(episodes, Episodes) or len(episodes) < 2 * _UNSEEN:
        raise ValueError(f"check_model needs Episodes, at least {2 * _UNSEEN}; got {episodes!r}")
    given = copy.deepcopy(episodes)
    training, unseen = given[:-_UNSEEN], given[-_UNSEEN:]
    fitted = fitted_copy(model, training)
    _require(_are_same(given, episodes), "fit must not change the episodes")
    if not fitted.has_credit:
        raise ValueError("the model learned nothing, so it cannot be checked; pass other episodes")
    fitted.check_spaces(episodes.observation_space, episodes.action_space)
    _require(isinstance(fitted.describe(), str), "describe must return text")

    expected = [fitted.predict(episode) for episode in unseen]
    for episode, curve in zip(unseen, expected, strict=True):
        _require(np.shape(curve) == (len(episode),), "predict must give one number for each step")
        _require(np.isfinite(curve).all(), "predictions must be finite")
        total = fitted.redistribute(episode).sum()
        _require_close([total], [episode.total_reward], "redistribute must keep the return")
    _check_trackers(fitted, unseen, expected)
    _require(_are_same(given, episodes), "predicting must not change the episodes")

    if getattr(model, "seed", None) is not None:
        again = predict_all(fitted_copy(model, training), unseen)
        _require_close(again, expected, "two fits with one seed must predict the same")
    if isinstance(fitted, Estimator) and registered_name(type(fitted)):
        with tempfile.TemporaryDirectory() as folder:
            fitted.save(Path(folder, "model"))
            loaded = load_model(Path(folder, "model"), features=fitted.features)
        _require_close(predict_all(loaded, unseen), expected, "saving must keep the predictions")


def _check_trackers(model: ReturnModel, episodes: Episodes, expected: list[np.ndarray]) -> None:
    # The last step is left out: only a wrapper tells a tracker that the episode has ended.
    length = min(map(len, episodes)) - 1
    expected = [curve[:length] for curve in expected]
    steps = [list(episode.steps())[:length] for episode in episodes]

    def follow(own: list[tuple[Tree, Tree, float, Tree]], peeks: bool) -> list[float]:
        tracker, curve = model.tracker(), []
        for step in own:
            if peeks:
                _require(np.isfinite(tracker.peek(*step[:2])), "peek must be finite")
            curve.append(tracker.step(*step))
        return curve

    alone, peeking = ([follow(own, peeks) for own in steps] for peeks in (False, True))
    _require_close(alone, expected, "a tracker must return what predict does")
    _require_close(peeking, expected, "peek must not advance the tracker")

    pool, together = TrackerPool(len(episodes)), np.zeros((len(episodes), length))
    for row in range(len(episodes)):
        pool.start(row, model.tracker())
    for t, batch in enumerate(zip(*steps, strict=True)):
        seen, actions, rewards, following = map(list, zip(*batch, strict=True))
        together[:, t] = pool.step(ALL, Steps(seen, actions, np.array(rewards), following))
    _require_close(together, expected, "episodes that run side by side must not affect each other")


def _require(holds: Any, promise: str) -> None:
    if not holds:
        raise AssertionError(promise)


def _require_close(found: Iterable[Any], expected: Iterable[Any], promise: str) -> None:
    ours, theirs = np.hstack(list(found)), np.hstack(list(expected))
    difference = np.abs(ours - theirs).max(initial=0)
    # A batch may round differently in float32.
    tolerance = 1e-4 * np.abs(theirs).max(initial=0) + 1e-9
    _require(difference <= tolerance, f"{promise}, but the numbers differ by {difference:.3g}")


def _are_same(ours: Episodes, theirs: Episodes) -> bool:
    def contents(episodes: Episodes) -> list[bytes]:
        parts = (trees.leaves((e.observations, e.actions, e.rewards)) for e in episodes)
        return [a.tobytes() for part in parts for _, a in part if not a.dtype.hasobject]

    return contents(ours) == contents(theirs)


def _synthetic_episodes_for(model: ReturnModel) -> Episodes:
    episodes = _synthetic_episodes(as_pictures=False)
    try:
        model.check_spaces(episodes.observation_space, episodes.action_space)
    except Inapplicable:
        return _synthetic_episodes(as_pictures=True)
    return episodes


def _synthetic_episodes(as_pictures: bool) -> Episodes:
    """A large action lights a lamp, which stays lit. The last step pays 1 if it is."""
    rng, episodes = np.random.default_rng(0), []
    for _ in range(_EPISODES):
        actions = rng.uniform(-1, 1, (_STEPS, 1)).astype(np.float32)
        lit = np.append(0, np.maximum.accumulate(actions[:, 0] > 0.85))
        seen = np.column_stack([lit, rng.random(_STEPS + 1)]).astype(np.float32)
        if as_pictures:
            seen = np.zeros((_STEPS + 1, 16, 16, 3), np.uint8)
            seen[lit > 0, 4:8, 4:8] = 255
        episodes.append(Episode(seen, actions, np.append(np.zeros(_STEPS - 1), lit[-1])))
    space = spaces.Box(0, 255 if as_pictures else 1, seen.shape[1:], seen.dtype.type)
    return Episodes(episodes, space, spaces.Box(-1, 1, (1,)))
