"""A card's curves, for millions of devices. numpy.interp would search the points anew for each."""

import numpy as np
from numpy.typing import ArrayLike

from crossbar.compiling import compiled
from devices.cards.sections import Curve
from devices.shapes.law import Floats

_CELLS = 4096


class IndexedCurve(Curve):
    @classmethod
    def of(cls, curve: Curve, factor: float = 1.0) -> "IndexedCurve":
        return cls.model_construct(conductance=curve.conductance, values=tuple(factor * each for each in curve.values))

    def __call__(self, conductance: ArrayLike) -> Floats:
        given = np.asarray(conductance, float)
        if given.size < _CELLS or len(self.values) < 2:
            return super().__call__(given)
        return _interpolate(given.ravel(), np.array(self.conductance), np.array(self.values)).reshape(given.shape)


@compiled()
def _interpolate(x: Floats, points: Floats, values: Floats) -> Floats:
    """An even grid over the points gives each search its start."""
    low = points[0]
    high = points[-1]
    out = np.empty(len(x))
    starts = np.searchsorted(points[1:-1], np.linspace(low, high, _CELLS + 1))
    slopes, cells_a_unit = np.diff(values) / np.diff(points), _CELLS / (high - low)
    for k in range(len(x)):
        within = min(x[k], high) if x[k] > low else low
        point = starts[int((within - low) * cells_a_unit)]
        while points[point + 1] < within:
            point += 1
        out[k] = slopes[point] * (within - points[point]) + values[point]
    return out
