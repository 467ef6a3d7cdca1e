"""The benchmark's tasks that are late by nature, against their packages and closed forms."""

from itertools import combinations

import numpy as np
import pytest

from benchmarks.agents.late.tasks import DEVELOPMENT, HELD_OUT
from benchmarks.agents.tasks import build_agent
from benchmarks.envs import catalog
from benchmarks.envs.natural import molecules, scheduling
from benchmarks.envs.natural.scored import DenseReward
from benchmarks.envs.natural.trading import Stocks

LATE = {**DEVELOPMENT, **HELD_OUT}


def play(env, policy=None, seed=0):
    """An episode's observations, actions and rewards. `policy` gets the step and observation."""
    env.action_space.seed(seed + 1000)  # or a random opponent would copy the moves
    observations, actions, rewards, ended = [env.reset(seed=seed)[0]], [], [], False
    while not ended:
        if policy:
            action = policy(len(actions), observations[-1])
        elif env.has_wrapper_attr("action_masks"):
            action = env.action_space.sample(env.get_wrapper_attr("action_masks")().astype("int8"))
        else:
            action = env.action_space.sample()
        observation, reward, terminated, truncated, _ = env.step(action)
        ended = terminated or truncated
        observations.append(observation), actions.append(action), rewards.append(reward)
    return np.array(observations), actions, np.array(rewards)


def following(actions):
    return lambda step, _: actions[step]


@pytest.mark.parametrize("name", LATE)
def test_a_seed_repeats_its_episode_in_a_used_env(name):
    env = LATE[name].make()
    first, other, again = (play(env, seed=seed) for seed in (1, 2, 1))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[0], other[0])
    assert all(observation in env.observation_space for observation in first[0])
    assert env.has_wrapper_attr("action_masks") == LATE[name].masked


@pytest.mark.parametrize(
    ("name", "first_score"),
    # ft06's longest job takes 47, and its busiest machine 43.
    [("job-shop", -47), ("dispatch", -47), ("logp", 0), ("qed", 0), ("wear", 0)],
)
def test_dense_rewards_sum_to_the_late_one_less_a_constant(name, first_score):
    late_env, dense_env = LATE[name].make(), DenseReward(LATE[name].make())
    for seed in range(2):
        late, dense = play(late_env, seed=seed)[2], play(dense_env, seed=seed)[2]
        assert not late[:-1].any() and dense[:-1].any()
        assert first_score + dense.sum() == pytest.approx(late[-1])


def test_the_job_shops_rewards_are_the_packages_own():
    env = DenseReward(catalog.make("JobShop"))
    play(env, seed=1)
    _, actions, dense = play(env)
    package = scheduling.graph_env("zhang")
    steps = [package.step(action) for action in actions]
    assert dense.tolist() == [step[1] for step in steps]
    assert play(env.env, following(actions))[2][-1] == -steps[-1][4]["gantt_df"]["Finish"].max()


def test_dispatch_pays_the_packages_makespan():
    env = catalog.make("Dispatching")
    for seed in range(5):
        assert -play(env, seed=seed)[2][-1] == env.dispatcher.schedule.makespan() >= 55
        assert env.dispatcher.schedule.is_complete()


def test_a_molecule_gets_rdkits_scores():
    from rdkit.Chem import QED, Crippen, MolFromSmiles

    # Fluorine has one bond, so the tokens after it add nothing.
    tokens = [molecules.Molecule.TOKENS.index(t) for t in ("[O]", "[C]", "[C]", *["[F]"] * 21)]
    for env_id, measure in (("LogP", Crippen.MolLogP), ("QED", QED.qed)):
        paid = play(catalog.make(env_id), following(tokens))[2].sum()
        assert paid == pytest.approx(measure(MolFromSmiles("OCCF")))


def test_rna_pays_the_share_that_folds_right_and_shows_what_to_pair_with():
    env, targets = catalog.make("RNA"), set()

    def pairing(step, observation):
        if observation[-5:-1].any():
            return 3 - observation[-5:-1].argmax()  # in ACGU, a base's mirror is its complement
        return 0 if env.target[step] == "." else env.np_random.integers(1, 3)

    for seed in range(12):
        assert play(env, lambda *_: 0, seed)[2].sum() == env.target.count(".") / 40
        targets |= {env.target} if play(env, pairing, seed)[2].sum() == 1 else set()
    assert targets == set(env.TARGETS)


def test_stocks_pay_the_open_profit_when_the_position_closes():
    env = catalog.make("StocksOpenProfit")
    observations, _, rewards = play(env, lambda step, _: 10 <= step < 30)
    prices = env.market.prices[env.WINDOW :]
    assert np.flatnonzero(rewards).tolist() == [30]
    assert rewards[30] == pytest.approx(prices[31] - prices[11])
    np.testing.assert_allclose(observations[11:31, -1], prices[11:31] - prices[11])
    assert not observations[31:, -1].any()


