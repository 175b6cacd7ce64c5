"""Linear least squares over a chain of pieces that share a few parameters, in linear time."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import cho_solve_banded, cholesky_banded

from twin.samples import Floats

RIDGE = 1e-14
"""Added to the diagonal, as a share of it, so that rounding cannot make the matrix indefinite."""


def overlapping(rows: Floats, width: int, stride: int) -> Floats:
    """A view [pieces, width, columns], with a piece at every `stride` rows."""
    shape = (len(rows) - width) // stride + 1, width, rows.shape[1]
    return as_strided(rows, shape, (stride * rows.strides[0], *rows.strides), writeable=False)


class Chain:
    """Normal equations of slopes [pieces, rows, width + free], whose pieces overlap in `shared` unknowns."""

    def __init__(self, slopes: Floats, width: int, shared: int) -> None:
        self._own, self._width, self._shared = slopes[..., :width], width, shared
        self._stride = width - shared
        self._unknowns = len(slopes) * self._stride + shared
        gram = self._own.transpose(0, 2, 1) @ self._own
        band = np.zeros((self._unknowns, width))
        for column in range(width):
            band[column :: self._stride][: len(slopes), : width - column] += gram[:, column, column:]
        band[:shared, 0] = 1  # No row reads the node that the first link begins at.
        band[:, 0] *= 1 + RIDGE
        self._factor = cholesky_banded(band.T, lower=True, overwrite_ab=True, check_finite=False)
        self.following, self.sensitivity = self.absorb(slopes[..., width:])
        """How the unknowns follow each parameter, and how the residuals then change."""

    def absorb(self, residuals: Floats) -> tuple[Floats, Floats]:
        """For columns of residuals [pieces, rows, k]: the best step of the unknowns, and what it leaves."""
        pulls = self._own.transpose(0, 2, 1) @ residuals
        pieces, columns = len(pulls), pulls.shape[-1]
        total = np.zeros((self._unknowns, columns))
        total[self._shared :] = pulls[:, self._shared :].reshape(pieces * self._stride, columns)
        total[: -self._shared].reshape(pieces, self._stride, columns)[:, : self._shared] += pulls[
            :, : self._shared
        ]
        step = -cho_solve_banded((self._factor, True), total, check_finite=False)
        by_piece = overlapping(step, self._width, self._stride)
        return step, residuals + self._own @ by_piece

    def complexity(self) -> float:
        """Twice the log of the factor by which the data narrow the trajectories that the physics allows."""
        _, physics = np.linalg.slogdet(self._own[:, : self._stride, self._shared :])
        return float(2 * (np.log(self._factor[0]).sum() - physics.sum()))
