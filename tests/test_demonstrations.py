"""Wrappers that start from demonstrations, and hand over to the agent's own episodes."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

import rudder_gym as rg
from benchmarks.demonstrations import agents
from benchmarks.envs.late import CraftChain
from rudder_gym.sb3 import RedistributionCallback, VecRedistribution
from rudder_gym.shaping import learner
from rudder_gym.shaping.guide import Guide
from tests.learners import learner_of
from tests.tasks import Counting, Task, play

CHAIN = agents.TASKS["craft-chain"]


@pytest.fixture(scope="module")
def runs():
    return agents.demonstrate(CHAIN, 4, seed=0)


class Levers(Task):
    """The first of three levers that is pulled stays down, and decides the prize."""

    steps = 6
    observation_space, action_space = spaces.MultiBinary(3), spaces.Discrete(8)

    def __init__(self, prizes):
        self.prizes = prizes

    def begin(self):
        self.down = np.zeros(3, np.int8)

    def observe(self):
        return self.down.copy()

    def act(self, action):
        if action < 3 and not self.down.any():
            self.down[action] = 1

    def outcome(self):
        return float(self.down @ self.prizes)


def pulling_first(prizes):
    return rg.collect(Levers(prizes), 3, lambda _: 0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda **o: rg.RewardRedistribution(CraftChain(), **o),
        lambda **o: rg.RewardRedistribution(CraftChain(), "alignment", learn=False, **o),
        lambda **o: rg.HopfieldRedistribution(CraftChain(), **o),
        lambda **o: rg.VectorRedistribution(gym.vector.SyncVectorEnv([CraftChain]), **o),
        lambda **o: VecRedistribution(make_vec_env(CraftChain), **o),
    ],
)
def test_every_wrapper_pays_from_the_first_step(wrap, runs):
    env = wrap(demonstrations=list(runs))
    env.reset()
    action = 0 if isinstance(env, gym.Env) else np.array([0])
    assert env.step(action)[1] == pytest.approx(1 / 15)
    assert (env.stats()["say"], env.stats()["guided"]) == (1, True)


def test_failures_beside_the_successes_do_not_hide_the_stages(runs):
    mixed = [*runs, *rg.collect(CraftChain(), 8)]
    model = rg.RewardRedistribution(CraftChain(), demonstrations=mixed).model
    assert (model.choice, model.describe().count(", kept")) == ("alignment", 14)


def test_graded_demonstrations_are_fitted_as_any_episodes_are():
    env = rg.RewardRedistribution(Counting(), demonstrations=rg.collect(Counting(), 64))
    assert env.model.choice in ("sparse", "additive")
    assert env.model.say == 1


def test_failing_changes_neither_sums_nor_the_guidance(runs):
    env = rg.RewardRedistribution(CraftChain(), demonstrations=runs, max_episodes=16)
    for episode, paid in play(env, 60):
        assert sum(paid) == pytest.approx(episode.total_reward, abs=1e-9)
    assert (env.model.describe().count(", kept"), env.model.say) == (14, 1)
    assert len(learner_of(env).demonstrations) == 4


def test_demonstrations_are_part_of_every_refit(runs):
    env = rg.RewardRedistribution(CraftChain(), "additive", demonstrations=runs, max_episodes=8)
    rg.collect(env, 80, CraftChain.right_action)
    assert (env.stats()["guided"], env.model.episodes_fitted) == (False, 0)  # all returns are 1
    rg.collect(env, 12)
    assert env.model.episodes_fitted == 8 + 4


@pytest.mark.parametrize(
    ("prizes", "episodes"),
    [((1, 9, 0), 100), ((0, 1, 0), 140)],
    ids=["a better prize", "the demonstrations were lucky"],
)
def test_credit_moves_from_bad_demonstrations_to_the_best_lever(prizes, episodes):
    env = rg.RewardRedistribution(Levers(prizes), demonstrations=pulling_first((1, 0, 0)))

    def favourite():
        first_steps = [rg.collect(env, 1, lambda _, a=a: a)[0].rewards[:-1] for a in range(3)]
        return np.sum(first_steps, axis=1).argmax()

    assert favourite() == 0
    rg.collect(env, episodes)
    assert (favourite(), env.stats()["guided"], env.model.say) == (1, False, 1)


def test_a_strategy_that_is_followed_in_vain_is_dropped():
    env = rg.RewardRedistribution(Levers((0, 1, 0)), demonstrations=pulling_first((1, 0, 0)))
    rg.collect(env, 16, lambda _: 7)
    rg.collect(env, 128, lambda _: 0)
    assert env.stats()["guided"]
    rg.collect(env, 128, lambda _: 0)
    assert not env.stats()["guided"]


@pytest.mark.parametrize(("first", "last", "should_retire"), [(0.7, 0.9, False), (0.9, 0.7, True)])
def test_a_strategy_is_not_in_vain_while_the_agent_gets_further(first, last, should_retire):
    record = [[0.0, advance] for advance in np.linspace(first, last, 256)]
    guide = Guide(rg.AlignmentModel().fit(pulling_first((1, 0, 0))), True, 1.0, 1.0, 0.0, record)
    assert guide.should_retire == should_retire


def test_an_agent_that_has_stopped_improving_learns_from_its_own_episodes():
    env = rg.RewardRedistribution(Levers((1, 1, 0)), demonstrations=pulling_first((1, 0, 0)))
    rg.collect(env, 250)
    assert env.model.choice == "alignment"
    rg.collect(env, 250, seed=1)
    assert (env.model.choice != "alignment", env.model.say) == (True, 1)


def test_a_success_that_pays_nothing_is_worth_what_failure_costs(runs):
    shifted = runs.replaced(e.with_rewards(0 * e.rewards) for e in runs)
    env = rg.RewardRedistribution(Shifted(CraftChain()), demonstrations=shifted)
    assert "demonstrations" in env.stats()["why_no_say"]
    rg.collect(env, 16)
    assert "earns 0.0667" in env.model.describe()


class Shifted(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, *rest = self.env.step(action)
        return observation, reward - terminated, terminated, *rest


def test_a_checkpoint_holds_the_demonstrations_and_the_guide(runs, tmp_path):
    first = rg.RewardRedistribution(CraftChain(), demonstrations=runs)
    rg.collect(first, 10)
    first.save_learner(tmp_path / "learner")
    second = rg.RewardRedistribution(CraftChain())
    second.load_learner(tmp_path / "learner")
    assert rg.load_model(tmp_path / "learner").choice == "alignment"
    assert len(learner_of(second).demonstrations) == 4
    paid = [[e.rewards for e in rg.collect(env, 10, seed=1)] for env in (first, second)]
    np.testing.assert_array_equal(*paid)


def test_an_agents_file_resumes_a_wrapper_that_has_demonstrations(runs, tmp_path):
    def wrapped():
        return rg.RewardRedistribution(CraftChain(), demonstrations=runs)

    env = wrapped()
    agent = DQN("MlpPolicy", env, learning_starts=10**6, seed=0)
    agent.learn(600, RedistributionCallback()).save(tmp_path / "agent")
    oldest = learner_of(env).episodes[0]
    relabelled = agent.replay_buffer.rewards[:30, 0]
    np.testing.assert_allclose(relabelled, env.model.redistribute(oldest), atol=1e-6)
    env = wrapped()
    DQN.load(tmp_path / "agent", env).learn(60, RedistributionCallback())
    assert learner_of(env).episodes_seen == 22


def with_camera():
    space = spaces.Dict(
        vector=CraftChain.observation_space, pov=spaces.Box(0, 255, (16, 16, 3), np.uint8)
    )
    return gym.wrappers.TransformObservation(
        CraftChain(), lambda seen: {"vector": seen, "pov": np.full((16, 16, 3), 9, np.uint8)}, space
    )


@pytest.mark.parametrize("has_video", [False, True])
def test_demonstrations_need_no_picture_that_the_model_can_do_without(has_video, runs, tmp_path):
    shown = [rg.Episode({"vector": e.observations}, e.actions, e.rewards) for e in runs]
    if has_video:
        shown = rg.collect(with_camera(), 2, lambda seen: CraftChain.right_action(seen["vector"]))
    env = rg.RewardRedistribution(with_camera(), demonstrations=shown)
    env.save_learner(tmp_path / "learner")
    env.load_learner(tmp_path / "learner")
    assert "observation.vector[13]" in env.model.describe()
    rg.collect(env, 20, lambda seen: CraftChain.right_action(seen["vector"]))
    rg.collect(env, 20)
    assert env.stats()["fits"]


def test_unusable_demonstrations_are_refused_with_the_cause(runs, monkeypatch):
    for given, error, message in [
        ("demos.npz", TypeError, "found a str"),
        (runs[0].observations, TypeError, "found a ndarray"),
        ([], ValueError, "no episodes"),
        (rg.collect(Counting(), 2), ValueError, "do not suit this env: episode 0: observations"),
    ]:
        with pytest.raises(error, match=message):
            rg.RewardRedistribution(CraftChain(), demonstrations=given)
    with pytest.raises(ValueError, match=r"observation\.vector is missing"):
        rg.RewardRedistribution(with_camera(), demonstrations=runs)
    monkeypatch.setattr(learner, "MAX_DEMONSTRATED_STEPS", 100)
    with pytest.raises(ValueError, match="120 steps, past the limit of 100"):
        rg.RewardRedistribution(CraftChain(), demonstrations=runs)


def test_ppo_learns_the_chain_from_two_demonstrations():
    assert agents.train("craft-chain", "ours", 2, seed=7, steps=49_152)["success"] > 0.9


def test_demonstrations_that_share_nothing_say_so_and_stand_back():
    runs = [rg.collect(Levers((1, 1, 1)), 1, lambda _, a=a: a)[0] for a in range(3)]
    env = rg.RewardRedistribution(Levers((1, 1, 1)), demonstrations=runs)
    with pytest.warns(UserWarning, match="share no event"):
        rg.collect(env, 16, lambda _: 7)
    assert not env.stats()["guided"]
