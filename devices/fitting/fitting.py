"""From measurements, or from arrays in Python, to a card."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from devices.cards.device import Device
from devices.errors import InputError
from devices.fitting import cautions
from devices.fitting.candidates import CANDIDATES, Options
from devices.fitting.histogram import count
from devices.fitting.kinds import CURVES, KINDS, has_a_shape, step_table
from devices.fitting.kinds.kind import Curves, Job
from devices.fitting.likelihood import Parameter, parameters
from devices.fitting.merging import with_sections
from devices.fitting.moments import block_count
from devices.fitting.ranking import FOLDS, Ranked, rank
from devices.fitting.states import State, by_state
from devices.reading.conversion import to_conductance
from devices.reading.measurements import Measurements, Trace, check_size
from devices.reading.names import read_heading
from devices.reading.table import Layout
from devices.reading.voltages import amperes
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


def fit(
    readings: ArrayLike | Mapping[Any, ArrayLike],
    *,
    unit: str | None = None,
    read_voltage: float | None = None,
    interval: float | None = None,
    ages: ArrayLike | None = None,
    card: Device | None = None,
    targets: ArrayLike | None = None,
    voltages: ArrayLike | None = None,
    **options: Any,
) -> Any:
    """Fit a card to one state's readings, or to a mapping from each state's name to its readings.

    A state's readings are one trace, or an array of (cells, reads). `interval` is the time between reads in seconds.
    For `kind="relaxation"`, `ages` gives each read's age. For "programming", `targets` holds each reading's target, and
    for "products" the ideal outputs of (reads, columns). For "iv-sweep", the readings are currents at `voltages`.
    The other options are those of `analogbnn fit`: kind, family, detrend, window, settle, cell_kind, std_curve,
    levels, cell_output, origin, name and seed.

    The result has `.device`, `.figures` and `.warnings`; with a noise shape also `.shape`, `.family`, `.parameters` and
    `.ranking`; and for products `.hardware`, a dict of settings, in place of a device.
    """
    chosen = Options(**options)
    found = Measurements()
    layout = Layout(unit=unit, read_voltage=read_voltage, interval=interval)
    if card is not None and not isinstance(card, Device):
        raise InputError(f"card must come from devices.load(), not be a {type(card).__name__}")
    if targets is not None or voltages is not None or chosen.kind in ("products", "iv-sweep"):
        return fit_any(_pairs(readings, targets, voltages, layout.replace(kind=chosen.kind)), chosen, card)
    times = None if ages is None else np.asarray(ages, dtype=float)
    for state, given in readings.items() if isinstance(readings, Mapping) else [("all", readings)]:
        cells = np.asarray(given, dtype=float)
        cells = cells.reshape(1, -1) if cells.ndim == 1 or cells.shape[1:] == (1,) else cells
        if cells.ndim != 2 or (times is not None and times.shape != cells.shape[1:]):
            raise InputError(f"state {state!r}: give (reads,) or (cells, reads), and one age a read, not {cells.shape}")
        check_size(cells.size, len(found.traces) + len(cells))
        converted = to_conductance(cells, read_heading(""), layout)
        found.in_siemens = converted.in_siemens
        found.warnings = list(dict.fromkeys(filter(None, [*found.warnings, converted.warning])))
        for number, values in enumerate(converted.values):
            good = np.isfinite(values)
            found.dropped += int((~good).sum())
            found.traces.append(
                Trace(str(state), str(number), values[good], None if times is None else times[good], layout.interval)
            )
    if not found.traces:
        raise InputError("there are no readings")
    return fit_any(found, chosen, card)


def _pairs(readings: Any, targets: ArrayLike | None, voltages: ArrayLike | None, layout: Layout) -> Measurements:
    name, given = ("voltages", voltages) if layout.kind == "iv-sweep" else ("targets", targets)
    if given is None or isinstance(readings, Mapping) or layout.kind not in ("programming", "products", "iv-sweep"):
        raise InputError(
            '`targets` goes with kind="programming" or "products", and `voltages` with "iv-sweep", on arrays'
        )
    values = np.asarray(readings, dtype=float)
    controls = np.asarray(given, dtype=float)
    found = Measurements()
    if layout.kind == "iv-sweep" and controls.shape == values.shape[-1:]:
        controls = np.broadcast_to(controls, values.shape)
    if values.shape != controls.shape or values.ndim not in (1, 2) or not values.size:
        raise InputError(
            f"the readings are {values.shape} and `{name}` {controls.shape}; they must be alike, of 1 or 2 axes"
        )
    check_size(values.size, 1)
    if layout.kind == "programming":
        converted, wanted = (to_conductance(each.ravel(), read_heading(""), layout) for each in (values, controls))
        values = converted.values
        controls = wanted.values
        found.in_siemens = converted.in_siemens
        found.warnings += filter(None, [converted.warning])
    elif layout.kind == "products":
        values, controls = values.T, controls.T
    else:
        values = amperes(values.ravel(), read_heading("current"), layout).reshape(values.shape)
    for number, (own, beside) in enumerate(zip(np.atleast_2d(values), np.atleast_2d(controls), strict=True), start=1):
        found.dropped += int((~(good := np.isfinite(own + beside))).sum())
        found.traces.append(Trace(str(number), "", own[good], ordered=False, controls=beside[good]))
    return found
