import gnubg_nn
import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO

import rudder_gym as rg
from benchmarks.backgammon import td
from benchmarks.backgammon.opponents import gnubg, gnubg_board, match, pubeval
from rudder_gym.envs import backgammon
from rudder_gym.envs.backgammon import rules


def board(ours, theirs):
    """A board from {point: checkers} for each side, counted from its own end; 25 is the bar."""
    made = np.zeros((2, 25), np.int8)
    for row, points in enumerate((ours, theirs)):
        for point, checkers in points.items():
            made[row, point - 1] = checkers
    return made


def random_positions(count):
    rng = np.random.default_rng(0)
    position, player = rules.opening_board(), 0
    for _ in range(count):
        dice = rules.roll(rng, False)
        plays = rules.legal_plays(position, player, *dice)
        yield position, player, dice, plays
        position = plays[rng.integers(len(plays))]
        position = rules.opening_board() if rules.points_won(position, player) else position
        player = 1 - player


def features(position):
    return dict(zip(backgammon.FEATURE_NAMES, backgammon.board_features(position), strict=True))


def test_legal_plays_agree_with_gnubg_on_12000_positions():
    for position, player, dice, plays in random_positions(12_000):
        keys = gnubg_nn.moves(gnubg_board(position, player), *dice)
        theirs = {str(list(map(list, gnubg_nn.board_from_position_key(key)))) for key in keys}
        ours = [str(gnubg_board(play, player)) for play in plays if (play != position).any()]
        assert sorted(ours) == sorted(theirs), (position, player, dice)


def test_single_moves_add_up_to_exactly_the_legal_plays():
    env = backgammon.BackgammonEnv()
    for position, player, dice, plays in random_positions(600):
        if player == 0:
            env.board = position
            env.dice = tuple(sorted(dice, reverse=True)) * (1 + (dice[0] == dice[1]))
            assert {a.board.tobytes() for a in env.afterstates()} == {p.tobytes() for p in plays}


def test_only_the_higher_die_is_played_if_both_cannot_be():
    position = board({24: 1}, {12: 2})  # their point 12 is our 13
    (play,) = rules.legal_plays(position, 0, 5, 6)
    assert play[0, 17] == 1


@pytest.mark.parametrize(
    ("theirs", "points"), [({1: 14}, 1), ({18: 15}, 2), ({1: 14, 19: 1}, 3), ({1: 14, 25: 1}, 3)]
)
def test_the_last_checker_wins_a_game_a_gammon_or_a_backgammon(theirs, points):
    env = backgammon.BackgammonEnv()
    env.board, env.dice = board({1: 1}, theirs), (2, 1)
    assert env.step(0)[1:3] == (points, True)


def test_features_of_the_opening_position():
    found = features(rules.opening_board())
    for side in ("p1", "p2"):
        assert [found[f"{side}_{name}"] for name in ("bl", "ipt", "pt", "pr", "iopp")] == [
            0,
            1,
            4,
            1,
            2,
        ]
    assert found["dc"] == 2 * 15 + 5 * 7 + 3 * 2 + 5 * 2


def test_features_of_built_positions():
    position = board({4: 2, 5: 3, 6: 2, 7: 2, 9: 1, 13: 2, 20: 1}, {25: 1, 23: 1, 6: 2, 2: 2, 1: 1})
    ours = {"p1_bl": 2, "p1_ipt": 3, "p1_pt": 5, "p1_pr": 4, "p1_iopp": 2}
    theirs = {"p2_bl": 2, "p2_ipt": 2, "p2_pt": 2, "p2_pr": 1, "p2_iopp": 1}
    assert features(position) == {"dc": 13 * 2 + 2, **ours, **theirs}
    assert features(board({12: 15}, {12: 15}))["dc"] == 0


def test_priors_on_the_opening_position_and_in_a_race():
    opening, race = rules.opening_board(), board({12: 1, 5: 2}, {12: 15})
    beliefs = backgammon.complex_priors()
    means = {belief.name: belief.match(None, None, opening)[1] for belief in beliefs}
    assert [means[name] for name in ("p1_bl", "p1_ipt", "p1_pt", "p2_pr")] == pytest.approx(
        [0, 0.5 / 6, 0.5 * 4 / 7, -0.5 / 7]
    )
    assert not any(b.match(None, None, race) for b in beliefs + backgammon.simple_priors())
    opening[0, 23], opening[0, 22] = 1, 1
    assert rg.BeliefRule(backgammon.simple_priors(), learn=False).query(None, None, opening) == -0.5


