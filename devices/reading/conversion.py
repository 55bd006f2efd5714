"""From readings as saved to conductances in siemens."""

from dataclasses import dataclass

import numpy as np

from devices.cards.sections import PLAUSIBLE
from devices.errors import InputError
from devices.reading.names import Heading
from devices.reading.table import Layout
from devices.reading.units import ELECTRICAL, SYMBOLS, Unit, parse_unit
from devices.shapes.law import Floats

# Instruments mark an overflow with a number such as 9.9e37 or 7e22.
OVERFLOW, _TIMES_THE_OTHERS = 1e15, 1e6
LARGEST_READ_VOLTAGE = 10.0
_UNITS = "S, ohm or A, with any prefix, such as uS, kohm or nA"
_CIRCUITS = "For siemens, pass `bias_current`, `series_resistance` or a current amplifier's `gain`."


@dataclass(frozen=True)
class Converted:
    """Without `in_siemens` the values have a shape, but no known scale."""

    values: Floats
    in_siemens: bool
    note: str
    warning: str | None = None


def given_unit(text: str) -> Unit:
    unit = parse_unit(text, "conductance")
    if unit is None or unit.quantity not in (*ELECTRICAL, "voltage"):
        raise InputError(f"unknown unit {text!r}; give {_UNITS}")
    return unit


def quantity_of(heading: Heading, unit_text: str | None) -> str | None:
    unit = given_unit(unit_text) if unit_text and not heading.by_row else heading.unit
    return unit.quantity if unit else heading.role


def without_overflows(values: Floats) -> Floats:
    sizes = np.abs(values)
    usual = sizes[(sizes > 0) & (sizes < OVERFLOW)]
    largest = _TIMES_THE_OTHERS * np.quantile(usual[:: len(usual) // 10_000 + 1], 0.9) if len(usual) else OVERFLOW
    return np.where(sizes < min(largest, OVERFLOW), values, np.nan)


def to_conductance(values: Floats, heading: Heading, layout: Layout, volts: Floats | float | None = None) -> Converted:
    """The layout's unit is the user's word, which beats the heading's but not the rows'. Overflow marks become NaN.

    `volts` is the read voltage, where the layout has none.
    """
    values = without_overflows(values)
    unit_text = layout.unit
    volts = volts if layout.read_voltage is None else layout.read_voltage
    unit = given_unit(unit_text) if unit_text else heading.unit
    warning = None
    if unit_text and heading.by_row:
        unit, unit_text, warning = heading.unit, None, f"The rows have units of their own, so {unit_text} is not used."
    elif unit_text and heading.unit and heading.unit != unit:
        warning = f"The file says {heading.unit_text}, but {unit_text} was given and is used."
    quantity = quantity_of(heading, unit_text)
    reversal = ""
    if unit:
        values *= unit.factor
    if layout.has_circuit:
        if quantity in ELECTRICAL:
            raise InputError(f"`bias_current`, `series_resistance` and `gain` are for volts, and this is a {quantity}")
        return _from_volts(values, layout)
    if quantity == "voltage":
        return Converted(values, False, "volts", f"The readings are volts, so only the shape is fitted. {_CIRCUITS}")
    if quantity == "resistance":
        values = 1 / np.where(values > 0, values, np.nan)
    elif quantity == "current":
        if volts is None:
            raise InputError("the readings are currents, and no read voltage is known; pass `read_voltage`")
        if isinstance(volts, float) and abs(volts) > LARGEST_READ_VOLTAGE:
            raise InputError(f"{volts:g} V is too large for a read voltage; give it in volts, as 0.2 for 200 mV")
        values = values / np.where(volts == 0, np.nan, volts)
    finite = values[np.isfinite(values)]
    typical = float(np.median(np.abs(finite))) if len(finite) else 0.0
    if quantity == "current" and len(finite) and np.quantile(finite, 0.99) < 0:
        values, reversal = -values, ", with its sign reversed"
    if quantity not in ELECTRICAL:
        said = f"The unit {heading.unit_text!r} is not one of conductance" if heading.unit_text else "No unit is given"
        return Converted(values, False, "no unit", f"{said}, so only the shape is fitted; `unit` takes {_UNITS}.")
    plausible = PLAUSIBLE[0] < typical < PLAUSIBLE[1]
    if unit:
        if not plausible and typical:
            warning = f"A typical conductance of {typical:.3g} S is unusual for a memory cell: check the unit."
        said = "each row's unit" if heading.by_row else unit_text or heading.unit_text
        return Converted(values, True, f"{quantity} in {said}{reversal}", warning)
    if plausible and not heading.unit_text:
        symbol = SYMBOLS[quantity]
        warning = f"The {quantity} has no unit, and is taken to be in {symbol}; if it is not, pass `unit`."
        return Converted(values, True, f"{quantity} in {symbol}{reversal}", warning)
    warning = f"The unit of the {quantity} is not known, so only the shape is fitted; `unit` takes {_UNITS}."
    return Converted(values, False, f"{quantity} with no unit", warning)


def _from_volts(measured: Floats, layout: Layout) -> Converted:
    """`gain` is in volts a volt beside a bias current or a series resistor, and otherwise in volts an ampere."""
    signal = measured / (layout.gain or 1)
    applied = layout.read_voltage or 0.0
    if layout.bias_current:
        values = layout.bias_current / signal
        how = f"at a bias of {layout.bias_current:g} A"
    elif layout.series_resistance:
        on_cell = signal if layout.across == "cell" else applied - signal
        values = (applied - on_cell) / (on_cell * layout.series_resistance)
        how = f"across the {layout.across}"
        if not np.nanmedian(values) > 0:
            raise InputError(f"the readings do not lie between 0 and the {applied:g} V of `read_voltage`")
    else:
        values = signal / applied
        how = f"from an amplifier of {layout.gain:g} V/A"
    typical = np.nanmedian(values)  # an amplifier may invert
    unusual = (
        f"A typical conductance of {abs(typical):.3g} S is unusual for a memory cell: check the circuit's figures."
    )
    plausible = PLAUSIBLE[0] < abs(typical) < PLAUSIBLE[1]
    return Converted(values * np.sign(typical), True, f"volts {how}", None if plausible else unusual)
