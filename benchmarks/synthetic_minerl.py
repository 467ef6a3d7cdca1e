"""Synthetic ObtainDiamond demonstrations: a scripted inventory, through MineRL's real obfuscator.

No Minecraft runs. A script works through the crafting tree with random waits, among idle
button presses, camera moves and loot that does not matter. It gives up at a constant rate, set
so that about half of the runs reach the diamond. Each run is written twice in MineRL's file
layout, plain and obfuscated. Writing needs MineRL; reading does not:

    .venv-minerl/bin/python -m benchmarks.synthetic_minerl --seeds 0 1 2
"""

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

RECORDINGS = Path(__file__).parent / "runs" / "synthetic_minerl"
PLAIN = "MineRLObtainDiamond-v0"
OBFUSCATED = "MineRLObtainDiamondVectorObf-v0"
EPISODES = 160
MEAN_STEPS = 1000

# Expected give-ups in the time that the whole script takes, and the mean run as a share of it.
GIVE_UP_RATE = 0.72
MEAN_LENGTH_SHARE = 0.69
# A button's share of the time held down.
BUTTONS = {
    "attack": 0.5,
    "back": 0.02,
    "forward": 0.3,
    "jump": 0.05,
    "left": 0.04,
    "right": 0.04,
    "sneak": 0.03,
    "sprint": 0.05,
}
MEAN_PRESS_STEPS = 12
# Blocks dug on the way, in a whole script's time with a pickaxe in hand.
LOOT = {"cobblestone": 40, "dirt": 10, "stone": 8, "coal": 4}
DURABILITY = {"wooden_pickaxe": 59, "stone_pickaxe": 131, "iron_pickaxe": 250}
MILESTONES = {
    "log": 1,
    "planks": 2,
    "stick": 4,
    "crafting_table": 4,
    "wooden_pickaxe": 8,
    "cobblestone": 16,
    "furnace": 32,
    "stone_pickaxe": 32,
    "iron_ore": 64,
    "iron_ingot": 128,
    "iron_pickaxe": 256,
    "diamond": 1024,
}


@dataclass(frozen=True)
class Task:
    """One line of the script: a mean wait (relative), then an action and its effect."""

    wait: float
    action: tuple[str, Any]
    change: dict[str, int] = field(default_factory=dict)


ATTACK = ("attack", 1)
SCRIPT = [
    Task(6, ATTACK, {"log": 1}),
    *[Task(1, ATTACK, {"log": 1})] * 4,
    Task(2, ("craft", "planks"), {"log": -1, "planks": 4}),
    *[Task(0.2, ("craft", "planks"), {"log": -1, "planks": 4})] * 4,
    Task(1, ("craft", "stick"), {"planks": -2, "stick": 4}),
    Task(0.2, ("craft", "stick"), {"planks": -2, "stick": 4}),
    Task(1, ("craft", "crafting_table"), {"planks": -4, "crafting_table": 1}),
    Task(1, ("place", "crafting_table"), {"crafting_table": -1}),
    Task(2, ("nearbyCraft", "wooden_pickaxe"), {"planks": -3, "stick": -2, "wooden_pickaxe": 1}),
    Task(0.5, ("equip", "wooden_pickaxe")),
    Task(6, ATTACK, {"cobblestone": 1}),
    *[Task(0.3, ATTACK, {"cobblestone": 1})] * 10,
    Task(2, ("nearbyCraft", "stone_pickaxe"), {"cobblestone": -3, "stick": -2, "stone_pickaxe": 1}),
    Task(0.5, ("equip", "stone_pickaxe")),
    Task(2, ("nearbyCraft", "furnace"), {"cobblestone": -8, "furnace": 1}),
    Task(22, ATTACK, {"iron_ore": 1}),
    *[Task(2, ATTACK, {"iron_ore": 1})] * 2,
    Task(1, ("place", "furnace"), {"furnace": -1}),
    Task(3, ("nearbySmelt", "iron_ingot"), {"iron_ore": -1, "planks": -1, "iron_ingot": 1}),
    *[Task(0.5, ("nearbySmelt", "iron_ingot"), {"iron_ore": -1, "iron_ingot": 1})] * 2,
    Task(3, ("nearbyCraft", "iron_pickaxe"), {"iron_ingot": -3, "stick": -2, "iron_pickaxe": 1}),
    Task(0.5, ("equip", "iron_pickaxe")),
    Task(32, ATTACK, {"diamond": 1}),
]


def _button_presses(rng: np.random.Generator, steps: int, share: float) -> np.ndarray:
    """Zeros and ones in runs, starting with zeros."""
    means = np.resize([MEAN_PRESS_STEPS * (1 - share) / share, MEAN_PRESS_STEPS], steps)
    switches = np.cumsum(rng.geometric(1 / means))
    return np.searchsorted(switches, np.arange(steps), side="right") % 2


