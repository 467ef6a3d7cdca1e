"""The picture model's fit: weighted events, and a sparse formula of the other entries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.trees import Batch, Path
from rudder_gym.core.capabilities import Region
from rudder_gym.core.fitted import Fitted
from rudder_gym.core.model import Inapplicable
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.data import pictures
from rudder_gym.data.episodes import Episode
from rudder_gym.data.frames import Frames
from rudder_gym.data.steps import Rows, Steps
from rudder_gym.encoding.event_counts import EventCounts
from rudder_gym.encoding.events import Event
from rudder_gym.encoding.palette import Palette
from rudder_gym.formula.formula import Formula, SparsePredictor
from rudder_gym.models.picture.search import EventTerm


class Screen(NamedTuple):
    """A picture of the observation: its `shape` as planes, and how its colours are read."""

    path: Path
    shape: tuple[int, ...]
    palette: Palette

    @property
    def name(self) -> str:
        """As in `observation.pov`."""
        return trees.path_name("observation", self.path)

    def resized(self, stacked: np.ndarray) -> np.ndarray:
        """Pictures (N, ...) in the screen's size: pooled, if it was fitted on pooled ones."""
        if pictures.planes_shape(stacked.shape[1:]) == self.shape:
            return stacked
        if pictures.planes_shape(pictures.pooled_shape(stacked.shape[1:])) == self.shape:
            return pictures.pool(stacked)
        raise Inapplicable(
            f"the model needs {self.name} with the height, width and channels {self.shape}, "
            f"but its shape is {stacked.shape[1:]}"
        )

    def frames(self, episode: Episode) -> Frames:
        """This picture's frames in `episode`."""
        if (frames := episode.frames.get(self.path)) and frames.shape == self.shape:
            return frames
        stacked = trees.stacked_leaf(episode.observations, self.path, "observation")
        return Frames.of(self.resized(stacked))

    def around_steps(self, planes: np.ndarray) -> np.ndarray:
        """The colours (L, 2, N, H, W) before and after the steps between N + 1 pictures."""
        colours = self.palette.colours(planes)
        return np.stack([colours[:, :-1], colours[:, 1:]], axis=1)


