"""Many cells, each read at several ages after programming."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from devices.cards.sections import BOLTZMANN, ZERO_CELSIUS, Relaxation, arrhenius
from devices.errors import InputError
from devices.fitting.kinds.kind import Job, conductance_range, curve, need_siemens, usable
from devices.fitting.states import State, analyse, as_read, by_state
from devices.fitting.trend import Trend
from devices.reading.measurements import Trace
from devices.shapes.law import Floats
from devices.shapes.shape import Shape

FEWEST_CELLS = 20
_MOST_AGES = 24
_MOST_STATES = 16
_SAME_OVEN = 3.0  # degrees
ASSUMED_EXPONENT = 0.5  # of the time, as in diffusion


def states(traces: Sequence[Trace], job: Job) -> list[State]:
    """One for each state, temperature and age. Its scatter is each cell's change since its own first reading."""
    need_siemens(job)
    if any(trace.times is None or not np.isfinite(trace.times).all() for trace in traces):
        raise InputError(
            "relaxation needs each reading's age: pass `time`, and `cell` for the column of cells; or, with a file for "
            "each age, `age` once for each"
        )
    bakes = _by_temperature([trace for trace in traces if len(trace.values) > 1])
    if max(map(len, bakes.values()), default=0) < FEWEST_CELLS:
        raise InputError(f"relaxation needs {FEWEST_CELLS} cells that are each read twice or more; pass `cell`")
    changes, readings, conditions = {}, {}, {}
    for temperature, cells in bakes.items():
        ages = _ages(np.concatenate([_times(cell) for cell in cells]), job)
        for name, group in _by_level(cells, job).items():
            rows = np.concatenate([_since_first(cell) for cell in group], axis=1)
            nearest = np.abs(np.log(rows[0].clip(1e-300)[:, None] / ages)).argmin(1)
            for k in np.unique(nearest):
                key = f"{name} at {float(f'{ages[k]:.3g}'):,.12g} s"
                key += "" if temperature is None else f", {temperature:g} °C"
                _, values, moved = rows[:, nearest == k]
                changes[key], readings[key] = ([Trace(key, "", each, ordered=False)] for each in (moved, values))
                conditions[key] = float(ages[k]), temperature
    firsts = [_first(cell) for cells in bakes.values() for cell in cells]
    job.figures["first_readings"] = np.quantile(firsts, [0.05, 0.95]).tolist()
    return [
        replace(
            analyse(key, group, [Trend(None)], job.rng),
            as_read=as_read(readings[key]),
            age=conditions[key][0],
            temperature=conditions[key][1],
        )
        for key, group in usable(changes, job, FEWEST_CELLS).items()
    ]


def sections(states: Sequence[State], shape: Shape, job: Job) -> dict[str, Any]:
    thermal = _thermal(states, job)
    energy, coldest = thermal.get("activation_energy"), thermal.get("temperature")
    by_age = defaultdict(list)
    for state in states:
        if energy or state.temperature == coldest:
            faster = arrhenius(energy, coldest or 0, state.temperature or 0) if energy else 1
            by_age[(state.age or 0) * faster].append(state)
    ages = sorted(by_age)
    shifts = [curve([*map(_start, by_age[age])], [*map(_change, by_age[age])]) for age in ages]
    stds = [curve([*map(_start, by_age[age])], [state.std for state in by_age[age]]) for age in ages]
    job.warnings.append("A change between two reads holds the read noise of both, so the scatter is an upper bound.")
    drift = Relaxation(shape=shape, ages=tuple(ages), shift=tuple(shifts), std=tuple(stds), **thermal, **job.provenance)
    ends = job.figures.pop("first_readings")
    starts = [*map(_start, states)]
    if np.ptp(starts) > 0.1 * max(starts):
        return {"drift": drift, "conductance": conductance_range(starts, job)}
    reach = conductance_range(ends, job, "The central 90% of the first readings.") if ends[1] > 1.5 * ends[0] else None
    return {"drift": drift, "conductance": reach}


def _change(state: State) -> float:
    return float(state.traces[0].values.mean())


def _start(state: State) -> float:
    return state.as_read.mean - _change(state)


def _first(cell: Trace) -> float:
    return float(cell.values[_times(cell).argmin()])


def _thermal(states: Sequence[State], job: Job) -> dict[str, Any]:
    """The drift's fields for temperature. Its ages hold at the coldest."""
    temperatures = sorted({state.temperature for state in states if state.temperature is not None})
    if len(temperatures) < 2:
        return {"temperature": temperatures[0]} if temperatures else {}
    found = fit_arrhenius(states, [*map(_start, states)])
    if not 0.01 < found.activation_energy <= 10:
        job.warnings.append(
            "The change does not grow with both age and temperature, so there is no Arrhenius fit, and the card holds "
            f"the readings at {temperatures[0]:g} °C alone."
        )
        return {"temperature": temperatures[0]}
    if found.exponent is None:
        job.warnings.append(
            "With one age at each temperature, the activation energy rests on an assumption: that the change grows as "
            "the square root of the age. The measured points hold whatever it is. Bake for several times to fit it."
        )
        job.provenance["note"] += " The activation energy assumes a change that grows as the square root of the age."
    job.figures["arrhenius"] = found._asdict() | {"temperatures": temperatures}
    return {"temperature": temperatures[0], "hottest": temperatures[-1], "activation_energy": found.activation_energy}


