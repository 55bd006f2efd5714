"""Readings that repeat a pattern: SET and RESET in turn, levels in turn, or a cycled ramp."""

import numpy as np

from devices.shapes.law import Floats

_LONGEST_PERIOD, _FEWEST_CYCLES, _MOST_READINGS = 64, 4, 4096
_EXPLAINED = 0.8


def scatter_by_place(values: Floats, places: np.ndarray) -> tuple[Floats, Floats, Floats]:
    """For each place in the cycle: the mean, the sum of the squares about it, and that sum's degrees of freedom."""
    _, index, counts = np.unique(places, return_inverse=True, return_counts=True)
    means = np.bincount(index, values) / counts
    return means, np.bincount(index, (values - means[index]) ** 2).astype(float), (counts - 1).astype(float)


def period_of(values: Floats) -> int | None:
    """The shortest whose pattern holds most of the variance, and swings by a tenth of the readings, as no hum does."""
    values = values[:_MOST_READINGS]
    left = {}
    for period in range(2, min(_LONGEST_PERIOD, len(values) // _FEWEST_CYCLES) + 1):
        means, squares, freedom = scatter_by_place(values, np.arange(len(values)) % period)
        if np.ptp(means) > 0.1 * np.abs(means).max():
            left[period] = squares.sum() / freedom.sum()
    if not left or (least := min(left.values())) > (1 - _EXPLAINED) * values.var() or len(values) < 16:
        return None
    return next(period for period, variance in left.items() if variance <= 2 * least)


def alternates(values: Floats) -> bool:
    """Even where it loses step."""
    centred = values - values.mean()
    swings = np.ptp(values) > 0.1 * np.abs(values).max()
    return bool(len(values) >= 16 and swings and centred[1:] @ centred[:-1] < -0.8 * centred @ centred)
