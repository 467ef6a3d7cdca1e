"""Which episodes are successes, and how much more they earn, judged by rewards alone."""

import numpy as np

from rudder_gym.data.episodes import Episodes, all_equal

_MAX_SPREAD = 0.25
"""Returns with max - min <= 0.25 * |max| are one outcome, and differ only in speed or style."""
_MIN_TIED_FAILURES = 4
"""The lowest return is a failure if at least 4 episodes, and half of all, have exactly that."""
_SPEED_CORRELATION = -0.9
"""Returns depend on speed alone if their correlation with episode length is below this."""


def are_alike(returns: np.ndarray) -> bool:
    """Whether `returns` all seem to be of one outcome."""
    at_minimum = np.count_nonzero(returns == returns.min())
    # Failures tend to have equal returns, which reveals them even if success adds little.
    has_failures = at_minimum >= max(_MIN_TIED_FAILURES, len(returns) / 2)
    is_narrow = np.ptp(returns) <= _MAX_SPREAD * abs(returns.max())
    return all_equal(returns) or bool(is_narrow and not has_failures)


def are_all_successes(episodes: Episodes) -> bool:
    """Whether all end with a positive reward, and returns are equal or depend on speed alone."""
    returns, last = episodes.returns, np.array([episode.rewards[-1] for episode in episodes])
    if not (are_alike(returns) and last.min() > 0 and (last >= returns / 2).all()):
        return False
    lengths = np.array([len(episode) for episode in episodes])
    if all_equal(returns) or all_equal(lengths):
        return all_equal(returns)
    return bool(np.corrcoef(lengths, returns)[0, 1] < _SPEED_CORRELATION)


def successes(returns: np.ndarray) -> np.ndarray:
    """(N,) which of `returns` are in the upper half of their range, or all if they are alike."""
    return are_alike(returns) | (returns >= (returns.min() + returns.max()) / 2)


def success_margin(episodes: Episodes, is_success: np.ndarray) -> float:
    """The late reward that a success earns beyond a failure, in reward units."""
    last = np.array([episode.rewards[-1] for episode in episodes])
    if is_success.all():
        return abs(float(last.mean()))
    early = np.concatenate([episode.rewards[:-1] for episode in episodes])
    # A constant step cost gives no feedback during an episode, so the cost saved counts as late.
    is_cost = not early.size or (all_equal(early) and early[0] < 0)
    late = episodes.returns if is_cost else last
    return float(late[is_success].mean() - late[~is_success].mean())
