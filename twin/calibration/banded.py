"""Linear least squares over a chain of pieces that share a few parameters, in linear time."""

from functools import partial

import numpy as np
from scipy.linalg import cholesky_banded

from models.calling import compiled
from twin.samples import Floats

RIDGE = 1e-14
"""Added to the diagonal, as a share of it, so that rounding cannot make the matrix indefinite."""

_summing = partial(compiled, _nrt=False, fastmath={"reassoc", "contract"})
"""Lets sums be taken in any order, and so in vectors."""


class Chain:
    """Normal equations of slopes [pieces, rows, width + free], whose pieces overlap in `shared` unknowns."""

    def __init__(self, slopes: Floats, weights: Floats, width: int, shared: int) -> None:
        """It keeps the slopes, and weighs their rows in place. One that is not finite counts as 0."""
        self._slopes, self._width, self._shared = slopes, width, shared
        self._stride = width - shared
        band = np.zeros((len(slopes) * self._stride + shared, width))
        _add_normal_equations(slopes, weights, self._stride, band)
        band[:shared, 0] = 1  # No row reads the node that the first link begins at.
        band[:, 0] *= 1 + RIDGE
        self._factor = cholesky_banded(band.T, lower=True, overwrite_ab=True, check_finite=False).T
        self.following, self.sensitivity = self.absorb(slopes[..., width:])
        """How the unknowns follow each parameter, and how the residuals then change."""

    def absorb(self, residuals: Floats) -> tuple[Floats, Floats]:
        """For columns of residuals [pieces, rows, k]: the best step of the unknowns, and what it leaves."""
        left = np.array(residuals, order="C")
        steps = np.zeros((left.shape[-1], len(self._factor)))
        if left.size:
            _absorb(self._slopes, self._factor, self._stride, left, steps)
        return steps.T, left

    def complexity(self, explicit: bool) -> float:
        """Twice the log of the factor by which the data narrow the trajectories that the physics allows.

        Physics that is `explicit` has triangular slopes, whose determinant is there to be read.
        """
        block = self._slopes[:, : self._stride, self._shared : self._width]
        physics = np.log(np.abs(block.diagonal(0, 1, 2))) if explicit else np.linalg.slogdet(block)[1]
        return float(2 * (np.log(self._factor[:, 0]).sum() - physics.sum()))


@compiled
def _add_normal_equations(slopes: Floats, weights: Floats, stride: int, band: Floats) -> None:
    """band[i, d] is the entry of unknowns i and i + d. Only the slopes that are not 0 cost a product."""
    width = band.shape[1]
    places = np.empty(slopes.shape[2], np.uintp)
    for piece in range(len(slopes)):
        block = band[piece * stride :]
        for index in range(slopes.shape[1]):
            row, count = slopes[piece, index], 0
            for column in range(len(row)):
                if row[column] != 0:
                    row[column] = row[column] * weights[piece, index] if np.isfinite(row[column]) else 0
                    places[count] = column
                    count += column < width
            for first in range(count):
                here = places[first]
                slope = row[here]
                for second in range(first, count):
                    block[here, places[second] - here] += slope * row[places[second]]


@_summing
def _absorb(slopes: Floats, factor: Floats, stride: int, left: Floats, steps: Floats) -> None:
    """Fills `steps` [k, unknowns], which come as zeros, and adds their effect to `left`."""
    pieces, rows, columns = left.shape
    width = factor.shape[1]
    for piece in range(pieces):
        for column in range(columns):
            step = steps[column, piece * stride :]
            for row in range(rows):
                pull = left[piece, row, column]
                for own in range(width):
                    step[own] -= pull * slopes[piece, row, own]
    _solve(factor, stride, steps)
    for piece in range(pieces):
        for column in range(columns):
            step = steps[column, piece * stride :]
            for row in range(rows):
                change = 0.0
                for own in range(width):
                    change += slopes[piece, row, own] * step[own]
                left[piece, row, column] += change


@_summing
def _solve(factor: Floats, stride: int, steps: Floats) -> None:
    """LAPACK would read the whole band once for each column, with the zeros beyond each piece's end."""
    unknowns, width = factor.shape
    for i in range(unknowns):
        reach, scale = min(width - i % stride, unknowns - i), 1 / factor[i, 0]
        for column in range(len(steps)):
            step = steps[column, i:]
            step[0] = found = step[0] * scale
            for offset in range(1, reach):
                step[offset] -= factor[i, offset] * found
    for i in range(unknowns - 1, -1, -1):
        reach, scale = min(width - i % stride, unknowns - i), 1 / factor[i, 0]
        for column in range(len(steps)):
            step, known = steps[column, i:], 0.0
            for offset in range(1, reach):
                known += factor[i, offset] * step[offset]
            step[0] = (step[0] - known) * scale
