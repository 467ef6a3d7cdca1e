"""Measures, before any agent is trained, whether redistribution should help on a task."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rudder_gym._util.arguments import as_seed
from rudder_gym.auto.model import AutoModel
from rudder_gym.auto.timing import ON_TIME
from rudder_gym.core.capabilities import timing_of
from rudder_gym.core.model import ReturnModel, fitted_copy
from rudder_gym.core.rewards import step_credits
from rudder_gym.data.collecting import CHECKED_EPISODES, collect, require_single_env
from rudder_gym.data.episodes import Episode, Episodes, all_equal
from rudder_gym.data.players import require_statistics
from rudder_gym.data.sampling import folds, sample_for_fit
from rudder_gym.encoding.features import FeatureFunction
from rudder_gym.evaluation.influence import action_share
from rudder_gym.evaluation.report import MIN_EPISODES, MIN_OFF_MEDIAN, Diagnosis

_WANTED_STEPS = 25_000
_WANTED_EPISODES = 64
"""Play until there are both 25,000 steps and 64 episodes."""
_MAX_STEPS = 200_000
_MAX_EPISODES = 512
"""Stop sooner at 200,000 steps or at 512 episodes."""
_STEPS_FOR_ONE_FOLD = 8_000
"""With more steps, a single fold is held out, since a fit then takes seconds."""
_TIMED_STEPS = 500
"""Time the tracker on at most this many steps."""
_FITS_PER_STEP = 3
"""A learner refits when its buffer has grown by half, so a step is in about this many fits."""


class _HeldOutResult(NamedTuple):
    """Each held-out episode's relative gain in squared error on the baseline. The mean is R²."""

    gains: np.ndarray
    model: ReturnModel
    seconds_per_step: float


def diagnose(
    source: gym.Env | Episodes,
    *,
    policy: Any = None,
    keys: list[str] | None = None,
    features: FeatureFunction | None = None,
    seed: int | None = 0,
    vec_normalize: Any = None,
) -> Diagnosis:
    """Will redistribution help on this task? Print the result, or read its `.helps`.

    Args:
        source: A single environment, which is played for about 25,000 steps or 64 episodes, or
            recorded episodes, of which as many are taken.
        policy: What plays the environment, as in `collect`. By default random actions.
        keys: The observation entries that models use, as for every built-in model.
        features: A function from one observation to a vector, instead of `keys`.
        seed: Seeds the play, the models and the shuffles.
        vec_normalize: The `VecNormalize` that a loaded `policy` was trained under, as in `collect`.

    Examples:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> rg.diagnose(gym.make("Pendulum-v1")).helps
        False
    """
    seed = as_seed(seed)
    model = AutoModel(keys=keys, features=features, seed=seed)
    episodes = _episodes_of(source, policy, seed, vec_normalize)
    model.check_spaces(episodes.observation_space, episodes.action_space)
    off_median = int(
        np.count_nonzero(~np.isclose(episodes.returns, np.median(episodes.returns), 1e-9, 0))
    )
    report = Diagnosis(len(episodes), sum(map(len, episodes)), off_median)
    if len(episodes) < MIN_EPISODES or off_median < MIN_OFF_MEDIAN:
        return report
    return _measured(report, model, episodes, np.random.default_rng(seed))


def _episodes_of(source: Any, policy: Any, seed: int, vec_normalize: Any) -> Episodes:
    if isinstance(source, Episodes):
        if policy is not None:
            raise ValueError("a policy plays an environment, but these episodes are recorded")
        played = list(sample_for_fit(source, _WANTED_STEPS, _WANTED_EPISODES, seed))
    elif hasattr(source, "reset"):
        require_single_env(source, "diagnose")
        played, steps = [], 0
        while steps < (_WANTED_STEPS if len(played) >= _WANTED_EPISODES else _MAX_STEPS):
            played += collect(source, 1, policy, seed + len(played), vec_normalize=vec_normalize)
            if vec_normalize is None and len(played) == CHECKED_EPISODES:
                require_statistics(policy, [episode.observations for episode in played])
            steps += len(played[-1])
            if len(played) == _MAX_EPISODES:
                break
    else:
        raise TypeError(
            f"diagnose takes an environment or Episodes, got a {type(source).__name__}; "
            "read files and tables with rudder_gym.datasets.load"
        )
    return Episodes(played, source.observation_space, source.action_space, curated=False)


