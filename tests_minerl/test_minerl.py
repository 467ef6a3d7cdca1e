"""Against MineRL 0.4.4's specs, fake env, obfuscator and data loader. Minecraft never starts."""

import copy

import cv2
import gym
import minerl
import numpy as np
import pytest
import torch
from minerl.env._fake import _FakeSingleAgentEnv
from minerl.herobraine import envs as specs
from minerl.herobraine.hero import spaces as minerl_spaces
from stable_baselines3 import PPO

import rudder_gym as rg
from benchmarks import synthetic_minerl
from benchmarks.demonstrations import milestones
from benchmarks.synthetic_minerl import OBFUSCATED, PLAIN
from examples import minerl_agent
from rudder_gym._util import trees
from rudder_gym.datasets import load_minerl
from tests.snippets import ROOT, shorten_training, snippets

torch.set_num_threads(1)

SPECS = {PLAIN: specs.MINERL_OBTAIN_DIAMOND_V0, OBFUSCATED: specs.MINERL_OBTAIN_DIAMOND_OBF_V0}
both_envs = pytest.mark.parametrize("env_id", SPECS)
SHORT_PPO = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0}


class FakeEnv(_FakeSingleAgentEnv):
    def _get_fake_malmo_data(self):
        return copy.deepcopy(self._fake_malmo_data)

    def close(self):
        pass


def fake_env(env_id, steps=6):
    return gym.wrappers.TimeLimit(FakeEnv(env_spec=SPECS[env_id]), steps)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    synthetic_minerl.record(root, seed=100, episodes=60, mean_steps=500)
    (root / "VERSION").write_text("4")
    return root


@both_envs
def test_the_object_from_minerls_make_is_accepted(env_id):
    env = rg.HopfieldRedistribution(gym.make(env_id))  # never reset: that would start Minecraft
    assert env.observation_space["pov"].shape == (64, 64, 3)
    assert env.unwrapped._step_limit == 18_000


@both_envs
def test_the_fake_env_steps_within_both_sides_spaces(env_id):
    old, sent = fake_env(env_id), []
    step = old.step
    old.step = lambda action: (sent.append(copy.deepcopy(action)), step(action))[1]
    env = rg.HopfieldRedistribution(old)
    (episode,) = rg.collect(env, 1, seed=np.int64(3))
    assert (len(episode), episode.truncated) == (6, True)
    assert all(following in env.observation_space for *_, following in episode.steps())
    assert all(action in SPECS[env_id].action_space for action in sent)
    assert env.shaper.learner.episodes_seen == 1


def test_a_lost_connection_is_not_learned_from(monkeypatch):
    old = fake_env(PLAIN)
    env = rg.HopfieldRedistribution(old)
    env.reset()
    failure = old.observation_space.sample(), 0, True, {"error": "Connection timed out!"}
    monkeypatch.setattr(old.env, "step", lambda action: failure)
    assert env.step(env.action_space.sample())[2:4] == (False, True)
    assert env.shaper.learner.episodes_seen == 0


def test_spaces_shaped_as_minerl_1s_are_adapted():
    class Shovel(gym.Env):
        count = minerl_spaces.Box(0, 2304, (), np.int32)
        observation_space = minerl_spaces.Dict(
            pov=minerl_spaces.Box(0, 255, (360, 640, 3), np.uint8),
            inventory=minerl_spaces.Dict(dict.fromkeys(map(str, range(976)), count)),
        )
        action_space = minerl_spaces.Dict(
            {"hotbar.1": minerl_spaces.Discrete(2), "camera": minerl_spaces.Box(-180, 180, (2,))}
        )

        def reset(self):
            return self.observation_space.no_op()

        def step(self, action):
            return self.reset(), 2048 * action["hotbar.1"], True, {}

    redistributed = rg.HopfieldRedistribution(rg.MineRLSuccess(Shovel(), success=2048))
    episodes = rg.collect(rg.FlatSpaces(redistributed), 8)
    assert episodes.returns.tolist() == [episode.actions[0, -1] for episode in episodes]
    assert redistributed.model.episodes_fitted >= 4