@dataclass(frozen=True, eq=False)
class PictureFit(Fitted):
    """Predicts the running sum of weighted events and of a formula.

    Attributes:
        screens: The pictures, indexed by `EventTerm.picture`.
        terms: M events.
        weights: (M,).
        rest: The formula, of the action and of the entries that are not pictures.
    """

    screens: list[Screen]
    terms: list[EventTerm]
    weights: np.ndarray
    rest: PredictorFit

    @property
    def formula(self) -> Formula:
        """The formula of `rest`."""
        assert isinstance(self.rest.predictor, SparsePredictor)
        return self.rest.predictor.formula

    def trackers(self, count: int) -> PictureTrackers:
        return PictureTrackers(self, count)

    def predict(self, episode: Episode) -> np.ndarray:
        encoded = self.rest.encode(episode)
        actions, paid = self.formula.features.action(encoded.actions), np.zeros(len(episode))
        for screen, terms in self._by_screen.items():
            frames = screen.frames(episode)
            if EventCounts.is_cached(frames, screen.palette):
                counts = [EventCounts.of(frames, screen.palette).series(t.key) for t, _, _ in terms]
            else:
                chunks = (screen.around_steps(planes) for _, planes in frames.chunks())
                counts = list(np.hstack([[e.counts(c) for _, e, _ in terms] for c in chunks]))
            paid += sum(
                w * t.values(n, actions) for (t, _, w), n in zip(terms, counts, strict=True)
            )
        rest = self.rest.predict(episode) if len(self.formula.terms) else 0
        return self.rest.bound(np.cumsum(paid) + rest, np.arange(1, len(episode) + 1))

    def paid(self, before: Batch, actions: Batch, after: Batch) -> np.ndarray:
        """What the events pay on B steps."""
        paid, variables = np.zeros(len(actions)), np.zeros((len(actions), 0))
        if any(term.action >= 0 for term in self.terms):
            variables = self.formula.features.action(self.rest.encoders.action.of_steps(actions))
        both = trees.join(before, after)
        for screen, terms in self._by_screen.items():
            seen = trees.batch_leaf(both, screen.path, "observation")
            colours = screen.palette.colours(pictures.as_planes(screen.resized(seen)))
            colours = colours.reshape(len(colours), 2, len(actions), *colours.shape[2:])
            paid += sum(w * term.values(e.counts(colours), variables) for term, e, w in terms)
        return paid

    def regions(self, episode: Episode, step: int) -> Iterator[Region]:
        """Where the events that paid on `step` happened."""
        action = self.formula.features.action(self.rest.encode(episode).actions[step][None])
        for screen, terms in self._by_screen.items():
            colours = screen.around_steps(screen.frames(episode).take(np.array([step, step + 1])))
            for term, event, weight in terms:
                if credit := weight * term.values(event.counts(colours), action).item():
                    side = screen.palette.block << event.scale
                    mask = event.cells(colours)[0].repeat(side, axis=0).repeat(side, axis=1)
                    mask = mask[: screen.shape[0], : screen.shape[1]]
                    yield Region(screen.path, mask, credit, event.name(screen.palette))

    def describe(self) -> list[str]:
        lines = ["Each step earns"]
        for screen, terms in self._by_screen.items():
            for term, event, weight in terms:
                counted = f"{'any' if term.once else 'count'}({screen.name}: "
                factor = f" * {self.formula.features.action.names[term.action]}"
                text = f"{counted}{event.name(screen.palette)}){factor if term.action >= 0 else ''}"
                lines.append(f"{weight:+12.4g} * {text}")
        return lines + self.formula.lines()

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.rest.check_spaces(observation_space, action_space)
        found = dict(trees.leaves(observation_space))
        for screen in self._by_screen:
            if screen.path not in found or not pictures.is_grid(found[screen.path]):
                raise ValueError(
                    f"the model needs the picture {screen.name}, which the observation space lacks"
                )
            screen.resized(np.zeros((1, *found[screen.path].shape), bool))

    def to_state(self) -> dict[str, Any]:
        terms = [[t.picture, t.event, t.once, t.action] for t in self.terms]
        state = {"screens": self.screens, "terms": terms, "weights": self.weights}
        return state | {"rest": self.rest.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> PictureFit:
        """The inverse of `to_state`."""
        screens = [Screen(tuple(p), tuple(s), Palette(*rest)) for p, s, rest in state["screens"]]
        terms = [EventTerm(p, int(Event(*e).key), *rest) for p, e, *rest in state["terms"]]
        rest = PredictorFit.from_state(state["rest"], None, SparsePredictor.from_state)
        return cls(screens, terms, state["weights"], rest)

    @cached_property
    def _by_screen(self) -> dict[Screen, list[tuple[EventTerm, Event, float]]]:
        found: dict[Screen, list[tuple[EventTerm, Event, float]]] = {}
        for term, weight in zip(self.terms, self.weights.tolist(), strict=True):
            found.setdefault(self.screens[term.picture], []).append((term, term.event, weight))
        return found


class PictureTrackers:
    """Follows episodes. Until a step's next picture is known, it is assumed not to change."""

    def __init__(self, fit: PictureFit, count: int) -> None:
        self._fit, self._rest = fit, fit.rest.trackers(count)
        self._totals, self._taken = np.zeros(count), np.zeros(count)
        self._pending: tuple[Batch, Batch] | None = None

    def restart(self, row: int) -> None:
        self._totals[row], self._taken[row], self._pending = 0, 0, None
        self._rest.restart(row)

    def step(self, rows: Rows, steps: Steps, peek: bool) -> np.ndarray:
        fit, before, taken = self._fit, self._totals[rows], self._taken[rows] + 1
        seen, actions, following = steps.observations, steps.actions, steps.next_observations
        if self._pending is not None:
            before = before + fit.paid(*self._pending, seen)
        totals = before + fit.paid(seen, actions, seen if following is None else following)
        rest = self._rest.step(rows, steps, peek) if len(fit.formula.terms) else 0
        if not peek:
            self._totals[rows] = before if following is None else totals
            self._taken[rows], self._pending = taken, None
            if following is None:
                self._pending = list(map(trees.snapshot, seen)), list(map(trees.snapshot, actions))
        return fit.rest.bound(totals + rest, taken)
