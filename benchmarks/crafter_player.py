"""A noisy scripted Crafter player that makes a stone pickaxe in about half of its episodes.

The player reads the map from `info["semantic"]` and walks the shortest path to whatever it
needs next. Two kinds of noise slow it down: single random actions, and lapses of random play.

    python -m benchmarks.crafter_player --seeds 0 1 2
"""

import argparse
import shutil
from collections import deque
from pathlib import Path
from typing import Any

import crafter
import numpy as np
from crafter.constants import actions as ACTIONS
from crafter.constants import materials, walkable

RECORDINGS = Path(__file__).parent / "runs" / "crafter"
EPISODES = 160
EPISODE_STEPS = 150
RANDOM_ACTION_CHANCE = 0.2
LAPSE_CHANCE = 0.08
MEAN_LAPSE_STEPS = 23

MATERIAL_IDS = {name: index for index, name in enumerate(materials, start=1)}
WALKABLE_IDS = {MATERIAL_IDS[name] for name in walkable}
MOVES = {"move_left": (-1, 0), "move_right": (1, 0), "move_up": (0, -1), "move_down": (0, 1)}
WOOD_FOR_TABLE = 2

Cell = tuple[int, int]


class Player:
    """Plays one episode: wood, table, wood pickaxe, stone, stone pickaxe, then random play."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._facing = MOVES["move_down"]
        self._lapse_left = 0

    def act(self, info: dict[str, Any] | None) -> int:
        """Choose an action from the last step's `info`, which is None after a reset."""
        if self._lapse_left:
            self._lapse_left -= 1
        elif self._rng.random() < LAPSE_CHANCE:
            self._lapse_left = int(self._rng.geometric(1 / MEAN_LAPSE_STEPS))
        attentive = not self._lapse_left and self._rng.random() >= RANDOM_ACTION_CHANCE
        planned = self._plan(info) if info and attentive else None
        action = planned or ACTIONS[self._rng.integers(len(ACTIONS))]
        self._facing = MOVES.get(action, self._facing)
        return int(ACTIONS.index(action))

    def _plan(self, info: dict[str, Any]) -> str | None:
        held, world = info["inventory"], info["semantic"]
        x, y = map(int, info["player_pos"])
        if held["stone_pickaxe"]:
            return None
        has_table = (world == MATERIAL_IDS["table"]).any()
        wood_needed = 1 + (not held["wood_pickaxe"]) + (0 if has_table else WOOD_FOR_TABLE)
        if held["wood"] < wood_needed:
            return self._use(world, (x, y), "tree", "do")
        if not has_table:
            return self._use(world, (x, y), "grass", "place_table")
        if held["wood_pickaxe"] and not held["stone"]:
            return self._use(world, (x, y), "stone", "do")
        craft = "make_stone_pickaxe" if held["wood_pickaxe"] else "make_wood_pickaxe"
        if (world[x - 1 : x + 2, y - 1 : y + 2] == MATERIAL_IDS["table"]).any():
            return craft
        return self._use(world, (x, y), "table", craft)

    def _use(self, world: np.ndarray, position: Cell, material: str, action: str) -> str | None:
        """`action` when facing the material, else a move towards it."""
        target = MATERIAL_IDS[material]
        if _material_at(world, _moved(position, self._facing)) == target:
            return action
        return _first_move_towards(world, position, target)


def _moved(cell: Cell, offset: Cell) -> Cell:
    return cell[0] + offset[0], cell[1] + offset[1]


def _material_at(world: np.ndarray, cell: Cell) -> int | None:
    inside = 0 <= cell[0] < world.shape[0] and 0 <= cell[1] < world.shape[1]
    return int(world[cell]) if inside else None


def _first_move_towards(world: np.ndarray, start: Cell, target: int) -> str | None:
    """Breadth-first search over walkable cells. None if the target cannot be reached."""
    frontier = deque((_moved(start, offset), move) for move, offset in MOVES.items())
    seen = {start}
    while frontier:
        cell, first_move = frontier.popleft()
        material = _material_at(world, cell)
        if material == target:
            return first_move
        if material in WALKABLE_IDS and cell not in seen:
            seen.add(cell)
            frontier.extend((_moved(cell, offset), first_move) for offset in MOVES.values())
    return None


def record(folder: Path, seed: int, episodes: int = EPISODES, steps: int = EPISODE_STEPS) -> None:
    """Play into `folder` through Crafter's own recorder, skipping episodes already there."""
    for index in range(episodes):
        destination = folder / f"{index:04}.npz"
        if destination.exists():
            continue
        # The recorder names files by the second, so quick episodes would overwrite each other.
        scratch = folder / ".recording"
        shutil.rmtree(scratch, ignore_errors=True)
        env = crafter.Env(length=steps, seed=seed * 100_000 + index)
        env = crafter.Recorder(env, scratch, save_stats=False, save_video=False)
        player = Player(np.random.default_rng([seed, index]))
        env.reset()
        info, done = None, False
        while not done:
            _, _, done, info = env.step(player.act(info))
        next(scratch.glob("*.npz")).rename(destination)
        scratch.rmdir()


def recording(seed: int) -> Path:
    """The folder of one seed's episodes, played first if they are missing."""
    folder = RECORDINGS / f"seed-{seed}"
    record(folder, seed)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    for chosen_seed in parser.parse_args().seeds:
        print(recording(chosen_seed))
