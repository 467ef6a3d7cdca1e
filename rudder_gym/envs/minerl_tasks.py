"""What counts as success in MineRL's tasks, live and in recordings."""

from collections.abc import Mapping

import numpy as np

DIAMOND_REWARD = 1024.0
_GOALS = {"Diamond": DIAMOND_REWARD, "IronPickaxe": 256.0}
_ITEM_REWARDS = {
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
}


def goal_of(task: str) -> float | None:
    """The reward for the goal of `task`, an env's id. Treechop and Navigate have none."""
    return next((reward for item, reward in _GOALS.items() if item in task), None)


def pays_by_quantity(task: str) -> bool:
    """Whether `task` pays for every item collected, and not just for the first of each kind."""
    return "Obtain" in task and "Dense" in task


def reached(
    success: float, task: str, rewards: np.ndarray, inventory: Mapping[str, np.ndarray] | None
) -> bool:
    """Whether an episode got an item that is worth at least `success`.

    Args:
        success: A reward.
        task: The env's id.
        rewards: (T,) MineRL's own.
        inventory: (T+1,) counts of each item, unless the observations are obfuscated.
    """
    if not pays_by_quantity(task):
        return bool(rewards.max() >= success)
    # Eight iron ingots pay as much as a diamond, so take off what cheaper items earned.
    if inventory is not None:
        cheaper = [item for item in inventory if _ITEM_REWARDS.get(item, success) < success]
        gains = [_ITEM_REWARDS[i] * np.diff(inventory[i].astype(float)).clip(0) for i in cheaper]
        return bool((rewards - sum(gains)).max() >= success)
    if success != goal_of(task):
        raise ValueError(
            f"{task} pays by quantity and hides the inventory, so a reward of {success:g} does not "
            "tell which item was found. Use the task without Dense in its name"
        )
    return bool(rewards.any() and rewards[rewards != 0][-1] >= success)  # the goal ends the episode
