"""Energy, area and delay of the circuits around the cells, in joules, square metres and seconds, and their settings.

Accelergy's ADC plug-in (Andrulis et al., arXiv 2404.06553) fits Murmann's ADC survey. ZigZag-IMC (KU Leuven's
zigzag-dse 3.10) has gates, a DAC and an ADC's delay at 28 nm. The buffer and the router are
ISAAC's at 32 nm (Shafiee et al., ISCA 2016), as hwcomponents-library 1.0 lists them. Capacitance and delay are taken to
scale with the node, and area with its square.
"""

import math
from typing import Any, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from devices.settings import Settings

# Each of these takes the place of a circuit model, but only where it is given.
OVERRIDES = ("read_time", "dac_energy", "adc_energy", "digital_mac_energy", "digital_random_energy")
REFERENCE_NODE = 28.0
# ZigZag-IMC's, in farads, square metres and seconds at 28 nm.
_NAND, _XOR, _FLIP_FLOP = (0.7e-15, 0.614e-12), (1.05e-15, 1.474e-12), (2.1e-15, 3.684e-12)
_DAC_CAPACITANCE_A_BIT, _CAPACITANCE_FOR_NOISE = 50e-15, 1e-18
_SETTLING_A_ROW, _COMPARISON = 6.53e-12, 0.64e-9
# ISAAC's, for each bit. One router of 150,000 um^2 serves 4 x 96 arrays of 128 x 128 cells, by links of 256 bits.
_ISAAC_NODE, _LINK_BITS = 32.0, 256
_BUFFER_ENERGY, _BUFFER_AREA = 20.45e-12 / _LINK_BITS, 83_000e-12 / (64 * 8192)
_ROUTER_ENERGY, _ROUTER_AREA_A_CELL = 20.74e-12 / _LINK_BITS, 150_000e-12 / (4 * 96 * 128**2)
_USUAL_SUPPLY = 0.9
CYCLE = 1e-9  # of the digital parts, at 28 nm
_FEWEST_BITS_OF_THE_FIT = 4  # below it the fit's energy rises again


