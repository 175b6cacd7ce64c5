"""How the deviance moves with every noise variance, from one pass back along a tape.

This is Koopman's disturbance smoother. The curvature is the average information (Gilmour, Thompson and
Cullis, 1995): the smoothed disturbances of each source are filtered as if they were a parameter's push.
"""

import math
from typing import Any

import numpy as np

from models.calling import borrowing, compiled
from models.simd import WIDTH, keep_loops_short, load, padded_zeros, plus_product, store, zeros
from twin.rlabc.kalman import ERROR, WEIGHT, spread
from twin.rlabc.sensitivity import Arrays, run_sums
from twin.rlabc.tape import Tape
from twin.samples import Floats


def noise_slopes(tape: Tape, periods: Floats, sources: Floats) -> tuple[Floats, Floats]:
    """The deviance's gradient and curvature, by the logarithm of each source's size.

    `sources`[sources, n + o] is the variance that each adds to the states in one period, and to the sensors.
    `periods`[rows] is the time since the row before, or 0 where the past has no say.
    """
    (rows, n, o), count = tape.gain.shape, len(sources)
    shocks, expected = np.zeros((rows, n + o)), np.zeros(n + o)
    _smooth(tape.arrays, periods, shocks, expected)
    gradient = sources @ (expected - np.einsum("ki,ki->i", shocks, shocks))
    shocks[:, :n] *= np.sqrt(periods)[:, None]
    pushes = shocks[:, :, None] * sources.T
    pushed = np.ascontiguousarray(pushes[:, :n]), tape.whitening @ pushes[:, n:], 0
    totals = np.zeros((count + 1, count))
    run_sums((*tape.arrays[:-1], np.ones(count)), pushed, tape.cost, np.zeros((n, count)), totals)
    return gradient, totals[:-1]


@compiled
def _smooth(tape: Arrays, periods: Floats, shocks: Floats, expected: Floats) -> None:
    """Fill `shocks`[rows, n + o] with each disturbance over its variance, and sum their expected squares."""
    _, n, o = tape[3].shape
    _go_back(tape, periods, shocks, expected, padded_zeros(4 * n + 4 * o + 2, max(n, o)))


@borrowing
def _go_back(tape: Any, periods: Floats, shocks: Floats, expected: Floats, wide: Floats) -> None:
    """In Koopman's letters, `pull` is r and `doubt` is N. Z and G are the whitened reading and the gain."""
    keep_loops_short()
    transition, reading, whitening, gain, columns, _ = tape
    (rows, n, o), nothing = gain.shape, zeros(WIDTH)
    doubt, backward, product, flipped = wide[:n], wide[n : 2 * n], wide[2 * n : 3 * n], wide[3 * n : 4 * n]
    rest = wide[4 * n :]
    z, g, gn, inner = rest[:o], rest[o : 2 * o], rest[2 * o : 3 * o], rest[3 * o : 4 * o]
    pull, surprise = rest[4 * o], rest[4 * o + 1]
    for row in range(rows - 1, -1, -1):
        for a in range(o):
            surprise[a] = columns[row, ERROR, a] * columns[row, WEIGHT, a]
            counts = columns[row, WEIGHT, a] > 0
            for i in range(n):
                z[a, i], g[a, i] = reading[row, a, i] * counts, gain[row, i, a] * counts
                surprise[a] -= g[a, i] * pull[i]
        for a in range(o):
            for j in range(0, n, WIDTH):
                store(gn, a, j, plus_product(nothing, g, a, doubt, j))
            for b in range(o):
                inner[a, b] = a == b and columns[row, WEIGHT, a] > 0
                for i in range(n):
                    inner[a, b] += gn[a, i] * g[b, i]
        for a in range(o):
            for b in range(a, o):
                shocks[row, n + a] += whitening[row, b, a] * surprise[b]
                for c in range(a, o):
                    expected[n + a] += whitening[row, b, a] * inner[b, c] * whitening[row, c, a]
        # N += ZᵀB + BᵀZ, with B = (I + GᵀNG) Z / 2 − GᵀN.
        for a in range(o):
            for j in range(0, n, WIDTH):
                half = plus_product(nothing, inner, a, z, j) * 0.5 - load(gn, a, j, nothing)
                store(gn, a, j, half)
            for i in range(n):
                pull[i] += z[a, i] * surprise[a]
                for j in range(0, n, WIDTH):
                    both = load(gn, a, j, nothing) * z[a, i] + load(z, a, j, nothing) * gn[a, i]
                    store(doubt, i, j, load(doubt, i, j, nothing) + both)
        for i in range(n if periods[row] else 0):
            shocks[row, i] = pull[i] * math.sqrt(periods[row])
            expected[i] += doubt[i, i] * periods[row]
        for i in range(n):
            flipped[0, i] = pull[i]
            for j in range(n):
                backward[j, i] = transition[row, i, j] * (periods[row] > 0)
        for i in range(n):
            pull[i] = 0.0
            for j in range(n):
                pull[i] += backward[i, j] * flipped[0, j]
        spread(doubt, backward, product, flipped)
