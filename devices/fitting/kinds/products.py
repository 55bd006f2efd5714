"""A chip's measured outputs against the ideal ones: measured = gain S tanh(ideal / S) + offset + noise.

Each column has its own gain and offset. The saturation S and the noise's std are the chip's.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize

from devices.errors import InputError
from devices.fitting.kinds.kind import Curves, Job
from devices.reading.measurements import Trace
from devices.shapes.law import Floats

_MOST_CELLS = 100  # whose full currents one column's output is likely to be
_FEWEST_READS, _SIGNIFICANT = 8, 10.8  # a deviance that chance passes once in 1,000


def fit(traces: Sequence[Trace], job: Job) -> Curves:
    tells = np.array([len(each.values) >= _FEWEST_READS and bool(np.ptp(_ideal(each))) for each in traces])
    if silent := [trace.state for trace, does in zip(traces, tells, strict=True) if not does]:
        needs = f"{_FEWEST_READS} or more outputs, whose `targets` vary"
        if not tells.any():
            raise InputError(f"column {silent[0]} needs {needs}")
        job.warnings.append(f"Left out column {', '.join(silent[:10])}, which keeps a gain of 1: a fit needs {needs}.")
    traces = [*itertools.compress(traces, tells)]
    ideals = [*map(_ideal, traces)]
    sizes = np.array([*map(len, ideals)])
    ideal, measured = np.concatenate(ideals), np.concatenate([trace.values for trace in traces])
    column = np.repeat(np.arange(len(sizes)), sizes)
    largest = float(np.abs(ideal).max())

    def lines(bend: float) -> tuple[Floats, Floats, Floats]:
        """The gains, the offsets and the fitted outputs, for a saturation of largest / bend."""
        x = np.tanh(ideal * bend / largest) * largest / bend if bend else ideal
        mean_x, mean_y = (np.bincount(column, each) / sizes for each in (x, measured))
        centred = x - mean_x[column]
        gains = np.bincount(column, centred * measured) / np.bincount(column, centred**2)
        return gains, mean_y - gains * mean_x, gains[column] * centred + mean_y[column]

    def deviance(bend: float) -> float:
        return len(ideal) * float(np.log(np.mean((measured - lines(bend)[2]) ** 2) + 1e-20 * measured.var()))

    if not np.ptp(measured):
        raise InputError("the measured outputs are all the same")
    best = optimize.minimize_scalar(deviance, bounds=(0, 5), options={"xatol": 1e-4})
    bend = float(best.x) if deviance(0) - best.fun > _SIGNIFICANT else 0.0
    gains, offsets, fitted = lines(bend)
    noises = np.sqrt(np.bincount(column, (measured - fitted) ** 2) / (sizes - 2))
    errors = noises / np.sqrt(sizes * [each.var() for each in ideals])
    common = _common_gain(gains, errors, traces, job)
    noise = float(np.sqrt(np.mean(noises**2)) / abs(common))
    job.figures["products"] = {
        "columns": [trace.state for trace in traces],
        "gains": gains / common,
        "gain_errors": errors / abs(common),
        "offsets": offsets / common,
        "noises": noises / abs(common),
        "output_noise": noise,
        "saturation": largest / bend if bend else None,
        "compression": 1 - np.tanh(bend) / bend if bend else 0.0,
        "largest_output": largest,
        "common_gain": common,
    }
    parts = np.split(fitted / common, np.cumsum(sizes)[:-1])
    points = [(trace.state, x, trace.values / common, y) for trace, x, y in zip(traces, ideals, parts, strict=True)]
    return Curves(points, hardware=_settings(job, tells))


def _ideal(trace: Trace) -> Floats:
    assert trace.controls is not None
    return trace.controls


def _common_gain(gains: Floats, errors: Floats, traces: Sequence[Trace], job: Job) -> float:
    """1, unless the measured outputs are in units of their own, such as an ADC's codes."""
    typical = float(np.median(gains))
    if dead := [
        trace.state for trace, sure in zip(traces, gains * np.sign(typical) > 2 * errors, strict=True) if not sure
    ]:
        raise InputError(
            f"{len(dead)} of {len(traces)} columns, such as {dead[0]}, do not follow their ideal outputs; check that "
            "the two are in the same order, with a row for each read, and leave dead columns out"
        )
    if 0.5 < typical < 2:
        return 1.0
    job.warnings.append(f"The measured outputs are {typical:.4g} times the ideal ones. That is taken as their unit.")
    return typical


def _settings(job: Job, are_fitted: np.ndarray) -> dict[str, Any]:
    found = job.figures["products"]
    unit = job.options.cell_output or 1.0
    if job.options.cell_output is None and (found["largest_output"] > _MOST_CELLS or found["output_noise"] > 1):
        raise InputError(
            f"the ideal outputs reach {found['largest_output']:.3g}, so they can hardly count one cell at full "
            "conductance and full input as 1; pass that cell's output as `cell_output`"
        )
    if job.options.cell_output is None:
        job.warnings.append(
            "The ideal outputs are taken to count one cell at full conductance and full input as 1. If they do not, "
            "pass that cell's output as `cell_output`: the noise, the offsets and the saturation all scale with it."
        )
    job.warnings.append(
        "The output noise holds all that the fit leaves. Unless the ideal outputs come from the conductances as "
        "programmed, that includes the devices' errors, which a card would add again."
    )
    settings = {"output_noise": found["output_noise"] / unit}
    settings |= {"output_saturation": found["saturation"] / unit} if found["saturation"] else {}
    gains = np.ones(len(are_fitted))
    offsets = np.zeros(len(are_fitted))
    gains[are_fitted] = found["gains"]
    offsets[are_fitted] = found["offsets"] / unit
    return settings | {"output_gains": gains.tolist(), "output_offsets": offsets.tolist()}
