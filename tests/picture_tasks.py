"""A task whose reward shows only in one pixel, drawn in the ways that pictures come."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rudder_gym as rg

SIDE = 24
RGB = np.array([[10, 20, 90], [250, 200, 0], [200, 30, 30]], np.uint8)
# Each makes a picture of a grid in which 0 is empty, 1 a coin and 2 a stone.
DRAWINGS = {
    "grey": lambda grid: np.array([30, 220, 120], np.uint8)[grid],
    "grey, channel last": lambda grid: DRAWINGS["grey"](grid)[..., None],
    "colour": lambda grid: RGB[grid],
    "colour, channels first": lambda grid: RGB[grid].transpose(2, 0, 1),
    "booleans": lambda grid: np.eye(5, dtype=bool)[grid][..., 1:],
    "booleans, channels first": lambda grid: np.eye(3, dtype=bool)[grid].T[1:],
    "floats": lambda grid: (RGB[grid] / 255).astype(np.float32),
    "floats from -1": lambda grid: np.array([-1, 1, 0.2])[grid],
    "faint floats": lambda grid: np.array([1000, 1000.02, 1000.01])[grid],
    "small integers": lambda grid: grid.astype(np.int64),
    "three times enlarged": lambda grid: RGB[grid].repeat(3, axis=0).repeat(3, axis=1),
}


class Coins(gym.Env):
    """Action 1 may win a coin, which shows in one random cell. Stones come and go for nothing."""

    steps = 12
    action_space = spaces.Discrete(2)

    def __init__(self, draw=DRAWINGS["colour"], side=SIDE):
        self.draw, self.side = draw, side
        example = draw(np.zeros((side, side), int))
        low, high = {"b": (0, 1), "u": (0, 255)}.get(example.dtype.kind, (-2000, 2000))
        self.observation_space = spaces.Box(low, high, example.shape, example.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.picture(False), {}

    def step(self, action):
        self.t += 1
        won = action == 1 and self.np_random.random() < 0.6
        return self.picture(won), float(won), self.t == self.steps, False, {}

    def picture(self, won):
        grid = np.zeros(self.side**2, int)
        cells = self.np_random.choice(len(grid), 4, replace=False)
        grid[cells[: self.np_random.integers(4)]] = 2
        grid[cells[-1]] = won
        return self.draw(grid.reshape(self.side, self.side))


def withheld(episodes):
    """`episodes` with all reward on the last step."""
    late = (e.with_rewards(np.append(np.zeros(len(e) - 1), e.total_reward)) for e in episodes)
    return episodes.replaced(late)


def assert_finds_the_rewards(env, model=None, count=32):
    """Fit on withheld rewards, and compare with the true ones of unseen episodes."""
    played = rg.collect(env, count + 4)
    model = (model or rg.AutoModel()).fit(withheld(played[:count]))
    for true, late in zip(played[count:], withheld(played[count:]), strict=True):
        np.testing.assert_allclose(model.redistribute(late), true.rewards, atol=0.02)
    return model
