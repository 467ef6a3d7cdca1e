"""Which episodes are successes, and what a success is worth, told from the rewards alone."""

import numpy as np

from rudder_gym.data.episodes import Episodes, all_equal

_ALIKE = 0.25
"""Returns within this share of the best one are of its kind: they differ in speed or style."""
_LEAST_ON_A_FLOOR = 4
_BY_SPEED = -0.9


def are_alike(returns: np.ndarray) -> bool:
    """Whether `returns` all seem to be of one outcome."""
    on_the_floor = np.count_nonzero(returns == returns.min())
    # Failures tend to tie, and show themselves by that even where success adds little.
    has_floor = on_the_floor >= max(_LEAST_ON_A_FLOOR, len(returns) / 2)
    is_narrow = np.ptp(returns) <= _ALIKE * abs(returns.max())
    return all_equal(returns) or bool(is_narrow and not has_floor)


def are_all_successes(episodes: Episodes) -> bool:
    """Whether all end with a prize, which is the same or depends on their speed alone."""
    returns, last = episodes.returns, np.array([episode.rewards[-1] for episode in episodes])
    if not (are_alike(returns) and last.min() > 0 and (last >= returns / 2).all()):
        return False
    lengths = np.array([len(episode) for episode in episodes])
    if all_equal(returns) or all_equal(lengths):
        return all_equal(returns)
    return bool(np.corrcoef(lengths, returns)[0, 1] < _BY_SPEED)


def successes(returns: np.ndarray) -> np.ndarray:
    """(N,) which of `returns` are in the upper half of their range, or all if they are alike."""
    return are_alike(returns) | (returns >= (returns.min() + returns.max()) / 2)


def success_margin(episodes: Episodes, is_success: np.ndarray) -> float:
    """The late reward that a success earns beyond a failure, in reward units."""
    last = np.array([episode.rewards[-1] for episode in episodes])
    if is_success.all():
        return abs(float(last.mean()))
    early = np.concatenate([episode.rewards[:-1] for episode in episodes])
    # A fixed cost of each step tells an agent nothing on the way, so what it saves counts as late.
    is_cost = not early.size or (all_equal(early) and early[0] < 0)
    late = episodes.returns if is_cost else last
    return float(late[is_success].mean() - late[~is_success].mean())
