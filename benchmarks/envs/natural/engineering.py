"""Designs that are built one part at a time, and judged as a whole."""

from itertools import combinations
from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.envs.natural.scored import Scored, unbounded


class Coating(Scored):
    """Set the thickness of 16 layers on glass, so that they reflect one colour and pass another.

    The end pays the reflectance in a band around a random wavelength, minus that in a band around
    1.4 times it, by tmm's transfer matrices. The wavelength and the layers so far are shown.
    """

    STEPS = 16
    INDICES = (1.0, *(2.0, 1.6) * (STEPS // 2), 1.5)  # refractive: air, the layers, glass
    THICKEST = 200  # nm
    BAND, PASSED = (0.97, 1.0, 1.03), 1.4  # as multiples of the wavelength
    observation_space, action_space = unbounded(STEPS + 3), spaces.Box(-1, 1, (1,))

    def score(self) -> float:
        return self._reflectance(self.wavelength) - self._reflectance(self.PASSED * self.wavelength)

    def _reflectance(self, centre: float) -> float:
        from tmm import coh_tmm

        stack = [np.inf, *self._thicknesses, np.inf]
        waves = [coh_tmm("s", self.INDICES, stack, 0, centre * part) for part in self.BAND]
        return float(np.mean([wave["R"] for wave in waves]))

    def _begin(self) -> None:
        self.wavelength = self.np_random.uniform(450, 650)
        self._thicknesses = np.zeros(self.STEPS)

    def _observe(self) -> Any:
        return [*self._thicknesses, self.wavelength, self._step % 2, self._step / self.STEPS]

    def _act(self, action: Any) -> None:
        self._thicknesses[self._step] = self.THICKEST * (np.clip(action[0], -1, 1) + 1) / 2


class Packing(Scored):
    """Order 20 rectangles for rectpack's bottom-left rule. The end pays minus the strip's height.

    The rectangles are the same in every episode. Those that are left and the skyline are shown.
    """

    STEPS, WIDTH, LONGEST_SIDE = 20, 20, 12
    SIZES = np.random.default_rng(0).integers(2, LONGEST_SIDE + 1, (STEPS, 2))
    observation_space, action_space = unbounded(STEPS + WIDTH), spaces.Discrete(STEPS)

    def action_masks(self) -> np.ndarray:
        return self._is_left.copy()

    def score(self) -> float:
        return -float(self._skyline.max())

    def _begin(self) -> None:
        from rectpack import SkylineBl

        self.strip = SkylineBl(self.WIDTH, self.STEPS * self.LONGEST_SIDE, rot=False)
        self._is_left = np.ones(self.STEPS, bool)
        self._skyline = np.zeros(self.WIDTH)

    def _observe(self) -> Any:
        return np.concatenate([self._is_left, self._skyline])

    def _act(self, action: Any) -> None:
        placed = self.strip.add_rect(*self.SIZES[action].tolist())
        self._skyline[placed.left : placed.right] = placed.top
        self._is_left[action] = False


class Network(Scored):
    """Build or skip each of the 45 links among 10 random sites, at a cost by their length.

    The end pays networkx's global efficiency, the mean of 1 / hops over all pairs, minus the cost.
    Shown are the link's length, its ends' degrees and common neighbours, and the time.
    """

    SITES, COST = 10, 0.04
    LINKS = tuple(combinations(range(SITES), 2))
    STEPS = len(LINKS)
    observation_space, action_space = unbounded(5), spaces.Discrete(2)

    def score(self) -> float:
        import networkx

        efficiency = networkx.global_efficiency(networkx.from_numpy_array(self._linked))
        return float(efficiency - self.COST * np.triu(self._linked * self.lengths).sum())

    def _begin(self) -> None:
        sites = self.np_random.uniform(size=(self.SITES, 2))
        self.lengths = np.linalg.norm(sites[:, None] - sites, axis=-1)
        self._linked = np.zeros((self.SITES, self.SITES))

    def _observe(self) -> Any:
        a, b = self.LINKS[min(self._step, self.STEPS - 1)]
        of_a, of_b = self._linked[a], self._linked[b]
        return [self.lengths[a, b], of_a.sum(), of_b.sum(), of_a @ of_b, self._step / self.STEPS]

    def _act(self, action: Any) -> None:
        a, b = self.LINKS[self._step]
        self._linked[a, b] = self._linked[b, a] = action
