"""How a trace's reads depend on each other: their correlation, and the drift and jumps that are no read noise.

What lasts longer than the window is not read noise.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage, signal, stats

from devices.shapes.law import Floats

INDEPENDENT_BELOW = 0.05
_STRETCH = 1 << 17
_JUMP_SCORE = 5.0
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Correlated:
    """`inflation` is 1 + 2 sum(acf): the reads that are worth one independent read. `lag` is where they become so."""

    acf: Floats
    inflation: float = 1.0
    lag: int = 1

    @property
    def time(self) -> float | None:
        """In reads: the time constant of the exponential with the same inflation. None if there is no correlation."""
        return -1 / float(np.log((self.inflation - 1) / (self.inflation + 1))) if self.inflation > 1 else None


INDEPENDENT = Correlated(np.ones(1))


def correlate(*traces: Floats) -> Correlated:
    """Of one trace, or of several with the same noise."""
    size = min(max(map(len, traces)), _STRETCH)
    padded = fft.next_fast_len(2 * size, real=True)
    power = 0.0
    reads = sum(map(len, traces))
    for trace in traces:
        mean = trace.mean()
        for start in range(0, len(trace), size):
            power = power + np.abs(fft.rfft(trace[start : start + size] - mean, padded)) ** 2
    covariance = fft.irfft(power, padded)[: max(2, size // 2)]
    if covariance[0] <= 0:
        return INDEPENDENT
    acf = covariance / covariance[0]
    if acf[1:11].sum() < 3.3 * np.sqrt(10 / reads) and acf[1] < 3.3 / np.sqrt(reads):
        return Correlated(acf)
    # Geyer's initial sequence: sum pairs of lags while they stay positive, and make them fall.
    pairs = acf[: len(acf) // 2 * 2].reshape(-1, 2).sum(1)
    inflation = 2 * np.minimum.accumulate(pairs[: _first(pairs <= 0)]).sum() - 1
    return Correlated(acf, max(1.0, float(inflation)), max(1, _first(acf < INDEPENDENT_BELOW)))


def _first(condition: np.ndarray) -> int:
    return int(condition.argmax()) if condition.any() else len(condition)


@dataclass(frozen=True)
class Trend:
    """`baseline` is None if the trace is stationary, or was taken to be."""

    baseline: Floats | None
    jumps: tuple[int, ...] = ()


def default_window(reads: int) -> int:
    return int(np.clip(reads // 10, 100, 2000))


def find_trend(values: Floats, window: int, always: bool = False) -> Trend:
    """Cut the trace at its jumps, and join the means of windows by straight lines within each part.

    A running median would follow telegraph noise from one level to the other, and a running mean would smear jumps
    into false tails. The baseline is kept only if it moves more than the noise about it can explain.
    """
    if len(values) < window:
        return Trend(None)
    jumps = _jumps(values, window // 2)
    edges = [0, *jumps, len(values)]
    baseline = np.concatenate([_joined_means(values[a:b], window) for a, b in itertools.pairwise(edges)])
    return Trend(baseline, jumps) if always or jumps or _drifts(values, baseline, window) else Trend(None)


def _jumps(values: Floats, half: int) -> tuple[int, ...]:
    """Where the means before and after differ by far more than they usually do, and by more than the noise's std."""
    if len(values) < 8 * half:
        return ()
    # A lone spike must not pass for a jump.
    sums = np.concatenate([[0], np.cumsum(ndimage.median_filter(values - values.mean(), 3))])
    steps = (sums[2 * half :] - 2 * sums[half:-half] + sums[: -2 * half]) / half
    sample = steps[:: max(1, half // 8)]
    noise = np.median(values[: len(values) // half * half].reshape(-1, half).std(1))
    least = max(_JUMP_SCORE * stats.median_abs_deviation(sample, scale="normal"), noise, 1e-9 * np.ptp(values))
    return tuple((half + signal.find_peaks(np.abs(steps - np.median(sample)), height=least, distance=half)[0]).tolist())


def _joined_means(values: Floats, window: int) -> Floats:
    if len(values) < window:
        return np.full(len(values), values.mean())
    edges = np.linspace(0, len(values), max(2, round(len(values) / window)) + 1).astype(int)
    means, centres = np.add.reduceat(values, edges[:-1]) / np.diff(edges), (edges[1:] + edges[:-1] - 1) / 2
    # One more point at each end carries the slope on to the first and last read.
    centres, means = (np.pad(each, 1, "reflect", reflect_type="odd") for each in (centres, means))
    return np.interp(np.arange(len(values)), centres, means)


def _drifts(values: Floats, baseline: Floats, window: int) -> bool:
    residual = values - baseline
    blocks = max(2, round(len(values) / window))
    if baseline.var() <= _LEAST_SHARE * values.var():
        return False
    length = len(values) // blocks
    scatter = values[: blocks * length].reshape(blocks, length).mean(1).var(ddof=1)
    # Removing the baseline hides part of the correlation, hence the factor 1.5.
    explained = 1.5 * residual.var() * correlate(residual).inflation / length
    return bool(scatter > explained * stats.chi2.isf(1e-3, blocks - 1) / (blocks - 1))


def spread_changes(residual: Floats, effective: float) -> bool:
    """Is the noise half as large again in one tenth of the trace as in another, beyond chance?"""
    if effective < 2000:
        return False
    sizes = [np.quantile(np.abs(part[:: max(1, len(part) // 20_000)]), 0.8) for part in np.array_split(residual, 10)]
    return bool(max(sizes) > 1.5 * min(sizes))
