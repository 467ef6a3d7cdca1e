"""Does PPO learn a task that it never solves by chance, from a few successful runs?

python -m benchmarks.demonstrations.agents
"""

import argparse
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

import rudder_gym as rg
from benchmarks.agents.tasks import EVALUATION_SEED
from benchmarks.envs.late import CraftChain
from benchmarks.runner import Row, parse_options, run_cells
from benchmarks.summaries import grouped, markdown_table, publish
from rudder_gym.sb3 import VecRedistribution

ENVS, EVALUATION_EPISODES = 16, 100
SETTINGS: dict[str, Any] = {"n_steps": 128, "batch_size": 256, "n_epochs": 5, "learning_rate": 1e-3}
CLONING_UPDATES = 300
RANDOM_SHARE = 0.2
Player = Callable[[Any], int]


def chain_player(env: gym.Env, rng: np.random.Generator) -> Player:
    """Takes the right action, but a fifth of the time a random one."""
    return lambda seen: (
        int(rng.integers(8)) if rng.random() < RANDOM_SHARE else CraftChain.right_action(seen)
    )


def door_key_player(env: gym.Env, rng: np.random.Generator) -> Player:
    """Reads MiniGrid's map, and takes the shortest way to the key, the door and the goal."""
    world: Any = env.unwrapped
    left, right, forward, pickup, _, toggle, _ = range(7)
    offsets = ((1, 0), (0, 1), (-1, 0), (0, -1))

    def play(seen: Any) -> int:
        is_shut = any(cell and cell.type == "door" and not cell.is_open for cell in world.grid.grid)
        wanted = "goal" if not is_shut else "door" if world.carrying else "key"
        frontier: deque[Any] = deque([((*world.agent_pos, world.agent_dir), None)])
        visited = set()
        while True:
            (x, y, facing), first = frontier.popleft()
            ahead = x + offsets[facing][0], y + offsets[facing][1]
            cell = world.grid.get(*ahead)
            if cell and cell.type == wanted:
                use = {"key": pickup, "door": toggle, "goal": forward}[wanted]
                return use if first is None else first
            moves = {left: (x, y, (facing - 1) % 4), right: (x, y, (facing + 1) % 4)}
            moves |= {forward: (*ahead, facing)} if cell is None or cell.can_overlap() else {}
            for action, pose in moves.items():
                if pose not in visited:
                    visited.add(pose)
                    frontier.append((pose, action if first is None else first))

    return play


def door_key(on_time: bool = False) -> gym.Env:
    """MiniGrid's DoorKey-8x8, as the 7 by 7 view in front of the agent."""
    env = gym.make("minigrid:MiniGrid-DoorKey-8x8-v0")
    space = gym.spaces.Box(0, CellTypes.OBJECTS, (7, 7, 3), np.uint8)
    return gym.wrappers.TransformObservation(env, lambda seen: seen["image"], space)


class CellTypes(BaseFeaturesExtractor):
    """Gives the policy each cell of MiniGrid's view as an object's type and a door's state."""

    OBJECTS = 11

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, 7 * 7 * (self.OBJECTS + 1))

    def forward(self, view: torch.Tensor) -> torch.Tensor:
        objects = torch.nn.functional.one_hot(view[..., 0].long(), self.OBJECTS)
        return torch.cat([objects, view[..., 2:] / 2], dim=-1).flatten(1)


@dataclass(frozen=True)
class Task:
    """An env, its demonstrator, a budget, and the arms with their numbers of demonstrations."""

    make: Callable[..., gym.Env]
    player: Callable[[gym.Env, np.random.Generator], Player]
    steps: int
    arms: tuple[tuple[str, int], ...]
    policy: dict[str, Any] | None = None


_CHAIN_ARMS = (
    *((arm, 0) for arm in ("plain", "undiscounted", "dense")),
    *((arm, count) for count in (2, 8) for arm in ("cloning", "ours")),
)
TASKS = {
    "craft-chain-short": Task(CraftChain, chain_player, 30_720, _CHAIN_ARMS[2:]),
    "craft-chain": Task(CraftChain, chain_player, 49_152, _CHAIN_ARMS),
    "door-key-8x8": Task(
        door_key,
        door_key_player,
        163_840,
        (("plain", 0), ("cloning", 5), ("ours", 5)),
        {"features_extractor_class": CellTypes, "normalize_images": False},
    ),
}


