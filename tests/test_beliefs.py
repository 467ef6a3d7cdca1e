import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

import rudder_gym as rg
from rudder_gym.sb3 import VecBeliefShaping
from tests.conftest import KEY_CHEST
from tests.tasks import play


def always(*transition):
    return True


def rightward(observation, action, following):
    return action == 1


@pytest.mark.parametrize("combine", ["mean", "sum"])
@pytest.mark.parametrize("noisy", [(False, False, False), (True, False, True)])
def test_overlapping_beliefs_follow_the_formula(combine, noisy):
    rng = np.random.default_rng(0)
    means, pseudo_counts, seen = rng.normal(size=3), rng.uniform(0.5, 9, 3), [[], [], []]
    beliefs = [
        rg.Belief(lambda s, *_, i=i: s[i], means[i], pseudo_counts[i], noisy=noisy[i])
        for i in range(3)
    ]
    rule = rg.BeliefRule(beliefs, combine=combine)
    for matches, reward in zip(rng.random((60, 3)) < 0.5, rng.normal(size=60), strict=True):
        priors, evidence = [], []
        for i in np.flatnonzero(matches):
            seen[i].append(reward)
            total = sum(seen[i]) if noisy[i] else len(seen[i]) * reward
            priors.append(pseudo_counts[i] * means[i] / (pseudo_counts[i] + len(seen[i])))
            evidence.append(total / (pseudo_counts[i] + len(seen[i])))
        expected = getattr(np, combine)(priors) + np.mean(evidence) if priors else reward
        assert rule.query(matches, 0, None, reward) == pytest.approx(expected)
        assert rule.shape(matches, 0, None, reward) == pytest.approx(expected)
    assert list(rule.counts.values()) == list(map(len, seen))


def test_a_noisy_belief_resumes_with_its_sum_and_refuses_a_file_without_one(tmp_path):
    def rule(noisy):
        family = rg.Belief(always, lambda _: [4, 0], 1, index=lambda s, a, s2: a, noisy=noisy)
        return rg.BeliefRule([family])

    for noisy in (True, False):
        (first := rule(noisy)).shape(None, 7, None, [2, 6])
        first.save(tmp_path / str(noisy))
    (second := rule(True)).load(tmp_path / "True")
    with pytest.raises(ValueError, match="'always' was not noisy"):
        second.load(tmp_path / "False")
    with pytest.raises(ValueError, match="not finite"):
        second.shape(None, 7, None, [np.nan, 0])
    assert second.shape(None, 7, None, [0, 3]).tolist() == [2, 3]
    second.learn = False
    assert second.shape(None, 7, None, [50, 50]).tolist() == [2, 3]


def test_each_member_of_a_family_fades_alone_and_means_may_be_vectors():
    family = rg.Belief(always, {0: [6, -8], 1: [4, 0]}, 1, index=lambda s, action, s2: action)
    rule = rg.BeliefRule([family])
    shaped = [rule.shape(None, action, None, np.array([0, 2])).tolist() for action in (0, 0, 1, 2)]
    np.testing.assert_allclose(shaped, [[3, -3], [2, -4 / 3], [2, 1], [0, 2]])
    assert rule.counts == {"always": {0: 2, 1: 1}}


def test_frozen_counts_stay_and_saved_ones_resume(env, tmp_path):
    first, second = (rg.BeliefShaping(env, [rg.Belief(rightward, 1.0, 2)]) for _ in range(2))
    first.reset()
    assert [first.step(1)[1] for _ in range(2)] == [2 / 3, 0.5]
    first.learn = False
    assert [first.step(1)[1] for _ in range(2)] == [0.5, 0.5]
    first.save_counts(tmp_path / "counts")
    second.load_counts(tmp_path / "counts")
    assert (second.query(None, 1, None), second.counts) == (0.4, {"rightward": 2})
    with pytest.raises(ValueError, match="rightward"):
        rg.BeliefShaping(env, [rg.Belief(always, 1.0)]).load_counts(tmp_path / "counts")


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda beliefs: VecBeliefShaping(make_vec_env("CartPole-v1", 3), beliefs),
        lambda beliefs: rg.VectorBeliefShaping(gym.make_vec("CartPole-v1", 3), beliefs),
    ],
)
def test_vector_envs_share_one_set_of_counts(make, noisy):
    envs = make([rg.Belief(rightward, 7.0, 1, noisy=noisy)])
    envs.reset()
    np.testing.assert_allclose(envs.step(np.array([1, 0, 1]))[1], [4, 1, 3])
    assert envs.counts == {"rightward": 2}


