"""Train PPO on key-chest with and without the wrapper, and show where the credit went."""

import gymnasium as gym
import numpy as np
import torch
from matplotlib.figure import Figure
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from tqdm import tqdm

import rudder_gym as rg

ENV = "KeyChest-POMDP-nk3-pl50-v0"
ROLLOUTS, ROLLOUT_STEPS = 14, 2048
WINDOW = 30
PICTURE = "quickstart.png"


def train(env: gym.Env, name: str) -> None:
    # The task hides the agent's position and keys, so both agents see their last 8 steps.
    agent = PPO("MlpPolicy", rg.RecentSteps(env, n=8), seed=0)
    for _ in tqdm(range(ROLLOUTS), name, unit="rollout"):
        agent.learn(ROLLOUT_STEPS, reset_num_timesteps=False)


def events(episode: rg.Episode) -> dict[int, str]:
    """What happened on the way to each step, read from the observations."""
    found, held = {}, 0
    for step, (on_key, on_chest, lost) in enumerate(episode.observations[:-1]):
        if on_key and held < 3:
            held, found[step] = held + 1, f"key {held + 1} gained"
        elif lost:
            held, found[step] = 0, "keys lost"
        elif on_chest and held == 3:
            return {**found, step: "chest opened"}
    return found


def main() -> None:
    torch.set_num_threads(1)  # these networks are too small to gain from more
    # A Monitor inside the wrapper records the true return.
    monitors: dict[str, Monitor] = {name: Monitor(gym.make(ENV)) for name in ("plain", "wrapped")}
    wrapped = rg.RewardRedistribution(monitors["wrapped"])
    train(monitors["plain"], "plain PPO")
    train(wrapped, "wrapped PPO")

    figure = Figure((11, 3.4), layout="constrained")
    curves, credit = figure.subplots(1, 2, width_ratios=(2, 3))
    for (name, monitor), colour in zip(monitors.items(), ("grey", "tab:blue"), strict=True):
        success = np.convolve(monitor.get_episode_rewards(), np.ones(WINDOW) / WINDOW, "valid")
        steps = np.cumsum(monitor.get_episode_lengths())[WINDOW - 1 :]
        curves.plot(steps, success, label=f"{name} PPO", color=colour)
        print(f"{name} PPO: {success[-1]:.0%} true success over its last {WINDOW} episodes")
    curves.set(xlabel="steps", ylabel="true success rate", ylim=(0, 1.03), title=ENV)
    curves.legend(loc="upper left")

    successes = [e for e in rg.collect(gym.make(ENV), 100) if e.total_reward]
    with_a_loss = [e for e in successes if "keys lost" in events(e).values()]
    episode = min(with_a_loss, key=lambda e: abs(max(events(e)) - 100) + 10 * len(events(e)))
    rg.plot_credit(wrapped.model, episode, labels=events(episode), ax=credit)
    credit.set_title("the learned model's credit in a new episode of random play")
    figure.savefig(PICTURE, dpi=100)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
