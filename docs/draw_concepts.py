"""Draws concepts.png: a made-up episode and predictions, paid by the wrappers' own rule."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rudder_gym.core.rewards import settle

STEPS = np.arange(20)
EVENTS = {0: "start", 4: "key", 11: "door", 19: "end"}
REWARDS = (STEPS == 19).astype(float)
PREDICTIONS = np.select([STEPS < 4, STEPS < 11], [0.2, 0.6], 0.85)

figure = Figure((10, 2.8), layout="constrained")
axes = figure.subplots(1, 3, sharey=True)
for ax, say in zip(axes, (0, 0.5, 1), strict=True):
    credit, kept = say * np.diff(PREDICTIONS, prepend=0), (1 - say) * REWARDS
    remainder = settle(PREDICTIONS, REWARDS, say) - credit - kept
    ax.bar(STEPS, kept, color="grey", label="the env's reward")
    ax.bar(STEPS, credit, bottom=kept, color="tab:blue", label="credit")
    ax.bar(STEPS, remainder, bottom=kept + credit, color="tab:orange", label="remainder")
    ax.step(STEPS, PREDICTIONS, ":", where="mid", color="black", label="predicted return")
    ax.set_xticks(list(EVENTS), list(EVENTS.values()))
    ax.set(title=f"say {say:g}", ylim=(0, 1.05))
axes[0].set_ylabel("reward paid")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig(Path(__file__).with_name("concepts.png"), dpi=100)
