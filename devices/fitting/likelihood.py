"""Maximum likelihood on bin probabilities, and how well that fixes a family's parameters.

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

from devices.fitting.histogram import Histogram
from devices.shapes.families import FAMILIES
from devices.shapes.law import Floats
from devices.shapes.shape import Shape

OUTLIER_SHARE = 1e-5
_RESAMPLES = 100
_CHI_SQUARED_95 = 3.84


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


@dataclass(frozen=True)
class Parameter:
    name: str
    value: float
    low: float
    high: float
    identified: bool


def parameters(
    candidate: Candidate, fitted: Fitted, histogram: Histogram, effective: float, rng: np.random.Generator
) -> list[Parameter]:
    """With 95% intervals from refits to resampled blocks. The empirical shape has no parameters that mean anything."""
    if not isinstance(candidate, Parametric) or not candidate.size:
        return []
    blocks = len(histogram.counts)
    resampled = rng.multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES) @ histogram.counts
    refits = [candidate.fit(histogram.edges, counts, fitted).shape.parameters for counts in resampled if counts.any()]
    lows, highs = np.quantile(refits, [0.025, 0.975], axis=0, method="weibull")
    loose = _loose(candidate, fitted, histogram, effective)
    names = FAMILIES[candidate.family].parameters
    values = fitted.shape.parameters
    return [
        Parameter(
            name=f"{names[k % len(names)]} {k // len(names) + 1}" if len(values) > len(names) else names[k],
            value=value,
            low=min(float(lows[k]), value),
            high=max(float(highs[k]), value),
            identified=names[k % len(names)] not in loose,
        )
        for k, value in enumerate(values)
    ]


def _loose(candidate: Parametric, fitted: Fitted, histogram: Histogram, effective: float) -> set[str]:
    """The coordinates that can move a quarter of their whole range, the others following, at no significant loss."""
    weights = histogram.total / histogram.total.sum()
    loose = set()
    best = weights @ fitted.log_probabilities(histogram.edges)
    for k, coordinate in enumerate(candidate.coordinates):
        for value in fitted.free[2 + k] + np.array([-0.25, 0.25]) * (coordinate.high - coordinate.low):
            if coordinate.low <= value <= coordinate.high:
                held = candidate.fit(histogram.edges, histogram.total, fitted, hold=(k, value))
                if 2 * effective * (best - weights @ held.log_probabilities(histogram.edges)) < _CHI_SQUARED_95:
                    loose.add(coordinate.name)
    return loose
