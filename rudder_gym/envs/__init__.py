"""The environments, registered with Gymnasium on import."""

from itertools import product

import gymnasium as gym

# Table A1 of the Hopfield-RUDDER paper: (keys, loss in percent) -> steps.
_KEY_CHEST_HORIZONS = {(1, 0): 32, (1, 50): 99, (3, 0): 48, (3, 50): 148}


def _register_key_chest() -> tuple[str, ...]:
    ids = []
    for kind, (keys, loss), noisy in product(("POMDP", "MDP"), _KEY_CHEST_HORIZONS, (False, True)):
        ids.append(f"KeyChest-{kind}-nk{keys}-pl{loss}{'-rnd' if noisy else ''}-v0")
        gym.register(
            ids[-1],
            "rudder_gym.envs.key_chest:KeyChestEnv",
            kwargs={
                "keys": keys,
                "loss_probability": loss / 100,
                "horizon": _KEY_CHEST_HORIZONS[keys, loss],
                "fully_observed": kind == "MDP",
                "random_features": noisy,
            },
        )
    return tuple(ids)


KEY_CHEST_IDS = _register_key_chest()
gym.register("CliffGrid-v0", "rudder_gym.envs.gridworld:CliffGridEnv", max_episode_steps=100)
gym.register("CliffJump-v0", "rudder_gym.envs.cliff_jump:CliffJumpEnv", max_episode_steps=100)
gym.register("FourRooms-v0", "rudder_gym.envs.rooms:RoomsEnv", kwargs={"shared_rooms": 3})
gym.register("EightRooms-v0", "rudder_gym.envs.rooms:RoomsEnv", kwargs={"shared_rooms": 7})
gym.register("Backgammon-v0", "rudder_gym.envs.backgammon:BackgammonEnv")
