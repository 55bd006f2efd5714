"""The std, skew and kurtosis of correlated readings, with intervals by the studentised bootstrap over blocks."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import signal, special

from devices.shapes.law import Floats
from devices.shapes.shape import Shape

_RESAMPLES = 400
_MOST_BLOCKS = 50
_MOST_SIMULATED = 16_384
# When one block holds most of a moment, resamples without it have next to no error, and their scores explode.
_LARGEST_SCORE = 8.0
_WIDEST = np.log(10)  # and so a std's interval is cut at a factor of 10 either way


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Moments:
    """ln(std), skew and ln(kurtosis), their standard errors, and how many of those an interval reaches each way."""

    figures: Floats
    errors: Floats
    reach: Floats
    reads: int
    effective: float

    @property
    def estimates(self) -> dict[str, Estimate]:
        down, up = self.reach * self.errors
        down[0], up[0] = min(down[0], _WIDEST), min(up[0], _WIDEST)
        log_std, skew, log_kurtosis = np.stack([self.figures, self.figures - down, self.figures + up], axis=1)
        found = {"std": np.exp(log_std), "skew": skew, "excess_kurtosis": np.exp(log_kurtosis.clip(0, 30)) - 3}
        return {name: Estimate(*map(float, each)) for name, each in found.items()}

    def widened_for(self, shape: Shape) -> "Moments":
        """Resampling knows nothing of tail events that the trace happens to lack. Traces drawn from the shape do."""
        reads, inflation = (round(2 ** round(np.log2(size))) for size in (self.reads, self.reads / self.effective))
        return replace(
            self, reach=np.maximum(self.reach, _simulated_reach(shape, min(reads, _MOST_SIMULATED), inflation))
        )


def block_count(effective: float, least: int, most: int) -> int:
    """Blocks of about 20 independent reads hardly correlate with their neighbours."""
    return int(np.clip(effective // 20, least, most))


def moments(values: Floats, effective: float, rng: np.random.Generator) -> Moments:
    scale = values.std()
    blocks = min(block_count(effective, 10, _MOST_BLOCKS), len(values))
    sums = _power_sums((values - values.mean()) / scale, blocks)
    figures, errors = _with_jackknife_errors(sums)
    reach = _reach(sums[rng.integers(blocks, size=(_RESAMPLES, blocks))], figures)
    return Moments(figures + np.array([np.log(scale), 0, 0]), np.nan_to_num(errors), reach, len(values), effective)


@lru_cache(maxsize=64)
def _simulated_reach(shape: Shape, reads: int, inflation: int) -> Floats:
    inflation = min(inflation, max(1, reads // 200))
    lag1 = (inflation - 1) / (inflation + 1)
    grid = np.linspace(-5.5, 5.5, 1025)
    fresh = np.random.default_rng(0).normal(size=(_RESAMPLES, reads))
    scores = signal.lfilter([np.sqrt(1 - lag1**2)], [1, -lag1], fresh, zi=lag1 * fresh[:, -1:])[0]
    position = (scores.clip(grid[0], grid[-1]) - grid[0]) / (grid[1] - grid[0])
    traces = shape.ppf(special.ndtr(grid))[position.round().astype(int)]
    sums = _power_sums(traces, min(block_count(reads / inflation, 10, _MOST_BLOCKS), reads))
    return _reach(sums, np.array([0, shape.skew, np.log(shape.excess_kurtosis + 3)]))


def _reach(sums: Floats, truth: Floats) -> Floats:
    figures, errors = _with_jackknife_errors(sums)
    with np.errstate(all="ignore"):
        scores = np.nan_to_num((figures - truth[:, None]) / errors).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
    return np.quantile([scores, -scores], 0.975, axis=2).clip(0)


def _power_sums(values: Floats, blocks: int) -> Floats:
    """From (..., reads), the sums of the powers 0 to 4 as (..., blocks, 5)."""
    starts = np.arange(blocks) * values.shape[-1] // blocks
    power = np.ones_like(values)
    sums = []
    for _ in range(5):
        sums.append(np.add.reduceat(power, starts, axis=-1))
        power *= values
    return np.stack(sums, axis=-1)


def _with_jackknife_errors(sums: Floats) -> tuple[Floats, Floats]:
    total = sums.sum(-2)
    blocks = sums.shape[-2]
    with np.errstate(all="ignore"):
        return _figures(total), _figures(total[..., None, :] - sums).std(-1) * np.sqrt(blocks - 1)


def _figures(sums: Floats) -> Floats:
    m, second, third, fourth = np.moveaxis(sums[..., 1:] / sums[..., :1], -1, 0)
    variance = second - m * m
    skew = (third - m * (3 * second - 2 * m * m)) / variance**1.5
    kurtosis = (fourth - m * (4 * third - m * (6 * second - 3 * m * m))) / variance**2
    return np.stack([np.log(variance) / 2, skew, np.log(kurtosis)])