def _by_temperature(cells: Sequence[Trace]) -> dict[float | None, list[Trace]]:
    """A cell's bake is that of its later readings, since the first is often taken before it, at room temperature."""
    if all(cell.temperatures is None for cell in cells):
        return {None: list(cells)} if cells else {}
    later = [(cell, _times(cell) > _times(cell).min()) for cell in cells]
    if any(cell.temperatures is None or np.isnan(cell.temperatures[rows]).any() for cell, rows in later):
        raise InputError("only some readings have a temperature; give each one's")
    logged = np.sort(np.concatenate([np.asarray(cell.temperatures)[rows] for cell, rows in later]))
    ovens = np.split(logged, np.flatnonzero(np.diff(logged) > _SAME_OVEN) + 1)
    if any(np.ptp(oven) > 3 * _SAME_OVEN for oven in ovens if len(oven)):
        raise InputError("the temperature changes gradually; retention needs bakes that each keep one temperature")
    bakes: dict[float | None, list[Trace]] = {}
    for oven in filter(len, ovens):
        found = bakes[round(float(np.median(oven)), 1)] = []
        for cell, rows in later:
            within = np.abs(np.asarray(cell.temperatures) - np.median(oven)) <= np.ptp(oven) + _SAME_OVEN / 2
            if (within & rows).any():
                found.append(cell.part(within if (within & ~rows).any() else within | ~rows))
    return bakes


def _times(cell: Trace) -> Floats:
    assert cell.times is not None
    return cell.times


def _since_first(cell: Trace) -> Floats:
    """Rows of age, reading and change, for every reading after the first."""
    times = _times(cell)
    later = times > times.min()
    return np.stack([times[later], cell.values[later], cell.values[later] - cell.values[times.argmin()]])


def _ages(times: Floats, job: Job) -> Floats:
    if times.min() < 0 or times.max() == times.min():
        raise InputError("the times must be ages since programming: not negative, and not all the same")
    ages = np.unique(times[times > 0])
    if len(ages) <= _MOST_AGES:
        return ages
    job.warnings.append("The cells were read at different ages, which were grouped by half decades.")
    groups = np.round(2 * np.log10(ages))
    return np.array([np.median(ages[groups == group]) for group in np.unique(groups)])


def _by_level(cells: Sequence[Trace], job: Job) -> dict[str, list[Trace]]:
    """From the lowest conductance to the highest."""
    groups = by_state(cells)
    if 1 < len(groups) < len(cells):
        return dict(sorted(groups.items(), key=lambda item: np.median([*map(_first, item[1])])))
    job.warnings.append("No states were given, so the cells were grouped by their first reading.")
    order = np.argsort([*map(_first, cells)])
    parts = np.array_split(order, int(np.clip(len(cells) // 100, 1, _MOST_STATES)))
    return {f"group {k}": [cells[index] for index in part] for k, part in enumerate(parts, start=1)}


class Arrhenius(NamedTuple):
    """In eV, with its standard error. `exponent` is the slope of ln(change) against ln(age), None if it was assumed."""

    activation_energy: float
    error: float | None
    exponent: float | None


def fit_arrhenius(states: Sequence[State], starts: Sequence[float]) -> Arrhenius:
    """ln(rms change) = a line in ln(first reading) + a polynomial in ln(age) - Ea / kT, of degree 1 or 2."""
    sizes = np.log([np.sqrt(np.mean(state.traces[0].values ** 2)) for state in states])
    ages = np.log([state.age or 0 for state in states])
    kelvins = [(state.temperature or 0) + ZERO_CELSIUS for state in states]
    coldness = 1 / (BOLTZMANN * np.array(kelvins))
    levels = np.log(np.abs(starts) + 1e-30)
    coldness -= coldness.mean()
    bakes = len({(state.age, state.temperature) for state in states})
    base = [np.ones_like(sizes), *([levels - levels.mean()] if len(states) > bakes and np.ptp(levels) > 0.2 else [])]
    if bakes == len({*kelvins}):  # one age a temperature says nothing of the law in time
        slope = np.linalg.lstsq(np.stack([coldness, *base], 1), sizes - ASSUMED_EXPONENT * ages)[0][0]
        return Arrhenius(float(-slope / ASSUMED_EXPONENT), None, None)
    heat, exponent = np.linalg.lstsq(np.stack([coldness, ages, *base], 1), sizes)[0][:2]
    if exponent <= 0.01:
        return Arrhenius(0.0, None, float(exponent))
    powers = (1, 2) if bakes >= 6 else (1,)

    def residuals(energy: np.ndarray) -> np.ndarray:
        time = ages - ages.mean() - energy[0] * coldness
        design = np.stack([*base, *(time**power for power in powers)], 1)
        return sizes - design @ np.linalg.lstsq(design, sizes)[0]

    best = optimize.least_squares(residuals, [-heat / exponent])
    free = len(sizes) - len(base) - len(powers) - 1
    of_fit = 2 * best.cost / free / (best.jac**2).sum() if free > 0 and best.jac.any() else 0.0
    # The same cells are read at every age, so the residuals do not show how a sample of cells differs from another.
    cells = sum(len(state.traces[0].values) for state in states) / bakes
    of_cells = 1 / (2 * cells * exponent**2 * len({*kelvins}) * np.unique(coldness).var())
    return Arrhenius(float(best.x[0]), float(np.sqrt(of_fit + of_cells)), float(exponent))