def _measured(
    report: Diagnosis, model: AutoModel, episodes: Episodes, rng: np.random.Generator
) -> Diagnosis:
    timing, late = model.find_late_reward(episodes)
    everything = sum(np.abs(episode.rewards).sum() for episode in episodes)
    report = replace(report, timing=timing.kind)
    if timing.lags:
        share, delay = timing.lags.extent(episodes)
        report = replace(report, timing="lagged", late_share=share, delay=delay)
        late, errors_of, shuffled = episodes, _lag_errors, _with_shuffled_steps(episodes, rng)
    elif late and not all_equal(late.returns):
        share = np.abs(late.returns).sum() / everything if timing.kind == ON_TIME else 1.0
        report = replace(report, late_share=min(float(share), 1.0))
        errors_of, shuffled = _return_errors, _with_shuffled_returns(late, rng)
    else:
        return report

    test = _held_out(model, late, errors_of)
    half, control = (
        _held_out(model, late, errors_of, stride=2),
        _held_out(model, shuffled, errors_of),
    )
    scoring = _scoring_time(test.model, episodes)
    report = replace(
        report,
        explained=float(test.gains.mean()),
        explained_by_half=float(half.gains.mean()),
        control=float(control.gains.mean()),
        is_convincing=_is_significant(test.gains) and test.gains.mean() > 2 * control.gains.mean(),
        seconds_per_step=_FITS_PER_STEP * test.seconds_per_step + scoring,
    )
    if not report.is_convincing:
        return report
    credits = step_credits([test.model.predict(episode) for episode in late])
    return replace(
        report,
        delay=report.delay or _delay(credits),
        action_share=action_share(model.encoded(late), credits, model.seed),
    )


Errors = Callable[[ReturnModel, Episodes, Episode], tuple[float, float]]
"""(model, training episodes, held-out episode) -> the model's and the baseline's squared error."""


def _held_out(
    model: ReturnModel, episodes: Episodes, errors_of: Errors, stride: int = 1
) -> _HeldOutResult:
    """Test copies of `model` that are fitted on every `stride`-th training episode of a fold."""
    errors = []
    for seen, unseen in islice(
        folds(episodes), 1 if sum(map(len, episodes)) > _STEPS_FOR_ONE_FOLD else None
    ):
        start = time.perf_counter()
        fitted = fitted_copy(model, seen[::stride])
        seconds = (time.perf_counter() - start) / sum(map(len, seen[::stride]))
        errors += [errors_of(fitted, seen, episode) for episode in unseen]
    own, naive = np.transpose(errors)
    return _HeldOutResult((naive - own) / (naive.mean() or 1.0), fitted, seconds)


def _is_significant(gains: np.ndarray) -> bool:
    """Whether R² is 2.5 standard errors above 0, or over 0.75 even if a few returns carry it."""
    error = gains.std() / np.sqrt(max(len(gains) - 1, 1))
    return bool(gains.mean() > 2.5 * error or (gains.mean() > 0.75 and len(gains) >= 8))


def _return_errors(model: ReturnModel, seen: Episodes, episode: Episode) -> tuple[float, float]:
    baseline = seen.returns.mean()
    hidden = episode.with_rewards(np.zeros(len(episode)))
    prediction = model.predict(hidden)[-1] if model.has_credit else baseline
    return (prediction - episode.total_reward) ** 2, (baseline - episode.total_reward) ** 2


def _lag_errors(model: ReturnModel, seen: Episodes, episode: Episode) -> tuple[float, float]:
    """Numbers proportional to the rewards' squared errors with lags and without."""
    gain = timing_of(model).lag_gain(episode)
    return 1 - gain, 1 + gain


def _with_shuffled_returns(episodes: Episodes, rng: np.random.Generator) -> Episodes:
    paid = zip(episodes, rng.permutation(episodes.returns), strict=True)
    return episodes.replaced(e.with_rewards(np.append(e.rewards[:-1], last)) for e, last in paid)


def _with_shuffled_steps(episodes: Episodes, rng: np.random.Generator) -> Episodes:
    return episodes.replaced(e.with_rewards(rng.permutation(e.rewards)) for e in episodes)


def _delay(credits: list[np.ndarray]) -> float:
    """The mean steps from credit to the episode's end, weighted by (credit - median credit)²."""
    every = np.concatenate(credits)
    sizes = (every - np.median(every)) ** 2
    steps_left = np.concatenate([np.arange(len(credit))[::-1] for credit in credits])
    is_steady = sizes.sum() <= 1e-9 * np.sum(every**2)
    return float(np.average(steps_left, weights=None if is_steady else sizes))


def _scoring_time(model: ReturnModel, episodes: Episodes) -> float:
    """The seconds that a tracker takes for a step."""
    tracker, steps = model.tracker(), list(islice(max(episodes, key=len).steps(), _TIMED_STEPS))
    start = time.perf_counter()
    for step in steps:
        tracker.step(*step)
    return (time.perf_counter() - start) / len(steps)
