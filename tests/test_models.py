from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import torch

import rudder_gym as rg
from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.encoding.history import HISTORIES
from rudder_gym.envs.key_chest import sample_episodes
from rudder_gym.models.hopfield.keys import MAPPINGS
from rudder_gym.models.hopfield.search import explain_returns
from rudder_gym.models.lstm import LOOK_AHEAD, RudderNetwork, rudder_loss
from tests.tasks import MODELS, Apples, Drift, Room, Switch, TMaze, accuracy, play


def assert_keeps_the_contract(model, episode):
    tracker, stepped = model.tracker(), []
    guesses_the_next_observation = model.name in ("sparse", "additive")
    for observation, action, reward, following in episode.steps():
        tracker.peek(observation, 1 - action)
        peeked = tracker.peek(observation, action)
        stepped.append(tracker.step(observation, action, reward, following))
        assert peeked == stepped[-1] or guesses_the_next_observation
    np.testing.assert_allclose(model.predict(episode), stepped, atol=1e-7)
    rewards = model.redistribute(episode)
    np.testing.assert_allclose(rewards[:-1], np.diff(stepped, prepend=0)[:-1], atol=1e-7)
    assert rewards.sum() == pytest.approx(episode.total_reward)
    assert np.ptp(stepped) > 0


@pytest.mark.parametrize("name", MODELS)
def test_every_model_keeps_the_contract(name, episodes):
    assert_keeps_the_contract(MODELS[name]().fit(episodes[:16]), episodes[-1])


@pytest.mark.parametrize(("history", "mapping"), list(product(HISTORIES, MAPPINGS)))
def test_every_history_and_mapping_keeps_the_contract(history, mapping, episodes):
    model = rg.HopfieldModel(history=history, mapping=mapping, updates=2).fit(episodes[:8])
    assert_keeps_the_contract(model, episodes[-1])


@pytest.mark.parametrize("name", MODELS)
def test_equal_returns_warn_and_pass_rewards_through(name, episodes):
    with pytest.warns(UserWarning, match="nothing to learn"):
        model = MODELS[name]().fit(episodes[::2])
    np.testing.assert_array_equal(model.redistribute(episodes[1]), episodes[1].rewards)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_trains_the_same_model(name, episodes):
    torch.cuda.reset_peak_memory_stats()
    held, generator = torch.cuda.memory_allocated(), torch.cuda.get_rng_state()
    on_gpu, on_cpu = (MODELS[name](device=device).fit(episodes) for device in ("cuda", "cpu"))
    assert name in ("additive", "sparse") or torch.cuda.max_memory_allocated() > held
    np.testing.assert_allclose(on_gpu.predict(episodes[1]), on_cpu.predict(episodes[1]), atol=1e-3)
    assert torch.equal(torch.cuda.get_rng_state(), generator)


@pytest.mark.parametrize(
    ("make", "variant", "least"),
    [
        (rg.HopfieldModel, "POMDP-nk3-pl50", 90),
        (rg.HopfieldModel, "MDP-nk3-pl50-rnd", 90),
        (lambda: rg.HopfieldModel(history="reset-max"), "POMDP-nk1-pl0", 85),
        (lambda: rg.LSTMModel(updates=400), "POMDP-nk1-pl0", 75),
    ],
)
def test_models_learn_key_chest(make, variant, least):
    env = gym.make(f"KeyChest-{variant}-v0")
    model = make().fit(sample_episodes(env, 96, balanced=True))
    assert rg.rr_score(model, env, sample_episodes(env, 16, balanced=True, seed=1)) > least


@pytest.mark.parametrize("task", [TMaze, Switch, Room, Apples, Drift])
def test_the_auto_model_learns_tasks_unlike_key_chest(task):
    assert accuracy(rg.AutoModel().fit(rg.collect(task(), 128)), task(), 15) > 0.85


def test_a_sum_of_plain_statistics_is_not_mistaken_for_milestones():
    rng = np.random.default_rng(0)
    held = np.maximum.accumulate(rng.random((48, 21, 3)) < 0.04, axis=1)
    seen = np.concatenate([held, rng.random((48, 21, 4)) < 0.3], axis=2).astype(np.float32)
    episodes = [
        EncodedEpisode(
            each, np.eye(2)[rng.integers(2, size=20)], np.eye(20)[-1] * each[-1, :3].sum()
        )
        for each in seen
    ]
    found = explain_returns(episodes)
    assert (sorted(found.summaries), found.milestones) == ([("last", i) for i in range(3)], [])


def test_the_default_tells_neighbouring_cells_apart_when_play_is_stuck_at_a_wall():
    env = gym.make("KeyChest-MDP-nk3-pl50-v0")
    episodes = [*sample_episodes(env, 12, balanced=True), *rg.collect(env, 30, lambda _: 0)]
    model = rg.HopfieldModel().fit(rg.Episodes(episodes, env.observation_space, env.action_space))
    assert rg.rr_score(model, env, sample_episodes(env, 10, balanced=True, seed=1)) > 80


@pytest.mark.parametrize("every", [None, 2, 10])
def test_auto_recovers_a_withheld_dense_reward(every):
    env = rg.DelayedReward(gym.make("Pendulum-v1", max_episode_steps=50), every)
    model = rg.AutoModel().fit(rg.collect(env, 100))
    ((dense, paid),) = play(env, 1, seed=1)
    credit = model.redistribute(rg.Episode(dense.observations, dense.actions, paid))
    assert model.choice in ("sparse", "additive")
    assert np.corrcoef(credit[:-1], dense.rewards[:-1])[0, 1] > 0.97


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_auto_leaves_dense_rewards_where_they_are(name):
    for episode, paid in play(rg.RewardRedistribution(gym.make(name, max_episode_steps=30)), 30):
        np.testing.assert_allclose(paid, episode.rewards, atol=1e-9)


def test_sources_point_to_stored_steps_in_the_same_state(model, episodes):
    episode = episodes[1]
    opened = int(episode.observations[:, 4].argmax())
    sources = model.sources(episode, opened, count=10_000)
    assert sum(source.weight for source in sources) == pytest.approx(1)
    assert episodes[sources[0].episode].observations[sources[0].step, 4] == 1
    assert sources[0].value == pytest.approx(1, abs=0.01)


def test_lstm_cells_and_loss_match_a_naive_loop():
    torch.manual_seed(0)
    network = RudderNetwork("none", 3, np.array([], int)).double()
    features, targets = torch.randn(2, 14, 3).double(), torch.tensor([1.0, -1.0])
    lengths = torch.tensor([14, 5])
    naive = 0
    for inputs, target, length in zip(features, targets, lengths, strict=True):
        cell, outputs = torch.zeros(16).double(), []
        for x in inputs[:length]:
            gate = (cell @ network.recurrent + network.gate_bias).sigmoid()
            cell = cell + gate * network.cell_input(x).tanh()
            outputs.append(network.heads(cell))
        main, ahead = torch.stack(outputs).T
        future = main.detach()[[min(t + LOOK_AHEAD, len(main) - 1) for t in range(length)]]
        errors = (main - target) ** 2
        naive += (errors[-1] + 0.1 * (errors.mean() + ((ahead - future) ** 2).mean())) / 2
    loss = rudder_loss(network(features, torch.zeros(2, 16).double())[0], targets, lengths)
    torch.testing.assert_close(loss, naive)
    parameters = list(network.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(each, parameters) for each in (loss, naive)))
