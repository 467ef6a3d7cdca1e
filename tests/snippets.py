"""Runs the Python in the manual and the examples, with training cut short."""

import re
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def snippets(page, fence="python"):
    return re.findall(f"```{fence}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def shorten_training(monkeypatch, steps=120):
    """Every `learn` stops after `steps` steps, or after the rollout in which they are reached."""
    set_up = BaseAlgorithm._setup_learn

    def shortened(agent, total_timesteps, *arguments, **options):
        agent.n_epochs = 1
        return set_up(agent, min(total_timesteps, steps), *arguments, **options)

    monkeypatch.setattr(BaseAlgorithm, "_setup_learn", shortened)
