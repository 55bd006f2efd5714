"""Confidence intervals and their verdicts, and means over inputs that are reduced block by block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

Verdict = Literal["equivalent", "different", "inconclusive"]
RESAMPLES = 1000
# Named figures of (inputs, columns), whose means over the inputs are estimates. NaN stands where there is none.
Terms = dict[str, np.ndarray]
JACKKNIFE_GROUPS = 10
_CHI_SQUARE_SKEW = 2.0  # about that of one input's distance between equal distributions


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


class Bounds(NamedTuple):
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Tally:
    """Each column's count and sums of powers. A later block may have more columns, as longer sequences give."""

    def __init__(self) -> None:
        self.sums = np.zeros((4, 0))
        self.jackknife = np.zeros((0, 0))
        self.rows = list[np.ndarray]()
        self.by_runs = False

    @classmethod
    def of(cls, terms: np.ndarray) -> "Tally":
        tally = cls()
        tally.add(terms)
        return tally

    def add(self, terms: np.ndarray, jackknife: Sequence[np.ndarray] | None = None) -> None:
        """`jackknife` holds the terms again for each of the `jackknife_masks`, if the inputs share their noise."""
        values = np.nan_to_num(terms).astype(float)
        squares = values * values
        sums = [(~np.isnan(terms)).sum(0), values.sum(0), squares.sum(0), (squares * values).sum(0)]
        self.sums = padded_sum(self.sums, np.stack(sums))
        if terms.shape[1] <= 2:
            self.rows.append(terms)
        self.by_runs = jackknife is not None
        if jackknife:
            self.jackknife = padded_sum(self.jackknife, np.stack([np.nansum(each, 0) for each in jackknife]))

    @property
    def count(self) -> np.ndarray:
        return self.sums[0]

    @property
    def mean(self) -> np.ndarray:
        return self.sums[1] / self.count.clip(1)

    @property
    def variance(self) -> np.ndarray:
        """Between inputs."""
        return (self.sums[2] - self.sums[1] * self.mean).clip(0) / (self.count - 1).clip(1)

    def bounds(
        self, below: float, above: float, skewed: bool, null: "Tally | None" = None, unseen: float = 0.0
    ) -> Bounds:
        """One-sided bounds that the true mean falls `below` and `above` with those probabilities, by Student's t.

        `skewed` terms, such as distances, have a long upper tail, for which the upper bound allows. The variance is at
        least that of `null`, the reference against itself, since a few inputs may agree by chance. For a share,
        `unseen` is its bound if no input shows any; the upper bound is then at least Wilson's.
        """
        count, variance = self.count, self.variance
        if null is not None and null.variance.shape == variance.shape:
            variance = np.maximum(variance, null.variance)
        error = np.sqrt(variance / count.clip(1))
        freedom = (count - 1).clip(1)
        down, up = (_student(probability, freedom) for probability in (below, above))
        of_a_share = unseen / 2 + np.hypot(unseen / 2, up * error) if unseen else 0.0
        if skewed:
            third = self.sums[3] / count.clip(1) - 3 * self.mean * self.sums[2] / count.clip(1) + 2 * self.mean**3
            skew = np.clip(
                third / variance.clip(1e-100) ** 1.5, _CHI_SQUARE_SKEW, np.sqrt(count).clip(_CHI_SQUARE_SKEW)
            )
            up = up + skew_allowance(up, skew, count.clip(1))
        down = np.hypot(down * error, self._shared(below))
        up = np.hypot(np.maximum(up * error, of_a_share), self._shared(above))
        return Bounds(
            self.mean, np.where(count > 1, self.mean - down, -np.inf), np.where(count > 1, self.mean + up, np.inf)
        )

    def _shared(self, probability: float) -> np.ndarray | float:
        """The reach of the error that all the inputs of a run share."""
        if not (groups := len(self.jackknife)):
            return np.inf if self.by_runs else 0.0
        error = (self.jackknife / self.count.clip(1)).std(0) * np.sqrt(groups - 1)
        return stats.t.isf(probability, groups - 1) * error


def jackknife_masks(samples: int) -> list[np.ndarray]:
    """Each leaves out one group of the runs. There are none for fewer than 10."""
    return [
        np.arange(samples) % JACKKNIFE_GROUPS != group
        for group in range(JACKKNIFE_GROUPS if samples >= JACKKNIFE_GROUPS else 0)
    ]


def padded_sum(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    total = np.zeros(np.maximum(first.shape, second.shape))
    for each in (first, second):
        total[: each.shape[0], : each.shape[1]] += each
    return total


def _student(probability: float, freedom: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(freedom, return_inverse=True)
    return -special.stdtrit(distinct, probability)[places]
