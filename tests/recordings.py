"""Small recordings in MineRL's and Crafter's layouts, in which an item decides success."""

import numpy as np

ITEMS = [
    "coal",
    "cobblestone",
    "crafting_table",
    "dirt",
    "furnace",
    "iron_axe",
    "iron_ingot",
    "iron_ore",
    "iron_pickaxe",
    "log",
    "planks",
    "stick",
    "stone",
    "stone_axe",
    "stone_pickaxe",
    "torch",
    "wooden_axe",
    "wooden_pickaxe",
]
PLAIN, OBFUSCATED = "MineRLObtainDiamond-v0", "MineRLObtainDiamondVectorObf-v0"


def ore_step(index):
    return 5 + index


def minerl_arrays(index, spelling="dollars", steps=40):
    """Odd runs find iron ore, and then the diamond."""
    counts, rewards = np.zeros((steps + 1, len(ITEMS)), np.int32), np.zeros(steps)
    counts[3:, ITEMS.index("log")], rewards[2] = 1, 1
    if index % 2:
        counts[ore_step(index) + 1 :, ITEMS.index("iron_ore")] = 1
        rewards[[ore_step(index), -1]] = 64, 1024
    attack = np.random.default_rng(index).integers(2, size=steps)
    if spelling == "oldest":
        return {
            "reward": rewards,
            "observation_inventory": counts,
            "observation_type": np.ones(steps + 1, int),
            "action_attack": attack,
            "action_craft": np.zeros(steps, int),
        }
    joint = "$" if spelling == "dollars" else "."
    return {
        "reward": rewards,
        **{f"observation$inventory{joint}{item}": counts[:, i] for i, item in enumerate(ITEMS)},
        f"observation$equipped_items{joint}mainhand{joint}type": np.full(steps + 1, "air"),
        "action$attack": attack,
        "action$craft": np.full(steps, "none"),
    }


def write_run(folder, arrays):
    folder.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(folder / "rendered.npz", **arrays)
    (folder / "metadata.json").write_text('{"success": false}')


def write_minerl(root, count=12, spelling="dollars", obfuscated=False):
    mixing = np.random.default_rng(0).normal(size=(len(ITEMS), 8))
    for index in range(count):
        write_run(root / PLAIN / f"run-{index:02}", minerl_arrays(index, spelling))
        if obfuscated:
            old = minerl_arrays(index, "oldest")
            vectors = {
                "observation$vector": old["observation_inventory"] @ mixing,
                "action$vector": old["action_attack"][:, None] * mixing[0],
            }
            write_run(root / OBFUSCATED / f"run-{index:02}", {"reward": old["reward"], **vectors})
    return root


def write_crafter(folder, count=12):
    folder.mkdir(exist_ok=True)
    for index in range(count):
        wood = (np.arange(31) > ore_step(index)) * (index % 2)
        np.savez(
            folder / f"{index:02}.npz",
            action=np.random.default_rng(index).integers(17, size=31),
            reward=np.diff(wood, prepend=0.0),
            ainventory_wood=wood,
            achievement_collect_wood=wood,
        )
    return folder
