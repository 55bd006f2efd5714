"""Current against voltage, for each branch between switchings: I = G (V + c2 V^2 + ... + c5 V^5) + an offset."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.polynomial.polynomial import polyval

from devices.cards.sections import PLAUSIBLE, Nonlinearity
from devices.errors import InputError
from devices.fitting.kinds.kind import Curves, Job, conductance_range
from devices.reading.measurements import Trace
from devices.shapes.law import Floats

_HIGHER_POWERS, _FEWEST_POINTS = (2, 3, 4, 5), 6
_PENALTY, _SWITCHED = 10.0, 0.1  # of the deviance, for each further power; the residual, over the current
_NEAR_ZERO, _JUMP, _ONE_STATE = 0.1, 1.3, 1.1  # of the largest voltage; factors on the conductance


def fit(traces: Sequence[Trace], job: Job) -> Curves:
    points, polynomials = [], []
    for trace in traces:
        if trace.controls is None or len(np.unique(trace.controls[np.isfinite(trace.controls)])) < _FEWEST_POINTS:
            raise InputError(f"an I-V sweep needs currents at {_FEWEST_POINTS} or more `voltages`")
        volts, currents = (each[np.isfinite(trace.controls)] for each in (trace.controls, trace.values))
        if min(volts) < -0.2 * max(volts) and (currents >= 0).all():
            job.warnings.append("The currents are magnitudes, and were given the voltage's sign.")
            currents = currents * np.sign(volts)
        currents = currents * np.sign(currents @ volts)
        branches = _branches(volts, currents)
        name = f"{trace.state} {trace.cell}".strip()
        if not branches or not all(_is_smooth(volts[rows], currents[rows]) for rows in branches):
            raise InputError(
                f"the sweep {name!r} is no smooth curve, nor a few with jumps between them, as when the cell switches "
                "gradually or the current is limited; keep the voltages at which the cell is only read"
            )
        for number, rows in enumerate(branches, start=1):
            polynomials.append(polynomial := _polynomial(volts[rows], currents[rows]))
            own = f"{name}, branch {number}".removeprefix("all, ") if len(branches) > 1 else name
            points.append((own, volts[rows], currents[rows], np.asarray(polyval(volts[rows], polynomial), float)))
    conductances = [float(each[1]) for each in polynomials]
    if not PLAUSIBLE[0] < (typical := float(np.median(conductances))) < PLAUSIBLE[1]:
        job.warnings.append(f"A conductance of {typical:.3g} S is unusual for a memory cell: check the units.")
    if len(points) > 1:
        job.warnings.append("The card has one non-linearity for all states: the sweeps' mean, weighted by conductance.")
    largest = min(float(np.abs(volts).max()) for _, volts, _, _ in points)
    coefficients = np.trim_zeros(np.sum(polynomials, axis=0)[2:] / sum(conductances), "b")
    note = "Fitted to an I-V sweep." if len(coefficients) else "An I-V sweep shows none."
    nonlinearity = Nonlinearity(coefficients=tuple(coefficients), largest_voltage=largest, **job.noted(note))
    job.figures["iv_sweep"] = {
        "conductance": typical,
        "conductances": conductances,
        "coefficients": nonlinearity.coefficients,
        "largest_voltage": largest,
        "nonlinearity": float(nonlinearity.chord(largest * np.sign(max(points[0][1], key=abs)))) - 1,
    }
    reach = conductance_range(conductances, job) if max(conductances) > 1.5 * min(conductances) else None
    return Curves(points, {"nonlinearity": nonlinearity, "conductance": reach})


def _is_smooth(volts: Floats, currents: Floats) -> bool:
    polynomial = _polynomial(volts, currents)
    misfit = np.std(currents - polyval(volts, polynomial))
    return bool(polynomial[1] > 0 and misfit <= _SWITCHED * np.sqrt(np.mean(currents**2)))


def _branches(volts: Floats, currents: Floats) -> list[np.ndarray]:
    """Each one's readings, from the lowest conductance up. The cell switches where I / V jumps, away from 0 V."""
    if _is_smooth(volts, currents):
        return [np.arange(len(volts))]
    clear = np.flatnonzero((np.abs(volts) > _NEAR_ZERO * np.abs(volts).max()) & (currents * volts > 0))
    jumps = np.abs(np.diff(np.log(currents[clear] / volts[clear]))) > np.log(_JUMP)
    parts = [
        rows for rows in np.split(np.arange(len(volts)), clear[1:][jumps]) if len({*volts[rows]}) >= _FEWEST_POINTS
    ]
    if sum(map(len, parts)) < 0.8 * len(volts):
        return []
    slopes = np.array([_polynomial(volts[rows], currents[rows])[1] for rows in parts])
    order = slopes.argsort()
    alike = np.split(order, np.flatnonzero(slopes[order][1:] > _ONE_STATE * slopes[order][:-1]) + 1)
    return [np.sort(np.concatenate([parts[k] for k in group])) for group in alike]


def _polynomial(volts: Floats, currents: Floats) -> Floats:
    """Its coefficients from the power 0 on. A higher power stays only if the readings need it."""
    scale = np.abs(volts).max()
    found = []
    for size in range(min(len(_HIGHER_POWERS), len(np.unique(volts)) - 4) + 1):
        for higher in itertools.combinations(_HIGHER_POWERS, size):
            powers = np.array([0, 1, *higher])
            design = (volts[:, None] / scale) ** powers
            polynomial = np.zeros(max(_HIGHER_POWERS) + 1)
            solution = np.linalg.lstsq(design, currents)[0]
            error = np.mean((currents - design @ solution) ** 2) / np.mean(currents**2) + 1e-10
            polynomial[powers] = solution / scale**powers
            found.append((len(volts) * np.log(error) + _PENALTY * size + sum(higher), polynomial))
    return min(found, key=lambda each: each[0])[1]
