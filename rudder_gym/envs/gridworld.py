"""A gridworld with a cliff, for trying out prior beliefs."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces

LAYOUT = (
    "..........",
    "..........",
    "......#...",
    "**....#...",
    "**....#...",
    "S.CCCCCC.G",
)
ROWS, COLUMNS = len(LAYOUT), len(LAYOUT[0])
CELLS = "".join(LAYOUT)
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
STEP_REWARD = -0.01
END_REWARDS = {"G": 1.0, "C": -1.0}


def move(cell: int, action: int) -> tuple[int, float, bool]:
    """The next cell, the reward, and whether the episode ends."""
    row, column = (at + by for at, by in zip(divmod(cell, COLUMNS), MOVES[action], strict=True))
    if 0 <= row < ROWS and 0 <= column < COLUMNS and LAYOUT[row][column] != "#":
        cell = row * COLUMNS + column
    return cell, END_REWARDS.get(CELLS[cell], STEP_REWARD), CELLS[cell] in END_REWARDS


class CliffGridEnv(gym.Env[int, int]):
    """Walk from S to G, along a cliff (C) and around a wall (#).

    ## Description
    Moves are deterministic. The meadow (*) is like any other ground, but it is close to the
    start, which makes "the meadow pays" a tempting wrong prior. `LAYOUT` is the map.

    ## Action Space
    `Discrete(4)`: up, right, down, left. A move into the wall or off the map stays put.

    ## Observation Space
    `Discrete(60)`: row * 10 + column.

    ## Rewards
    1 at the goal, -1 in the cliff, and -0.01 for any other step.

    ## Episode End
    `terminated` at the goal or in the cliff. `CliffGrid-v0` is `truncated` after 100 steps.

    ## Arguments
    `render_mode` is None or "ansi".
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f"render_mode must be None or 'ansi', got {render_mode!r}")
        self.observation_space = spaces.Discrete(len(CELLS))  # type: ignore[assignment]
        self.action_space = spaces.Discrete(len(MOVES))  # type: ignore[assignment]
        self.render_mode = render_mode
        self._cell = CELLS.index("S")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = CELLS.index("S")
        return self._cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action not in range(len(MOVES)):
            raise ValueError(f"action {action!r} is outside the space {self.action_space}")
        self._cell, reward, ended = move(self._cell, int(action))
        return self._cell, reward, ended, False, {}

    def render(self) -> Any:
        """The map, with the agent as A."""
        if self.render_mode is None:
            return None
        cells = CELLS[: self._cell] + "A" + CELLS[self._cell + 1 :]
        return "".join(cells[at : at + COLUMNS] + "\n" for at in range(0, len(cells), COLUMNS))
