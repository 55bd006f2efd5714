"""A read after each pulse of a train, which walks a cell through its range, once or in cycles."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import signal

from devices.cards.pulses import Pulses, PulseSteps, label_of_ramp
from devices.cards.sections import Conductance, Curve, Programming, ReadNoise
from devices.errors import InputError
from devices.fitting.kinds.kind import Curves, Job, curve, need_siemens
from devices.fitting.pulse_response import Response, in_parts, response
from devices.fitting.structure import roughness, runs_of, scatter_by_place, scatter_of
from devices.reading.measurements import Trace
from devices.shapes.law import Floats

_FEWEST_PULSES, _RUNS_SIMULATED = 8, 20
_STDS_APART = 6  # so that 0.3% of the writes land nearer to another level
_APART, _A_JUMP = 0.25, 3.0  # a share of the range; and times the step beside it
LEVELS_NOTE = f"Where the pulses land, at least {_STDS_APART} stds apart."


class _Run(NamedTuple):
    """The readings of cell number `cell` in one direction, and their smooth course."""

    cell: int
    pulses: slice
    values: Floats
    trend: Floats

    @property
    def rises(self) -> bool:
        return bool(self.values[-1] > self.values[0])


def fit(traces: Sequence[Trace], job: Job) -> Curves:
    need_siemens(job)
    if not (ramps := [trace for trace in traces if len(trace.values) >= _FEWEST_PULSES and trace.ordered]):
        raise InputError(f"a pulse ramp needs {_FEWEST_PULSES} readings of one cell, in the order of the pulses")
    by_cell = [[_run(cell, trace, pulses) for pulses in runs_of(trace.values)] for cell, trace in enumerate(ramps)]
    runs = [run for own in by_cell for run in own]
    ways = [way for rises in (True, False) if (way := [run for run in runs if run.rises == rises])]
    rough = np.concatenate([roughness(run.values) for run in runs] or [np.zeros(1)])
    low, high = _ends(ways, job) if runs else (0.0, 0.0)
    if high - low < 10 * (scatter := scatter_of(rough)) or high <= low:
        raise InputError(
            "the readings stay within their own scatter, or only jump, so they are no pulse ramp; is it "
            "`kind=read-noise` or `kind=programming`?"
        )
    where = np.concatenate([run.trend[1:-2] for run in runs])
    noise = curve(*zip(*((where[part].mean(), scatter_of(rough[part])) for part in in_parts(where)), strict=True))
    reach = Conductance.with_levels_at(levels_along([*map(_usual, ways)], noise, (low, high)), **job.noted(LEVELS_NOTE))
    responses = _responses(ways, low, high)
    spreads = [each.spread for each in responses.values() if each.spread is not None]
    pulses = Pulses(
        **_with_jumps({name: each.steps for name, each in responses.items()}, ways, by_cell, low, high),
        spread=float(np.sqrt(np.mean(np.square(spreads)))) if spreads else None,
        **job.noted(f"Fitted to {sum(len(run.values) - 1 for run in runs):,} pulses."),
    )
    labels = {_name(way): float(np.median([label_of_ramp(run.values) for run in way[:50]])) for way in ways}
    between = _between_cycles(ramps, by_cell)
    job.figures["pulse_ramp"] = {
        **about_the_pulses(pulses, reach, labels, job),
        **{name: {k: v for k, v in vars(each).items() if k != "steps"} for name, each in responses.items()},
        "write_noise": between[1] if between else scatter,
        "within_a_cycle": scatter,
        "cells": max(len({run.cell for run in way}) for way in ways),
        "cycles": max(sum(run.rises == way[0].rises for run in own) for way in ways for own in by_cell),
    }
    about = "between each cell's own cycles" if between else "about each cell's own smooth ramp"
    job.warnings.append(
        f"The write noise is the scatter {about}, with its read noise. It leaves out how cells differ, so it is the "
        "programming error only if each cell's own ramp is known, or writes are verified."
    )
    of_errors: dict[str, Any] = job.noted(f"The scatter {about}.") | {"basis": "cycles" if between else "ramp"}
    sections = {
        "conductance": reach,
        "programming": Programming(std=between[0] if between else noise, shape_origin="assumed", **of_errors),
        "pulses": pulses,
    }
    if shown := [each.read_noise for each in responses.values() if each.read_noise]:
        std = Curve(conductance=(low,), values=(float(np.sqrt(np.mean(np.square(shown)))),))
        sections["read_noise"] = ReadNoise(std=std, **job.noted("Between a ramp's pulses. Its shape is assumed."))
    if not all(each.is_separated for each in responses.values()):
        job.warnings.append(
            "These pulses are too few to tell write noise from read noise, so both count as write noise."
        )
    points = [_points(trace, own, pulses, (low, high), job) for trace, own in zip(ramps, by_cell, strict=True)]
    return Curves(points, sections)


def about_the_pulses(pulses: Pulses, reach: Conductance, labels: dict[str, float], job: Job) -> dict[str, Any]:
    """The figures that ramps and tables have in common."""
    if not (pulses.up and pulses.down):
        job.warnings.append(f"There are no pulses {'down' if pulses.up else 'up'}, which training on the chip needs.")
    return {
        "minimum": reach.minimum,
        "maximum": reach.maximum,
        "levels": job.options.levels or reach.levels,
        "states": pulses.states(reach.minimum, reach.maximum),
        "symmetry_point": pulses.symmetry_point(reach.minimum, reach.maximum),
        "label_up": labels.get("up"),
        "label_down": labels.get("down"),
        "spread": pulses.spread,
    }


def levels_along(ramps: list[Floats], noise: Curve, ends: tuple[float, float]) -> Floats:
    """Those of the direction that has the most, and beyond its reach the other's; with both ends of the range."""

    def apart(values: Floats) -> Floats:
        kept = [ends[0]]
        for value in np.sort(values):
            gap = _STDS_APART * float(noise(value))
            if kept[-1] + gap < value < ends[1] - gap:
                kept.append(float(value))
        return np.array([*kept, ends[1]])

    best, *others = sorted(ramps, key=lambda ramp: -len(apart(ramp)))
    return apart(np.concatenate([best, *(each[(each < best.min()) | (each > best.max())] for each in others)]))


