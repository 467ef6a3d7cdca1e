"""Small synthetic tasks whose step reward is known, so that a model's credit can be checked."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])


class FixedLength(gym.Env):
    """An episode of `STEPS` steps. Subclasses write `_begin`, `_observe` and `_act`.

    Args:
        on_time: Pay each reward on the step that earned it. The return stays the same.
    """

    STEPS: int

    def __init__(self, on_time: bool = False) -> None:
        self.on_time = on_time

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._step = 0
        self._begin()
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = float(self._act(action))
        self._step += 1
        return self._observation(), reward, self._step == self.STEPS, False, {}

    @property
    def _is_last(self) -> bool:
        return self._step == self.STEPS - 1

    def _observation(self) -> np.ndarray:
        return np.array(self._observe(), np.float32)

    def _begin(self) -> None:
        """Set up an episode."""

    def _observe(self) -> Any:
        raise NotImplementedError

    def _act(self, action: Any) -> float:
        raise NotImplementedError


def _box(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,))


class Trade(FixedLength):
    """Pays a position of -1, 0 or 1 times the next move of a price. The last 4 moves are shown."""

    STEPS = 50
    observation_space, action_space = _box(4), spaces.Discrete(3)

    def _begin(self) -> None:
        self._moves = deque([0.0], maxlen=4)
        for _ in range(4):
            self._move()

    def _move(self) -> float:
        self._moves.append(0.4 * self._moves[-1] + self.np_random.normal())
        return self._moves[-1]

    def _observe(self) -> Any:
        return self._moves

    def _act(self, action: Any) -> float:
        return (action - 1) * self._move()


class Dispatch(FixedLength):
    """A job costs its size times the chosen one of 4 prices. Four more features are idle."""

    STEPS = 30
    observation_space, action_space = _box(9), spaces.Discrete(4)

    def _observe(self) -> Any:
        self._job = self.np_random.uniform(size=9)
        return self._job

    def _act(self, action: Any) -> float:
        return -self._job[0] * self._job[1 + action]


class Inventory(FixedLength):
    """Pays 2 a unit sold, less 1 a unit ordered and 0.1 a unit kept. Orders take two days."""

    STEPS = 40
    observation_space, action_space = _box(4), spaces.Discrete(6)

    def _begin(self) -> None:
        self._stock, self._orders = 5, deque([0, 0])

    def _observe(self) -> Any:
        self._demand = self.np_random.poisson(3)
        return [self._stock, *self._orders, self._demand]

    def _act(self, action: Any) -> float:
        sold = min(self._stock, self._demand)
        self._stock += self._orders.popleft() - sold
        self._orders.append(int(action))
        return 2 * sold - action - 0.1 * self._stock


class Smooth(FixedLength):
    """Pays a fixed random tanh network of 6 features and 2 actions: it has no short formula."""

    STEPS = 25
    observation_space, action_space = _box(6), spaces.Box(-1, 1, (2,))
    _WEIGHTS = np.random.default_rng(0).normal(size=(9, 16))

    def _observe(self) -> Any:
        self._features = self.np_random.uniform(-1, 1, 6)
        return self._features

    def _act(self, action: Any) -> float:
        inputs = np.append(self._features, action)
        return np.tanh(0.6 * inputs @ self._WEIGHTS[:-1]) @ self._WEIGHTS[-1] / 4


class Treatment(FixedLength):
    """Drug 1 pays 1 if marker 0 exceeds 0.5, and -0.5 if not; drug 2 likewise with marker 1.

    No drug pays 0. The 4 markers are redrawn every day.
    """

    STEPS = 30
    observation_space, action_space = _box(4), spaces.Discrete(3)

    def _observe(self) -> Any:
        self._markers = self.np_random.normal(size=4)
        return self._markers

    def _act(self, action: Any) -> float:
        return action and (1.0 if self._markers[action - 1] > 0.5 else -0.5)


class Lottery(FixedLength):
    """The end pays noise. The 4 features are noise too, and actions do nothing."""

    STEPS = 30
    observation_space, action_space = _box(4), spaces.Discrete(3)

    def _observe(self) -> Any:
        return self.np_random.normal(size=4)

    def _act(self, action: Any) -> float:
        return self._is_last * self.np_random.normal()


class Weather(FixedLength):
    """Each day pays its sunshine, which is shown. The agent can only move a useless dial."""

    STEPS = 30
    observation_space, action_space = _box(2), spaces.Discrete(3)

    def _begin(self) -> None:
        self._sunshine, self._dial = self.np_random.normal(), 0

    def _observe(self) -> Any:
        self._sunshine = 0.7 * self._sunshine + self.np_random.normal()
        return [self._sunshine, self._dial]

    def _act(self, action: Any) -> float:
        self._dial += int(action) - 1
        return self._sunshine


class Lagged(FixedLength):
    """The right answer to one of 4 cues pays 1, ten steps later or when the episode ends."""

    STEPS, LAG = 100, 10
    observation_space, action_space = _box(4), spaces.Discrete(4)

    def _begin(self) -> None:
        self._pending = deque([0.0] * (0 if self.on_time else self.LAG))

    def _observe(self) -> Any:
        self._cue = self.np_random.integers(4)
        return np.arange(4) == self._cue

    def _act(self, action: Any) -> float:
        self._pending.append(float(action == self._cue))
        return sum(self._pending) if self._is_last else self._pending.popleft()


class Dose(FixedLength):
    """Steer 3 levels. The end pays minus their distance from a target that is shown."""

    STEPS = 60
    observation_space, action_space = _box(6), spaces.Box(-1, 1, (3,))

    def _begin(self) -> None:
        self._levels, self._target = self.np_random.uniform(-1, 1, (2, 3))
        self._paid = 0.0

    def _observe(self) -> Any:
        return [*self._levels, *self._target]

    def _act(self, action: Any) -> float:
        self._levels += 0.05 * np.clip(action, -1, 1) + self.np_random.normal(0, 0.02, 3)
        if not (self.on_time or self._is_last):
            return 0.0
        before, self._paid = self._paid, -float(np.linalg.norm(self._levels - self._target))
        return self._paid - before


class Umbrella(FixedLength):
    """After bsuite: the first action must match a forecast, for 1 or -1 at the end.

    Every other step pays 1 or -1 at random. Forecast, choice, time and 10 random bits are shown.
    """

    STEPS = 40
    observation_space, action_space = _box(13), spaces.Discrete(2)

    def _begin(self) -> None:
        self._forecast, self._choice = self.np_random.integers(2), 0

    def _observe(self) -> Any:
        bits = self.np_random.random(10) < 0.5
        return [self._forecast, self._choice, self._step / self.STEPS, *bits]

    def _act(self, action: Any) -> float:
        if self._step == 0:
            self._choice = int(action)
        noise = 0.0 if self._is_last else 2.0 * (self.np_random.random() < 0.5) - 1
        is_due = self._step == 0 if self.on_time else self._is_last
        if not is_due:
            return noise
        return noise + (1.0 if self._choice == self._forecast else -1.0)


class KeyToDoor(FixedLength):
    """After Hung et al. (2019): a room with a key, apples that pay on time, and then a door.

    The door pays 10 if the key was taken, which only the first room shows. An apple lies on one of
    4 sides, and is worth from 0 to 2 to an agent that moves that way.
    """

    STEPS, ROOM_STEPS, DOOR_STEPS, SIDE = 120, 15, 15, 5
    observation_space, action_space = _box(10), spaces.Discrete(4)

    def _begin(self) -> None:
        cells = self.np_random.choice(self.SIDE**2, 2, replace=False)
        self._agent, self._key = np.transpose(np.divmod(cells, self.SIDE))
        self._has_key = False

    @property
    def _phase(self) -> int:
        return (self._step >= self.ROOM_STEPS) + (self._step >= self.STEPS - self.DOOR_STEPS)

    def _observe(self) -> Any:
        self._apple, self._worth = self.np_random.integers(4), self.np_random.uniform(0, 2)
        seen = np.zeros(10)
        seen[self._phase] = 1
        if self._phase == 0:
            seen[3:6] = (1, 0, 0) if self._has_key else (0, *(self._key - self._agent))
        elif self._phase == 1:
            seen[6 + self._apple] = 1
        return seen

    def _act(self, action: Any) -> float:
        if self._phase == 0 and not self._has_key:
            self._agent = np.clip(self._agent + _MOVES[action], 0, self.SIDE - 1)
            self._has_key = bool((self._agent == self._key).all())
            return 10.0 * (self._has_key and self.on_time)
        if self._phase == 1:
            return self._worth * (action == self._apple)
        return 10.0 * (self._has_key and self._is_last and not self.on_time)


class Room(FixedLength):
    """A 4 by 4 room: fetch the key from one corner, then visit the door in the next, for 1."""

    STEPS = 60
    observation_space = spaces.MultiDiscrete([4, 4, 2])
    action_space = spaces.Discrete(4)

    def __init__(self, shows_key: bool = True) -> None:
        super().__init__()
        self._shows_key = shows_key

    def best_action(self) -> int | None:
        """The way to go along the wall that has the key and the door, and None elsewhere."""
        if self._won or self._cell[1] or self._cell[0] == 3 * self._has_key:
            return None
        return 0 if self._has_key else 1

    def _begin(self) -> None:
        self._cell, self._has_key, self._won = np.array([1, 1]), False, False

    def _observation(self) -> np.ndarray:
        return np.append(self._cell, self._has_key and self._shows_key)

    def _act(self, action: Any) -> float:
        self._cell = np.clip(self._cell + _MOVES[action], 0, 3)
        self._has_key |= tuple(self._cell) == (0, 0)
        self._won |= self._has_key and tuple(self._cell) == (3, 0)
        return self._won and self._is_last


class CraftChain(FixedLength):
    """Pays 1 for passing 14 stages, each with one of 8 actions. Chance does it once in 100,000."""

    STEPS, STAGES = 30, 14
    observation_space, action_space = _box(STAGES + 1), spaces.Discrete(8)

    @classmethod
    def right_action(cls, observation: np.ndarray) -> int:
        return 3 * int(observation[: cls.STAGES].sum()) % 8

    def _begin(self) -> None:
        self._stage = 0

    def _observe(self) -> Any:
        return [*(np.arange(self.STAGES) < self._stage), self._step / self.STEPS]

    def _act(self, action: Any) -> float:
        passes = self._stage < self.STAGES and action == 3 * self._stage % 8
        self._stage += passes
        is_paid = self._is_last and self._stage == self.STAGES
        return passes / self.STAGES if self.on_time else is_paid
