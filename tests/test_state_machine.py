"""Random sequences of steps, resets, freezes, checkpoints and faults, on each wrapper kind."""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from stable_baselines3.common.vec_env import DummyVecEnv

import rudder_gym as rg
from rudder_gym.core.bound import HEADROOM
from rudder_gym.sb3 import VecRedistribution
from tests.learners import learner_of
from tests.tasks import Counting, Flaky

LENGTHS = (4, 7, 10)


class Witnessed(Counting):
    """Keeps its own account of each episode, against which the wrapper's is checked."""

    def __init__(self, steps):
        self.steps, self.episodes = steps, []

    def begin(self):
        super().begin()
        self.episodes.append(
            {"actions": [], "paid": [], "earned": 0.0, "clean": True, "ended": False}
        )

    def step(self, action):
        episode = self.stepped = self.episodes[-1]
        result = super().step(action)
        episode["actions"].append(action)
        episode["earned"] += np.nan_to_num(result[1])
        episode["ended"] = result[2]
        return result


class Wrappers(RuleBasedStateMachine):
    @initialize(kind=st.sampled_from(["single", "NextStep", "SameStep", "sb3"]))
    def start(self, kind):
        self.kind, self.fit_faults, self.folder = kind, [], tempfile.TemporaryDirectory()
        self.rng, self.tasks = np.random.default_rng(0), []
        self.build()
        self.step(40)

    def build(self):
        self.tasks = [Witnessed(steps) for steps in LENGTHS[: 1 if self.kind == "single" else 3]]
        makers, model = [lambda task=task: task for task in self.tasks], Flaky(self.fit_faults)
        if self.kind == "single":
            self.env = rg.RewardRedistribution(gym.wrappers.Autoreset(self.tasks[0]), model)
        elif self.kind == "sb3":
            self.env = VecRedistribution(DummyVecEnv(makers), model)
        else:
            envs = gym.vector.SyncVectorEnv(makers, autoreset_mode=self.kind)
            self.env = rg.VectorRedistribution(envs, model)
        self.env.reset()
        self.learner = learner_of(self.env)

    def teardown(self):
        if hasattr(self, "folder"):
            self.folder.cleanup()

    def one_step(self):
        actions = self.rng.integers(2, size=len(self.tasks))
        model, seen = self.env.model, self.learner.episodes_seen
        is_faulty = bool(self.fit_faults) or any(task.fault for task in self.tasks)
        for task in self.tasks:
            task.stepped = None
        try:
            paid = np.ravel(self.env.step(actions[0] if self.kind == "single" else actions)[1])
        except (ValueError, ConnectionError, ArithmeticError, KeyboardInterrupt) as error:
            assert is_faulty, "a clean step raised"
            for task in self.tasks:
                (task.stepped or task.episodes[-1])["clean"] = False
            if isinstance(error, ConnectionError):  # some envs of a pool have moved, and some not
                self.env.reset()
            return
        for task, reward in zip(self.tasks, paid, strict=True):
            if task.stepped is None:
                assert reward == 0
            else:
                task.stepped.setdefault("model", model)
                self.check(task, task.stepped, reward)
        if not self.env.learn:
            assert (self.env.model, self.learner.episodes_seen) == (model, seen)

    def check(self, task, episode, reward):
        episode["paid"].append(reward)
        if not episode["ended"]:
            assert abs(sum(episode["paid"])) <= HEADROOM * max(LENGTHS) ** 2 / min(LENGTHS)
            return
        assert sum(episode["paid"]) == pytest.approx(episode["earned"], abs=1e-4)
        if episode["clean"]:
            actions = np.array(episode["actions"])
            seen = np.column_stack([np.arange(task.steps + 1), np.cumsum([0, *actions])])
            rewards = np.eye(task.steps)[-1] * actions.sum()
            true = rg.Episode(seen.astype(np.float32) / task.steps, actions, rewards)
            np.testing.assert_allclose(
                episode["paid"], episode["model"].redistribute(true), atol=1e-4
            )

    @rule(count=st.integers(1, 25))
    def step(self, count):
        for _ in range(count):
            self.one_step()

    @rule()
    def reset(self):
        self.env.reset()

    @rule(frozen=st.booleans())
    def freeze(self, frozen):
        self.env.freeze() if frozen else self.env.unfreeze()

    @rule(fault=st.sampled_from(["reward", "raise"]), index=st.integers(0, 2))
    def break_an_env(self, fault, index):
        self.tasks[index % len(self.tasks)].fault = fault
        self.step(2)

    @rule(fault=st.sampled_from([ArithmeticError, KeyboardInterrupt]))
    def break_the_next_fit(self, fault):
        self.fit_faults.append(fault)

    @rule(in_a_new_wrapper=st.booleans())
    def save_and_resume(self, in_a_new_wrapper):
        path, before = Path(self.folder.name) / "learner", self.learner.to_state()
        self.env.save_learner(path)
        if in_a_new_wrapper:
            self.build()
        self.env.load_learner(path)
        for key in ("counts", "episodes", "steps_to_next_fit"):
            np.testing.assert_equal(self.learner.to_state()[key], before[key])
        self.learner.model.next_fault = Flaky(self.fit_faults).next_fault

    @invariant()
    def only_whole_episodes_are_learned_from(self):
        for episode in self.learner.episodes:
            assert len(episode) in LENGTHS
            np.testing.assert_allclose(
                episode.observations[:, 0], np.linspace(0, 1, len(episode) + 1), atol=1e-6
            )
            assert episode.total_reward == episode.actions.sum()


TestWrappers = Wrappers.TestCase
TestWrappers.settings = settings(
    max_examples=40, stateful_step_count=20, deadline=None, derandomize=True, database=None
)
