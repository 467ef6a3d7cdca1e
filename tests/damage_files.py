"""Run by test_storage in a process of its own, because it caps its memory."""

import resource
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import rudder_gym as rg
from rudder_gym.datasets import load_minerl


def main(folder):
    saved, run = Path(__file__).parent / "format_1", folder / "run"
    run.mkdir()
    arrays = {"observation$vector": np.eye(9), "action$vector": np.eye(8), "reward": np.ones(8)}
    np.savez_compressed(folder / "whole.npz", **arrays)
    episode = rg.collect(gym.make("KeyChest-MDP-nk1-pl0-v0"), 1)[0]

    def resume(path):
        env = rg.RewardRedistribution(gym.make("KeyChest-MDP-nk1-pl0-v0"))
        env.load_learner(path)
        return env.model.predict(episode)

    readers = {
        saved / "default.model": lambda path: rg.load_model(path).predict(episode),
        saved / "auto.learner": resume,
        folder / "whole.npz": lambda _: load_minerl(folder)[0].observations["vector"],
    }
    rng, path = np.random.default_rng(0), run / "rendered.npz"
    for source, read in readers.items():
        whole = source.read_bytes()
        path.write_bytes(whole)
        expected, refused = read(path), 0
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
        for trial, at in enumerate(rng.integers(len(whole), size=120)):
            flipped = whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]
            path.write_bytes(flipped if trial % 4 else whole[:at])
            try:
                found = read(path)
            except ValueError as error:
                assert str(run) in str(error), error
                refused += 1
            else:  # some bytes, such as timestamps, mean nothing
                np.testing.assert_array_equal(found, expected)
        assert refused > 60


if __name__ == "__main__":
    main(Path(sys.argv[1]))
