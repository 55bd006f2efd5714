"""A read after each pulse of a train, which walks a cell through its range, once or in cycles."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import signal

from devices.cards.sections import Conductance, Curve, Programming
from devices.errors import InputError
from devices.fitting.cycles import scatter_by_place
from devices.fitting.kinds.kind import Curves, Job, curve, need_siemens
from devices.fitting.ramps import roughness, runs_of, scatter_of
from devices.reading.measurements import Trace
from devices.shapes.law import Floats

_FEWEST_PULSES, _READINGS_A_POINT = 8, 150
_STDS_APART = 6  # so that 0.3% of the writes land nearer to another level
ABOUT_A_RAMP, BETWEEN_CYCLES = "The scatter about a pulse ramp.", "The scatter between the cycles of a pulse ramp."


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
    low, high = _ends(ways) if runs else (0.0, 0.0)
    if high - low < 10 * (scatter := scatter_of(rough)) or high <= low:
        raise InputError(
            "the readings stay within their own scatter, or only jump, so they are no pulse ramp; is it "
            "`kind=read-noise` or `kind=programming`?"
        )
    where = np.concatenate([run.trend[1:-2] for run in runs])
    noise = curve(*zip(*((where[part].mean(), scatter_of(rough[part])) for part in _parts(where)), strict=True))
    counts = (np.median([_levels(run.trend, _STDS_APART * noise(run.trend)) for run in way]) for way in ways)
    levels = job.options.levels or max(2, int(max(counts)))
    between = _between_cycles(ramps, by_cell)
    job.figures["pulse_ramp"] = {
        "minimum": low,
        "maximum": high,
        "levels": levels,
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
    note = f"A pulse ramp's ends, and the levels along it that are {_STDS_APART} stds apart, taken as evenly spaced."
    of_errors = job.noted(BETWEEN_CYCLES if between else ABOUT_A_RAMP)
    sections = {
        "conductance": Conductance(minimum=low, maximum=high, levels=levels, **job.noted(note)),
        "programming": Programming(std=between[0] if between else noise, shape_origin="assumed", **of_errors),
    }
    return Curves([_points(trace, own) for trace, own in zip(ramps, by_cell, strict=True)], sections)


def _run(cell: int, trace: Trace, pulses: slice) -> _Run:
    values = trace.values[pulses]
    return _Run(cell, pulses, values, signal.savgol_filter(values, 5, 2).clip(values.min(), values.max()))


def _points(trace: Trace, runs: list[_Run]) -> tuple[str, Floats, Floats, Floats]:
    fitted = trace.values.copy()
    for run in runs:
        fitted[run.pulses] = run.trend
    return f"{trace.state} {trace.cell}".strip(), np.arange(1.0, len(fitted) + 1), trace.values, fitted


def _ends(ways: list[list[_Run]]) -> tuple[float, float]:
    """The furthest that either direction takes the median cell, in the mean over its whole runs."""

    def of_cell(runs: list[_Run]) -> Floats:
        ends = np.array([(run.trend.min(), run.trend.max()) for run in runs])
        return ends[np.ptp(ends, axis=1) > 0.7 * np.median(np.ptp(ends, axis=1))].mean(0)

    def of_way(way: list[_Run]) -> Floats:
        return np.median([of_cell([*runs]) for _, runs in itertools.groupby(way, lambda run: run.cell)], axis=0)

    ends = np.array([*map(of_way, ways)])
    return max(float(ends.min()), 0.0), float(ends.max())


def _parts(conductances: Floats, readings: float | None = None) -> list[np.ndarray]:
    """From the lowest up, with enough readings in each for a std."""
    count = int(np.clip((readings or len(conductances)) // _READINGS_A_POINT, 1, min(8, len(conductances))))
    return np.array_split(conductances.argsort(), count)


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
    parts = _parts(means, freedom.sum())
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


def _levels(trend: Floats, gaps: Floats) -> int:
    """How many of the conductances that a run's pulses reach lie a gap apart."""
    count, needed = 0, -np.inf
    for value, gap in sorted(zip(trend, gaps, strict=True)):
        if value > needed:
            count, needed = count + 1, value + gap
    return count
