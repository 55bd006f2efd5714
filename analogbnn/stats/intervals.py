"""Confidence intervals, and the verdict that an interval gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

Verdict = Literal["equivalent", "different", "inconclusive"]
RESAMPLES = 1000


def bootstrap(statistic: Callable[[np.ndarray], np.ndarray], size: int, seed: int) -> np.ndarray:
    """The low and high ends of 95% intervals for `statistic(indices)`, over resamples of `size` items.

    Plain percentiles are too narrow for few items, so they are moved out as far as Student's t is from a Gaussian.
    """
    rng = np.random.default_rng(seed)
    values = np.array([statistic(rng.integers(size, size=size)) for _ in range(RESAMPLES)])
    tail = stats.norm.cdf(np.sqrt(size / (size - 1)) * stats.t.ppf(0.025, size - 1))
    return np.nanquantile(values, [tail, 1 - tail], axis=0)


def skew_allowance(quantile: ArrayLike, skew: ArrayLike, count: ArrayLike) -> np.ndarray:
    """The standard errors by which the upper bound on a mean of `count` skewed values lies beyond Student's: the first
    term of the Edgeworth expansion, skew (2 t^2 + 1) / (6 sqrt(count)). The expansion fails for large t, so t <= 3."""
    return np.asarray(skew) * (2 * np.minimum(quantile, 3) ** 2 + 1) / (6 * np.sqrt(count))


def verdict(low: float | None, high: float | None, margin: float) -> Verdict:
    if high is not None and high < margin:
        return "equivalent"
    return "different" if low is not None and low > margin else "inconclusive"


def over_seeds(values: Sequence[float], errors: Sequence[float], skew: float = 0.0) -> tuple[float, float]:
    """A 95% interval for the mean over seeds, by Student's t. The seeds vary at least by their sampling `errors`, which
    are all that is known of a single one."""
    count = len(values)
    mean = float(np.mean(values))
    variance = float(np.mean(np.square(errors)))
    if count == 1:
        return mean - 1.96 * variance**0.5, mean + 1.96 * variance**0.5
    error = (max(variance, float(np.var(values, ddof=1))) / count) ** 0.5
    quantile = stats.t.isf(0.025, count - 1)
    return float(mean - quantile * error), float(mean + (quantile + skew_allowance(quantile, skew, count)) * error)


@dataclass(frozen=True)
class Spread:
    """Over chips or seeds: the mean with its 95% interval, and the standard deviation."""

    mean: float
    low: float
    high: float
    std: float


def spread(values: Sequence[float]) -> Spread:
    with np.errstate(invalid="ignore"):
        mean = float(np.mean(values))
        std = float(np.std(values, ddof=1))
    reach = float(stats.t.isf(0.025, len(values) - 1) * std / np.sqrt(len(values)))
    return Spread(mean, mean - reach, mean + reach, std)
