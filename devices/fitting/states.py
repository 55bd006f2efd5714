"""One state's readings: as they were read, and as noise about a baseline."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from devices.fitting.histogram import COARSE, Sample, resolution
from devices.fitting.moments import Estimate, Moments, moments
from devices.fitting.trend import INDEPENDENT, Correlated, Trend, correlate
from devices.reading.measurements import Trace
from devices.shapes.law import Floats

FEWEST_READINGS = 8
_OWN_SCALE = 100  # readings that a cell needs for a std of its own


@dataclass(frozen=True)
class AsRead:
    n: int
    mean: float
    std: float
    skew: float
    excess_kurtosis: float
    lag1: float | None


@dataclass(frozen=True, eq=False)
class State:
    """`moments` are those of the noise about the baseline, and `sample` is that noise, standardised.

    `step` is the instrument's resolution. `spread` is the std of ln(std) between the cells, if there are several.
    """

    name: str
    traces: Sequence[Trace]
    trends: Sequence[Trend]
    as_read: AsRead
    moments: Moments
    sample: Sample
    step: float
    correlated: Correlated
    spread: float | None
    age: float | None = None
    temperature: float | None = None
    target: float | None = None

    @cached_property
    def noise(self) -> dict[str, Estimate]:
        return self.moments.estimates

    @property
    def effective(self) -> float:
        return len(self.sample.values) / self.correlated.inflation

    @property
    def std(self) -> float:
        """The device's own: Sheppard's correction takes out what rounding added, where the step leaves it valid."""
        std = self.noise["std"].value
        return float(np.sqrt(std**2 - self.step**2 / 12)) if self.step < 2 * std else std

    @property
    def interval(self) -> float | None:
        known = [trace.interval for trace in self.traces if trace.interval and trace.ordered]
        return float(np.median(known)) if known else None

    @property
    def removed_share(self) -> float:
        """Of the variance within the traces, what went with drift and jumps."""
        if all(trend.baseline is None for trend in self.trends):
            return 0.0
        within = np.average([t.values.var() for t in self.traces], weights=[len(t.values) for t in self.traces])
        return max(0.0, 1 - self.noise["std"].value ** 2 / float(within))


def by_state(traces: Sequence[Trace]) -> dict[str, list[Trace]]:
    names: dict[str, str] = {}
    states = defaultdict(list)
    for trace in traces:
        states[names.setdefault(trace.state.casefold(), trace.state)].append(trace)
    return states


def is_unnamed(state: str) -> bool:
    """Whether its name is only that of a cell, or of a place in the file."""
    return bool(re.search(r"(row|column|run|cell|dev(ice)?|dut)\W*_?\d+", state, re.IGNORECASE))


def as_read(traces: Sequence[Trace]) -> AsRead:
    values = np.concatenate([trace.values for trace in traces])
    mean, std = float(values.mean()), float(values.std())
    z = (values - mean) / (std or np.nan)
    centred = [trace.values - trace.values.mean() for trace in traces if trace.ordered]
    power = sum(float(each @ each) for each in centred)
    lag1 = sum(float(each[1:] @ each[:-1]) for each in centred) / power if power else None
    skew, kurtosis = float((z * z) @ z) / len(z), float((z * z) @ (z * z)) / len(z) - 3
    return AsRead(len(values), mean, float(values.std(ddof=1)), skew, kurtosis, lag1)


def analyse(name: str, traces: Sequence[Trace], trends: Sequence[Trend], rng: np.random.Generator) -> State:
    step = resolution(max((trace.values for trace in traces), key=len))
    residuals = [_residual(trace, trend, step, rng) for trace, trend in zip(traces, trends, strict=True)]
    ordered = [each for each, trace in zip(residuals, traces, strict=True) if trace.ordered]
    correlated = correlate(*ordered) if ordered else INDEPENDENT
    pooled = np.concatenate(residuals)
    std = float(pooled.std())
    # Cells of different noise would pool to a shape with heavier tails than any of them has.
    scales = [(each.std() if len(each) >= _OWN_SCALE else 0) or std for each in residuals]
    sample = np.concatenate([each / scale for each, scale in zip(residuals, scales, strict=True)])
    effective = len(pooled) / correlated.inflation
    noise = moments(pooled, effective, rng)
    if len(traces) > 1:
        of_shape = moments(sample, effective, rng)
        for part in ("figures", "errors", "reach"):  # all but the std come from the cells' common shape
            getattr(noise, part)[..., 1:] = getattr(of_shape, part)[..., 1:]
    spread = _spread(residuals, correlated, noise.estimates["excess_kurtosis"].value)
    return State(name, traces, trends, as_read(traces), noise, Sample(sample, step / std), step, correlated, spread)


def _residual(trace: Trace, trend: Trend, step: float, rng: np.random.Generator) -> Floats:
    residual = trace.values - (0.0 if trend.baseline is None else trend.baseline)
    if trend.baseline is not None and step > COARSE * residual.std():
        residual = step * np.round(residual / step)  # stay on the instrument's grid
    residual = (residual - residual.mean()) * np.sqrt(len(residual) / (len(residual) - 1))
    # Blocks of a histogram's readings must each be a fair sample.
    return residual if trace.ordered else rng.permutation(residual)


def _spread(residuals: Sequence[Floats], correlated: Correlated, kurtosis: float) -> float | None:
    """Less what sampling alone would scatter the cells' stds by."""
    cells = [each for each in residuals if len(each) >= _OWN_SCALE and each.std() > 0]
    if len(cells) < 2:
        return None
    inflation = 1 + 2 * (correlated.acf[1 : correlated.lag] ** 2).sum()
    sampling = np.mean([(kurtosis + 2) * inflation / (4 * len(each)) for each in cells])
    return float(np.sqrt(max(0.0, np.var([np.log(each.std()) for each in cells], ddof=1) - sampling)))
