"""The distribution of a weighted sum of a shape's draws, from the product of characteristic functions."""

from functools import lru_cache

import numpy as np
from scipy import special

from devices.shapes.law import Floats
from devices.shapes.shape import Shape

TAIL = 1e-3
_STEP, _LAST = 0.1, 20.0
FREQUENCIES = np.arange(_STEP / 2, _LAST, _STEP)
_BLUR = 0.2  # in standard deviations; it makes the inversion converge for a discrete shape


def of_sums(shape: Shape, terms: Floats) -> np.ndarray:
    """For each row of (sums, terms), the function of sum_i terms_i e_i over its std, at FREQUENCIES."""
    if shape.family == "gaussian":
        return np.tile(np.exp(-(FREQUENCIES**2) / 2).astype(complex), (len(terms), 1))
    grid, curvature = _table(shape)
    found = np.empty((len(terms), len(FREQUENCIES)), complex)
    for k, row in enumerate(terms):
        row = row[row != 0] / np.linalg.norm(row)
        u = np.abs(row)[:, None] * FREQUENCIES
        each = 1 - u**2 * np.interp(u, grid, curvature)
        found[k] = each[row > 0].prod(0) * each[row < 0].prod(0).conj()
    return found


def of_scaled(shape: Shape, factor: float) -> np.ndarray:
    """The function of one draw times a factor of at most 1."""
    u = factor * FREQUENCIES
    return 1 - u**2 * np.interp(u, *_table(shape))


def distance_from_gaussian(functions: np.ndarray) -> Floats:
    """The energy distance: (2 / pi) times the integral over t > 0 of |f(t) - exp(-t^2 / 2)|^2 / t^2."""
    gaps = np.abs(functions - np.exp(-(FREQUENCIES**2) / 2)) ** 2
    beyond = gaps[:, -len(FREQUENCIES) // 4 :].mean(1) / _LAST  # only a discrete shape's does not die away
    return 2 / np.pi * (_STEP * (gaps / FREQUENCIES**2).sum(1) + beyond)


def tail_shift(function: np.ndarray) -> float:
    """How far the 0.1% or the 99.9% quantile lies from a Gaussian's, whichever is further, as a share of it."""
    x, waves = _waves()
    blurred = function * np.exp(-((_BLUR * FREQUENCIES) ** 2) / 2)
    cdf = 0.5 - _STEP / np.pi * (waves @ (blurred / FREQUENCIES)).imag  # Gil-Pelaez
    low, high = np.interp([TAIL, 1 - TAIL], np.maximum.accumulate(cdf), x) / special.ndtri([TAIL, 1 - TAIL])
    return max((float(end / np.hypot(1, _BLUR) - 1) for end in (low, high)), key=abs)


@lru_cache(maxsize=1)
def _waves() -> tuple[Floats, np.ndarray]:
    x = np.linspace(-15, 15, 3001)
    return x, np.exp(-1j * np.outer(x, FREQUENCIES))


@lru_cache(maxsize=16)
def _table(shape: Shape) -> tuple[Floats, np.ndarray]:
    """(1 - f(u)) / u^2, which stays accurate for the tiny u of a sum of many terms."""
    scores = np.linspace(-7.5, 7.5, 4001)
    quantiles = np.where(scores < 0, shape.ppf(special.ndtr(scores)), shape.isf(special.ndtr(-scores)))
    x, mass = shape.atoms or (quantiles, special.softmax(-(scores**2) / 2))
    grid = np.concatenate([np.geomspace(1e-6, 0.1, 60)[:-1], np.arange(0.1, _LAST + 0.02, 0.02)])
    angles = np.outer(grid, x - mass @ x)
    return grid, (2 * np.sin(angles / 2) ** 2 - 1j * np.sin(angles)) @ mass / grid**2
