import numpy as np
import pytest

from twin.calibration.banded import Chain


@pytest.mark.parametrize(("shared", "stride", "free"), [(1, 1, 0), (3, 3, 2), (2, 16, 5)])
def test_a_chain_agrees_with_dense_least_squares(shared, stride, free):
    rng, pieces, width, rows = np.random.default_rng(0), 7, shared + stride, stride + 3
    slopes = rng.normal(size=(pieces, rows, width + free)) * (rng.random((pieces, rows, width + free)) < 0.5)
    slopes[:, :stride, shared:width] += 3 * np.eye(stride)
    slopes[0, :, :shared] = slopes[3, -1, 0] = 0
    weights, residuals = rng.uniform(0.5, 2, (pieces, rows)), rng.normal(size=(pieces, rows, 3))
    weighed = slopes * weights[..., None]
    dense = np.zeros((pieces, rows, pieces * stride + shared))
    for piece in range(pieces):
        dense[piece, :, piece * stride : piece * stride + width] = weighed[piece, :, :width]
    dense = dense.reshape(pieces * rows, -1)

    slopes[3, -1, 0] = np.nan
    chain = Chain(slopes, weights, width, shared)
    for given, (steps, left) in (
        (residuals, chain.absorb(residuals)),
        (weighed[..., width:], (chain.following, chain.sensitivity)),
    ):
        columns = given.reshape(pieces * rows, given.shape[-1])
        assert steps == pytest.approx(-np.linalg.pinv(dense) @ columns, abs=1e-8)
        assert left.reshape(columns.shape) == pytest.approx(columns + dense @ steps, abs=1e-8)
    read = dense[:, shared:]
    physics = np.linalg.slogdet(weighed[:, :stride, shared:width])[1].sum()
    assert chain.complexity(False) == pytest.approx(np.linalg.slogdet(read.T @ read)[1] - 2 * physics)
