"""The gridworld of Marom and Rosman (2018), and its five belief clusters."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces

from rudder_gym.shaping.beliefs import Belief

SIZE, CLEFT = 10, 3
START, EDGE, GOAL = (1, 1), (1, 2), (SIZE, SIZE)
MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))
JUMP = len(MOVES)
JUMP_PROBABILITY = 0.2
STEP_REWARD, GOAL_REWARD = -1.0, 100.0


def cell_at(x: int, y: int) -> int:
    """The observation at these coordinates, which count from 1."""
    return (y - 1) * SIZE + x - 1


def coordinates(cell: int) -> tuple[int, int]:
    """The inverse of `cell_at`."""
    return int(cell) % SIZE + 1, int(cell) // SIZE + 1


def distance(cell: int, target: tuple[int, int]) -> int:
    """The Manhattan distance from `cell` to the coordinates `target`."""
    x, y = coordinates(cell)
    return abs(x - target[0]) + abs(y - target[1])


def is_before_the_cleft(cell: int) -> bool:
    """Whether `cell` is on the start's side."""
    return coordinates(cell)[1] < CLEFT


def move(cell: int, action: int, is_lucky: bool) -> tuple[int, float, bool]:
    """The next cell, the reward, and whether the episode ends. A jump crosses if it `is_lucky`."""
    x, y = coordinates(cell)
    if action != JUMP:
        x, y = (min(max(at + by, 1), SIZE) for at, by in zip((x, y), MOVES[action], strict=True))
    elif abs(y - CLEFT) == 1:
        y = 2 * CLEFT - y if is_lucky else CLEFT
    place = START if y == CLEFT else (x, y)
    return cell_at(*place), GOAL_REWARD if place == GOAL else STEP_REWARD, place == GOAL


class CliffJumpEnv(gym.Env[int, int]):
    """Get from (1, 1) to (10, 10), over a cleft that takes up the row y = 3.

    ## Description
    A jump from either edge crosses the cleft with probability 0.2. A failed jump, or a step into
    the cleft, leads back to the start. Elsewhere a jump stays put, as does a move off the grid.

    ## Action Space
    `Discrete(5)`: up (y + 1), right, down, left, jump.

    ## Observation Space
    `Discrete(100)`: (y - 1) * 10 + x - 1.

    ## Rewards
    100 at the goal, and -1 for any other step.

    ## Episode End
    `terminated` at the goal. `CliffJump-v0` is `truncated` after 100 steps.

    ## Arguments
    `render_mode` is None or "ansi".
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f"render_mode must be None or 'ansi', got {render_mode!r}")
        self.observation_space = spaces.Discrete(SIZE**2)  # type: ignore[assignment]
        self.action_space = spaces.Discrete(JUMP + 1)  # type: ignore[assignment]
        self.render_mode = render_mode
        self._cell = cell_at(*START)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = cell_at(*START)
        return self._cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action not in range(JUMP + 1):
            raise ValueError(f"action {action!r} is outside the space {self.action_space}")
        is_lucky = self.np_random.random() < JUMP_PROBABILITY
        self._cell, reward, ended = move(self._cell, int(action), is_lucky)
        return self._cell, reward, ended, False, {}

    def render(self) -> Any:
        """The map with y = 10 on top: the agent is A, the start S, the cleft C and the goal G."""
        if self.render_mode is None:
            return None
        marks, span = {START: "S", GOAL: "G", coordinates(self._cell): "A"}, range(1, SIZE + 1)
        rows = ("".join(marks.get((x, y), ".C"[y == CLEFT]) for x in span) for y in reversed(span))
        return "".join(row + "\n" for row in rows)


def cliff_jump_priors(mean: float = 1.0, pseudo_count: float = 10_000) -> list[Belief]:
    """The paper's clusters, named "B1" to "B5". B2 and B5 get `-mean`, and the others `mean`.

    Before the cleft, B1 is a step nearer to the edge at (1, 2) and B2 any other. B3 is a jump from
    there. Beyond the cleft, B4 is a step nearer to the goal and B5 any other.
    """
    signs = {_nears_edge: 1, _misses_edge: -1, _jumps: 1, _nears_goal: 1, _misses_goal: -1}
    return [
        Belief(criterion, sign * mean, pseudo_count, f"B{number}")
        for number, (criterion, sign) in enumerate(signs.items(), 1)
    ]


def _nears_edge(cell: int, action: int, following: int) -> bool:
    return is_before_the_cleft(cell) and distance(following, EDGE) < distance(cell, EDGE)


def _misses_edge(cell: int, action: int, following: int) -> bool:
    return is_before_the_cleft(cell) and not _nears_edge(cell, action, following)


def _jumps(cell: int, action: int, following: int) -> bool:
    return coordinates(cell) == EDGE and action == JUMP


def _nears_goal(cell: int, action: int, following: int) -> bool:
    return not is_before_the_cleft(cell) and distance(following, GOAL) < distance(cell, GOAL)


def _misses_goal(cell: int, action: int, following: int) -> bool:
    return not (is_before_the_cleft(cell) or _nears_goal(cell, action, following))
