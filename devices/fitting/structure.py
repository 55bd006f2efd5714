"""Series with a structure that would pass for noise."""

from collections.abc import Sequence

from devices.errors import InputError
from devices.fitting.cycles import alternates, period_of
from devices.fitting.kinds.kind import Job
from devices.fitting.ramps import describe, is_one_smooth_rise, is_ramp
from devices.reading.measurements import Trace

_LONG_TRACE = 500  # reads, from which its drift can be taken out
_MOST_TRACES = 50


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
