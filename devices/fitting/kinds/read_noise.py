"""Repeated reads of cells that are left alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from devices.cards.sections import Correlation, Curve, NoiseRange, ReadNoise
from devices.errors import InputError
from devices.fitting.kinds.kind import Job, conductance_range, curve, usable
from devices.fitting.noise_spectrum import fit_spectrum
from devices.fitting.states import State, analyse, by_state, is_unnamed
from devices.fitting.structure import refuse_cycles, refuse_ramps
from devices.fitting.trend import Trend, default_window, find_trend
from devices.reading.measurements import Trace
from devices.shapes.law import Floats
from devices.shapes.shape import Shape

MANY_CELLS = 12
_POINTS, _MOST_STRAY = 25, 0.05


def states(traces: Sequence[Trace], job: Job) -> list[State]:
    options = job.options
    if len(traces) > 1 and all(len(trace.values) == 1 for trace in traces):
        raise InputError("each cell or state has one reading, which shows no read noise; is this `kind=programming`?")

    def trend(trace: Trace) -> Trend:
        if options.detrend == "none" or not trace.ordered:
            return Trend(None)
        return find_trend(
            trace.values, options.window or default_window(len(trace.values)), options.detrend == "always"
        )

    settled = [replace(trace, times=None).part(slice(options.settle * trace.ordered, None)) for trace in traces]
    refuse_ramps(settled, job)
    refuse_cycles(settled)
    found = []
    for name, group in usable(by_state(settled), job).items():
        trends = [trend(trace) for trace in group]
        if all(
            each.baseline is not None and np.allclose(each.baseline, trace.values, 1e-12, 0)
            for each, trace in zip(trends, group, strict=True)
        ):
            raise InputError(f"state {name!r} has no noise left once its drift and jumps are removed")
        found.append(analyse(name, group, trends, job.rng))
    return found


def sections(states: Sequence[State], shape: Shape, job: Job) -> dict[str, Any]:
    means = [*map(_level, states)]
    stds = [state.std for state in states]
    spreads = [state.spread for state in states if state.spread is not None]
    spread = min(3.0, float(np.sqrt(np.mean(np.square(spreads))))) if spreads else None
    noise = ReadNoise(shape=shape, spread=spread, **job.provenance)
    spectrum = fit_spectrum(states, job.noted("Of the readings as they are, with their drift and jumps."))
    card: dict[str, Any] = {"kind": "tunable", "correlation": _correlation(states, job), "spectrum": spectrum}
    lone_cells = len(states) >= MANY_CELLS and all(len(state.traces) == 1 for state in states)
    stray = strays(np.array(means)) if lone_cells else np.zeros(len(states), bool)
    if stray.any():
        job.warnings.append(
            f"{stray.sum()} of {len(states)} cells lie far from the others, such as "
            f"{states[int(stray.argmax())].name!r}. They set neither the range nor the std's curve."
        )
        states = [state for state, left_out in zip(states, stray, strict=True) if not left_out]
        means = [*map(_level, states)]
        stds = [state.std for state in states]
    kind = job.options.cell_kind or _kind(means, stds)
    if kind == "tunable" and not job.options.cell_kind and lone_cells and all(is_unnamed(each.name) for each in states):
        job.warnings.append("The traces have no states, so their differences are taken as device-to-device variation.")
        kind = None
    reach = conductance_range(means, job) if job.in_siemens else None
    if job.in_siemens and ((kind == "intrinsic" and reach) or (kind is None and lone_cells)):
        noise = _with_std(noise, states, job)
    card["read_noise"] = noise
    if kind == "intrinsic" and reach:
        return card | {"kind": kind, "conductance": reach}
    if job.options.cell_kind == "intrinsic":
        raise InputError("an intrinsic card needs two or more states of different conductance, with a unit")
    if kind == "tunable" and job.in_siemens and max(stds) > min(stds):
        provenance = job.noted("From the quietest state's std to the noisiest's.")
        return card | {"noise_range": NoiseRange(minimum=min(stds), maximum=max(stds), **provenance)}
    if job.in_siemens:
        card["read_noise"] = noise.replace(std=noise.std or curve(means, stds))
        job.warnings.append(
            "These readings show no range of conductance or of noise, so the card is a tunable cell that can reach "
            "any std. Measure several states to give it limits."
        )
    return card


def _level(state: State) -> float:
    """The median of its cells, so that no stray one moves it."""
    return float(np.median([trace.values.mean() for trace in state.traces]))


def _with_std(noise: ReadNoise, states: Sequence[State], job: Job) -> ReadNoise:
    """A smooth curve through the cells, unless the states' own stds are known better than such a curve fits them."""
    means, stds, sampling = cells_of(states)
    levels = np.sort([*map(_level, states)])
    of_states = curve([*map(_level, states)], [state.std for state in states])
    lone = len(means) == len(states)
    if lone and len(means) < MANY_CELLS and not job.options.std_curve:
        job.warnings.append(
            "With one cell a state, differences between cells cannot be told from a dependence on conductance, so "
            "the card assumes a constant std: the states' root mean square. `std_curve` follows them instead."
        )
        constant = curve([levels.mean()], [np.sqrt(np.mean(stds**2))])
        return noise.replace(std=constant, note=f"{noise.note} The std is assumed not to follow conductance.")
    usual = ~strays(means)
    smooth = smooth_std(means[usual], stds[usual], sampling[usual])
    if lone:
        joined = len(means) < MANY_CELLS and np.diff(levels).min() > 0.05 * np.ptp(levels)
    else:
        joined = smooth is None or (noise.spread is not None and smooth.spread > 1.2 * noise.spread + 0.02)
        joined &= np.diff(levels).min() > 0.01 * np.ptp(levels)
    if smooth is None or joined:
        return noise.replace(std=of_states)
    note = f"{noise.note} The std is a smooth curve through {usual.sum():,} cells."
    return noise.replace(std=smooth.std, spread=min(3.0, smooth.spread), note=note)


def _kind(means: Sequence[float], stds: Sequence[float]) -> str | None:
    """Intrinsic if the states differ in conductance by far more than their noise; tunable if only the noise differs."""
    span = float(np.ptp(means))
    level = float(np.abs(means).max())
    if span > 0.1 * level and span > max(stds):
        return "intrinsic"
    return "tunable" if max(stds) > 1.5 * min(stds) else None


def _correlation(states: Sequence[State], job: Job) -> Correlation | None:
    timed = [(state.correlated, state.interval) for state in states if state.interval]
    if not timed:
        return None
    time = float(np.median([(correlated.time or 0) * interval for correlated, interval in timed]))
    return Correlation(
        time=time or None,
        sampling_interval=float(np.median([interval for _, interval in timed])),
        independent_interval=max(correlated.lag * interval for correlated, interval in timed),
        **job.noted("The time is the states' median, and the independent interval their longest."),
    )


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
