"""A distribution that is known by its quantiles."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from devices.errors import InputError
from devices.shapes.law import Floats

REACH = 6.5  # in normal scores: past the rarest draw of the exact engine


@dataclass(frozen=True, eq=False)
class Tabulated:
    """Rising `quantiles` at evenly spaced normal scores from -REACH to REACH, and straight lines between them."""

    quantiles: Floats

    @property
    def scores(self) -> Floats:
        return np.linspace(-REACH, REACH, len(self.quantiles))

    def pdf(self, x: Floats) -> Floats:
        slopes = np.pad(np.diff(self.scores) / np.diff(self.quantiles), 1)[np.searchsorted(self.quantiles, x)]
        return np.exp(-0.5 * self._score(x) ** 2) / np.sqrt(2 * np.pi) * slopes

    def cdf(self, x: Floats) -> Floats:
        return special.ndtr(self._score(x))

    def sf(self, x: Floats) -> Floats:
        return special.ndtr(-self._score(x))

    def ppf(self, u: Floats) -> Floats:
        return np.interp(special.ndtri(u), self.scores, self.quantiles)

    def isf(self, u: Floats) -> Floats:
        return np.interp(-special.ndtri(u), self.scores, self.quantiles)

    def moments(self) -> tuple[float, float, float, float]:
        scores = np.linspace(-REACH, REACH, 100_001)
        x = np.interp(scores, self.scores, self.quantiles)
        weights = special.softmax(-(scores**2) / 2)
        mean = weights @ x
        second, third, fourth = (weights @ (x - mean) ** k for k in (2, 3, 4))
        return float(mean), float(second), float(third / second**1.5), float(fourth / second**2 - 3)

    def _score(self, x: Floats) -> Floats:
        return np.interp(x, self.quantiles, self.scores, left=-np.inf, right=np.inf)


def tabulated(*quantiles: float) -> Tabulated:
    if len(quantiles) < 2 or (np.diff(quantiles) <= 0).any():
        raise InputError("it needs two or more quantiles, each above the last")
    return Tabulated(np.array(quantiles, dtype=float))
