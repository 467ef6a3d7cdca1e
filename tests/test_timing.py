"""Reward timing, on rewards whose cause and time of payment are known."""

import gymnasium as gym
import numpy as np
import pytest

import rudder_gym as rg
from rudder_gym.auto.timing import AT_THE_END, IN_SEGMENTS, ON_TIME, segments_of

STEPS = 20
SPACES = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(2)


def episodes_paid(pay, count=48):
    """Each step earns its first feature if its action is 1. `pay` makes rewards of that."""
    rng, episodes, earnings = np.random.default_rng(0), [], []
    for _ in range(count):
        seen = rng.uniform(-1, 1, (STEPS + 1, 3)).astype(np.float32)
        actions = rng.integers(2, size=STEPS)
        earnings.append(seen[:-1, 0].astype(float) * actions)
        episodes.append(rg.Episode(seen, actions, pay(earnings[-1], seen)))
    return rg.Episodes(episodes, *SPACES), np.array(earnings)


def last(reward):
    return np.append(np.zeros(STEPS - 1), reward)


def test_a_final_reward_is_all_late():
    episodes, _ = episodes_paid(lambda earned, _: last(earned.sum()))
    timing, late = rg.AutoModel().find_late_reward(episodes)
    assert timing == (AT_THE_END, None, STEPS, False)
    np.testing.assert_array_equal(late.returns, episodes.returns)


def test_rewards_on_time_leave_nothing_late():
    timing, late = rg.AutoModel().find_late_reward(episodes_paid(lambda earned, _: earned)[0])
    assert (timing.kind, timing.lags, late) == (ON_TIME, None, None)


def test_a_final_bonus_is_separated_from_rewards_on_time():
    episodes, _ = episodes_paid(lambda earned, seen: earned + last(seen[:-1, 1].sum()))
    timing, late = rg.AutoModel().find_late_reward(episodes)
    assert (timing.kind, timing.lags) == (ON_TIME, None)
    bonuses = [episode.observations[:-1, 1].sum() for episode in episodes]
    np.testing.assert_allclose(late.returns, bonuses, atol=1e-3)


@pytest.mark.parametrize("period", [2, 5, 10])
def test_periodic_sums_are_cut_into_their_segments(period):
    def pay(earned, _):
        rewards = np.zeros(STEPS)
        rewards[period - 1 :: period] = earned.reshape(-1, period).sum(axis=1) + 0.5
        return rewards

    episodes, earnings = episodes_paid(pay)
    timing, late = rg.AutoModel().find_late_reward(episodes)
    assert timing.kind == IN_SEGMENTS
    np.testing.assert_allclose(late.returns, earnings.reshape(-1, period).sum(axis=1) + 0.5)


@pytest.mark.parametrize("lag", [1, 4, 9])
def test_a_lag_is_measured_and_the_pending_reward_predicted(lag):
    episodes, earnings = episodes_paid(lambda earned, _: np.append(np.zeros(lag), earned[:-lag]))
    timing, late = rg.AutoModel().find_late_reward(episodes)
    assert late is None
    np.testing.assert_allclose(timing.lags.extent(episodes), (1, lag), atol=1e-3)
    pending = np.cumsum(np.append(earnings[0, :-lag], np.zeros(lag)) - episodes[0].rewards)
    np.testing.assert_allclose(timing.lags.predict(episodes[0]), pending, atol=1e-3)


def test_sparse_noise_is_neither_a_sum_nor_a_lag():
    rng = np.random.default_rng(1)
    episodes, _ = episodes_paid(lambda *_: rng.normal(size=STEPS) * (rng.random(STEPS) < 0.2))
    timing, _ = rg.AutoModel().find_late_reward(episodes)
    assert (timing.kind, timing.lags) == (ON_TIME, None)


def test_segments_end_after_each_reward_and_at_the_end():
    episode = rg.Episode(np.zeros(7), np.zeros(6), [0, 2, 3, 0, 0, 0])
    assert [list(each.rewards) for each in segments_of(episode)] == [[0, 2], [3], [0, 0, 0]]


@pytest.mark.parametrize("builds_up", [False, True])
def test_a_shown_reward_is_late_only_if_its_size_built_up(builds_up):
    rng, episodes = np.random.default_rng(0), []
    for _ in range(48):
        moves, sells = rng.uniform(-1, 1, STEPS + 1), rng.random(STEPS) < 0.2
        shown = moves.copy()
        for t in range(STEPS) if builds_up else ():
            shown[t + 1] += shown[t] * (not sells[t])
        seen = np.column_stack([shown, moves, rng.uniform(-1, 1, STEPS + 1)])
        episodes.append(rg.Episode(seen, sells.astype(int), shown[:-1] * sells))
    spaces = gym.spaces.Box(-np.inf, np.inf, (3,)), SPACES[1]
    timing, _ = rg.AutoModel().find_late_reward(rg.Episodes(episodes, *spaces))
    assert timing.kind == (IN_SEGMENTS if builds_up else ON_TIME)
