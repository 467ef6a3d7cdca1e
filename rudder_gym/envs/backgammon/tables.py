"""The priors of Marom and Rosman's supplement (Tables 2 and 3) as data, seen from player 1."""

from typing import NamedTuple

PSEUDO_COUNT = 3000.0
"""A prior has half of its initial weight after this many matches."""


class ThresholdPrior(NamedTuple):
    """A row of Table 2: one belief, which matches while there is contact and `feature > above`."""

    feature: str
    above: int
    mean: float


class ScalePrior(NamedTuple):
    """A row of Table 3: a belief for each value i of `feature`, with prior mean `means[i]`.

    It matches while there is contact and the feature `requires` is positive.
    """

    feature: str
    requires: str
    means: tuple[float, ...]


_SIDES = (("p1", 1.0), ("p2", -1.0))

SIMPLE = tuple(
    ThresholdPrior(f"{side}_{feature}", above, sign * mean)
    for feature, above, mean in (("bl", 0, -0.5), ("ipt", 1, 0.5), ("pt", 4, 0.5), ("pr", 1, 0.5))
    for side, sign in _SIDES
)

COMPLEX = tuple(
    ScalePrior(
        f"{side}_{feature}",
        f"{side}_iopp" if needs_intruder else "dc",
        tuple(sign * mean for mean in means),
    )
    for feature, needs_intruder, means in (
        ("bl", False, [-1.5 * min(i, 5) / 15 for i in range(16)]),
        # The supplement prints 0.5 * 1/6 for player 1, and -0.5 * i/6 for player 2.
        ("ipt", True, [0.5 * i / 6 for i in range(7)]),
        ("pt", False, [0.5 * i / 7 for i in range(8)]),
        ("pr", True, [0.5 * i / 7 for i in range(8)]),
    )
    for side, sign in _SIDES
)