def demonstrate(task: Task, count: int, seed: int) -> rg.Episodes:
    """`count` successful runs of the task's script."""
    env = task.make()
    played = rg.collect(env, 2 * count, task.player(env, np.random.default_rng(seed)), seed + 500)
    return played.subset(played.returns > 0)[:count]


def clone(agent: PPO, demonstrations: rg.Episodes) -> None:
    """Fit the agent's policy to the demonstrated actions."""
    seen = torch.as_tensor(np.concatenate([e.observations[:-1] for e in demonstrations]))
    actions = torch.as_tensor(np.concatenate([e.actions for e in demonstrations]))
    optimizer = torch.optim.Adam(agent.policy.parameters(), SETTINGS["learning_rate"])
    for _ in range(CLONING_UPDATES):
        optimizer.zero_grad()
        (-agent.policy.get_distribution(seen).log_prob(actions).mean()).backward()
        optimizer.step()


def success_rate(task: Task, agent: PPO) -> float:
    """The share of fresh episodes, with sampled actions, that the env itself rewards."""
    envs = DummyVecEnv([task.make] * EVALUATION_EPISODES).envs
    seen = [env.reset(seed=EVALUATION_SEED + index)[0] for index, env in enumerate(envs)]
    wins = 0
    while envs:
        steps = [env.step(a) for env, a in zip(envs, agent.predict(np.array(seen))[0], strict=True)]
        wins += sum(float(reward) > 0 for _, reward, *_ in steps)
        going = [index for index, step in enumerate(steps) if not (step[2] or step[3])]
        envs, seen = [envs[index] for index in going], [steps[index][0] for index in going]
    return wins / EVALUATION_EPISODES


def train(task: str, arm: str, count: int, seed: int, steps: int) -> Row:
    """Train one agent. The steps of its `count` demonstrations come out of its budget."""
    spec = TASKS[task]
    torch.distributions.Distribution.set_default_validate_args(False)  # slow, and changes nothing
    venv: VecEnv = DummyVecEnv([lambda: spec.make(on_time=arm == "dense")] * ENVS)
    if count:
        demonstrations = demonstrate(spec, count, seed)
        steps -= sum(map(len, demonstrations))
    if arm == "ours":
        venv = VecRedistribution(venv, demonstrations=demonstrations, seed=seed)
    settings: Row = SETTINGS | ({"gamma": 1.0, "gae_lambda": 1.0} if arm == "undiscounted" else {})
    venv = VecNormalize(venv, norm_obs=False)
    agent = PPO("MlpPolicy", venv, policy_kwargs=spec.policy, seed=seed, **settings)
    if arm == "cloning":
        clone(agent, demonstrations)
    rollout = ENVS * SETTINGS["n_steps"]
    agent.learn(steps // rollout * rollout)
    return {"success": success_rate(spec, agent)}


def tables(rows: Sequence[Row]) -> list[str]:
    lines = []
    for (task, steps, arm, count), runs in grouped(rows, "task", "steps", "arm", "count").items():
        rates = sorted(run["success"] for run in runs)
        shown = f"{np.mean(rates):.0%}", ", ".join(f"{rate:.0%}" for rate in rates)
        lines.append([f"{task} ({steps:,})", arm, count or "", *shown])
    return [
        markdown_table(["Task (steps)", "Arm", "Demonstrations", "Success", "Each seed"], lines)
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    options = parse_options(parser, arguments, "guided_agents")
    arms = [
        {"task": task, "arm": arm, "count": count, "steps": TASKS[task].steps}
        for task in options.tasks
        for arm, count in TASKS[task].arms
    ]
    cells = [{**arm, "seed": seed} for arm in arms for seed in options.seeds]
    rows = run_cells(train, cells, options.store, options.workers, options.scheduler)
    publish(options.output, "guided_agents", rows, tables)


if __name__ == "__main__":
    main()