def test_dense_stocks_pay_each_move_in_price_and_take_back_an_open_position():
    env = DenseReward(catalog.make("Stocks"))
    rewards = play(env, lambda step, _: 10 <= step < 30 or step >= 50)[2]
    moves, expected = np.diff(env.unwrapped.market.prices[Stocks.WINDOW :]), np.zeros(60)
    expected[11:31], expected[51:59] = moves[11:31], moves[51:59]
    expected[59] = -moves[51:59].sum()
    np.testing.assert_allclose(rewards, expected, atol=1e-5)


def test_connect_four_pays_the_side_with_four_in_a_row():
    def has_four(stones):
        cells = set(zip(*np.nonzero(stones), strict=True))
        ways = ((0, 1), (1, 0), (1, 1), (1, -1))
        return any(
            {(r + i * a, c + i * b) for i in range(4)} <= cells for r, c in cells for a, b in ways
        )

    outcomes = set()
    for seed in range(10):
        observations, _, rewards = play(catalog.make("ConnectFour"), seed=seed)
        own, other = observations[-1].reshape(42, 2).T.reshape(2, 6, 7)
        assert rewards.sum() == has_four(own) - has_four(other)
        outcomes.add(rewards.sum())
    assert outcomes == {-1, 1}


def test_the_minecarts_ore_depends_on_the_seed_alone():
    env = catalog.make("Minecart")
    mined = []
    for seed in (0, 0, 1):
        env.reset(seed=seed)
        mined.append([mine.mine() for mine in env.unwrapped.mines])
    assert mined[0] == mined[1] != mined[2]


def test_an_overfull_minecart_keeps_its_ore_at_an_empty_mine():
    env = catalog.make("Minecart")
    env.reset(seed=0)
    game, mine = env.unwrapped, env.unwrapped.mines[0]
    game.cart.pos, game.cart.content = mine.pos.copy(), np.array([game.capacity, 1e-15])
    mine.mine = lambda: [0.0, 0.0]
    np.testing.assert_allclose(env.step(0)[0][-2:], [1, 0], atol=1e-9)


def test_the_chains_best_reward_comes_last():
    env = catalog.make("DiscountingChain")
    paid = [play(env, following([arm] * 100))[2] for arm in range(5)]
    assert [(r.argmax() + 1, r.sum()) for r in paid] == [
        (1, 1),
        (3, 1),
        (10, 1),
        (30, 1),
        (100, 1.1),
    ]


def test_the_contest_is_won_as_often_as_its_dense_reward_says():
    def right_for_35(step, observation):
        return (observation[:8].argmax() + (step >= 35)) % 4

    env = catalog.make("Contest")
    wins = [play(env, right_for_35, seed)[2].sum() for seed in range(200)]
    assert set(wins) == {0, 1}
    assert np.mean(wins) == pytest.approx((35 - 10) / 50, abs=0.1)
    assert play(DenseReward(env), right_for_35)[2].sum() == pytest.approx(35 / 50)


@pytest.mark.parametrize("last", [1, 100, 300])
def test_wear_has_its_closed_form(last):
    env = catalog.make("Wear")
    noise = play(env, lambda *_: 0)[2].sum()
    paid = play(env, lambda step, _: step >= 300 - last)[2].sum()
    assert paid - noise == pytest.approx(0.1 * last - 0.001 * last * (last - 1) / 2)


def test_a_loan_pays_1_at_once_and_costs_1_in_the_end():
    env = catalog.make("Loan")
    without, taken = (play(env, following([first] + [1] * 19)) for first in (0, 1))
    np.testing.assert_allclose((taken[0] - without[0])[1:, 2], np.linspace(1, -1, 20), atol=1e-6)
    assert taken[2].sum() - without[2].sum() == pytest.approx(-1)


def test_a_coating_of_quarter_waves_is_a_mirror_and_bare_glass_is_not():
    env = catalog.make("Coating")
    assert play(env, lambda *_: [-1.0])[2].sum() == pytest.approx(0)

    def quarter_waves(step, _):
        return [env.wavelength / 4 / env.INDICES[step + 1] / 100 - 1]

    assert play(env, quarter_waves)[2].sum() > 0.7


def test_packing_pays_the_top_of_rectangles_that_do_not_overlap():
    env = catalog.make("Packing")
    paid = play(env)[2].sum()
    assert -paid == max(rectangle.top for rectangle in env.strip) >= env.SIZES.prod(1).sum() / 20
    assert len(env.strip) == 20
    assert not any(a.intersects(b) for a, b in combinations(env.strip, 2))


def test_a_star_network_has_its_closed_form():
    env = catalog.make("Network")
    paid = play(env, lambda step, _: step < 9)[2].sum()
    assert paid == pytest.approx((9 + 36 / 2) / 45 - env.COST * env.lengths[0].sum())


@pytest.mark.parametrize("arm", ["ours", "dense"])
def test_masks_reach_the_agent_and_monitors_record_the_true_return(arm):
    agent, monitors = build_agent(LATE["dispatch"], arm, seed=0)
    agent.env.reset()
    for _ in range(36):
        agent.env.step(np.argmax(agent.env.env_method("action_masks"), axis=1))
    (paid,) = monitors[0].get_episode_rewards()
    env = catalog.make("Dispatching")
    assert type(agent).__name__ == "MaskablePPO"
    assert paid == play(env, lambda step, _: step // 6)[2].sum()
