"""Series with a structure that would pass for noise: ramps, and patterns that repeat, such as SET and RESET in turn."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import stats

from devices.errors import InputError
from devices.fitting.kinds.kind import Job
from devices.reading.measurements import Trace
from devices.shapes.law import Floats

_LONGEST_PERIOD, _FEWEST_CYCLES, _READINGS_FOR_A_PERIOD = 64, 4, 4096
_EXPLAINED = 0.8
_FEWEST_READINGS, _MOST_READINGS = 12, 1 << 20
_SHORTEST_RUN, _A_TURN = 5, 0.3  # readings; the share of the range by which a ramp must come back
_LONG_TRACE = 500  # reads, from which its drift can be taken out
_MOST_TRACES = 50


def scatter_by_place(values: Floats, places: np.ndarray) -> tuple[Floats, Floats, Floats]:
    """For each place in the cycle: the mean, the sum of the squares about it, and that sum's degrees of freedom."""
    _, index, counts = np.unique(places, return_inverse=True, return_counts=True)
    means = np.bincount(index, values) / counts
    return means, np.bincount(index, (values - means[index]) ** 2).astype(float), (counts - 1).astype(float)


def period_of(values: Floats) -> int | None:
    """The shortest whose pattern holds most of the variance, and swings by a tenth of the readings, as no hum does."""
    values = values[:_READINGS_FOR_A_PERIOD]
    left = {}
    for period in range(2, min(_LONGEST_PERIOD, len(values) // _FEWEST_CYCLES) + 1):
        means, squares, freedom = scatter_by_place(values, np.arange(len(values)) % period)
        if np.ptp(means) > 0.1 * np.abs(means).max():
            left[period] = squares.sum() / freedom.sum()
    if not left or (least := min(left.values())) > (1 - _EXPLAINED) * values.var() or len(values) < 16:
        return None
    return next(period for period, variance in left.items() if variance <= 2 * least)


def alternates(values: Floats) -> bool:
    """Even where it loses step."""
    centred = values - values.mean()
    swings = np.ptp(values) > 0.1 * np.abs(values).max()
    return bool(len(values) >= 16 and swings and centred[1:] @ centred[:-1] < -0.8 * centred @ centred)


def roughness(values: Floats) -> Floats:
    """Third differences, scaled to the std of white noise. A smooth trend leaves next to nothing in them."""
    return np.diff(values, 3) / np.sqrt(20)


def scatter_of(rough: Floats) -> float:
    """Their root mean square, less the few at a ramp's turns."""
    typical = stats.median_abs_deviation(rough, scale="normal") or rough.std()
    return float(np.sqrt(np.mean(rough[np.abs(rough) <= 5 * typical] ** 2))) if typical else 0.0


def is_ramp(values: Floats, times_the_scatter: float = 12.0) -> bool:
    """Does it move by a tenth of its size, far beyond its scatter, and keep its direction, as no noise does?"""
    values = values[:_MOST_READINGS]
    if len(values) < _FEWEST_READINGS:
        return False
    scatter = scatter_of(roughness(values))
    low, high = np.quantile(values, [0.02, 0.98])
    if scatter < 1e-9 * (high - low) or high - low < max(times_the_scatter * scatter, 0.1 * max(abs(low), abs(high))):
        return False
    means = values
    while len(means) >= _FEWEST_READINGS / 2:
        steps = np.diff(means)
        clear = steps[np.abs(steps) > 3 * scatter * np.sqrt(2 * len(means) / len(values))]
        gradual = np.sort(np.abs(clear))[len(clear) // 2 :][:1].sum() < (high - low) / 3
        if len(clear) >= max(5, len(steps) / 3) and gradual:
            kept = int((clear[1:] * clear[:-1] > 0).sum())
            if kept > 0.85 * (len(clear) - 1) and stats.binom.sf(kept - 1, len(clear) - 1, 0.6) < 0.003:
                return True
        means = means[: len(means) // 2 * 2].reshape(-1, 2).mean(1)
    return False


def is_one_smooth_rise(values: Floats) -> bool:
    """Or fall, by a tenth of its size. A noisy ramp does not keep its direction, but it leaves only white noise about a
    saturating exponential, which a random walk does not."""
    if len(values) < _FEWEST_READINGS or not values.std():
        return False
    curves = np.exp(-np.outer(np.geomspace(0.1, 30, 25), np.linspace(0, 1, len(values))))
    curves -= curves.mean(1, keepdims=True)
    fits = curves * ((curves @ values) / (curves**2).sum(1))[:, None] + values.mean()
    best = fits[((fits - values) ** 2).sum(1).argmin()]
    left = float((values - best).std())
    is_white = left < 1.3 * scatter_of(roughness(values))
    return bool(is_white and left < values.std() / 3 and np.ptp(best) > 0.1 * np.abs(best).max())


def runs_of(values: Floats) -> list[slice]:
    """Each from one turn to the next. A run starts at the last reading before it moves off, and a jump back is none."""
    scatter = scatter_of(roughness(values))
    least = max(_A_TURN * float(np.ptp(np.quantile(values, [0.02, 0.98]))), 6 * scatter)
    turns: list[int] = []
    lowest = highest = direction = 0
    for place, value in enumerate(values.tolist()):
        lowest, highest = place if value < values[lowest] else lowest, place if value > values[highest] else highest
        if direction <= 0 and value - values[lowest] > least:
            turns.append(lowest)
            direction, highest = 1, place
        elif direction >= 0 and values[highest] - value > least:
            turns.append(highest)
            direction, lowest = -1, place
    turns.append(highest if direction > 0 else lowest)
    starts = [
        start + int(np.flatnonzero(np.abs(values[start:stop] - values[start]) <= 4 * scatter)[-1])
        for start, stop in itertools.pairwise(turns)
    ]
    starts[:1] = turns[: min(1, len(starts))]
    runs = [slice(start, stop + 1) for start, stop in zip(starts, turns[1:], strict=True)]
    return [run for run in runs if run.stop - run.start >= _SHORTEST_RUN]


def describe(ramps: list[Floats], in_siemens: bool) -> str:
    factor, unit = (1e6, " µS") if in_siemens else (1, "")
    first, last = factor * np.median([(each[0], each[np.abs(each - each[0]).argmax()]) for each in ramps], axis=0)
    scatter = factor * scatter_of(np.concatenate([*map(roughness, ramps)]))
    return f"a pulse ramp from {first:.3g} to {last:.3g}{unit}, with a scatter of {scatter:.2g}{unit}"


def refuse_ramps(traces: Sequence[Trace], job: Job) -> None:
    """A long trace with times may be a cell that drifts. One whose pulses are counted, or that has no times, is not."""
    some = _some_of(traces)
    if not (ramps := [*filter(_is_a_ramp, some)]):
        return
    first = ramps[0]
    found = f"{len(ramps)} of {len(some)} traces, such as {first.state!r},"
    ramp = describe([each.values for each in ramps], job.in_siemens)
    may_drift = first.controls is None and len(first.values) >= _LONG_TRACE
    if may_drift and (first.interval or job.options.kind == "programming"):
        job.warnings.append(f"{found} look like {ramp}. That is taken as drift; if it is one, pass `kind=pulse-ramp`.")
        return
    drift = ". If the cell was left alone and drifts, pass `interval`" if may_drift else ""
    drift = ". If the times are ages since programming, pass `kind=relaxation`" if first.interval else drift
    what = "read noise" if job.options.kind == "read-noise" else "writes of one state"
    raise InputError(f"{found} are no {what} but {ramp}; pass `kind=pulse-ramp`{drift}")


def refuse_cycles(traces: Sequence[Trace]) -> None:
    for trace in _some_of(traces):
        if period := period_of(trace.values) or 2 * alternates(trace.values):
            what = "SET and RESET in turn" if period == 2 else f"a cycle of {period} readings"
            ramp = ", or `kind=pulse-ramp` if the cycle is a ramp" if period > 2 else ""
            raise InputError(f"the trace {trace.state!r} is no read noise but {what}; pass `kind=programming`{ramp}")


def _some_of(traces: Sequence[Trace]) -> list[Trace]:
    return [trace for trace in traces[:: len(traces) // _MOST_TRACES + 1] if trace.ordered]


def _is_a_ramp(trace: Trace) -> bool:
    is_short = len(trace.values) < _LONG_TRACE
    return is_ramp(trace.values, 30 if trace.controls is None else 12) or (
        is_short and is_one_smooth_rise(trace.values)
    )
