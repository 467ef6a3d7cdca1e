"""Tiny tasks that share nothing with key-chest, and an env that plays out any spaces."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rudder_gym as rg


class Task(gym.Env):
    """Pays `outcome()` after `steps` steps. `best()` is the right action now, or None."""

    steps = 20
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return self.observe(), {}

    def step(self, action):
        reward = self.act(action) or 0.0
        self.t += 1
        ended = self.t == self.steps
        return self.observe(), float(reward + ended * self.outcome()), ended, False, {}

    def choices(self):
        return range(self.action_space.n)


class TMaze(Task):
    """A cue at the start tells which action to take at a junction, long before the reward."""

    observation_space = spaces.MultiBinary(4)

    def begin(self):
        self.cue, self.won = self.np_random.integers(2), False

    def observe(self):
        cues = [self.t == 0 and self.cue == side for side in (0, 1)]
        return np.array([*cues, self.t == 8, self.np_random.integers(2)], np.int8)

    def act(self, action):
        self.won |= self.t == 8 and action == self.cue

    def outcome(self):
        return float(self.won)

    def best(self):
        return self.cue if self.t == 8 else None


class OneLuckyEpisode(TMaze):
    """The third episode pays 1, whatever is done, and no other does."""

    played = 0

    def outcome(self):
        self.played += self.t == self.steps
        return float(self.played == 3)


class Switch(Task):
    """One action sets a visible switch, which only tilts the mean of a noisy return."""

    observation_space = spaces.Box(-9, 9, (4,))

    def begin(self):
        self.switch = 0

    def observe(self):
        return np.array([self.switch, self.t == 3, *self.np_random.uniform(size=2)], np.float32)

    def act(self, action):
        self.switch += (2 * action - 1) * (self.t == 3)

    def outcome(self):
        return 100 * (self.switch + self.np_random.normal()) - 500

    def best(self):
        return 1 if self.t == 3 else None


class Room(Task):
    """A 4 by 4 room: fetch the key from one corner, then visit the door in the next."""

    steps = 60
    observation_space = spaces.Dict(cell=spaces.MultiDiscrete([4, 4]), key=spaces.Discrete(2))
    action_space = spaces.Discrete(4)
    moves = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])

    def begin(self):
        self.cell, self.key, self.won = np.array([1, 1]), 0, False

    def observe(self):
        return {"cell": self.cell.copy(), "key": self.key}

    def act(self, action):
        self.cell = np.clip(self.cell + self.moves[action], 0, 3)
        self.key |= int(tuple(self.cell) == (0, 0))
        self.won |= bool(self.key) and tuple(self.cell) == (3, 0)

    def outcome(self):
        return float(self.won)

    def best(self):
        goal = (3 * self.key, 0)
        if self.won or self.cell[1] or tuple(self.cell) == goal:
            return None
        return 0 if self.key else 1


class Apples(Switch):
    """`Switch`, and on every step a reward on time for matching a random number."""

    def observe(self):
        self.seen = super().observe()
        return self.seen

    def act(self, action):
        super().act(action)
        return 5.0 * (action == (self.seen[2] > 0.5))


class Drift(Task):
    """A point is pushed about a plane, and pays by how near to the origin it ends."""

    observation_space = spaces.Box(-9, 9, (2,))
    action_space = spaces.Box(-1, 1, (2,))

    def begin(self):
        self.point = self.np_random.uniform(-1, 1, 2)

    def observe(self):
        return self.point.astype(np.float32)

    def act(self, action):
        self.point = self.point + 0.2 * action

    def outcome(self):
        return -np.linalg.norm(self.point)

    def choices(self):
        return np.array([(1, 1), (-1, -1)], np.float32)

    def best(self):
        return int(self.point.sum() > 0) if abs(self.point.sum()) > 0.5 else None


class Counting(Task):
    """Shows the time and the sum of the actions, and pays that sum at the end.

    Setting `fault` spoils the next step's "reward" or "observation", or makes it "raise".
    """

    steps, fault = 10, None
    observation_space = spaces.Box(0, 1, (2,))

    def begin(self):
        self.total = 0

    def observe(self):
        return np.array([self.t, self.total], np.float32) / self.steps

    def act(self, action):
        self.total += action

    def outcome(self):
        return self.total

    def step(self, action):
        fault, self.fault = self.fault, None
        if fault == "raise":
            raise ConnectionError
        seen, reward, *rest = super().step(action)
        seen = seen * np.nan if fault == "observation" else seen
        return seen, np.nan if fault == "reward" else reward, *rest


@rg.register("test-flaky")
class Flaky(rg.AdditiveModel):
    """Raises each of `faults` in one fit. Its copies share that list."""

    def __init__(self, faults=(), **options):
        super().__init__(**options)
        self.next_fault = lambda: faults.pop() if faults else None

    def fit(self, episodes):
        if fault := self.next_fault():
            raise fault
        return super().fit(episodes)

    def _settings(self):
        return {}  # the faults are not saved


def episodes_of(episodes, action_space):
    """`Episodes`, for episodes whose observations are unbounded vectors."""
    episodes = list(episodes)
    seen = episodes[0].observations
    return rg.Episodes(
        episodes, spaces.Box(-np.inf, np.inf, seen.shape[1:], seen.dtype), action_space
    )


def accuracy(model, env, episodes=30):
    """How often `peek` ranks the best action first, on random play."""
    env.action_space.seed(1)
    hits = []
    for index in range(episodes):
        (observation, _), tracker = env.reset(seed=5000 + index), model.tracker()
        for _ in range(env.steps):
            if (best := env.best()) is not None:
                hits.append(
                    np.argmax([tracker.peek(observation, a) for a in env.choices()]) == best
                )
            action = env.action_space.sample()
            following, reward, *_ = env.step(action)
            tracker.step(observation, action, reward, following)
            observation = following
    return np.mean(hits)


def random_space(rng, depth=2):
    """A random nested space of every supported kind."""
    kind = rng.integers(7 if depth else 5)
    if kind >= 5:
        branches = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 4))]
        named = {f"key {i}": branch for i, branch in enumerate(branches)}
        return spaces.Dict(named) if kind == 5 else spaces.Tuple(branches)
    scale, shape = 10.0 ** rng.integers(-4, 5), [(), (1,), (3,), (2, 2)][rng.integers(4)]
    return [
        spaces.Box(-scale, scale, shape, np.float64),
        spaces.Box(0, 5, shape, np.int32),
        spaces.Discrete(rng.integers(1, 5), start=rng.integers(-2, 3)),
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiBinary(3),
    ][kind]


class Anything(gym.Env):
    """Random observations and lengths. The return follows the actions, at any scale."""

    def __init__(self, observation_space, action_space, scale=1.0, longest=12, early=0.0):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = copy.deepcopy(action_space)
        self.scale, self.longest, self.early = scale, longest, early

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.left, self.withheld = self.np_random.integers(1, self.longest + 1), 0.0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.left -= 1
        self.withheld += self.scale * (
            1 + np.tanh(spaces.flatten(self.action_space, action)[0] * 1.0)
        )
        ended, cut = self.left == 0, self.np_random.random() < 0.5
        reward = self.withheld if ended else self.scale * (self.np_random.random() < self.early)
        return self.observation_space.sample(), float(reward), ended and not cut, ended and cut, {}


def play(env, count, seed=0):
    """Pairs of the true episode, and the rewards that the wrapper `env` paid in it."""
    spy = _Spy(env)
    paid = rg.collect(spy, count, seed=seed)
    true = np.split(np.array(spy.originals), np.cumsum([len(episode) for episode in paid])[:-1])
    return [
        (rg.Episode(e.observations, e.actions, rewards, truncated=e.truncated), e.rewards)
        for e, rewards in zip(paid, true, strict=True)
    ]


class _Spy(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.originals = []

    def step(self, action):
        result = self.env.step(action)
        self.originals.append(result[4]["original_reward"])
        return result


class ReusesArrays(gym.ObservationWrapper):
    """Returns the same array on every step, as fast simulators do."""

    def __init__(self, env):
        super().__init__(env)
        self.array = np.zeros(env.observation_space.shape, np.float32)

    def observation(self, observation):
        self.array[:] = observation
        return self.array


# Every built-in model, small enough to fit in a moment.
MODELS = {
    "default": lambda **options: rg.HopfieldModel(**options),
    "auto": lambda **options: rg.AutoModel(**options),
    "additive": lambda **options: rg.AdditiveModel(**options),
    "sparse": lambda **options: rg.SparseModel(**options),
    "rrd": lambda **options: rg.AdditiveModel(network="mlp", updates=5, **options),
    "lstm": lambda **options: rg.LSTMModel(updates=5, **options),
    "lstm-reset-max": lambda **options: rg.LSTMModel(history="reset-max", updates=5, **options),
    "decaying-max": lambda **options: rg.HopfieldModel(
        history="decaying-max", updates=5, **options
    ),
    "reset-max": lambda **options: rg.HopfieldModel(updates=5, **options),
    "minerl": lambda **options: rg.HopfieldModel(preset="minerl", updates=2, **options),
}
