"""How well the readings fix a family's parameters."""

from dataclasses import dataclass

import numpy as np

from devices.fitting.histogram import Histogram
from devices.fitting.likelihood import Candidate, Fitted, Parametric
from devices.shapes.families import FAMILIES

_RESAMPLES = 100
_CHI_SQUARED_95 = 3.84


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
