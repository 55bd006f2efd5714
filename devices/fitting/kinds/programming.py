"""One reading after each of many attempts to program a state, or to program each cell to a target of its own."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from devices.cards.sections import Programming, WriteFailures
from devices.errors import InputError
from devices.fitting.kinds.kind import Job, conductance_range, curve, need_siemens, usable
from devices.fitting.states import FEWEST_READINGS, State, analyse, as_read, by_state, is_unnamed
from devices.fitting.structure import alternates, period_of, refuse_ramps
from devices.fitting.trend import Trend
from devices.reading.measurements import Trace
from devices.shapes.law import Floats
from devices.shapes.shape import Shape

_CELLS_A_LEVEL, _CELLS_A_GROUP, _MOST_LEVELS, _MOST_GROUPS = 30, 300, 64, 12
_MOST_TRACES = 50
_FAILED_BEYOND = 4.0  # robust stds from the bias


def states(traces: Sequence[Trace], job: Job) -> list[State]:
    """Differences between cells are part of the scatter, so a state's cells are pooled, and nothing is removed."""
    need_siemens(job)
    if all(trace.controls is not None for trace in traces):
        targets, values, tolerances = (_joined(traces, name) for name in ("controls", "values", "tolerances"))
        return _against_targets(targets, values, tolerances, job)
    traces = _in_turn(traces, job)
    refuse_ramps(traces, job)
    pooled = {
        name: [Trace(name, "", np.concatenate([each.values for each in group]), ordered=group[0].ordered)]
        for name, group in by_state(traces).items()
    }
    return [analyse(name, group, [Trend(None)], job.rng) for name, group in usable(pooled, job).items()]


def _joined(traces: Sequence[Trace], name: str) -> Floats:
    return np.concatenate([each for trace in traces if (each := getattr(trace, name)) is not None] or [np.empty(0)])


