"""The rooms tasks of Align-RUDDER (Patil et al. 2022)."""

from functools import cached_property
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym._util.arguments import whole_number

SIDE = 6
"""Cells along a room, walls included."""
FIRST_ROOMS = 20
"""An episode starts in one of this many rooms."""
STEP_LIMIT = 200
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
DOORS = ((0, 3), (5, 3), (3, 0), (3, 5))
"""In the middle of each wall, in the order of the moves that lead out through them."""
UP, DOWN, LEFT, RIGHT = range(4)
START = (3, 3)
GOAL = (4, 4)
_PORTALS = tuple(map(int, "03102323302133103312"))
"""For each first room, the index in `DOORS` of its exit."""
_REFERENCE_STEPS = 53.32
"""Reaching the goal in this many steps pays exactly 3."""

Place = tuple[int, int, int]


class RoomsEnv(gym.Env[np.ndarray, int]):
    """Find the portal of one of 20 first rooms, and then the way through some shared rooms.

    ## Description
    A room is 6 by 6, walls included. The agent starts at (3, 3) of a random first room. A move
    outwards from a door leads to (0, 3) of the next room. The exits of the shared rooms are at
    (3, 5) and (3, 0) in turn, and their entries lead back: the first to a random portal.

    ## Action Space
    `Discrete(4)`: up, down, left, right. A move into a wall stays put.

    ## Observation Space
    `MultiDiscrete`: row, column and room. The shared rooms are numbered from 20.

    ## Rewards
    3 + (53.32 - steps) / 200 at (4, 4) of the last room, and 1 at the time limit.

    ## Episode End
    `terminated` at the goal, and `truncated` after 200 steps.

    ## Arguments
    `shared_rooms` is 3 for `FourRooms-v0` and 7 for `EightRooms-v0`. With the chance `slip`, a
    move is random. `render_mode` is None or "ansi".
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, shared_rooms: int = 3, slip: float = 0.01, render_mode: str | None = None
    ) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f"render_mode must be None or 'ansi', got {render_mode!r}")
        if not 0 <= slip <= 1:
            raise ValueError(f"slip must be a chance from 0 to 1, got {slip}")
        self.rooms = FIRST_ROOMS + whole_number("shared_rooms", shared_rooms, 1)
        self.observation_space = spaces.MultiDiscrete([SIDE, SIDE, self.rooms])
        self.action_space = spaces.Discrete(len(MOVES))  # type: ignore[assignment]
        self.slip, self.render_mode = slip, render_mode
        self.goal: Place = (*GOAL, self.rooms - 1)
        self._place: Place = (*START, 0)
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._place, self._steps = (*START, int(self.np_random.integers(FIRST_ROOMS))), 0
        return np.array(self._place), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in range(len(MOVES)):
            raise ValueError(f"action {action!r} is outside the space {self.action_space}")
        if self.np_random.random() < self.slip:
            action = int(self.np_random.integers(len(MOVES)))
        if (self._place, action) == ((*DOORS[UP], FIRST_ROOMS), UP):
            room = int(self.np_random.integers(FIRST_ROOMS))
            self._place = (*DOORS[_PORTALS[room]], room)
        else:
            self._place = self.moves[self._place][int(action)]
        self._steps += 1
        if self._place == self.goal:
            reward = 3 + (_REFERENCE_STEPS - self._steps) / STEP_LIMIT
            return np.array(self._place), reward, True, False, {}
        is_late = self._steps >= STEP_LIMIT
        return np.array(self._place), float(is_late), False, is_late, {}

    def shortest_way(self, observation: np.ndarray) -> int:
        """The first move of a shortest way to the goal, for making demonstrations."""
        return int(np.argmin([self._distances[to] for to in self.moves[tuple(observation)]]))

    def render(self) -> Any:
        """The agent's room, with the agent as A and the goal as G."""
        if self.render_mode is None:
            return None
        marks = dict.fromkeys(self.moves, ".") | {self.goal: "G", self._place: "A"}
        return "".join(
            "".join(marks.get((row, column, self._place[2]), "#") for column in range(SIDE)) + "\n"
            for row in range(SIDE)
        )

    @cached_property
    def moves(self) -> dict[Any, list[Place]]:
        """For each place, where each move leads, but for the random way back to the portals."""
        passages: dict[tuple[Place, int], Place] = {}
        for room in range(self.rooms - 1):
            is_first = room < FIRST_ROOMS
            way = _PORTALS[room] if is_first else (RIGHT, LEFT)[(room - FIRST_ROOMS) % 2]
            door, entry = (*DOORS[way], room), (*DOORS[UP], max(room + 1, FIRST_ROOMS))
            passages[door, way], passages[entry, UP] = entry, entry if is_first else door
        floor = product(range(1, SIDE - 1), range(1, SIDE - 1), range(self.rooms))
        places = {*floor, *(door for door, _ in passages)}

        def moved(place: Place, move: int) -> Place:
            ahead = (place[0] + MOVES[move][0], place[1] + MOVES[move][1], place[2])
            return passages.get((place, move), ahead if ahead in places else place)

        return {place: [moved(place, move) for move in range(len(MOVES))] for place in places}

    @cached_property
    def _distances(self) -> dict[Place, int]:
        found, distance = {self.goal: 0}, 0
        while len(found) < len(self.moves):
            distance += 1
            near = [p for p, to in self.moves.items() if p not in found and found.keys() & to]
            found.update(dict.fromkeys(near, distance))
        return found