def play(spec: Any, rng: np.random.Generator, mean_steps: int) -> tuple[Any, Any, np.ndarray]:
    """One run in the spaces of the plain `spec`: T+1 observations, T actions and T rewards."""
    script_steps = mean_steps / MEAN_LENGTH_SHARE
    waits = np.array([task.wait for task in SCRIPT])
    done_at = np.cumsum(rng.geometric(np.minimum(1, waits.sum() / waits / script_steps))) - 1
    steps = int(min(done_at[-1] + 1, 2 + rng.geometric(GIVE_UP_RATE / script_steps)))

    actions = spec.action_space.no_op((steps,))
    actions.update({name: _button_presses(rng, steps, share) for name, share in BUTTONS.items()})
    turning = _button_presses(rng, steps, 0.4)[:, None]
    actions["camera"] = (turning * rng.normal(0, 3, (steps, 2))).astype(np.float32)
    inventory = spec.observation_space["inventory"].no_op((steps + 1,))
    hand = spec.observation_space["equipped_items"]["mainhand"].no_op((steps + 1,))
    rewards = np.zeros(steps)
    unpaid = dict(MILESTONES)

    for step, task in zip(done_at[done_at < steps], SCRIPT, strict=False):
        name, value = task.action
        actions[name][step] = value
        for item, count in task.change.items():
            rewards[step] += unpaid.pop(item, 0)
            if item in inventory:
                inventory[item][step + 1 :] += count
        if name == "equip":
            hand["type"][step + 1 :] = value
            hand["maxDamage"][step + 1 :] = DURABILITY[value]

    # Loot starts with the first cobblestone, so that it never takes that milestone's place.
    digging = (np.cumsum(inventory["cobblestone"][:-1]) > 0) & (actions["attack"] == 1)
    dug = np.zeros(steps + 1, dtype=int)
    for item, count in LOOT.items():
        found = digging & (rng.random(steps) < count / BUTTONS["attack"] / script_steps)
        inventory[item][1:] += np.cumsum(found)
        dug[1:] += found
    for tool, durability in DURABILITY.items():
        held = hand["type"] == tool
        hand["damage"][held] = np.minimum(np.cumsum(dug[held]), durability)
    return {"equipped_items": {"mainhand": hand}, "inventory": inventory}, actions, rewards


def obfuscate(spec: Any, observations: Any, actions: Any) -> tuple[Any, Any]:
    """The same run as the obfuscated `spec` shows it."""
    # The obfuscator is shared with Navigate, and fills in the compass only for single steps.
    rows = len(observations["inventory"]["log"])
    compass = spec.env_to_wrap.common_observation_space["compass"].no_op((rows,))
    vectors = spec.wrap_observation({**observations, "compass": compass, "pov": None})["vector"]
    action_vectors = spec.wrap_action(actions)["vector"]
    return {"vector": vectors.astype(np.float32)}, {"vector": action_vectors.astype(np.float32)}


def write_run(folder: Path, observations: Any, actions: Any, rewards: np.ndarray) -> None:
    """Write one demonstration as MineRL lays it out, without the video."""

    def flat(prefix: str, tree: Any) -> dict[str, Any]:
        if not isinstance(tree, dict):
            return {prefix: tree}
        parts = [flat(f"{prefix}${key}", branch) for key, branch in tree.items()]
        return {key: array for part in parts for key, array in part.items()}

    folder.mkdir(parents=True, exist_ok=True)
    arrays = {**flat("observation", observations), **flat("action", actions)}
    save = np.savez if "vector" in observations else np.savez_compressed  # noise does not shrink
    save(folder / "rendered.npz", reward=rewards, **arrays)
    metadata = {"synthetic": True, "true_video_frame_count": len(rewards) + 1}
    (folder / "metadata.json").write_text(json.dumps(metadata))


def record(root: Path, seed: int, episodes: int = EPISODES, mean_steps: int = MEAN_STEPS) -> None:
    """Write `episodes` runs under `root`, in one folder for each of the two env ids."""
    from minerl.herobraine.envs import MINERL_OBTAIN_DIAMOND_OBF_V0, MINERL_OBTAIN_DIAMOND_V0

    for index in range(episodes):
        rng = np.random.default_rng([seed, index])
        observations, actions, rewards = play(MINERL_OBTAIN_DIAMOND_V0, rng, mean_steps)
        name = f"v4_synthetic-{index:04}"
        write_run(root / PLAIN / name, observations, actions, rewards)
        vectors = obfuscate(MINERL_OBTAIN_DIAMOND_OBF_V0, observations, actions)
        write_run(root / OBFUSCATED / name, *vectors, rewards)


def recording(seed: int, mean_steps: int = MEAN_STEPS) -> Path:
    """The data root of one seed's runs, written first (which needs MineRL) if it is missing."""
    root = RECORDINGS / f"seed-{seed}-steps-{mean_steps}"
    if not root.exists():
        partial = root.with_suffix(".partial")
        record(partial, seed, mean_steps=mean_steps)
        partial.rename(root)
    return root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--mean-steps", type=int, default=MEAN_STEPS)
    options = parser.parse_args()
    for chosen_seed in options.seeds:
        print(recording(chosen_seed, options.mean_steps))
