"""The Hopfield model's parts, against naive references."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import rudder_gym as rg
from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.models.hopfield import retrieval
from rudder_gym.models.hopfield.keys import KeyNetwork
from rudder_gym.models.hopfield.memory import Memory
from rudder_gym.models.hopfield.metric import log_error_gradient
from rudder_gym.models.hopfield.model import PRESETS
from rudder_gym.models.hopfield.paper import Trainer
from rudder_gym.models.hopfield.values import StoredSteps
from tests.dense_reference import dense_loss, reset_max_patterns


def dense(queries, keys, values, mask=None):
    logits = -(queries[:, None] - keys).square().sum(dim=2)
    return (logits if mask is None else logits.masked_fill(mask, -torch.inf)).softmax(1) @ values


@pytest.mark.parametrize("leave_out", [False, True])
def test_blocked_retrieval_has_the_dense_values_and_gradients(leave_out, monkeypatch):
    monkeypatch.setattr(retrieval, "_BLOCK_PAIRS", 1)
    torch.manual_seed(0)
    inputs = [torch.randn(size, 4).double().requires_grad_() for size in (100, 70)]
    values = torch.randn(70).double()
    owners = (torch.arange(100) % 5, torch.arange(70) % 5) if leave_out else ()
    ours = retrieval.retrieve(*inputs, values, *owners)
    theirs = dense(*inputs, values, owners[0][:, None] == owners[1] if leave_out else None)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(r.sin().sum(), inputs) for r in (ours, theirs))
    )


def test_a_query_with_no_other_episode_gets_the_mean_and_no_gradient(monkeypatch):
    monkeypatch.setattr(retrieval, "_BLOCK_PAIRS", 1)
    patterns = [torch.randn(size, 4).requires_grad_() for size in (3, 70)]
    found = retrieval.retrieve(*patterns, torch.arange(70.0), torch.zeros(3), torch.zeros(70))
    assert found.tolist() == [34.5] * 3
    assert not any(grad.any() for grad in torch.autograd.grad(found.sum(), patterns))


def test_the_metric_has_the_dense_gradient():
    torch.manual_seed(0)
    patterns, targets = torch.randn(300, 4).double(), torch.randn(300).double()
    owners, logs = torch.arange(300) % 5, torch.randn(4).double().requires_grad_()
    keys = patterns * logs.exp()
    found = dense(keys[:128], keys[128:], targets[128:], owners[:128, None] == owners[128:])
    ((found - targets[:128]).square().mean() + 1e-3).log().backward()
    torch.testing.assert_close(log_error_gradient(keys.detach(), targets, owners), logs.grad)


@pytest.mark.parametrize(("steps", "cut"), [(2, 1), (40, 13), (600, 512)])
def test_reset_max_equals_the_papers_equations_also_when_resumed(steps, cut):
    torch.manual_seed(0)
    network = KeyNetwork.untrained("reset-max", "none", 3, np.array([0, 2])).double()
    network.history.gate.weight.data *= 8
    features = (torch.randn(2, steps, 3) - 1).double()
    start, state = network.history(features[:, :cut], features.new_zeros(2, network.state_size))
    ours = torch.cat([start, network.history(features[:, cut:], state)[0]], dim=1)
    theirs, weights = reset_max_patterns(network, features), list(network.parameters())
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(p.sin().sum(), weights) for p in (ours, theirs))
    )


def test_decaying_max_equals_a_loop_over_time():
    torch.manual_seed(0)
    history = KeyNetwork.untrained("decaying-max", "none", 3, np.array([0, 2])).history
    history.gate.weight.data *= 20
    features = torch.randn(2, 3000, 3) * (torch.rand(2, 3000, 3) < 0.3)
    kept, expected = torch.zeros(2, 5), []
    for step in features.unbind(dim=1):
        expected.append(torch.cat([kept, step], dim=1))
        channels = torch.cat([step, -step[:, [0, 2]]], dim=1).clamp_min(0)
        kept = torch.maximum(kept * history.gate(step).sigmoid(), channels)
    found = history(features, torch.zeros(2, 5))[0]
    torch.testing.assert_close(found, torch.stack(expected, dim=1), atol=1e-5, rtol=1e-4)


def test_a_paper_update_has_the_dense_loss_and_gradients(episodes):
    torch.manual_seed(0)
    one_hot = np.eye(2, dtype=np.float32)
    encoded = [EncodedEpisode(e.observations, one_hot[e.actions], e.rewards) for e in episodes]
    trainer = Trainer(encoded, "reset-max", "linear", PRESETS["paper"].training)
    features = torch.tensor(
        np.array([np.hstack([e.observations[:-1], e.actions]) for e in encoded])
    )
    returns = torch.tensor(2 * episodes.returns - 1).float()
    losses = (
        trainer.loss(np.arange(4), np.arange(4, 48)),
        dense_loss(trainer.network, features, returns, 4),
    )
    torch.testing.assert_close(*losses)
    gradients = (torch.autograd.grad(loss, list(trainer.network.parameters())) for loss in losses)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("history", ["none", "max"])
def test_an_untrained_linear_map_changes_no_prediction(history):
    episodes = rg.collect(gym.make("KeyChest-POMDP-nk1-pl0-v0"), 12)
    mapped, plain = (
        rg.HopfieldModel(history=history, mapping=mapping, updates=0).fit(episodes[:11])
        for mapping in ("linear", "none")
    )
    np.testing.assert_allclose(mapped.predict(episodes[11]), plain.predict(episodes[11]), atol=1e-5)


def test_the_paper_preset_stops_when_held_out_episodes_get_no_better(episodes, monkeypatch):
    training = PRESETS["paper"].training._replace(patience=100)
    monkeypatch.setitem(PRESETS, "paper", PRESETS["paper"]._replace(training=training))
    drawn, draw = [], Trainer._draw_chunks
    monkeypatch.setattr(Trainer, "_draw_chunks", lambda self: drawn.append(draw(self)) or drawn[-1])
    stopped = rg.HopfieldModel(preset="paper").fit(episodes[:8])
    assert len(np.unique(np.concatenate([np.concatenate(each) for each in drawn]))) == 6
    best = rg.HopfieldModel(preset="paper", updates=len(drawn) - 100).fit(episodes[:8])
    np.testing.assert_array_equal(stopped.predict(episodes[9]), best.predict(episodes[9]))


def test_the_minerl_preset_finds_a_faint_item_among_loud_buttons():
    rng = np.random.default_rng(0)
    code = rng.normal(size=(2, 16))

    def run(finds):
        step = rng.integers(10, 50)
        state = np.column_stack([np.arange(61) > 30, 0.03 * finds * (np.arange(61) > step)])
        rewards = np.append(np.zeros(59), finds)
        return rg.Episode(state @ code, rng.normal(size=(60, 16)), rewards), step

    space = gym.spaces.Box(-np.inf, np.inf, (16,))
    runs = rg.Episodes([run(index % 2)[0] for index in range(24)], space, space)
    unseen, step = run(1)
    first = rg.top_steps(rg.HopfieldModel(preset="minerl", updates=20).fit(runs), unseen, 1)[0]
    assert (first.step, first.credit > 0.2) == (step + 1, True)


def test_merging_equal_patterns_changes_no_prediction():
    rng = np.random.default_rng(0)
    keys, values = rng.integers(3, size=(500, 3)).astype(np.float32), rng.normal(size=500)
    memory, queries = Memory.build(keys, values, np.array([500])), rng.normal(size=(40, 3))
    assert len(memory) == 27
    expected = dense(*map(torch.tensor, (queries, keys, values)))
    np.testing.assert_allclose(memory.retrieve(queries), expected, atol=1e-12)


def test_pooling_keeps_a_rare_distant_pattern():
    keys = np.random.default_rng(0).normal(0, 0.3, (5000, 4)).astype(np.float32)
    keys[77], values = 9, np.arange(5000) == 77
    memory = Memory.build(keys, values.astype(float), np.array([50, 4950]), limit=32)
    assert len(memory) == 32
    assert memory.retrieve(keys[[77, 0]]) == pytest.approx([1, 0])
    assert memory.sources(keys[77])[0][:2] == (1, 27)


def test_values_solve_the_bellman_equation_of_the_observed_moves():
    rng = np.random.default_rng(0)
    visits = [rng.integers(5, size=length) for length in rng.integers(1, 12, 20)]
    episodes = [
        EncodedEpisode(None, np.ones((len(each), 1)), rng.normal(size=len(each))) for each in visits
    ]
    system, rewards = np.zeros((5, 5)), np.zeros(5)
    for states, episode in zip(visits, episodes, strict=True):
        np.add.at(system, (states, states), 1)
        np.add.at(system, (states[:-1], states[1:]), -1)
        np.add.at(rewards, states, episode.rewards)
    groups = np.concatenate(visits)
    expected = np.linalg.solve(system, rewards)[groups]
    np.testing.assert_allclose(StoredSteps(episodes).values(groups), expected, atol=2e-3)


def test_with_a_deadline_a_goal_is_worth_less_the_further_off_it_is():
    # Every episode walks states 0, 1, 2, 2 and is paid 1. One step in four is a time-out.
    episodes = [EncodedEpisode(None, np.ones((4, 1)), np.array([0, 0, 0, 1.0]))] * 3
    groups = np.tile([0, 1, 2, 2], 3)
    values = StoredSteps(episodes, timeout_rewards=groups == 2).values(groups)
    np.testing.assert_allclose(values[:4], [0.8**2, 0.8, 1, 1], atol=1e-4)
