"""Tells people how recorded play was read."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np

from rudder_gym._util import trees
from rudder_gym.data.episodes import Episodes

_MAX_LISTED = 24
"""A line lists this many columns, and counts the others."""


def reading_of(episodes: Episodes, roles: Mapping[str, Sequence[str]] | None = None) -> str:
    """The numbers of episodes and steps, and the columns by their `roles`, or else the entries."""
    lengths, cut = [len(e) for e in episodes], sum(episode.truncated for episode in episodes)
    lines = [
        f"Read {len(lengths):,} episode{'s' * (len(lengths) > 1)} with {sum(lengths):,} steps "
        f"({min(lengths):,} to {max(lengths):,} each{f', {cut:,} timed out' * bool(cut)}), "
        f"mean return {episodes.returns.mean():.3g}."
    ]
    for role, columns in (roles or _entries(episodes)).items():
        more = [f"and {len(columns) - _MAX_LISTED:,} more"] * (len(columns) > _MAX_LISTED)
        if text := ", ".join([*columns[:_MAX_LISTED], *more]):
            lines += textwrap.wrap(
                f"{role}: {text}", 100, initial_indent="  ", subsequent_indent="    "
            )
    return "\n".join(lines)


def _entries(episodes: Episodes) -> dict[str, list[str]]:
    def typed(space: object) -> str:
        if hasattr(space, "start") and hasattr(space, "n"):
            return f"{space.n} choices"
        count = int(np.prod(getattr(space, "shape", None) or ()))
        return f"{count:,} numbers" if count > 1 else "number"

    found = {
        root: [
            f"{'.'.join(map(str, path))} ({typed(leaf)})" if path else typed(leaf)
            for path, leaf in trees.leaves(getattr(episodes, f"{root}_space"))
        ]
        for root in ("observation", "action")
    }
    is_final = not any(episode.rewards[:-1].any() for episode in episodes)
    return found | {"reward": ["only on last steps" if is_final else "each step's own"]}
