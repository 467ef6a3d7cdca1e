"""TD(lambda) self-play with a 198-40-4 sigmoid network, under a compiled copy of belief shaping.

The outputs estimate: player 1 wins, wins a gammon, player 2 wins, wins a gammon.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from rudder_gym.envs.backgammon import tables
from rudder_gym.envs.backgammon.features import (
    BOARD_UNITS,
    FEATURE_NAMES,
    board_features,
    encode_board,
)
from rudder_gym.envs.backgammon.rules import (
    CHECKERS,
    Board,
    legal_plays,
    opening_board,
    points_won,
    roll,
)

Floats = NDArray[np.float32]

# Two units say who moves next. The last input, and the last hidden unit, are 1: they carry biases.
INPUTS = BOARD_UNITS + 2 + 1
HIDDEN = 40
OUTPUTS = 4
STEP_SIZE = 0.1
TRACE_DECAY = 0.7
INITIAL_WEIGHT = 0.1


class Network(NamedTuple):
    """Weights: `hidden` has shape (199, 40) and `output` (4, 41)."""

    hidden: Floats
    output: Floats


class Priors(NamedTuple):
    """A table of beliefs as arrays. Row r matches belief `beliefs[r, value of features[r]]`.

    -1 stands for no belief. A row also needs contact and a positive feature `requires[r]`.
    `fades` and `averages` are `BeliefRule`'s `learn` and `combine="mean"`.
    """

    features: NDArray[np.int64]
    requires: NDArray[np.int64]
    beliefs: NDArray[np.int64]
    means: NDArray[np.float64]
    counts: NDArray[np.int64]
    pseudo_count: float
    fades: bool
    averages: bool


def new_network(rng: np.random.Generator) -> Network:
    """Return a network with small random weights."""
    hidden, output = (
        rng.uniform(-INITIAL_WEIGHT, INITIAL_WEIGHT, shape).astype(np.float32)
        for shape in ((INPUTS, HIDDEN), (OUTPUTS, HIDDEN + 1))
    )
    return Network(hidden, output)


def new_priors(name: str, fades: bool = True, combine: str = "mean") -> Priors:
    """Return the priors "none", "simple" or "complex", with counts of zero."""
    rows: Any = {"none": (), "simple": tables.SIMPLE, "complex": tables.COMPLEX}[name]
    features, requires = np.zeros((2, len(rows)), np.int64)
    beliefs = np.full((len(rows), CHECKERS + 1), -1, np.int64)
    means: list[float] = []
    for index, row in enumerate(rows):
        features[index] = FEATURE_NAMES.index(row.feature)
        if isinstance(row, tables.ThresholdPrior):
            beliefs[index, row.above + 1 :] = len(means)
            means.append(row.mean)
        else:
            requires[index] = FEATURE_NAMES.index(row.requires)
            beliefs[index, : len(row.means)] = len(means) + np.arange(len(row.means))
            means.extend(row.means)
    counts = np.zeros(len(means), np.int64)
    return Priors(
        features,
        requires,
        beliefs,
        np.array(means),
        counts,
        tables.PSEUDO_COUNT,
        fades,
        combine == "mean",
    )


@njit(cache=True, error_model="numpy")
def prior_terms(priors: Priors, board: Board, count: bool) -> tuple[float, float]:
    """Return (c, k): reaching `board` with true reward r is paid [c, c, -c, -c] + k * r."""
    if len(priors.means) == 0:
        return 0.0, 1.0
    features = board_features(board)
    prior, weights, matches = 0.0, 0.0, 0
    for row in range(len(priors.features)):
        belief = priors.beliefs[row, features[priors.features[row]]]
        if belief >= 0 and features[0] > 0 and features[priors.requires[row]] > 0:
            weight = priors.pseudo_count / (
                priors.pseudo_count + priors.counts[belief] + priors.fades
            )
            prior += weight * priors.means[belief]
            weights += weight
            matches += 1
            priors.counts[belief] += count and priors.fades
    if matches == 0:
        return 0.0, 1.0
    return prior / (matches if priors.averages else 1), 1.0 - weights / matches


@njit(cache=True)
def encode(board: Board, next_player: int, inputs: Floats) -> None:
    """Write the network's inputs for a position into `inputs`, shape (199,)."""
    encode_board(board, inputs)
    inputs[BOARD_UNITS] = next_player == 0
    inputs[BOARD_UNITS + 1] = next_player == 1
    inputs[BOARD_UNITS + 2] = 1.0


@njit(cache=True, fastmath=True)
def _add_change(weights: Floats, before: Floats, after: Floats, sums: Floats) -> None:
    # A play changes few inputs, so updating the hidden sums is far cheaper than a matrix product.
    for unit in range(INPUTS):
        if after[unit] != before[unit]:
            change = after[unit] - before[unit]
            for cell in range(len(sums)):
                sums[cell] += change * weights[unit, cell]


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _sigmoid(value: np.float32) -> np.float32:
    # exp(x) as a Taylor polynomial of x / 32, squared five times: unlike np.exp, this vectorises.
    one, limit = np.float32(1.0), np.float32(16.0)
    x = min(max(value, -limit), limit) * np.float32(-1 / 32)
    tail = np.float32(1 / 24) + x * (np.float32(1 / 120) + x * np.float32(1 / 720))
    power = one + x * (one + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * tail)))
    for _ in range(5):
        power *= power
    return one / (one + power)


@njit(cache=True, fastmath=True, error_model="numpy")
def _activate(weights: Floats, sums: Floats, hidden: Floats, values: Floats) -> None:
    for cell in range(len(sums)):
        hidden[cell] = _sigmoid(sums[cell])
    for output in range(OUTPUTS):
        total = weights[output, HIDDEN]
        for cell in range(len(sums)):
            total += weights[output, cell] * hidden[cell]
        values[output] = _sigmoid(total)