def _in_turn(traces: Sequence[Trace], job: Job) -> Sequence[Trace]:
    """Where most traces repeat a cycle of writes, each place in it is a state. They go by their conductance."""
    some = [trace for trace in traces[:: len(traces) // _MOST_TRACES + 1] if trace.ordered]
    periods = [period_of(trace.values) for trace in some]
    if lost := [trace for trace, period in zip(some, periods, strict=True) if not period and alternates(trace.values)]:
        raise InputError(
            f"the trace {lost[0].state!r} has SET and RESET in turn, but loses step, as where a reading is missing; "
            "name each reading's state in a column, and pass `state`"
        )
    if not periods or not (period := statistics.mode(periods)):
        return traces
    names = ["RESET", "SET"] if period == 2 else [f"level {k + 1}" for k in range(period)]
    job.warnings.append(f"The readings repeat a cycle of {period} writes, which are fitted as {period} states.")
    found = []
    for trace in (each for each in traces if len(each.values) >= period):
        own = "" if trace.state == "all" or is_unnamed(trace.state) else trace.state
        parts = sorted(
            (trace.part(slice(k, None, period)) for k in range(period)), key=lambda part: np.median(part.values)
        )
        found += [replace(part, state=f"{own} {name}".strip()) for name, part in zip(names, parts, strict=True)]
    return found


def sections(states: Sequence[State], shape: Shape, job: Job) -> dict[str, Any]:
    stds = [state.std for state in states]
    if (errors := job.figures.get("programming_error")) is None:
        means = [state.as_read.mean for state in states]
        provenance = job.noted(f"{job.provenance['note']} It is the scatter about each state's mean, with no bias.")
        programming = Programming(shape=shape, std=curve(means, stds), **provenance)
        return {"programming": programming, "conductance": conductance_range(means, job)}
    programming = Programming(
        shape=shape,
        std=curve([state.target or 0.0 for state in states], stds),
        bias=curve(errors["targets"], errors["bias"]),
        failures=errors["failures"],
        **job.provenance,
    )
    reach = conductance_range(errors["target_range"], job, "From the lowest target to the highest.")
    return {"programming": programming, "conductance": reach}


def _against_targets(targets: Floats, values: Floats, tolerances: Floats, job: Job) -> list[State]:
    """A state for each group of like targets. Its scatter is the error less the bias, without the write failures. With
    `tolerances`, those are the writes outside their windows."""
    _check_pairs(targets, values)
    errors = values - targets
    groups = _groups(targets)
    failed = np.abs(errors) > tolerances * (1 + 1e-9) if len(tolerances) else _outliers(targets, errors, groups)
    if failed.mean() > 0.5:
        raise InputError(
            f"{failed.mean():.0%} of the readings lie outside their windows; are `targets` their two ends?"
        )
    groups = [group for group in groups if not failed[group].all()]
    centres, kept = [float(targets[group].mean()) for group in groups], [group[~failed[group]] for group in groups]
    bias = [float(errors[group].mean()) for group in kept]
    failures = _failures(values[failed], errors[failed], failed.mean()) if failed.any() else None
    reached = values[~failed] if len(tolerances) else targets
    job.figures["programming_error"] = {
        "n": len(errors),
        "mean": errors.mean(),
        "std": errors.std(ddof=1),
        "failures": failures and failures.model_dump() | {"relative": failures.relative},
        "targets": centres,
        "bias": bias,
        "target_range": [float(reached.min()), float(reached.max())],
    }
    scatter = errors - np.interp(targets, centres, bias)
    names = [f"target {1e6 * each:.4g} µS" for each in centres]
    traces = {name: [Trace(name, "", scatter[group], ordered=False)] for name, group in zip(names, kept, strict=True)}
    found = {name: analyse(name, group, [Trend(None)], job.rng) for name, group in usable(traces, job).items()}
    return [
        replace(found[name], as_read=as_read([Trace(name, "", values[group], ordered=False)]), target=centre)
        for name, group, centre in zip(names, groups, centres, strict=True)
        if name in found
    ]


def _outliers(targets: Floats, errors: Floats, groups: list[np.ndarray]) -> np.ndarray:
    """None, if chance explains their number."""
    centres = [float(targets[group].mean()) for group in groups]
    off = errors - np.interp(targets, centres, [np.median(errors[group]) for group in groups])
    # Taken from the central 80%, since write-verify packs the middle of the errors tightly.
    widths = [np.ptp(np.quantile(off[group], [0.1, 0.9])) / (2 * stats.norm.isf(0.1)) for group in groups]
    failed = np.abs(off) > _FAILED_BEYOND * (np.interp(targets, centres, widths) if any(widths) else np.inf)
    return failed & (failed.sum() > stats.poisson.isf(0.001, 2 * stats.norm.sf(_FAILED_BEYOND * 0.9) * len(failed)))


def _failures(values: Floats, errors: Floats, rate: float) -> WriteFailures:
    """They land at one conductance, if that leaves far less scatter than a common error does. Those that
    overshoot and those that fall short are a Gaussian each, since one for both would put many among the good writes."""
    relative = bool(errors.var() <= 2 * values.var())
    found = errors if relative else values
    failures = WriteFailures(rate=rate, mean=found.mean(), std=found.std(), relative=relative)
    sides = [found[errors > 0], found[errors <= 0]]
    if not (relative and all(map(len, sides)) and (widest := max(side.std() for side in sides))):
        return failures
    parts = [(len(side) / len(found), side.mean() / widest, side.std() / widest or 1.0) for side in sides]
    return failures.replace(shape=Shape("mixture", tuple(float(each) for part in parts for each in part)))


def _check_pairs(targets: Floats, values: Floats) -> None:
    if len(values) < FEWEST_READINGS:
        raise InputError(f"there are {len(values)} pairs of a target and a reading, and a fit needs {FEWEST_READINGS}")
    if (targets < 0).mean() > 0.05:
        raise InputError("many targets are negative, as weights are; give each device's own conductance or current")
    if not 0.2 < (ratio := np.abs(values).mean() / (targets.mean() or np.nan)) < 5:
        raise InputError(
            f"the readings are {ratio:.3g} times their `targets`; the two must be the same quantity, with units"
        )
    varied = targets.std() > 0.2 * targets.mean() and np.ptp(values)
    if varied and len(values) >= _CELLS_A_LEVEL and (match := np.corrcoef(targets, values)[0, 1]) < 0.3:
        raise InputError(
            f"the readings hardly follow their `targets` (a correlation of {match:.2f}); is one map transposed, or of "
            "another array?"
        )


def _groups(targets: Floats) -> list[np.ndarray]:
    """The cells of each level, where there are few levels; otherwise equal parts, from the lowest target up."""
    order = targets.argsort(kind="stable")
    levels, sizes = np.unique(targets, return_counts=True)
    if len(levels) <= _MOST_LEVELS and sizes.min() >= _CELLS_A_LEVEL:
        return np.split(order, np.cumsum(sizes)[:-1])
    count = int(np.clip(len(targets) // _CELLS_A_GROUP, 1 + 2 * (len(targets) >= 3 * _CELLS_A_LEVEL), _MOST_GROUPS))
    cuts = np.searchsorted(targets[order], targets[order][np.arange(1, count) * len(order) // count])
    return np.split(order, np.unique(cuts[cuts > 0]))
