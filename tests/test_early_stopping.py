import numpy as np
import torch

from rudder_gym.core.early_stopping import EarlyStopping


def train(returns, patience):
    """A weight that counts the updates, and whose held-out error is least at 300."""
    network = torch.nn.Linear(1, 1)
    stopping = EarlyStopping(network, returns, patience)
    for update in range(1000):
        network.bias.data.fill_(update + 1)
        if stopping.should_stop(update, lambda: (network.bias - 300).abs()):
            break
    stopping.restore()
    return update + 1, network.bias.item(), stopping.is_held_out


def test_it_stops_after_its_patience_and_restores_the_best_weights():
    returns = np.arange(16) % 2
    updates, kept, is_held_out = train(returns, 200)
    assert (updates, kept, sorted(returns[is_held_out])) == (500, 300, [0, 0, 1, 1])


def test_few_episodes_or_no_patience_hold_nothing_out():
    for count, patience in ((7, 200), (16, None)):
        updates, kept, is_held_out = train(np.arange(count), patience)
        assert (updates, kept, is_held_out.any()) == (1000, 1000, False)