def test_a_noisy_belief_pays_the_posterior_mean_of_the_envs_rewards():
    belief = rg.Belief(always, 5.0, 3, noisy=True)
    ((episode, paid),) = play(rg.BeliefShaping(gym.make("Pendulum-v1"), [belief]), 1)
    np.testing.assert_allclose(paid, (15 + np.cumsum(episode.rewards)) / (3 + np.arange(1, 201)))


def test_a_models_credit_is_a_prior_that_fades(env, model):
    played = play(rg.BeliefShaping(env, model=model, pseudo_count=20), 3)
    w = 20 / (20 + np.arange(1, 97).reshape(3, 32))
    for (episode, paid), weight in zip(played, w, strict=True):
        expected = weight * model.redistribute(episode) + (1 - weight) * episode.rewards
        np.testing.assert_allclose(paid, expected, atol=1e-9)


def test_beliefs_compose_with_redistribution(env, model):
    inner = rg.RewardRedistribution(env, model, learn=False)
    ((episode, paid),) = play(rg.BeliefShaping(inner, [rg.Belief(rightward, 9.0)], learn=False), 1)
    assert np.count_nonzero(episode.rewards) > 2
    np.testing.assert_allclose(paid, np.where(episode.actions, 9, episode.rewards))


@pytest.mark.parametrize(
    "make",
    [
        lambda env, beliefs: rg.BeliefShaping(env, beliefs),
        lambda env, beliefs: make_vec_env(
            KEY_CHEST, wrapper_class=lambda e: rg.BeliefShaping(e, beliefs)
        ),
        lambda env, beliefs: VecBeliefShaping(DummyVecEnv([lambda: env]), beliefs),
        lambda env, beliefs: rg.PotentialShaping(env, lambda _: 50.0),
    ],
)
def test_sb3_logs_and_evaluates_the_true_return(make, env):
    agent = A2C("MlpPolicy", make(env, [rg.Belief(always, 50.0)]), n_steps=64).learn(64)
    assert [episode["r"] in (0, 1) for episode in agent.ep_info_buffer] == [True, True]
    assert evaluate_policy(agent, agent.get_env(), 1)[0] in (0, 1)


@pytest.mark.parametrize(
    ("criterion", "arguments", "message"),
    [
        (always, {"mean": 1, "pseudo_count": 0}, "pseudo_count must be positive"),
        (always, {"mean": 1, "pseudo_count": np.nan}, "pseudo_count must be positive"),
        (always, {"mean": np.inf}, "mean must be finite"),
        (always, {"mean": [1, 2]}, "vector mean"),
        (always, {"mean": lambda _: np.nan, "index": always}, "mean must be finite"),
        (lambda *_: 1 / 0, {"mean": 1}, "ZeroDivisionError"),
    ],
)
def test_errors_name_the_belief(criterion, arguments, message, env):
    with pytest.raises(ValueError, match=f"'mine'.*{message}"):
        rg.collect(rg.BeliefShaping(env, [rg.Belief(criterion, name="mine", **arguments)]), 1)


def test_potential_shaping_changes_discounted_returns_by_a_constant(env):
    for episode, paid in play(rg.PotentialShaping(env, lambda s: 3 + s.sum(), gamma=0.9), 4):
        assert (paid - episode.rewards) @ 0.9 ** np.arange(32) == pytest.approx(-3.5, abs=1e-5)


def test_the_way_round_the_wall_reaches_the_goal_and_the_cliff_ends_an_episode():
    env = gym.make("CliffGrid-v0")
    env.reset()
    steps = [env.step(action)[1:3] for action in [0] * 4 + [1] * 9 + [2] * 4]
    assert steps == [(-0.01, False)] * 16 + [(1.0, True)]
    env.reset()
    assert [env.step(1)[1:3] for _ in range(2)] == [(-0.01, False), (-1.0, True)]
