"""A shape's inverse CDF, laid out for the kernel.

The kernel turns 32 random bits into a signed integer s, and s into a float32 f. The sign picks the tail, and
|s| / 2^32 is the probability within it: s >= 0 stands for ppf((s + 1/2) / 2^32), and s < 0 for isf((-s - 1/2) / 2^32).
The top 16 bits of f (sign, exponent, 7 bits of mantissa) index a segment, and the draw is `intercept + slope * f`.
So there are 128 segments for each halving of the tail probability, down to 2^-33.

Fetching from so large a table is slow. So the body, all but the 2^-15 at either end, also has 32 quartics in f's
mantissa, which fit in registers: one for each halving, on each side. They are used if they are right to 10^-4 of the
draw, or of a standard deviation where the draw is smaller. A quartic takes four words: the last is the cubic term's
coefficient, and shifted left by 16 bits, the quartic term's. The draw is the quartic's value times the sign of f, so
both sides of a symmetric shape have the same ones.
"""

import itertools
import warnings
from functools import lru_cache

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray
from scipy import special

from crossbar.engines import layout
from crossbar.engines.layout import SCORE_ROWS, SCORE_STEPS
from devices import Shape

_DRAWS = 2.0**32
_NEGATIVE = 1 << 15
_TOLERATED_LOSS, _TOLERATED_ERROR = 0.01, 1e-4
_ASYMMETRY = 1e-6


@lru_cache(maxsize=32)
def inverse_cdf_table(shape: Shape) -> NDArray[np.float32]:
    """The (65536, 2) table of intercepts and slopes. Most rows are never indexed, and so never reach the cache."""
    rows, first, last = _segments()
    mass = (last - first + 1) / _DRAWS
    table = np.zeros((2 * _NEGATIVE, 2), np.float32)
    if shape.atoms is not None:
        table[rows, 0] = _share_out(mass, *shape.atoms)
    else:
        start, end = _quantile(shape, first), _quantile(shape, last)
        slope = (end - start) / np.maximum(last - first, 1)
        table[rows] = np.stack([start - slope * first, slope], axis=1)
        _warn_of_lost_variance(shape, float(mass @ (start**2 + start * end + end**2) / 3))
        quartics, error = _quartics(shape)
        if error < _TOLERATED_ERROR:
            table.flat[layout.HAS_QUARTICS] = 1
            table.flat[layout.IS_SYMMETRIC] = np.array_equal(*quartics.reshape(2, 16, -1)[:, :15])
            table.flat[layout.BY_PIECE : layout.BY_PIECE + quartics.size] = quartics.ravel()
            table.flat[layout.BY_TERM : layout.BY_TERM + quartics.size] = quartics.T.ravel()
    # Integers just below 2^31 round up to the float 2^31, which indexes one row further.
    top = _row(np.array(2.0**31))
    table[top] = table[top - 1]
    table.flags.writeable = False
    return table


@lru_cache(maxsize=32)
def normal_score_table(shape: Shape) -> NDArray[np.float32]:
    """Intercepts and slopes of the shape's quantile against an evenly spaced normal score, from -8 to 8."""
    scores = (np.arange(SCORE_ROWS + 1) - SCORE_ROWS / 2) / SCORE_STEPS
    tail = special.ndtr(-np.abs(scores))
    quantiles = np.where(scores < 0, shape.ppf(tail), shape.isf(tail))
    slope = np.diff(quantiles) * SCORE_STEPS * (shape.atoms is None)
    table = np.stack([quantiles[:-1] - slope * scores[:-1], slope], axis=1).astype(np.float32)
    table.flags.writeable = False
    return table


def _row(s: np.ndarray) -> np.ndarray:
    return s.astype(np.float32).view(np.uint32) >> 16


def _segments() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each segment's row, and the first and last integer in it."""
    edges = np.unique(np.concatenate([[0], np.ceil(np.outer(2.0 ** np.arange(31), 1 + np.arange(129) / 128).ravel())]))
    start = edges[:-1]
    end = edges[1:] - 1
    first = np.concatenate([start, -end[1:], [-(2.0**31)]])
    last = np.concatenate([end, -start[1:], [-(2.0**31)]])
    return _row(np.where(first < 0, last, first)), first, last


def _quartics(shape: Shape) -> tuple[NDArray[np.float32], float]:
    """The (32, 4) words, lowest power first, and their largest error.

    A piece's number is the sign's complement, then the exponent's lowest four bits.
    """
    mantissas = 1.5 - np.cos(np.linspace(0, np.pi, 65)) / 2
    words = np.zeros((layout.PIECES, layout.TERMS), np.float32)
    error = 0.0
    exponents = np.array([127, *range(144, 159)])
    only_one = np.isin(exponents, (127, 158))[:, None]  # f is 1 or 2^31
    magnitudes = 2.0 ** (exponents[:, None] - 127) * np.where(only_one, 1, mantissas)
    upper, lower = -_quantile(shape, -magnitudes), _quantile(shape, magnitudes)
    if np.allclose(lower, -_quantile(shape, -magnitudes - 1), _ASYMMETRY, _ASYMMETRY):
        upper[1:] = lower[1:]  # they differ by 2^-32 in probability, which only the first piece can tell
    for (side, of_side), (row, exponent) in itertools.product(enumerate((upper, lower)), enumerate(exponents)):
        words[16 * side + exponent % 16], own = _quartic(mantissas, of_side[row])
        error = max(error, own)
    return words, error


def _quartic(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The two highest coefficients have 16 bits each. Each fit makes up for the rounding before it, and the best of
    some neighbouring roundings is taken."""

    def bits(values: np.ndarray) -> np.ndarray:  # never subnormal, on which a processor is slow
        return np.where(np.abs(values) > 1e-12, values, 1e-12).astype(np.float32).view(np.uint32)

    def fit(rest: np.ndarray, degree: int) -> np.ndarray:
        return polynomial.polyfit(x, rest.T, degree, w=weights)

    weights = 1 / np.abs(y).clip(1)
    low_half = bits(fit(y, 4)[4] * np.linspace(0.97, 1.03, 17)) >> 16
    rest = y - (low_half << 16).view(np.float32)[:, None] * x**4
    last = (bits(fit(rest, 3)[3]) + 0x8000 - low_half & 0xFFFF0000 | low_half).view(np.float32)
    rest = rest - last[:, None] * x**3
    lower = fit(rest, 2).astype(np.float32)
    errors = (np.abs(polynomial.polyval(x, lower) - rest) * weights).max(1)
    return np.append(lower[:, errors.argmin()], last[errors.argmin()]), float(errors.min())


def _quantile(shape: Shape, s: np.ndarray) -> np.ndarray:
    probability = np.abs(s + 0.5) / _DRAWS
    return np.where(s >= 0, shape.ppf(probability), shape.isf(probability))


def _share_out(mass: np.ndarray, values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Give each segment one value, largest first, so that the masses add up: interpolating would invent values."""
    owed = probabilities.copy()
    chosen = np.empty_like(mass)
    for segment in np.argsort(-mass, kind="stable"):
        atom = owed.argmax()
        owed[atom] -= mass[segment]
        chosen[segment] = values[atom]
    return chosen


def _warn_of_lost_variance(shape: Shape, variance: float) -> None:
    if variance < 1 - _TOLERATED_LOSS:
        warnings.warn(
            f"{1 - variance:.0%} of the variance of {shape} lies in events rarer than 2^-32, "
            "which the exact engine does not draw",
            stacklevel=2,
        )
