"""Episodes from a replay buffer, which an SB3 agent or another training loop has filled."""

import copy
import math
import warnings
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.wrappers.agent.replay_rows import ReplayRows, Span

_ROUNDING = 1e-5


def load_replay_buffer(
    buffer: ReplayBuffer, time_limit: float | None = None, scaled_actions: bool | None = None
) -> Episodes:
    """The whole episodes in `buffer`, oldest first, with the env's own rewards if known."""
    if time_limit is not None and not (time_limit == math.inf or time_limit == int(time_limit) > 0):
        raise ValueError(f"time_limit must be a number of steps, or math.inf; got {time_limit!r}")
    rows, both = ReplayRows(copy.copy(buffer)), (buffer.observation_space, buffer.action_space)
    is_scaled = _are_scaled(buffer) if scaled_actions is None else scaled_actions
    episodes = [
        Episode.played(*rows.steps(span, is_scaled), rows.own_rewards(span).tolist(), is_cut, *both)
        for span, is_cut in sorted(_episodes(rows, time_limit), key=lambda each: each[0].stop)
    ]
    if not episodes:
        raise ValueError("the buffer holds no whole episode; if a time limit ends them, pass it")
    return Episodes(episodes, *both)


def _are_scaled(buffer: ReplayBuffer) -> bool:
    """Whether actions lie in [-1, 1], and not in the env's bounds if those are narrower."""
    box, actions = buffer.action_space, buffer.actions[: buffer.size()]
    if not isinstance(box, spaces.Box) or not box.is_bounded():
        return False
    low, high = box.low.ravel(), box.high.ravel()
    fits_box = ((actions >= low - _ROUNDING) & (actions <= high + _ROUNDING)).all()
    is_narrower = np.log((high - low).clip(_ROUNDING) / 2).sum() < 0
    return bool((np.abs(actions) <= 1 + _ROUNDING).all() and not (fits_box and is_narrower))


def _episodes(rows: ReplayRows, time_limit: float | None) -> Iterator[tuple[Span, bool]]:
    """Each whole episode, and whether it timed out."""
    buffer = rows.buffer
    runs = [run for env in range(buffer.n_envs) for run in rows.segments(env)]
    if buffer.timeouts[: buffer.size()].any():
        yield from ((span, rows.timed_out(span)) for span, is_whole in runs if is_whole)
        return
    # The first run of a full buffer has lost its beginning.
    spans = [span for span, _ in runs if not (buffer.full and span.start == rows.oldest)]
    limit = _time_limit(rows, spans) if time_limit is None else time_limit
    interrupted = 0
    for env, start, stop in spans:
        for first in range(start, stop, int(min(limit, stop - start))):
            span = Span(env, first, int(min(first + limit, stop)))
            if rows.ended(span) or span.stop - first == limit:
                is_marked = buffer.handle_timeout_termination and rows.ended(span)
                yield span, span.stop - first == limit and not is_marked
            else:
                interrupted += stop < rows.added
    if interrupted:
        message = f"{interrupted} episodes were reset before they ended, and are left out"
        warnings.warn(message, stacklevel=2)


def _time_limit(rows: ReplayRows, spans: list[Span]) -> float:
    """The length of the longest runs, if resets without a flag end them."""
    if not (rows.buffer.handle_timeout_termination or rows.shows_resets()):
        raise ValueError(
            "this buffer records neither time-outs nor resets, so episodes may have run together. "
            "Pass the env's time_limit in steps, or math.inf if it has none"
        )
    longest = max((span.stop - span.start for span in spans), default=0)
    unflagged = [s for s in spans if s.stop < rows.added and not rows.ended(s)]
    # An agent that flags time-outs leaves such a run only where training was stopped.
    needed = 2 if rows.buffer.handle_timeout_termination else 1
    return longest if sum(s.stop - s.start == longest for s in unflagged) >= needed else math.inf
