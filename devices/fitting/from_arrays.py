"""The Python call for fitting."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from devices.cards.device import Device
from devices.errors import InputError
from devices.fitting.fit_options import Options
from devices.fitting.fitting import fit_any
from devices.reading.conversion import to_conductance
from devices.reading.measurements import Measurements, Trace, check_size
from devices.reading.names import read_heading
from devices.reading.table import Layout
from devices.reading.voltages import amperes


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
