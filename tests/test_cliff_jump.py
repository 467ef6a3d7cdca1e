"""The belief paper's gridworld, and the compiled Q-learning that its benchmark uses."""

import gymnasium as gym
import numpy as np
import pytest

import rudder_gym as rg
from benchmarks.gridworld import q_learning
from rudder_gym.envs.cliff_jump import cell_at, cliff_jump_priors, coordinates, move

UP, RIGHT, DOWN, LEFT, JUMP = range(5)


@pytest.mark.parametrize(
    ("place", "action", "unlucky", "lucky", "clusters"),
    [
        ((1, 1), UP, (1, 2), (1, 2), "B1"),
        ((1, 1), LEFT, (1, 1), (1, 1), "B2"),
        ((4, 1), JUMP, (4, 1), (4, 1), "B2"),
        ((1, 2), JUMP, (1, 1), (1, 4), "B2 B3"),
        ((2, 2), UP, (1, 1), (1, 1), "B2"),
        ((7, 4), JUMP, (1, 1), (7, 2), "B5"),
        ((7, 4), DOWN, (1, 1), (1, 1), "B5"),
        ((7, 4), RIGHT, (8, 4), (8, 4), "B4"),
        ((7, 10), UP, (7, 10), (7, 10), "B5"),
    ],
)
def test_moves_and_clusters_are_the_papers(place, action, unlucky, lucky, clusters):
    cell = cell_at(*place)
    for is_lucky, expected in ((False, unlucky), (True, lucky)):
        after = cell_at(*expected)
        assert move(cell, action, is_lucky) == (after, -1, False)
        matching = [each for each in cliff_jump_priors(3) if each.match(cell, action, after)]
        assert " ".join(each.name for each in matching) == clusters
        assert [each.mean for each in matching] == [
            -3 if b in "B2 B5" else 3 for b in clusters.split()
        ]


def shortest_way(cell):
    x, y = coordinates(cell)
    return LEFT if y < 3 and x > 1 else JUMP if y == 2 else UP if y < 10 else RIGHT


def test_returns_agree_with_the_geometric_distribution_and_with_dynamic_programming():
    env, rng = gym.make("CliffJump-v0"), np.random.default_rng(0)
    # Five attempts of two steps are expected, and then 14 steps before the one that pays.
    assert rg.collect(env, 300, shortest_way).returns.mean() == pytest.approx(76, abs=1.5)
    played = rg.collect(
        env, 300, lambda s: rng.integers(5) if rng.random() < 0.1 else shortest_way(s)
    )
    assert played.returns.mean() == pytest.approx(q_learning.best_return(), abs=3)


@pytest.mark.parametrize("clusters", ["12345", "35"])
def test_the_compiled_rule_equals_the_wrappers(clusters):
    beliefs = [each for each in cliff_jump_priors(5, 100) if each.name[1] in clusters]
    rule, shaping = rg.BeliefRule(beliefs), q_learning.beliefs(5, 100, clusters)
    (following, rewards, matches), counts = q_learning.world(), np.zeros(5)
    for at in map(tuple, np.random.default_rng(0).integers([100, 5, 2], size=(2000, 3))):
        expected = rule.shape(*at[:2], following[at], rewards[at])
        assert q_learning.believed(shaping, counts, matches[at], rewards[at]) == pytest.approx(
            expected
        )


def test_a_misleading_belief_is_outgrown_unless_it_never_fades():
    def last_returns(pseudo_count):
        shaping, rng = q_learning.beliefs(5, pseudo_count, "1"), np.random.default_rng(0)
        return q_learning.train(q_learning.world(), shaping, 2000, rng)[-200:].mean()

    assert last_returns(100) > 60 and last_returns(1e12) < -60
