"""The scale on which parameters are estimated."""

import numpy as np
from numpy.typing import NDArray

from models.form import Model

Floats = NDArray[np.float64]


class Ranges:
    """Puts the free parameters on a scale from 0 to 1, which is logarithmic where a range is positive."""

    def __init__(self, model: Model) -> None:
        self._ends = np.array([[each.low for each in model.free], [each.high for each in model.free]])
        self._positive = self._ends[0] > 0
        self._low, high = map(self._warp, self._ends)
        self._width = high - self._low

    def places(self, values: Floats) -> Floats:
        return (self._warp(np.clip(values, *self._ends)) - self._low) / self._width

    def values(self, places: Floats) -> Floats:
        warped = self._low + self._width * places
        np.exp(warped, where=self._positive, out=warped)
        values: Floats = np.minimum(np.maximum(warped, self._ends[0]), self._ends[1])
        return values

    def slopes(self, places: Floats) -> Floats:
        return self.slopes_at(self.values(places))

    def slopes_at(self, values: Floats) -> Floats:
        return self._width * np.where(self._positive, values, 1.0)

    def _warp(self, values: Floats) -> Floats:
        return np.log(values, where=self._positive, out=values.astype(float))
