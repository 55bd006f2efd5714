"""Separating drift and jumps from read noise. What lasts longer than the window is not read noise."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal, stats

from devices.fitting.correlation import correlate
from devices.shapes.law import Floats

_JUMP_SCORE = 5.0
_LEAST_SHARE = 0.01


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