def _name(way: list[_Run]) -> str:
    return "up" if way[0].rises else "down"


def _usual(way: list[_Run]) -> Floats:
    """Where the pulses of the run of median reach land. Smoothing would put some inside a large step."""
    run = sorted(way, key=lambda run: np.ptp(run.trend))[(len(way) - 1) // 2]
    is_abrupt = np.abs(run.trend - run.values) > 4 * scatter_of(roughness(run.values))
    return np.where(is_abrupt, run.values, run.trend)


def _responses(ways: list[list[_Run]], low: float, high: float) -> dict[str, Response]:
    """Of the readings within the range, as far as those are enough."""
    found = {}
    for way in ways:
        room = _APART * (high - low)
        within = [run.values[(run.values > low - room) & (run.values < high + room)] for run in way]
        chosen = [(values, run.cell) for values, run in zip(within, way, strict=True) if len(values) > 2]
        found[_name(way)] = response(*zip(*chosen or [(run.values, run.cell) for run in way], strict=True))
    return found


def _with_jumps(
    steps: dict[str, PulseSteps], ways: list[list[_Run]], by_cell: list[list[_Run]], low: float, high: float
) -> dict[str, Any]:
    """A ramp that starts far from where the other ends got there by one pulse. So did one that is repeated with no ramp
    back between."""
    found = dict(steps)
    for way in ways:
        own, end = steps[_name(way)], low if way[0].rises else high
        start = float(np.median([run.values[0] for run in way]))
        jump = start - end
        if len(ways) > 1 and abs(jump) > max(_APART * (high - low), _A_JUMP * abs(float(own.mean(start)))):
            kept = [each for each in own.mean.conductance if abs(each - end) > abs(jump) / 2]
            found[_name(way)] = own.replace(mean=curve([end, *kept], [jump, *own.mean(kept)]), jump=jump)
    if len(ways) == 1 and max(map(len, by_cell)) > 1:
        back, jump = ("down", low - high) if ways[0][0].rises else ("up", high - low)
        mean = curve([low, high], [0.0, jump] if jump < 0 else [jump, 0.0])
        found[back] = PulseSteps(mean=mean, std=steps[_name(ways[0])].std, jump=jump)
    return found


def _run(cell: int, trace: Trace, pulses: slice) -> _Run:
    values = trace.values[pulses]
    return _Run(cell, pulses, values, signal.savgol_filter(values, 5, 2).clip(values.min(), values.max()))


def _points(
    trace: Trace, runs: list[_Run], pulses: Pulses, ends: tuple[float, float], job: Job
) -> tuple[str, Floats, Floats, Floats]:
    """With the card's own ramps beside it, each simulated from its run's first reading."""
    simulated = np.full(len(trace.values), np.nan)
    for run in runs[:_RUNS_SIMULATED]:
        steps, count = pulses.up if run.rises else pulses.down, len(run.values) - 1
        assert steps
        simulated[run.pulses] = steps.ramp(run.values[0], count, ends, steps.shape.ppf(job.rng.random(count)))
    return f"{trace.state} {trace.cell}".strip(), np.arange(1.0, len(simulated) + 1), trace.values, simulated


def _ends(ways: list[list[_Run]], job: Job) -> tuple[float, float]:
    """The furthest that either direction takes the median cell, in the mean over its whole runs. But what the pulses
    cannot bring a cell back to is no part of it."""

    def of_cell(runs: list[_Run]) -> Floats:
        ends = np.array([(run.trend.min(), run.trend.max()) for run in runs])
        return ends[np.ptp(ends, axis=1) > 0.7 * np.median(np.ptp(ends, axis=1))].mean(0)

    by_cell = [np.array([of_cell([*runs]) for _, runs in itertools.groupby(way, lambda run: run.cell)]) for way in ways]
    # Of an even number of cells, the median is the one of less reach.
    ends = np.array(
        [(np.quantile(own[:, 0], 0.5, method="higher"), np.quantile(own[:, 1], 0.5, method="lower")) for own in by_cell]
    )
    low, high = float(ends.min()), float(ends.max())
    if len(ways) > 1:
        (_, top), (bottom, _) = ends
        room = _APART * (high - low)
        low, high = float(bottom) if bottom - low > room else low, float(top) if high - top > room else high
    every = np.concatenate(by_cell)
    if np.ptp(np.quantile(every, [0.1, 0.9])) > 2 * (high - low) > 0:
        job.warnings.append(
            f"The ramps disagree: their tops lie from {1e6 * every[:, 1].min():.3g} to {1e6 * every[:, 1].max():.3g} "
            f"µS. The card has {1e6 * low:.3g} to {1e6 * high:.3g} µS, which they cover in common. Check their units."
        )
    return max(low, 0.0), high


def _between_cycles(ramps: list[Trace], by_cell: list[list[_Run]]) -> tuple[Curve, float] | None:
    """The std after the same pulse of different cycles, against the conductance, and its root mean square."""
    found = [
        scatter_by_place(*places)
        for trace, runs in zip(ramps, by_cell, strict=True)
        if (places := _places(trace.values, runs))
    ]
    if not found:
        return None
    means, squares, freedom = (np.concatenate(same) for same in zip(*found, strict=True))
    means = means[freedom > 0]
    squares = squares[freedom > 0]
    freedom = freedom[freedom > 0]
    parts = in_parts(means, freedom.sum())
    stds = [np.sqrt(squares[part].sum() / freedom[part].sum()) for part in parts]
    return curve([means[part].mean() for part in parts], stds), float(np.sqrt(squares.sum() / freedom.sum()))


def _places(values: Floats, runs: list[_Run]) -> tuple[Floats, np.ndarray] | None:
    """The readings, and each one's place in its cycle: by the period if there is one, or else from its run's start."""
    starts = max(([run.pulses.start for run in runs if run.rises == rises] for rises in (True, False)), key=len)
    if len(starts) < 2:
        return None
    starts = starts[1:] if len(starts) > 2 else starts  # the first may have begun before the file did
    usual = round(float(np.median(np.diff(starts))))
    slack = max(2, usual // 10)
    periods = range(max(usual - slack, 2), min(usual + slack, len(values) - 2) + 1)
    period = min(periods, key=lambda each: float(np.mean((values[each:] - values[:-each]) ** 2)))
    if np.ptp(starts - period * np.arange(len(starts))) <= slack:
        return values, np.arange(len(values)) % period
    whole = runs[1:] if len(runs) > 3 else runs
    places = [np.arange(1, len(run.values)) * (1 if run.rises else -1) for run in whole]
    return np.concatenate([run.values[1:] for run in whole]), np.concatenate(places)