@both_envs
def test_our_reader_agrees_with_minerls_loader(env_id, data):
    ours = load_minerl(data, env_id=env_id, success=None)
    episode = ours[1]
    video = str(data / env_id / episode.extras["name"] / "recording.mp4")
    writer = cv2.VideoWriter(video, cv2.VideoWriter_fourcc(*"mp4v"), 20, (64, 64))
    for _ in range(len(episode) + 1):
        writer.write(np.zeros((64, 64, 3), np.uint8))
    writer.release()
    pipeline = minerl.data.DataPipeline(str(data / env_id), env_id, 1, 1, 1)
    theirs = list(pipeline.load_data(episode.extras["name"]))
    pipeline.processing_pool.terminate()
    np.testing.assert_array_equal(episode.rewards, [step[2] for step in theirs])
    for index, tree, space in (
        (3, trees.at(episode.observations, slice(1, None)), ours.observation_space),
        (1, episode.actions, ours.action_space),
    ):
        expected, found = (
            dict(trees.leaves(trees.stack([s[index] for s in theirs]))),
            dict(trees.leaves(tree)),
        )
        assert expected.keys() - found.keys() <= {("pov",)}
        for path, leaf in trees.leaves(space):
            values = np.array(leaf.names)[found[path]] if hasattr(leaf, "names") else found[path]
            np.testing.assert_array_equal(values, expected[path])


def test_credit_finds_milestones_through_the_obfuscator(data):
    episodes = load_minerl(data, env_id=OBFUSCATED)
    reached = [np.flatnonzero(episode.extras["env_rewards"]) for episode in episodes[48:]]
    successes = episodes[:48].subset(episodes.returns[:48] > 0)
    found, control = (
        milestones.measure(rg.AutoModel().fit(train), episodes[48:], reached)["share"]
        for train in (successes, milestones.shuffled_features(successes, seed=0))
    )
    assert found > 0.4
    assert abs(control) < 0.05


@pytest.mark.parametrize("settings", [{}, {"preset": "minerl", "updates": 2}])
@both_envs
def test_a_model_of_demonstrations_pays_on_the_live_env(env_id, settings, data):
    model = rg.HopfieldModel(**settings).fit(load_minerl(data, env_id=env_id)[:12])
    env = rg.HopfieldRedistribution(rg.MineRLSuccess(fake_env(env_id)), model, learn=False)
    (episode,) = rg.collect(env, 1)
    assert episode.rewards[0] != 0
    assert episode.total_reward == pytest.approx(0)


@both_envs
def test_successes_without_video_guide_the_live_env(env_id, data):
    runs = load_minerl(data, env_id=env_id)
    live = rg.MineRLSuccess(fake_env(env_id))
    env = rg.RewardRedistribution(live, demonstrations=runs.subset(runs.returns > 0)[:5])
    assert rg.collect(env, 2).returns == pytest.approx(0)
    assert (env.model.choice, env.stats()["say"]) == ("alignment", 1)


def test_ppo_trains_on_the_plain_env():
    redistributed = rg.HopfieldRedistribution(fake_env(PLAIN))
    PPO("MultiInputPolicy", rg.FlatSpaces(redistributed), **SHORT_PPO).learn(32)
    assert redistributed.shaper.learner.episodes_seen == 5


def test_the_example_goes_from_a_folder_to_a_training_agent(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = minerl_agent.train(str(data), fake_env(OBFUSCATED), 32, **SHORT_PPO)
    assert agent.rollout_buffer.rewards.any()
    assert rg.load_model("diamond.model").episodes_fitted == 60


def test_the_manuals_snippet_runs(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gym, "make", fake_env)
    shorten_training(monkeypatch)
    (tmp_path / "minerl-data").symlink_to(data)
    (snippet,) = snippets(ROOT / "docs" / "minerl.md", "python minerl")
    exec(snippet, {})
    assert (tmp_path / "credit.png").is_file()
