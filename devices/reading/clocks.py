"""Times: a clock that spans several columns, and the order and the runs of a trace."""

import itertools
import re
from dataclasses import replace

import numpy as np

from devices.errors import InputError
from devices.reading import columns
from devices.reading.measurements import Measurements, Trace
from devices.reading.names import plain
from devices.reading.table import NO_TEXT, Layout, Table
from devices.shapes.law import Floats

# The parts of a clock by their columns' names, with the seconds in each. A date or a time of day is read as text.
_PARTS = {
    "date": 1.0,
    "days?": 86_400.0,
    "hours?": 3600.0,
    "minutes?": 60.0,
    "time(stamp)?|seconds?": 1.0,
    "fractional(seconds?)?|fraction": 1.0,
    "milliseconds?|msecs?|millis": 1e-3,
    "microseconds?": 1e-6,
}
_SHORTEST_RUN = 8


def with_one_clock(table: Table, layout: Layout) -> Table:
    """Date, Time and Fractional Seconds, as a Keithley's buffer has them, become one column of seconds."""
    names = {k: plain(name) for k, name in table.names.items() if k < table.values.shape[1]}
    found = {factor_of: [k for k, name in names.items() if re.fullmatch(factor_of, name)] for factor_of in _PARTS}
    parts = {each[0]: _PARTS[name] for name, each in found.items() if len(each) == 1}
    named = table.find(layout.time) if layout.time and layout.time.lower() != "none" else None
    if len(parts) < 2 or named not in (None, *parts):
        return table
    times = [
        table.values[:, k] * factor if table.numeric[k] else columns.seconds(table, k)[0] for k, factor in parts.items()
    ]
    # Each part must lie within a step of the one before it. Otherwise they are different clocks.
    for coarse, fine in itertools.pairwise(times):
        steps = np.diff(np.unique(coarse[np.isfinite(coarse)]))
        if len(steps) and not np.nanmax(fine) - np.nanmin(fine) < steps.min():
            return table
    main = [*parts][-1] if named is None else named
    values = table.values.copy()
    codes = None if table.codes is None else table.codes.copy()
    values[:, [*parts]] = np.nan
    values[:, main] = sum(each - np.nanmin(each) for each in times) if layout.kind != "relaxation" else sum(times)
    if codes is not None:
        codes[:, [*parts]] = NO_TEXT
    joined = " + ".join(table.names[k] for k in parts)
    name = (
        table.names[main] if named is not None else joined if table.heading(main).role == "time" else f"time: {joined}"
    )
    return replace(
        table, values=values, codes=codes, names=table.names | {main: name}, units=table.units | {main: "seconds"}
    )


def in_runs(trace: Trace, starts: np.ndarray, has_state: bool, found: Measurements) -> list[Trace] | None:
    """Each run is another cell if the state is known, else another state. None if some are too short to be runs."""
    if not len(starts) or np.diff([0, *starts, len(trace.values)]).min() < _SHORTEST_RUN:
        return None
    found.warnings.append(
        f"The readings start again, so each run is taken as a {'cell' if has_state else 'state'} of its own."
    )
    return [
        replace(
            trace.part(slice(*ends)),
            state=trace.state if has_state else f"{trace.state} run {k}".removeprefix("all "),
            cell=f"{trace.cell} {k}",
        )
        for k, ends in enumerate(itertools.pairwise([0, *starts, len(trace.values)]), start=1)
    ]


def in_order(trace: Trace, has_state: bool, layout: Layout, found: Measurements) -> list[Trace]:
    """Where time starts again, so does a trace. Readings are sorted only by times that are plainly their clock."""
    times = trace.times
    assert times is not None
    steps = np.diff(times)
    if runs := in_runs(trace, np.flatnonzero(steps < 0) + 1, has_state, found):
        return runs
    if not (steps < 0).any() or (layout.kind != "read-noise" and layout.kind != "pulse-ramp"):
        return [trace]
    if (steps <= 0).all():
        return [trace.part(slice(None, None, -1))]
    if len(np.unique(times)) < len(times):
        raise InputError(
            "time goes back and forth, and repeats; if the rows are of several cells or states, pass `cell` or "
            "`state`; if the times are ages, pass `kind=relaxation`"
        )
    if _wraps(steps) or np.isnan(times).any() or not (layout.time or _even(np.diff(np.sort(times)))):
        sort = (
            "" if _wraps(steps) or np.isnan(times).any() else ", or name the column with `time` to sort the rows by it"
        )
        raise InputError(
            "time goes back and forth, as a part of a clock would; if the rows are in order, pass `time=none` and "
            f"`interval`{sort}"
        )
    found.warnings.append("The rows were not in the order of their times, and were sorted by them.")
    return [trace.part(times.argsort())]


def _wraps(steps: Floats) -> bool:
    """A clock that wraps round has one step forward and one step back, many times over."""
    forward, back = steps[steps > 0], steps[steps < 0]
    return len(back) > 3 and max(forward.std(), back.std()) < 0.05 * (forward.mean() - back.mean())


def _even(steps: Floats) -> bool:
    return bool((np.abs(steps / np.median(steps) - 1) < 0.2).mean() > 0.9)