class Constants(Settings):
    """In SI units, but for the node in nanometres and a cell's area in squares of it.

    `overrides` lists which of `OVERRIDES` were given. It fills itself, so that it lasts through a file.
    """

    read_voltage: NonNegativeFloat = 0.2
    read_time: NonNegativeFloat = 100e-9  # one pulse and its conversions
    activity: NonNegativeFloat = 0.25  # the mean of (input / its range)^2
    noise_cell_energy: NonNegativeFloat = 10e-15  # a tunable noise cell, each read
    dac_energy: NonNegativeFloat = 10e-15  # each bit of each conversion
    adc_energy: NonNegativeFloat = 5e-15  # each step of each conversion, so that a bit more doubles it
    digital_mac_energy: NonNegativeFloat = 0.5e-12  # an 8-bit multiply and add, with its weight from on-chip memory
    digital_random_energy: NonNegativeFloat = 2e-12  # one Gaussian number
    digital_mac_time: NonNegativeFloat = 1e-12  # 1,000 units at 1 GHz
    node: float = Field(default=REFERENCE_NODE, ge=3, le=350)
    supply_voltage: float = Field(default=_USUAL_SUPPLY, gt=0, le=10)
    adc: Literal["sar", "ramp"] = "sar"
    columns_per_adc: int = Field(default=8, ge=1)  # the median of 22 published non-volatile chips
    pulse_time: PositiveFloat = 10e-9
    cell_area: PositiveFloat = 20.0
    word_line_capacitance: NonNegativeFloat = 1.45e-15  # of one device's gate and wire, at 28 nm
    column_bias_current: NonNegativeFloat = 50e-6  # of the amplifier that holds a column's voltage
    write_energy: NonNegativeFloat = 100e-12  # to bring one device to its target, with all its pulses
    pulse_energy: NonNegativeFloat = 10e-12  # of one write pulse to one cell, in training
    write_time: NonNegativeFloat = 10e-6  # likewise one row of a tile; tiles are written at once
    samples: int | None = Field(default=None, ge=1)  # Monte Carlo samples in a prediction
    overrides: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _note_the_overrides(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(noted := given.get("overrides", [*given]), list | tuple):
            return given
        changed = [name for name in OVERRIDES if name in given and given[name] != cls.model_fields[name].default]
        return given | {"overrides": tuple(name for name in OVERRIDES if name in noted or name in changed)}

    @field_validator("samples", mode="before")
    @classmethod
    def _auto_is_none(cls, samples: Any) -> Any:
        return None if isinstance(samples, str) and samples.strip().lower() == "auto" else samples

    def replace(self, **changes: Any) -> "Constants":
        return super().replace(**{"overrides": (*self.overrides, *changes)} | changes)


class Circuit(NamedTuple):
    """`energy` and `delay` are those of one use."""

    energy: float = 0.0
    area: float = 0.0
    delay: float = 0.0


def sar_adc(bits: int, rows: int, constants: Constants) -> Circuit:
    """Successive approximation: each bit waits for a column of `rows` cells to settle, and for a comparison."""
    delay = bits * (_SETTLING_A_ROW * rows + _COMPARISON) * _scale(constants)
    fitted = max(bits, _FEWEST_BITS_OF_THE_FIT)
    energy, area = surveyed_adc(fitted, constants.node, 1 / delay)
    return Circuit(energy * bits / fitted, area * bits / fitted, delay)


def surveyed_adc(bits: int, node: float, rate: float) -> tuple[float, float]:
    """Energy and area of the best published ADCs, at `rate` conversions a second."""
    sndr = 6.0206 * bits + 1.761
    figure_of_merit = min(213.781 - 2.87190 * math.log(rate), 128.307 + 3.22051 * bits)
    picojoules = 0.5 * 10 ** ((sndr - figure_of_merit) / 10) * math.exp(24.57942) * node**1.88004 * bits**-2.82913
    square_microns = math.exp(1.34619) * node**0.99328 * rate**0.18072 * picojoules**0.29912
    return picojoules * 1e-12, square_microns * 1e-12


def ramp_adc(bits: int, rows: int, constants: Constants) -> Circuit:
    """Single slope, built here from the gates: in each of 2^bits steps a comparator latches, and two bits of a counter
    toggle. Thermal noise adds 1 aF x 4^bits. The ramp is shared by a tile, and left out."""
    steps = 2**bits
    switched = 3 * steps * _FLIP_FLOP[0] + _CAPACITANCE_FOR_NOISE * 4**bits
    area = _FLIP_FLOP[1] + bits * (_FLIP_FLOP[1] + _XOR[1] + _NAND[1])
    return _at_the_node(switched, area, _SETTLING_A_ROW * rows + steps * _COMPARISON, constants)


def row_driver(bits: int, constants: Constants) -> Circuit:
    """A DAC, or for one bit a switch. Its area is its input register's."""
    switched = _DAC_CAPACITANCE_A_BIT * bits if bits > 1 else _FLIP_FLOP[0] * bits
    return _at_the_node(switched, bits * _FLIP_FLOP[1], 0.0, constants)


def accumulator(bits: int, constants: Constants) -> Circuit:
    """For each bit a full adder, of three NAND and two XOR gates, and a flip-flop."""
    switched, area = (bits * (3 * _NAND[k] + 2 * _XOR[k] + _FLIP_FLOP[k]) for k in (0, 1))
    return _at_the_node(switched, area, 0.0, constants)


def multiplier_area(bits: int, constants: Constants) -> float:
    """Of one by 8 bits, with its accumulator: an AND gate and a full adder for each pair of bits."""
    return (
        _at_the_node(0.0, 8 * bits * (4 * _NAND[1] + 2 * _XOR[1]), 0.0, constants).area
        + accumulator(bits + 8, constants).area
    )


def buffer(constants: Constants) -> Circuit:
    """For each bit that is read or written, and for each that is held."""
    return _of_isaac(_BUFFER_ENERGY, _BUFFER_AREA, 0.0, constants)


def link(constants: Constants) -> Circuit:
    """For each bit that makes one hop between a tile and the buffer. The area is for each weight that it serves."""
    return _of_isaac(_ROUTER_ENERGY, _ROUTER_AREA_A_CELL, cycle(constants) / _LINK_BITS, constants)


def cycle(constants: Constants) -> float:
    return CYCLE * _scale(constants)


def word_lines(devices: float, constants: Constants) -> float:
    """The energy of switching on that many devices' access transistors, once."""
    return _at_the_node(devices * constants.word_line_capacitance, 0.0, 0.0, constants).energy


def clock(register_bits: float, cycles: int, constants: Constants) -> float:
    """The energy of clocking a tile's input and output registers. Each flip-flop loads the clock as one gate does."""
    return _at_the_node(register_bits * cycles * _NAND[0], 0.0, 0.0, constants).energy


def cell_area(constants: Constants) -> float:
    return constants.cell_area * (constants.node * 1e-9) ** 2


def pulse_time(constants: Constants) -> float:
    """For how long the cells conduct."""
    return constants.read_time if "read_time" in constants.overrides else constants.pulse_time


def digital_energy(name: str, constants: Constants) -> float:
    """`digital_mac_energy` or `digital_random_energy`. Their defaults are for 28 nm and 0.9 V."""
    if name in constants.overrides:
        return getattr(constants, name)
    return getattr(constants, name) * _scale(constants) * (constants.supply_voltage / _USUAL_SUPPLY) ** 2


def digital_mac_energy(constants: Constants, input_bits: float, weight_bits: float) -> float:
    """At another precision than 8 bits. Half is for fetching the weight, and half for a multiplier of that size."""
    at_8_bits = digital_energy("digital_mac_energy", constants)
    return (
        at_8_bits
        if "digital_mac_energy" in constants.overrides
        else at_8_bits * weight_bits / 8 * (1 + input_bits / 8) / 2
    )


def _scale(constants: Constants) -> float:
    return constants.node / REFERENCE_NODE


def _at_the_node(capacitance: float, area: float, delay: float, constants: Constants) -> Circuit:
    scale = _scale(constants)
    return Circuit(capacitance * scale * constants.supply_voltage**2, area * scale**2, delay * scale)


def _of_isaac(energy: float, area: float, delay: float, constants: Constants) -> Circuit:
    scale = constants.node / _ISAAC_NODE
    return Circuit(energy * scale * (constants.supply_voltage / _USUAL_SUPPLY) ** 2, area * scale**2, delay)
