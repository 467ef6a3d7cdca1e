"""Measures, before any agent is trained, whether redistribution should help on a task."""

from __future__ import annotations

import time
from dataclasses import replace
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym._util.arguments import as_seed
from rudder_gym.auto.model import AutoModel
from rudder_gym.auto.timing import AT_THE_END, ON_TIME
from rudder_gym.core.capabilities import timing_of
from rudder_gym.core.model import ReturnModel, fitted_copy
from rudder_gym.core.rewards import step_credits
from rudder_gym.data.collecting import CHECKED_EPISODES, collect, require_single_env
from rudder_gym.data.episodes import Episode, Episodes, all_equal
from rudder_gym.data.players import require_statistics
from rudder_gym.data.sampling import folds, sample_of_log
from rudder_gym.data.schema import schema_of
from rudder_gym.data.successes import are_all_successes
from rudder_gym.encoding.features import FeatureFunction
from rudder_gym.evaluation.influence import action_share
from rudder_gym.evaluation.report import Diagnosis

_WANTED_STEPS = 25_000
_WANTED_EPISODES = 64
"""Play until there are both 25,000 steps and 64 episodes."""
_MAX_STEPS = 200_000
_MAX_EPISODES = 512
"""Stop sooner at 200,000 steps or at 512 episodes."""
_TIMED_STEPS = 500
"""Time the tracker on at most this many steps."""
_FITS_PER_STEP = 3
"""A learner refits when its buffer has grown by half, so a step is in about this many fits."""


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
            recorded episodes, of which about 50,000 steps are taken.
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
    leaks = getattr(schema_of(episodes[0]), "leaks", ())
    leaks = tuple(name for name in leaks if not keys or name in keys)
    report = Diagnosis(len(episodes), sum(map(len, episodes)), off_median, leaks=leaks)
    if not report.is_testable:
        return report
    return _measured(report, model, episodes, np.random.default_rng(seed))


def _episodes_of(source: Any, policy: Any, seed: int, vec_normalize: Any) -> Episodes:
    if isinstance(source, Episodes):
        if policy is not None:
            raise ValueError("a policy plays an environment, but these episodes are recorded")
        sample = sample_of_log(source, seed)
        sample.curated &= not are_all_successes(sample)  # imitation has no held-out score
        return sample
    if hasattr(source, "reset"):
        require_single_env(source, "diagnose")
        played, steps = list[Episode](), 0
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
        late, score, shuffled = episodes, _lag_score, _with_shuffled_steps(episodes, rng)
    elif late and not all_equal(late.returns):
        share = np.abs(late.returns).sum() / everything if timing.kind == ON_TIME else 1.0
        report = replace(report, late_share=min(float(share), 1.0))
        score, shuffled = _return_score, _with_shuffled_returns(late, rng)
    else:
        return report

    start = time.perf_counter()
    fitted = fitted_copy(model, episodes)  # the fit that `fit` and `relabel` make too
    seconds = (time.perf_counter() - start) / report.steps
    report = replace(
        report,
        explained=score(model, late) if timing.lags else _explained(fitted),
        explained_by_half=score(model, late[::2]),
        control=score(model, shuffled),
        is_convincing=fitted.say > 0,
        seconds_per_step=_FITS_PER_STEP * seconds + _scoring_time(fitted, episodes),
    )
    if not report.is_convincing:
        return report
    scorer = fitted if timing.lags or timing.kind == AT_THE_END else fitted_copy(model, late)
    credits = step_credits([scorer.predict(episode) for episode in late])
    return replace(
        report,
        delay=report.delay or _delay(credits),
        action_share=action_share(model.encoded(late), credits, model.seed),
    )


def _explained(model: ReturnModel) -> float:
    return getattr(model, "explained", None) or 0.0


def _return_score(model: AutoModel, episodes: Episodes) -> float:
    return _explained(fitted_copy(model, episodes))


def _lag_score(model: AutoModel, episodes: Episodes) -> float:
    """The share of the held-out rewards' squared error that lags remove."""
    seen, unseen = next(folds(episodes))
    gain = np.mean(list(map(timing_of(fitted_copy(model, seen)).lag_gain, unseen)))
    return float(2 * gain / (1 + gain)) if gain > 0 else 0.0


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