@pytest.mark.parametrize("name", ["simple", "complex"])
@pytest.mark.parametrize(("fades", "combine"), [(True, "mean"), (True, "sum"), (False, "mean")])
def test_the_compiled_rule_equals_the_wrappers(name, fades, combine):
    compiled = td.new_priors(name, fades, combine)
    beliefs = getattr(backgammon, f"{name}_priors")(vector=True)
    rule = rg.BeliefRule(beliefs, learn=fades, combine=combine)
    reward = np.array([1.0, 0, 0.5, 0])
    for index, (position, *_) in enumerate(random_positions(1500)):
        prior, kept = td.prior_terms(compiled, position, index % 3 > 0)
        expected = (rule.shape if index % 3 else rule.query)(None, None, position, reward)
        np.testing.assert_allclose(
            prior * np.array([1, 1, -1, -1]) + kept * reward, expected, atol=1e-12
        )
    assert (compiled.counts.max() > 300) == fades


def test_a_trained_network_takes_most_points_from_an_untrained_one_on_either_side():
    rng, priors = np.random.default_rng(0), td.new_priors("none")
    trained, untrained = td.new_network(rng), td.new_network(rng)
    td.self_play(trained, td.new_priors("complex"), 300, rng)
    assert td.share_of_points(trained, untrained, priors, 50, rng) > 0.8
    assert td.share_of_points(untrained, trained, priors, 50, rng) < 0.2


def test_a_td_update_follows_autograd():
    network, inputs = td.new_network(np.random.default_rng(0)), np.empty(td.INPUTS, np.float32)
    td.encode(rules.opening_board(), 0, inputs)
    hidden, output = (torch.tensor(weights, requires_grad=True) for weights in network)
    values = (
        output @ torch.cat([(torch.tensor(inputs) @ hidden).sigmoid(), torch.ones(1)])
    ).sigmoid()
    target = (1.0, 0.0, 0.2, 0.0)
    ((torch.tensor(target) - values).square().sum() / 2).backward()
    traces = np.zeros((4, *hidden.shape), np.float32), np.zeros(output.shape, np.float32)
    td.learn(network, traces, inputs, target)
    for ours, theirs in zip(network, (hidden, output), strict=True):
        np.testing.assert_allclose(ours, (theirs - td.STEP_SIZE * theirs.grad).detach(), atol=1e-6)


def test_the_benchmarks_opponents_play_legally():
    for position, player, dice, plays in random_positions(300):
        for opponent in (pubeval, gnubg):
            assert opponent(position, player, dice).tobytes() in {play.tobytes() for play in plays}
    assert match(gnubg, pubeval, 100, np.random.default_rng(0)).mean() > 0


def test_the_opponent_is_pluggable_and_observations_show_the_board():
    rolls = []

    def opponent(plays, position, dice, rng):
        rolls.append(dice)
        return len(plays) - 1

    env, ended = backgammon.BackgammonEnv(opponent, render_mode="ansi"), False
    env.reset(seed=0)
    assert "5X" in env.render()
    while not ended:
        observation, reward, ended, _, info = env.step(env.afterstates()[0].actions[0])
        np.testing.assert_array_equal(backgammon.decode_board(observation), env.board)
        assert not info["illegal_action"]
    assert abs(reward) in (1, 2, 3)
    assert len(rolls) > 10


def test_maskable_ppo_trains_under_belief_shaping():
    env, illegal = rg.BeliefShaping(gym.make("Backgammon-v0"), backgammon.complex_priors()), []

    def watch(local, _):
        illegal.append(local["infos"][0]["illegal_action"])
        return True

    agent = MaskablePPO("MlpPolicy", env, n_steps=384, n_epochs=1, seed=0).learn(384, watch)
    assert illegal == [False] * 384
    assert sum(env.counts["p1_bl"].values()) > 100
    assert {abs(episode["r"]) in (1, 2, 3) for episode in agent.ep_info_buffer} == {True}
