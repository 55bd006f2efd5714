"""The table of families that a fit tries."""

import numpy as np

from devices.fitting.empirical import Empirical
from devices.fitting.likelihood import Candidate, Coordinate, Parametric
from devices.shapes.law import Floats
from devices.shapes.mixture import Mixture


def _logarithmic(name: str, low: float, high: float, *starts: float) -> Coordinate:
    return Coordinate(name, np.log(low), np.log(high), tuple(np.log(starts)))


def _peaked(family: str) -> Parametric:
    coordinates = _logarithmic("B", 1e-3, 1e2, 0.01, 0.04, 0.15, 0.5, 2), Coordinate("SHARE", 0, 1, (0.3, 0.7, 0.98))
    return Parametric(family, coordinates, lambda free: np.array([np.exp(free[0]), free[1]]))


def _mixture(components: int) -> Parametric:
    """Each further component is placed against the first."""
    coordinates = (
        _logarithmic("WEIGHT", 1e-4, 1e4, 0.1, 0.8),
        Coordinate("MEAN", -100, 100, (-9, -3.5, 0.1, 3.5, 9)),
        _logarithmic("STD", 0.03, 30, 1, 2.5),
    )

    def parameters(free: Floats) -> Floats:
        log_weights, means, log_stds = np.concatenate([np.zeros(3), free]).reshape(-1, 3).T
        weights = np.exp(log_weights) / np.exp(log_weights).sum()
        stds = np.exp(log_stds)
        mean, variance, _, _ = Mixture(weights, means, stds).moments()
        return np.stack([weights, (means - mean) / variance**0.5, stds / variance**0.5], axis=1)[
            means.argsort()
        ].ravel()

    return Parametric("mixture", coordinates * (components - 1), parameters)


_SIGMA = _logarithmic("SIGMA", 0.005, 3, 0.05, 0.3, 0.9)
CANDIDATES: dict[str, Candidate] = {
    "gaussian": Parametric("gaussian"),
    "laplace": Parametric("laplace"),
    "student-t": Parametric("student-t", (_logarithmic("DF", 0.5, 300, 1, 4, 30),), lambda free: 2 + np.exp(free)),
    "lognormal": Parametric("lognormal", (_SIGMA,), np.exp),
    "mirrored-lognormal": Parametric("mirrored-lognormal", (_SIGMA,), np.exp),
    "cusp": _peaked("cusp"),
    "bell": _peaked("bell"),
    "mixture of 2": _mixture(2),
    "mixture of 3": _mixture(3),
    "empirical": Empirical(),
}
