"""CrossSim's tables of one pulse's change: one for each direction."""

from collections.abc import Sequence

import numpy as np

from devices.cards.pulses import Pulses, PulseSteps, label_of_ramp
from devices.cards.sections import Conductance, Programming
from devices.errors import InputError
from devices.fitting.kinds.kind import Curves, Job, curve
from devices.fitting.kinds.pulse_ramp import LEVELS_NOTE, about_the_pulses, levels_along
from devices.fitting.pulse_response import shape_with
from devices.reading.step_tables import StepTable
from devices.shapes.shape import Shape

_QUANTILES = 2000


def fit(tables: Sequence[StepTable], job: Job) -> Curves:
    ways = {"up" if np.mean(steps.mean.values) > 0 else "down": steps for steps in map(_steps, tables)}
    if len(ways) < len(tables):
        raise InputError("two of the tables go in the same direction; give one that rises and one that falls")
    ends = max(table.conductances[0] for table in tables), min(table.conductances[-1] for table in tables)
    if not 0 <= ends[0] < ends[1]:
        raise InputError("the tables have no conductances in common")
    ramps = {name: steps.across(ends, name == "up") for name, steps in ways.items()}
    if min(map(len, ramps.values())) < 3:
        raise InputError("the steps must be in the conductances' unit, and take 2 to 100,000 pulses across the range")
    places = np.linspace(*ends, 9)
    noise = curve(places.tolist(), np.mean([steps.std(places) for steps in ways.values()], axis=0).tolist())
    reach = Conductance.with_levels_at(levels_along([*ramps.values()], noise, ends), **job.noted(LEVELS_NOTE))
    pulses = Pulses(
        up=ways.get("up"), down=ways.get("down"), **job.noted("The moments of a CrossSim table's quantiles.")
    )
    write_noise = float(np.sqrt(np.mean(noise(places) ** 2)))
    job.figures["pulse_ramp"] = {
        **about_the_pulses(pulses, reach, {name: label_of_ramp(ramp) for name, ramp in ramps.items()}, job),
        **{"write_noise": write_noise, "within_a_cycle": write_noise, "cells": 1, "cycles": 1},
    }
    job.warnings.append("A table cannot tell write noise from read noise, and does not show how cells differ.")
    of_errors = job.noted("One pulse's noise, as verified writes leave it.")
    errors = Programming(std=noise, shape_origin="assumed", basis="ramp", **of_errors)
    points = []
    for name, ramp in ramps.items():
        simulated = ways[name].ramp(ramp[0], len(ramp) - 1, ends, ways[name].shape.ppf(job.rng.random(len(ramp) - 1)))
        points.append((f"the mean ramp {name}", np.arange(len(ramp), dtype=float), ramp, simulated))
    return Curves(points, {"conductance": reach, "programming": errors, "pulses": pulses})


def _steps(table: StepTable) -> PulseSteps:
    """Beyond a table's first and last probability, the tails are taken to be Gaussian."""
    scores = Shape("gaussian").ppf((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    known = Shape("gaussian").ppf(table.probabilities.clip(1e-9, 1 - 1e-9))
    beyond = (scores - scores.clip(known[0], known[-1])) / np.ptp(known)
    changes = np.stack([np.interp(scores, known, each) + beyond * (each[-1] - each[0]) for each in table.steps.T])
    mean, std = changes.mean(1), changes.std(1)
    standard = ((changes - mean[:, None]) / std.clip(1e-300)[:, None])[std > 1e-6 * np.abs(mean).max()]
    shape = shape_with(np.mean(standard**3), np.mean(standard**4) - 3) if standard.size else Shape("gaussian")
    conductances = table.conductances.tolist()
    return PulseSteps(mean=curve(conductances, mean.tolist()), std=curve(conductances, std.tolist()), shape=shape)
