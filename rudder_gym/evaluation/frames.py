"""Draws the frames of a few steps, and what in them earned credit."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.extras import require
from rudder_gym.core.capabilities import Region, regions_of
from rudder_gym.core.model import ReturnModel
from rudder_gym.data.episodes import Episode
from rudder_gym.data.pictures import POOLED_SIDE
from rudder_gym.encoding.events import spread
from rudder_gym.encoding.palette import PixelStatistics

_CAPTION_CHARACTERS = 150
"""Characters in a line of captions, across the whole figure."""
_PIXELS_PER_MARGIN = 48
"""An outline gets one pixel of margin for this many pixels of the mask's longer side."""


def shown_picture(model: ReturnModel, episode: Episode, steps: Iterable[int]) -> trees.Path | None:
    """The picture in which most credit was earned on `steps`, or else the first, if any."""
    regions = [region for step in steps for region in regions_of(model, episode, step)]
    if regions:
        return max(regions, key=lambda region: abs(region.credit)).path
    for path, values in trees.leaves(episode.observations):
        if path in episode.frames or (
            values.ndim > 2 and min(episode.frames_at(path).shape[:2]) >= POOLED_SIDE
        ):
            return path
    return None


def draw_frames(
    figure: Any, model: ReturnModel, episode: Episode, path: trees.Path, labels: Mapping[int, str]
) -> None:
    """Fill `figure` with a column for each labelled step: its frames before and after."""
    frames, steps = episode.frames_at(path), sorted(labels)
    channels = PixelStatistics.of(frames).channels
    planes = frames.take(np.add.outer(steps, [0, 1]).ravel())[..., -channels:]
    images = _as_rgb(planes).reshape(len(steps), 2, *planes.shape[1:3], 3)
    axes = figure.subplots(2, len(steps), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for column, step, pair in zip(axes.T, steps, images, strict=True):
        regions = [region for region in regions_of(model, episode, step) if region.path == path]
        for ax, image in zip(column, pair, strict=True):
            ax.imshow(image, interpolation="nearest")
            for region in sorted(regions, key=lambda region: abs(region.credit)):  # largest on top
                _outline(ax, region, image.shape[:2])
        column[0].set_title(f"step {step}", fontsize=9)
        caption = textwrap.fill(labels[step], max(_CAPTION_CHARACTERS // len(steps), 12))
        column[1].set_xlabel(caption, fontsize=8, parse_math=False)
    axes[0, 0].set_ylabel("before")
    axes[1, 0].set_ylabel("after")


def _as_rgb(planes: np.ndarray) -> np.ndarray:
    """Pictures (N, H, W, C) as colours from 0 to 1. Past grey and RGB, each channel gets a hue."""
    values = np.nan_to_num(planes.astype(np.float64), posinf=0, neginf=0)
    values -= min(values.min(), 0)
    values /= values.max() or 1.0
    if planes.shape[-1] in (1, 3):
        return np.broadcast_to(values, (*values.shape[:-1], 3))
    hues = require("matplotlib", extra="plot").colormaps["tab10"](np.arange(planes.shape[-1]) % 10)
    return (values[..., None] * hues[:, :3]).max(axis=-2)


def _outline(ax: Any, region: Region, shape: tuple[int, ...]) -> None:
    """Outline `region` with a margin: green for positive credit, and magenta for negative."""
    mask = region.mask
    for _ in range(max(mask.shape) // _PIXELS_PER_MARGIN):
        mask = spread(mask)
    # Contours cut corners, so each cell is drawn as several. The mask may be of a pooled picture.
    fine = np.pad(mask.repeat(4, axis=0).repeat(4, axis=1), 1)
    y, x = (
        (np.arange(n) - 0.5) * side / (n - 2) - 0.5
        for n, side in zip(fine.shape, shape, strict=True)
    )
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    ax.contour(x, y, fine, [0.5], colors="lime" if region.credit > 0 else "magenta", linewidths=1.5)
    ax.set(**limits)
