"""A few cells, each read at many ages: G = G0 (age / first age)^-nu, with each cell's own G0 and nu."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import polynomial

from devices.cards.sections import PowerLaw
from devices.errors import InputError
from devices.fitting.kinds.kind import Curves, Job, conductance_range, curve, need_siemens
from devices.fitting.structure import roughness, scatter_of
from devices.reading.measurements import Trace
from devices.shapes.law import Floats

_FEWEST_AGES, _MISFIT = 5, 0.1  # of the change over all ages


def fit(traces: Sequence[Trace], job: Job) -> Curves:
    need_siemens(job)
    cells = [_aged(trace) for trace in traces]
    first = min(float(ages[0]) for ages, _ in cells)
    laws = np.array(
        [_law(trace.state, ages / first, values) for trace, (ages, values) in zip(traces, cells, strict=True)]
    )
    states = np.unique([trace.state.casefold() for trace in traces], return_inverse=True)[1]
    if not states.any() and laws[:, 0].max() > 1.5 * laws[:, 0].min():  # unnamed, and plainly several
        states = np.arange(len(traces))
    groups = [laws[states == state] for state in np.unique(states)]
    starts, exponents = np.transpose([group.mean(0) for group in groups])
    spreads = [float(group[:, 1].std(ddof=1)) if len(group) > 1 else 0.0 for group in groups]
    if len(groups) == len(traces):
        job.warnings.append("With one cell for each level, how cells differ in their drift is not known, and left out.")
    drift = PowerLaw(
        reference_age=first,
        signed=bool(exponents.min() < 0),
        exponent=curve(starts.tolist(), exponents.tolist()),
        exponent_std=curve(starts.tolist(), spreads),
        temperature=_temperature(traces),
        **job.noted(f"A power law for each of {len(traces)} cells, up to {max(ages[-1] for ages, _ in cells):.3g} s."),
    )
    job.figures["power_law"] = {"reference_age": first, "conductances": laws[:, 0], "exponents": laws[:, 1]}
    points = [
        (f"{trace.state} {trace.cell}".strip(), np.log10(ages), values, start * (ages / first) ** -exponent)
        for trace, (ages, values), (start, exponent) in zip(traces, cells, laws, strict=True)
    ]
    reach = conductance_range(starts.tolist(), job) if starts.max() > 1.1 * starts.min() else None
    return Curves(points, {"drift": drift, "conductance": reach})


def _aged(trace: Trace) -> tuple[Floats, Floats]:
    times = np.full(len(trace.values), np.nan) if trace.times is None else trace.times
    usable = np.flatnonzero((times > 0) & (trace.values > 0))
    if len(np.unique(times[usable])) < _FEWEST_AGES:
        raise InputError(
            f"relaxation needs 20 cells that are each read twice or more, or {_FEWEST_AGES} ages of each of fewer; "
            "pass `time` for the column of ages, and `cell` for that of cells"
        )
    usable = usable[times[usable].argsort()]
    return times[usable], trace.values[usable]


def _law(name: str, ages: Floats, values: Floats) -> tuple[float, float]:
    """G0 and nu."""
    x, y = np.log(ages), np.log(values)
    line = polynomial.polyfit(x, y, 1)
    residual = (y - polynomial.polyval(x, line)).astype(float)
    noise = scatter_of(roughness(residual))
    change = float(line[1] * np.ptp(x))
    if residual.std() > 3 * noise + _MISFIT * abs(change):
        raise InputError(
            f"the cell {name!r} does not follow a power of its age, and any other relaxation needs 20 cells or more"
        )
    return float(np.exp(line[0])), -float(line[1]) if change < 0 or change > 3 * noise else 0.0


def _temperature(traces: Sequence[Trace]) -> float | None:
    logged = [float(np.nanmedian(trace.temperatures)) for trace in traces if trace.temperatures is not None]
    if logged and np.ptp(logged) > 3:
        raise InputError("an Arrhenius fit needs 20 cells at each temperature; with fewer, fit each one's apart")
    return round(float(np.median(logged)), 1) if logged else None
