"""From measurements to a card."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from devices.cards.device import Device
from devices.errors import InputError
from devices.fitting import cautions
from devices.fitting.candidates import CANDIDATES
from devices.fitting.fit_options import Options
from devices.fitting.histogram import count
from devices.fitting.kinds import CURVES, KINDS, has_a_shape, step_table
from devices.fitting.kinds.kind import Curves, Job
from devices.fitting.merging import with_sections
from devices.fitting.moments import block_count
from devices.fitting.parameters import Parameter, parameters
from devices.fitting.ranking import FOLDS, Ranked, rank
from devices.fitting.states import State, by_state
from devices.reading.measurements import Measurements
from devices.shapes.shape import Shape

MAX_STATES = 2000


@dataclass(frozen=True, repr=False)
class Fit:
    """`shape_gaps` holds each state's distance from the pooled shape, and whether that is more than chance."""

    device: Device
    chosen: Ranked
    ranking: list[Ranked]
    parameters: list[Parameter]
    states: list[State]
    shape_gaps: list[tuple[float, bool]]
    warnings: list[str]
    measurements: Measurements
    options: Options
    figures: dict[str, Any]

    @property
    def shape(self) -> Shape:
        return self.chosen.fitted.shape

    @property
    def family(self) -> str:
        return self.shape.family

    @property
    def one_shape(self) -> bool:
        return not any(differs for _, differs in self.shape_gaps)

    def __repr__(self) -> str:
        return f"Fit(shape={self.shape}, {len(self.states)} states, {len(self.warnings)} warnings)"


@dataclass(frozen=True, repr=False)
class CurveFit:
    """Of a pulse ramp, an I-V sweep or a few cells' drift, which give a `device`, or of products, which give `hardware`
    settings."""

    device: Device | None
    hardware: dict[str, Any] | None
    curves: Curves
    warnings: list[str]
    measurements: Measurements
    options: Options
    figures: dict[str, Any]

    def __repr__(self) -> str:
        return f"CurveFit(kind={self.options.kind}, {len(self.curves.points)} traces, {len(self.warnings)} warnings)"


def fit_any(measurements: Measurements, options: Options, card: Device | None = None) -> Fit | CurveFit:
    """With a `card`, the result is that card with what was measured in the place of its own."""
    if has_a_shape(options.kind, len(measurements.traces)):
        return fit_measurements(measurements, options, card)
    job = _job(measurements, options)
    tables = measurements.step_tables
    curves = step_table.fit(tables, job) if tables else CURVES[options.kind](measurements.traces, job)
    if card and not curves.sections:
        raise InputError("products give a hardware file, and go into no `card`")
    device = with_sections(card, dict(curves.sections), job) if curves.sections else None
    return CurveFit(device, curves.hardware, curves, _once(job.warnings), measurements, job.options, job.figures)


def fit_measurements(measurements: Measurements, options: Options, card: Device | None = None) -> Fit:
    """For the kinds that have a noise shape."""
    if len(by_state(measurements.traces)) > MAX_STATES and options.kind != "relaxation":
        raise InputError(f"there are more than the limit of {MAX_STATES:,} states; is the state's column right?")
    job = _job(measurements, options)
    options, warnings = job.options, job.warnings
    states = KINDS[options.kind].states(measurements.traces, job)
    effective = [state.effective for state in states]
    blocks = FOLDS * block_count(np.median(effective) / FOLDS, 2, 10)
    histogram = count([state.sample for state in states], blocks, job.rng)
    chosen, ranking = rank(histogram, options.family, sum(effective))
    found = parameters(CANDIDATES[chosen.name], chosen.fitted, histogram, sum(effective), job.rng)
    states = [replace(state, moments=state.moments.widened_for(chosen.fitted.shape)) for state in states]
    gaps = cautions.shape_gaps(states)
    warnings += [*cautions.about_readings(states, options), *cautions.about_shape(states, chosen, found, gaps)]
    job.provenance["note"] = f"Fitted to {histogram.total.sum():,.0f} readings."
    device = with_sections(card, KINDS[options.kind].sections(states, chosen.fitted.shape, job), job)
    return Fit(device, chosen, ranking, found, states, gaps, _once(warnings), measurements, options, job.figures)


def _job(measurements: Measurements, options: Options) -> Job:
    warnings = list(measurements.warnings)
    if measurements.dropped:
        warnings.append(f"Dropped {measurements.dropped:,} gaps, overflow marks or impossible readings.")
    if measurements.simulated:
        options = options.replace(origin="simulated")
    provenance = {"origin": options.origin, "note": "", "sources": tuple(measurements.sources)}
    return Job(options, measurements.in_siemens, provenance, np.random.default_rng(options.seed), warnings)


def _once(warnings: list[str]) -> list[str]:
    return list(dict.fromkeys(warnings))
