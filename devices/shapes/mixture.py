"""Mixtures of Gaussians."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from devices.errors import InputError
from devices.shapes.law import Floats, invert


@dataclass(frozen=True, eq=False)
class Mixture:
    """sum_k weights_k N(means_k, stds_k^2), with weights that sum to 1."""

    weights: Floats
    means: Floats
    stds: Floats

    def pdf(self, x: Floats) -> Floats:
        return np.exp(-0.5 * self._scores(x) ** 2) @ (self.weights / self.stds) / np.sqrt(2 * np.pi)

    def cdf(self, x: Floats) -> Floats:
        return special.ndtr(self._scores(x)) @ self.weights

    def sf(self, x: Floats) -> Floats:
        return special.ndtr(-self._scores(x)) @ self.weights

    def ppf(self, u: Floats) -> Floats:
        u = np.asarray(u)
        x = np.full(u.shape, np.nan)
        for side, sign, tail in ((u <= 0.5, 1, u), (u > 0.5, -1, 1 - u)):
            x[side] = sign * self._lower_quantile(tail[side], sign)
        return x

    def isf(self, u: Floats) -> Floats:
        return -Mixture(self.weights, -self.means, self.stds).ppf(u)

    def moments(self) -> tuple[float, float, float, float]:
        mean = self.weights @ self.means
        d, v = self.means - mean, self.stds**2
        second, third, fourth = np.array([d**2 + v, d**3 + 3 * d * v, d**4 + 6 * d**2 * v + 3 * v**2]) @ self.weights
        return float(mean), float(second), float(third / second**1.5), float(fourth / second**2 - 3)

    def _scores(self, x: Floats) -> Floats:
        return (np.asarray(x)[..., None] - self.means) / self.stds

    def _lower_quantile(self, u: Floats, sign: int) -> Floats:
        """The quantile of sign * X. Its normal score is close to linear in x, so the solver needs few steps."""
        law = Mixture(self.weights, sign * self.means, self.stds)
        reach = float(np.max(np.abs(self.means) + 40 * self.stds))
        x = invert(lambda x: special.ndtri(law.cdf(x).clip(1e-310, 0.99)), special.ndtri(u.clip(1e-300)), -reach, reach)
        return np.where(u == 0, -np.inf, x)


def bimodal(separation: float) -> Mixture:
    """An equal mixture of N(-separation / 2, 1) and N(separation / 2, 1)."""
    if not 0 <= separation <= 1e6:
        raise InputError("SEPARATION must not be negative, nor above a million; two-level:0.5 is its limit")
    return Mixture(np.full(2, 0.5), np.array([-separation, separation]) / 2, np.ones(2))


def mixture(*parameters: float) -> Mixture:
    """From a weight, a mean and a standard deviation for each component."""
    weights, means, stds = np.array(parameters, dtype=float).reshape(-1, 3).T
    if (weights <= 0).any() or (stds <= 0).any():
        raise InputError("each WEIGHT and STD must be above 0")
    if stds.min() < 1e-9 * max(np.abs(means).max(), stds.max()):
        raise InputError("one STD is too small beside the other figures to compute with")
    return Mixture(weights / weights.sum(), means, stds)
