"""Maximum likelihood on bin probabilities.

A family with bounded support gives one stray reading a likelihood of zero, and a density is the wrong model for a
quantised instrument. So every family is scored on the same bins, with the same small share of outliers spread evenly
over them.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from scipy import optimize

from devices.shapes.law import Floats
from devices.shapes.shape import Shape

OUTLIER_SHARE = 1e-5


def outlier_mass(edges: Floats) -> Floats:
    return OUTLIER_SHARE * np.abs(np.diff(edges)).clip(1e-9) / np.ptp(edges)


@dataclass(frozen=True)
class Fitted:
    """Standardised readings distributed as `mean + std * shape`. `free` is the optimiser's vector, to start from."""

    shape: Shape
    mean: float
    std: float
    free: Floats

    def cdf(self, x: Floats) -> Floats:
        return self.shape.cdf((x - self.mean) / self.std)

    def log_probabilities(self, edges: Floats, outliers: Floats | None = None) -> Floats:
        """`outliers` is the edges' `outlier_mass`, if that is at hand."""
        outliers = outlier_mass(edges) if outliers is None else outliers
        return np.log((1 - OUTLIER_SHARE) * np.maximum(np.diff(self.cdf(edges)), 0) + outliers)


class Candidate(Protocol):
    @property
    def family(self) -> str: ...
    @property
    def size(self) -> int:
        """The number of parameters beside location and scale, by which the simpler of two is told."""
        ...

    def fit(self, edges: Floats, counts: Floats, start: Fitted | None = None) -> Fitted: ...


class Coordinate(NamedTuple):
    name: str
    low: float
    high: float
    starts: tuple[float, ...]


@dataclass(frozen=True)
class Parametric:
    """`parameters` maps the coordinates, in which the optimiser moves, to the family's parameters."""

    family: str
    coordinates: tuple[Coordinate, ...] = ()
    parameters: Callable[[Floats], Floats] = np.asarray

    @property
    def size(self) -> int:
        return len(self.coordinates)

    def fit(
        self, edges: Floats, counts: Floats, start: Fitted | None = None, hold: tuple[int, float] | None = None
    ) -> Fitted:
        """`hold` keeps one coordinate at a value, for a profile of the likelihood."""
        weights = counts / counts.sum()
        outliers = outlier_mass(edges)

        def cost(free: Floats) -> float:
            return -float(weights @ self._unpack(free).log_probabilities(edges, outliers))

        bounds = [(-3.0, 3.0), (-12.0, 3.0), *((each.low, each.high) for each in self.coordinates)]
        if hold:
            bounds[2 + hold[0]] = hold[1], hold[1]
        starts = [start.free] if start else sorted(self._starts(edges, weights), key=cost)[: 1 + min(self.size, 3)]
        options = {"ftol": 1e-11, "gtol": 1e-6, "maxiter": 150}
        results = [optimize.minimize(cost, free, method="L-BFGS-B", bounds=bounds, options=options) for free in starts]
        return self._unpack(min(results, key=lambda result: result.fun).x)

    def _unpack(self, free: Floats) -> Fitted:
        return Fitted(_shape_at(self, *free[2:].tolist()), float(free[0]), float(np.exp(free[1])), free)

    def _starts(self, edges: Floats, weights: Floats) -> list[Floats]:
        """From the mean and the std; and from the quartiles too, if outliers have inflated the std."""
        low, median, high = np.quantile(edges[1:], [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")
        places = [(0.0, 0.0)] + ([(median, np.log((high - low) / 2.56))] if 1e-5 < high - low < 1.3 else [])
        points = itertools.product(*(each.starts for each in self.coordinates))
        return [np.array([*place, *point]) for point in points for place in places]


@lru_cache(maxsize=16)
def _shape_at(candidate: Parametric, *coordinates: float) -> Shape:
    """The gradient's steps in location and scale take the same one."""
    return Shape(candidate.family, tuple(candidate.parameters(np.array(coordinates)).tolist()))
