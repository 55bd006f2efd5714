"""Correlation between the reads of one trace."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from devices.shapes.law import Floats

INDEPENDENT_BELOW = 0.05
_STRETCH = 1 << 17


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
