"""The terms that a sparse model may use: their values on a step, description lengths and names.

A table of terms is an integer array (M, 5), with the columns `span`, `shape` and three features.
"""

from collections.abc import Callable

import numpy as np

from rudder_gym.formula.step_features import FIRST, ONE, TERMINATED, StepFeatures

Columns = np.ndarray | int

# Spans. A term of EVERY_STEP is a product of features. The others are potentials: a step pays
# f(next observation) - f(observation). FINAL takes f as 0 before the first step, so it sums to
# f(last observation). UNTIL_TERMINATION skips a terminal step, which often pays a bonus instead.
EVERY_STEP, FINAL, CHANGE, UNTIL_TERMINATION = range(4)
_SPAN_COSTS = np.array([1.0, 2.0, 2.5, 3.5])  # nats
_SPAN_NAMES = ("{}", "final({})", "change({})", "change({}) until termination")

_SHAPES: tuple[tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], str], ...] = (
    (np.multiply, "{} * {}"),
    (lambda a, b: np.abs(a - b), "|{} - {}|"),
    (lambda a, b: (a - b) ** 2, "({} - {})^2"),
    (np.hypot, "hypot({}, {})"),
)
_DISTANCE_COST = 0.5  # nats, for every shape but the product


def products(first: Columns, second: Columns, third: Columns = ONE) -> np.ndarray:
    """The table of these products of features. The arguments are broadcast together."""
    return _table(EVERY_STEP, 0, first, second, third)


def _table(*columns: Columns) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(-1, 5)


def step_terms(features: StepFeatures) -> np.ndarray:
    """Each feature, its square, and its product with the action, the observation or a flag."""
    own, every = np.arange(features.own_width), np.arange(len(features.costs))
    leading = features.columns("first", "terminated", "action", "action choice", "observation")
    pairs = products(leading[:, None], every[1:])
    is_repeat = np.isin(pairs[:, 3], leading) & (pairs[:, 3] <= pairs[:, 2])
    sizes = products(
        features.groups["change"][features.observation.continuous], features.groups["direction"]
    )
    squares = products(own[TERMINATED + 1 :], own[TERMINATED + 1 :])
    return np.concatenate([products(ONE, own), squares, sizes, pairs[~is_repeat]])


def potentials(features: StepFeatures) -> np.ndarray:
    """Each variable, product of two and distance between two, over each span."""
    factors = features.columns("one", "observation", "observation size")
    first, second = (factors[index[1:]] for index in np.triu_indices(len(factors)))
    continuous = features.groups["observation"][features.observation.continuous]
    one, other = (continuous[index] for index in np.triu_indices(len(continuous), 1))
    spans, distances = np.arange(FINAL, len(_SPAN_COSTS))[:, None], np.arange(1, len(_SHAPES))
    return np.concatenate(
        [
            _table(spans, 0, first, second, ONE),
            _table(spans[:, None], distances[:, None], one, other, ONE),
        ]
    )


def extensions(parents: np.ndarray, features: StepFeatures) -> np.ndarray:
    """Each product in `parents` that has at most two features, times each feature."""
    is_short = (parents[:, 0] == EVERY_STEP) & (parents[:, 4] == ONE)
    short = parents[is_short & (parents[:, 3] != ONE)]
    return products(short[:, 2:3], short[:, 3:4], np.arange(1, len(features.costs)))


def costs(terms: np.ndarray, features: StepFeatures) -> np.ndarray:
    """(M,) each term's description length, in nats."""
    first, second, third = (features.costs[terms[:, column]] for column in (2, 3, 4))
    # A square's repeated feature costs at most 1 nat.
    second = np.where(terms[:, 2] == terms[:, 3], np.minimum(second, 1), second)
    return _SPAN_COSTS[terms[:, 0]] + _DISTANCE_COST * (terms[:, 1] > 0) + first + second + third


def cheapest(terms: np.ndarray, features: StepFeatures, count: int) -> np.ndarray:
    """The `count` terms with the shortest description length."""
    return terms[np.argsort(costs(terms, features), kind="stable")[:count]]


def narrowed(terms: np.ndarray, features: StepFeatures) -> tuple[StepFeatures, np.ndarray]:
    """Only the feature groups that `terms` use, and the terms with their new column indices."""
    fewer, moved = features.narrowed(terms[:, 2:])
    return fewer, np.hstack([terms[:, :2], moved[terms[:, 2:]]])


def step_values(terms: np.ndarray, features: StepFeatures, rows: np.ndarray) -> np.ndarray:
    """What each term pays on steps with the features `rows`: (N, K) -> (N, M)."""
    values = rows[:, terms[:, 2]] * rows[:, terms[:, 3]] * rows[:, terms[:, 4]]
    if (is_potential := terms[:, 0] != EVERY_STEP).any():
        values[:, is_potential] = potential_gains(terms[is_potential], features, rows, rows)
    return values


class StepValues:
    """`step_values` for fixed terms, in few numpy calls unless an episode starts or ends."""

    def __init__(self, terms: np.ndarray, features: StepFeatures) -> None:
        self._terms, self._features, self._factors = terms, features, terms[:, 2:].T
        self._potentials = []
        for shape in range(len(_SHAPES)):
            if len(at := np.flatnonzero((terms[:, 0] != EVERY_STEP) & (terms[:, 1] == shape))):
                columns = terms[at, 2:4].T
                operands = np.stack([columns, features.following[columns]], axis=1)
                self._potentials.append((shape, at, operands))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self._potentials and rows[:, FIRST : TERMINATED + 1].any():
            return step_values(self._terms, self._features, rows)
        values = rows[:, self._factors].prod(axis=1)
        for shape, at, operands in self._potentials:
            taken = rows[:, operands]
            levels = _SHAPES[shape][0](taken[:, 0], taken[:, 1])
            values[:, at] = levels[:, 1] - levels[:, 0]
        return values


def potential_gains(
    terms: np.ndarray, features: StepFeatures, first: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """What potentials pay from the steps `first` (N, K) to the steps `last`, both included."""
    spans, shapes, columns = terms[:, 0], terms[:, 1], terms[:, 2:4]
    before = _levels(shapes, columns, first)
    after = _levels(shapes, features.following[columns], last)
    before[np.ix_(first[:, FIRST] > 0, spans == FINAL)] = 0
    ended, cut = last[:, TERMINATED] > 0, spans == UNTIL_TERMINATION
    if ended.any() and cut.any():
        after[np.ix_(ended, cut)] = _levels(shapes[cut], columns[cut], last[ended])
    return after - before


def _levels(shapes: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    levels = np.empty((len(rows), len(shapes)))
    for shape in set(shapes.tolist()):
        first, second = columns[shapes == shape].T
        levels[:, shapes == shape] = _SHAPES[shape][0](rows[:, first], rows[:, second])
    return levels


def name(term: np.ndarray, features: StepFeatures) -> str:
    """One term as a formula."""
    span, shape, *columns = term.tolist()
    names = [features.names[column] for column in columns if column != ONE]
    formula = _SHAPES[shape][1].format(*names) if shape else " * ".join(names) or "1"
    return _SPAN_NAMES[span].format(formula)