@njit(cache=True)
def forward(network: Network, inputs: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the hidden sums (40,), the hidden activations (41,) and the outputs (4,)."""
    sums = np.zeros(HIDDEN, np.float32)
    hidden = np.ones(HIDDEN + 1, np.float32)
    values = np.empty(OUTPUTS, np.float32)
    _add_change(network.hidden, np.zeros(INPUTS, np.float32), inputs, sums)
    _activate(network.output, sums, hidden, values)
    return sums, hidden, values


@njit(cache=True, error_model="numpy")
def _target(
    priors: Priors, board: Board, mover: int, values: Floats, count: bool
) -> tuple[float, float, float, float]:
    """Return shaped reward plus value, by output, for the play that led to `board`."""
    prior, kept = prior_terms(priors, board, count)
    won = points_won(board, mover)
    if won == 0:
        return prior + values[0], prior + values[1], values[2] - prior, values[3] - prior
    one, two = (won, 0) if mover == 0 else (0, won)
    return (
        prior + kept * (one > 0),
        prior + kept * (one > 1),
        kept * (two > 0) - prior,
        kept * (two > 1) - prior,
    )


@njit(cache=True)
def choose(network: Network, priors: Priors, plays: Board, player: int) -> int:
    """Return the index of the play with the best shaped reward plus value. Nothing is counted."""
    if len(plays) == 1:
        return 0
    first, inputs = np.empty(INPUTS, np.float32), np.empty(INPUTS, np.float32)
    encode(plays[0], 1 - player, first)
    first_sums, hidden, values = forward(network, first)
    sums = np.empty(HIDDEN, np.float32)
    best, best_equity = 0, -np.inf
    for index in range(len(plays)):
        play = plays[index]
        if index > 0:
            encode(play, 1 - player, inputs)
            for cell in range(HIDDEN):
                sums[cell] = first_sums[cell]
            _add_change(network.hidden, first, inputs, sums)
            _activate(network.output, sums, hidden, values)
        target = _target(priors, play, player, values, False)
        equity = (target[0] + target[1] - target[2] - target[3]) * (1 - 2 * player)
        if equity > best_equity:
            best, best_equity = index, equity
    return best


@njit(cache=True, fastmath=True)
def learn(
    network: Network, traces: tuple[Floats, Floats], inputs: Floats, target: tuple[float, ...]
) -> None:
    """Make one TD(lambda) update in place. Traces have shapes (4, 199, 40) and (4, 41)."""
    _, hidden, values = forward(network, inputs)
    decay = np.float32(TRACE_DECAY)
    backward = np.empty(HIDDEN, np.float32)
    hidden_weights = network.hidden.reshape(INPUTS * HIDDEN)
    for output in range(OUTPUTS):
        slope = values[output] * (np.float32(1.0) - values[output])
        step = np.float32(STEP_SIZE * (target[output] - values[output]))
        for cell in range(HIDDEN):
            backward[cell] = (
                slope * network.output[output, cell] * hidden[cell] * (1 - hidden[cell])
            )
        trace = traces[0][output]
        for unit in range(INPUTS):
            if inputs[unit] != 0:
                for cell in range(trace.shape[1]):
                    trace[unit, cell] += inputs[unit] * backward[cell]
        flat_trace = trace.reshape(INPUTS * HIDDEN)
        for weight in range(INPUTS * HIDDEN):
            eligibility = flat_trace[weight]
            hidden_weights[weight] += step * eligibility
            # Traces that decay into denormal numbers slow the processor down.
            flat_trace[weight] = decay * eligibility if abs(eligibility) > np.float32(1e-20) else 0
        for cell in range(HIDDEN + 1):
            eligibility = traces[1][output, cell] + slope * hidden[cell]
            network.output[output, cell] += step * eligibility
            traces[1][output, cell] = decay * eligibility


@njit(cache=True)
def self_play(network: Network, priors: Priors, games: int, rng: np.random.Generator) -> int:
    """Train `network` and advance the counts of `priors`, in place. Return the turns played."""
    inputs, next_inputs = np.empty(INPUTS, np.float32), np.empty(INPUTS, np.float32)
    turns = 0
    for _ in range(games):
        traces = (
            np.zeros((OUTPUTS, INPUTS, HIDDEN), np.float32),
            np.zeros((OUTPUTS, HIDDEN + 1), np.float32),
        )
        board, dice = opening_board(), roll(rng, True)
        player = int(dice[1] > dice[0])
        encode(board, player, inputs)
        while points_won(board, 1 - player) == 0:
            plays = legal_plays(board, player, *dice)
            board = plays[choose(network, priors, plays, player)]
            encode(board, 1 - player, next_inputs)
            values = forward(network, next_inputs)[2]
            learn(network, traces, inputs, _target(priors, board, player, values, True))
            inputs, next_inputs = next_inputs, inputs
            player, dice = 1 - player, roll(rng, False)
            turns += 1
    return turns


@njit(cache=True)
def share_of_points(
    ours: Network, theirs: Network, priors: Priors, games: int, rng: np.random.Generator
) -> float:
    """Return the share of all points that `ours` wins, with both following `priors`."""
    points = np.zeros(2)
    for game in range(games):
        board, dice = opening_board(), roll(rng, True)
        player, won = int(dice[1] > dice[0]), 0
        while won == 0:
            side, plays = (player + game) % 2, legal_plays(board, player, *dice)
            board = plays[choose(theirs if side else ours, priors, plays, player)]
            won = points_won(board, player)
            points[side] += won
            player, dice = 1 - player, roll(rng, False)
    return points[0] / points.sum()
