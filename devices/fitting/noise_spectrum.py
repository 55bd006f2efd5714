"""The spectrum of read noise, drift and jumps included.

Telegraph noise is found in time, and taken out. The rest is fitted by its Allan variance, as white noise, 1/f noise and
one Lorentzian, of which each stays only if it is needed. Cells count by their variance, as they do in a column's sum.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, optimize

from devices.cards.spectrum import Lorentzian, OneOverF, Spectrum, Telegraph, Terms
from devices.fitting.states import State
from devices.shapes.law import Floats

# The levels' distance over their rms width. A Gaussian that is cut in two has 2.7, a uniform 3.5, and mains hum 4.1.
_LEAST_SEPARATION = 4.5
_FEWEST_SWITCHES, _SMOOTHINGS = 16, (1, 3, 7, 15, 31)
_MOST_TRACES, _MOST_READS, _FEWEST_READS = 400, 1 << 20, 64
_EXPONENTS = np.linspace(0.4, 2, 33)
_MODEL_ERROR, _PENALTY = 0.05, 12.0  # a share of an Allan variance; of the deviance, for each further part
_LEAST_SHARE = 0.02


class Switching(NamedTuple):
    """The dwell times are means, in reads. `high` marks the reads at the higher conductance."""

    amplitude: float
    dwell_low: float
    dwell_high: float
    high: np.ndarray


def find_switching(*versions: Floats) -> Switching | None:
    """In any version of a trace, with the least smoothing that sets two levels apart, since it hides short dwells."""
    for reads in _SMOOTHINGS:
        for values in versions:
            smooth = ndimage.uniform_filter1d(values, reads)
            low, high, separation = _two_levels(smooth)
            high_reads = _with_hysteresis(smooth, low, high) if separation > _LEAST_SEPARATION else None
            if high_reads is not None and (found := _dwells(values, high_reads, reads)):
                return found
    return None


def _two_levels(values: Floats) -> tuple[float, float, float]:
    """Otsu's split: the two means, and their separation."""
    ordered = np.sort(values[:: len(values) // 20_000 + 1])
    sizes = np.arange(1, len(ordered))
    cut = 1 + int((np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (sizes * sizes[::-1])).argmax())
    low, high = ordered[:cut], ordered[cut:]
    width = np.sqrt((low.var() + high.var()) / 2) + 1e-9 * np.ptp(ordered)
    return low.mean(), high.mean(), (high.mean() - low.mean()) / width if width else 0.0


def _with_hysteresis(values: Floats, low: float, high: float) -> np.ndarray:
    """The level changes only once a read is three quarters of the way to the other one."""
    place = (values - low) / (high - low)
    last_clear = np.maximum.accumulate(np.where(np.abs(place - 0.5) > 0.25, np.arange(len(place)), 0))
    return place[last_clear] > 0.5


def _dwells(values: Floats, high: np.ndarray, smoothing: int) -> Switching | None:
    """A two-state Markov chain that switches with the chances p and q has the rate -ln(1 - p - q) a read."""
    ups, downs = (high[1:] & ~high[:-1]).sum(), (~high[1:] & high[:-1]).sum()
    if ups + downs < _FEWEST_SWITCHES:
        return None
    up, down = ups / (~high[:-1]).sum(), downs / high[:-1].sum()
    if (up + down) * smoothing > 0.5:  # too fast to follow
        return None
    stretch = (up + down) / -np.log1p(-up - down)
    settled = ndimage.maximum_filter1d(high, smoothing) == ndimage.minimum_filter1d(high, smoothing)
    if len(np.unique(high[settled])) < 2:
        return None
    amplitude = float(values[high & settled].mean() - values[~high & settled].mean())
    return Switching(amplitude, float(stretch / up), float(stretch / down), high)


class Allan(NamedTuple):
    """At averaging lengths in reads. `precision` is 1 / the variance of the logarithm."""

    lengths: Floats
    variances: Floats
    precision: Floats


def fit_spectrum(states: Sequence[State], provenance: dict[str, Any]) -> Spectrum | None:
    """None for white noise."""
    traces = [
        (trace.values[:_MOST_READS], None if trend.baseline is None else trend.baseline[:_MOST_READS], trace.interval)
        for state in states
        for trace, trend in zip(state.traces, state.trends, strict=True)
        if trace.ordered and len(trace.values) >= _FEWEST_READS
    ]
    if not (traces := traces[:: len(traces) // _MOST_TRACES + 1]):
        return None
    noise = np.mean([np.var(values if baseline is None else values - baseline) for values, baseline, _ in traces])
    if not (intervals := [interval for *_, interval in traces if interval]):
        removed = np.mean([values.var() for values, *_ in traces]) / noise - 1 if noise else 0
        return Spectrum(white=1.0, untimed=removed, **provenance) if removed > _LEAST_SHARE else None
    interval = float(np.median(intervals))
    rests = []
    switchings = []
    for values, baseline, own in traces:
        found = find_switching(values, *(() if baseline is None else (values - baseline,)))
        rests.append(values - found.amplitude * found.high if found else values)
        switchings += [(found, own or interval)] if found else []
    if not noise:
        return None
    parts = _parts([each / np.sqrt(noise) for each in rests], interval)
    telegraph = _by_decade(switchings, len(traces), float(np.sqrt(noise)))
    return Spectrum(**parts, telegraph=telegraph, **provenance) if telegraph or parts.keys() - {"white"} else None


def allan_variance(traces: Sequence[Floats]) -> Allan:
    """Half the mean square difference of neighbouring means, over lengths of 1, 2, 4, ... reads."""
    levels: list[list[tuple[float, int]]] = [[] for _ in range(int(np.log2(np.median([*map(len, traces)]))))]
    for means in traces:
        for level in levels:
            if len(means) > 1:
                level.append((float(np.mean(np.diff(means) ** 2)) / 2, len(means) - 1))
            means = means[: len(means) // 2 * 2].reshape(-1, 2).mean(1)
    found = [np.array(level).T for level in levels]
    variances = np.array([each.mean() for each, _ in found]).clip(1e-12)
    # A chi-square with two thirds of a degree of freedom for each difference.
    scatter = np.array([(3 * each**2 / counts).sum() / len(each) ** 2 for each, counts in found]) / variances**2
    return Allan(np.exp2(np.arange(len(levels), dtype=float)), variances, 1 / (scatter + _MODEL_ERROR**2))


def _variance_of_mean(times: Floats, reads: Floats) -> Floats:
    """Of that many reads of AR(1) noise of unit variance, as (lengths, times)."""
    rate = 1 / np.maximum(times, 1e-3)
    reads = reads[:, None]
    rho = np.exp(-rate)
    lost = -np.expm1(-rate)
    return (reads * (1 + rho) / lost + 2 * rho * np.expm1(-rate * reads) / lost**2) / reads**2


def _allan_of(terms: Terms, lengths: Floats) -> Floats:
    return 2 * (_variance_of_mean(terms.times, lengths) - _variance_of_mean(terms.times, 2 * lengths)) @ terms.variances


def _parts(traces: Sequence[Floats], interval: float) -> dict[str, Any]:
    allan = allan_variance(traces)
    reads = float(np.median([*map(len, traces)]))
    bands = [OneOverF(exponent=round(each, 2), shortest=0.25, longest=reads / 2) for each in _EXPONENTS]
    singles = [Lorentzian(time=each, variance=1) for each in np.geomspace(0.5, reads / 8, int(6 * np.log2(reads)))]
    terms: dict[Any, Terms] = {"white": Terms(np.zeros(1), np.ones(1))} | {band: band.terms for band in bands}
    terms |= {each: Terms(np.array([each.time]), np.ones(1)) for each in singles}
    curves = {part: _allan_of(each, allan.lengths) for part, each in terms.items()}
    # A band is fitted as if it went on, since its edge would bend the longest averages. The card ends with the data.
    curves |= {band: _allan_of(_continued(band), allan.lengths) for band in bands}
    models = [(), *zip(bands), *zip(singles), *itertools.product(bands[::2], singles[::3])]
    fits = {model: _fitted(np.stack([curves[each] for each in ("white", *model)], 1), allan) for model in models}
    best = min(fits, key=lambda model: fits[model][1] + _PENALTY * len(model))
    white, *variances = fits[best][0]
    # The longest averages are few, so the slow parts are scaled to the variance that the traces do have.
    within = [1 - _variance_of_mean(terms[part].times, np.array([reads]))[0] @ terms[part].variances for part in best]
    total = float(np.mean([each.var() for each in traces]))
    if total - white < _LEAST_SHARE * total or not np.dot(within, variances):
        return {"white": total}
    found: dict[str, Any] = {"white": white}
    for part, variance in zip(best, np.multiply(variances, (total - white) / np.dot(within, variances)), strict=True):
        if isinstance(part, OneOverF):
            ends = {"shortest": part.shortest * interval, "longest": part.longest * interval}
            found["one_over_f"] = part.replace(variance=variance, **ends)
        elif isinstance(part, Lorentzian):
            found["lorentzians"] = (Lorentzian(time=part.time * interval, variance=variance),)
    return found


def _continued(band: OneOverF) -> Terms:
    times, variances = band.replace(longest=30 * band.longest).terms
    return Terms(times, variances / variances[times < band.longest].sum())


def _fitted(curves: Floats, allan: Allan) -> tuple[Floats, float]:
    """The variances of greatest likelihood, by reweighted least squares, and their gamma deviance."""
    expected = allan.variances
    for _ in range(4):
        weights = np.sqrt(allan.precision) / expected
        variances = optimize.nnls(curves * weights[:, None], allan.variances * weights)[0]
        expected = (curves @ variances).clip(1e-300)
    ratio = allan.variances / expected
    return variances, float(2 * allan.precision @ (ratio - 1 - np.log(ratio)))


def _by_decade(switchings: Sequence[tuple[Switching, float]], cells: int, std: float) -> tuple[Telegraph, ...]:
    """Cells whose time constants lie in one decade share an entry, which keeps their variance."""
    groups: dict[int, list[Telegraph]] = defaultdict(list)
    for (amplitude, low, high, _), interval in switchings:
        one = Telegraph(amplitude=abs(amplitude) / std, dwell_low=low * interval, dwell_high=high * interval)
        groups[round(np.log10(one.lorentzian.time))].append(one)
    merged = []
    for _, group in sorted(groups.items()):
        low, high = np.exp(np.log([(each.dwell_low, each.dwell_high) for each in group]).mean(0))
        unit = Telegraph(amplitude=1, dwell_low=low, dwell_high=high)
        variance = np.mean([each.lorentzian.variance for each in group])
        merged.append(unit.replace(amplitude=np.sqrt(variance / unit.lorentzian.variance), share=len(group) / cells))
    return tuple(merged)
