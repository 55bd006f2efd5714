"""What many cells say together: a smooth std against conductance, their device-to-device variation, and their range."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from devices.cards.sections import Curve
from devices.fitting.states import State
from devices.shapes.law import Floats

MANY_CELLS = 12
_POINTS, _MOST_STRAY = 25, 0.05


class Smooth(NamedTuple):
    """`std` is the root mean square over cells, and `spread` the std of their ln(std) about the curve."""

    std: Curve
    spread: float


def cells_of(states: Sequence[State]) -> tuple[Floats, Floats, Floats]:
    """Each cell's mean, its std, and the variance that sampling gives the logarithm of that."""
    rows = []
    for state in states:
        inflation = 1 + 2 * (state.correlated.acf[1 : state.correlated.lag] ** 2).sum()
        for trace, trend in zip(state.traces, state.trends, strict=True):
            noise = np.std(trace.values if trend.baseline is None else trace.values - trend.baseline, ddof=1)
            sampling = (state.noise["excess_kurtosis"].value + 2) * inflation / (4 * len(trace.values))
            rows.append((trace.values.mean(), noise * state.std / state.noise["std"].value, sampling))
    means, stds, sampling = np.array(rows).T
    return means, stds, sampling


def smooth_std(means: Floats, stds: Floats, sampling: Floats) -> Smooth | None:
    """ln(std) as a polynomial in ln(G), of the degree up to 3 with the least BIC. None if too few cells are usable."""
    usable = (means > 0) & (stds > 0)
    if (count := int(usable.sum())) < 3 or not np.ptp(means[usable]):
        return None
    x, y = np.log(means[usable]), np.log(stds[usable])
    highest = min(3, max(1, count // 4), len(np.unique(x.round(2))) - 1)
    fits = [np.polynomial.Polynomial.fit(x, y, degree) for degree in range(highest + 1)]
    scores = [count * np.log(np.var(y - fit(x)) + 1e-6) + fit.degree() * max(4, np.log(count)) for fit in fits]
    fit = fits[int(np.argmin(scores))]
    residuals = y - fit(x)
    points = np.linspace(x.min(), x.max(), _POINTS if fit.degree() else 1)
    values = np.exp(fit(points)) * np.sqrt(np.mean(np.exp(2 * residuals)))
    variance = residuals @ residuals / (count - fit.degree() - 1) - sampling[usable].mean()
    return Smooth(Curve(conductance=tuple(np.exp(points)), values=tuple(values)), float(np.sqrt(max(0.0, variance))))


def strays(means: Floats) -> np.ndarray:
    """The few cells at either end that a gap of over half the others' range sets apart."""
    ordered = np.sort(means)
    most = int(np.ceil(_MOST_STRAY * len(means))) if len(means) >= MANY_CELLS else 0
    low, high = ordered[most], ordered[-1 - most]
    for value in ordered[len(means) - most :]:
        high = value if value - high <= (high - low) / 2 else high
    for value in ordered[:most][::-1]:
        low = value if low - value <= (high - low) / 2 else low
    return (means < low) | (means > high)
