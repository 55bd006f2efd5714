"""What one input vector takes on an array, and the area that the array covers."""

import math
from dataclasses import dataclass

from crossbar import circuits
from crossbar.array import Array
from crossbar.base_hardware import BaseHardware
from crossbar.converters import Adc, Dac
from crossbar.encoding import ROTATION_BLOCK, Encoding
from crossbar.tiling import split_evenly
from crossbar.transposed import Transposed
from devices.shapes.law import Floats

_HOST_BITS = 16  # of the digital host's additions
ENERGIES = "cell", "word_line", "dac", "adc", "static", "clock", "sum", "gain"
AREAS = "cell", "dac", "adc", "sum"


@dataclass(frozen=True)
class Footprint:
    """All that an array's cost follows from, whether it is programmed or only planned.

    `size` is its rows and columns of cells, `serial` says of each bank whether it takes bits, and `totals` are those of
    `ConductanceMap`. `gains` counts the digital multiply-adds for column gains and shifts. An array that `looks_up` a
    row by its number, as an embedding does, drives one row of average conductance. One that is `transposed` has
    converters of its own, but no cells or tiles. Each of its programmed `copies` has all these parts, and a read takes
    one.
    """

    size: tuple[int, int]
    serial: tuple[bool, ...]
    totals: Floats
    unsigned: bool
    gains: int
    encoding: Encoding | None = None
    looks_up: bool = False
    transposed: bool = False
    copies: int = 1

    @classmethod
    def of(cls, array: Array, looks_up: bool = False, shifts: bool = False) -> "Footprint":
        """With `shifts`, a digital gain or shift follows it. That and a column's own gain are one multiply-add."""
        readout = array.readout
        columns = array.size[1]
        gains = columns if readout.path.has_column_gains else array.outputs * shifts
        if readout.tile_gains is not None or readout.tile_offsets is not None:
            gains = columns * (1 if looks_up else len(readout.row_tiles))
        if isinstance(array, Transposed) and (array.input_gain != 1).any():
            gains += array.inputs
        serial = tuple(cells.serial for cells in array.cells)
        return cls(
            array.size,
            serial,
            array.store.totals,
            readout.dac.unsigned,
            gains,
            array.encoding,
            looks_up,
            isinstance(array, Transposed),
            array.spec.hardware.copies or 1,
        )


@dataclass(frozen=True)
class ReadCost:
    """In SI units. A converter that is off takes nothing.

    `pulses` follow each other, and each takes `read_time` with its conversions. The sums add up the conversions of
    tiles, slices, bit planes and copies, and rotate the inputs. `gain_operations` are the digital multiply-adds.
    """

    tiles: int
    pulses: int
    read_time: float
    tile_reads: int
    dac_conversions: int
    adc_conversions: int
    gain_operations: int
    energies: dict[str, float]  # by `ENERGIES`
    areas: dict[str, float]  # by `AREAS`

    @property
    def energy(self) -> float:
        return sum(self.energies.values())


def read_cost(array: Footprint, hardware: BaseHardware) -> ReadCost:
    constants, looks_up = hardware.cost, array.looks_up
    rows, columns = array.size
    limits = (hardware.columns, hardware.rows) if array.transposed else (hardware.rows, hardware.columns)
    row_tiles, column_tiles = split_evenly(rows, limits[0]), split_evenly(columns, limits[1])
    reads = array.encoding.reads if array.encoding else 1

    dac = Dac(hardware, array.unsigned)
    drivers = [] if looks_up else [dac.circuit(serial) for serial in array.serial]
    driven = 0 if looks_up else rows * len(column_tiles)  # every tile has its own row drivers
    pulses = [reads * (1 if looks_up else dac.pulses(serial)) for serial in array.serial]

    adc = Adc(hardware).circuit(row_tiles[0].stop)
    terms = sum(pulses) * (1 if looks_up else len(row_tiles))  # of one column's digital sum
    adder = circuits.accumulator(
        (hardware.adc_bits or 0) + max(pulses) // reads + math.ceil(math.log2(terms)), constants
    )
    adcs_a_row = sum(math.ceil((tile.stop - tile.start) / constants.columns_per_adc) for tile in column_tiles)
    adcs = array.copies * adcs_a_row * len(row_tiles) * len(array.serial)

    is_timed = "read_time" in constants.overrides
    turns = min(constants.columns_per_adc, column_tiles[0].stop)
    biased_time = constants.read_time if is_timed else constants.pulse_time + adc.delay  # of each column
    register_bits = sum(pulses) * driven * (hardware.dac_bits or 0) + terms * columns * (hardware.adc_bits or 0)
    multiplications, additions = _host_operations(array, hardware, len(row_tiles))
    share_driven = 1 / rows if looks_up else 1.0
    return ReadCost(
        tiles=0 if array.transposed else array.copies * len(row_tiles) * len(column_tiles),
        pulses=max(pulses),
        read_time=constants.read_time if is_timed else constants.pulse_time + turns * adc.delay,
        tile_reads=terms * len(column_tiles),
        dac_conversions=sum(pulses) * driven,
        adc_conversions=terms * columns,
        gain_operations=multiplications,
        energies={
            "cell": reads * _cell_energy(array, hardware, dac),
            "word_line": max(pulses) * circuits.word_lines(share_driven * float(array.totals[0]), constants),
            "dac": reads * driven * sum(each.energy for each in drivers),
            "adc": terms * columns * adc.energy,
            "static": terms * columns * constants.column_bias_current * constants.supply_voltage * biased_time,
            "clock": circuits.clock(register_bits, (hardware.adc_bits or 0) + 2, constants),
            "sum": (terms - 1) * columns * adder.energy
            + additions * circuits.accumulator(_HOST_BITS, constants).energy,
            "gain": multiplications * circuits.digital_energy("digital_mac_energy", constants),
        },
        areas={
            "cell": 0.0 if array.transposed else array.copies * float(array.totals[0]) * circuits.cell_area(constants),
            "dac": array.copies * driven * sum(each.area for each in drivers),
            "adc": adcs * adc.area,
            "sum": adcs * adder.area if terms > 1 else 0.0,
        },
    )


def _cell_energy(array: Footprint, hardware: BaseHardware, dac: Dac) -> float:
    """The cells' current comes from the supply: supply x sqrt(activity) x read voltage x G x time for each pulse. A
    tunable noise cell has its own."""
    constants = hardware.cost
    _, noise_cells, conductance = array.totals
    pulse = constants.supply_voltage * constants.read_voltage * conductance * circuits.pulse_time(constants)
    noise = noise_cells * constants.noise_cell_energy
    if array.looks_up:
        return float(pulse + noise) / array.size[0]
    noise_pulses = dac.pulses(hardware.bit_serial and hardware.noise_pulse == "bit-serial")
    return float(constants.activity**0.5 * pulse * dac.pulses(array.serial[0]) + noise * noise_pulses)


def _host_operations(array: Footprint, hardware: BaseHardware, row_tiles: int) -> tuple[int, int]:
    """Multiply-adds, and plain additions. Inputs are scaled before they are copied, and outputs after they are
    summed."""
    encoding, (inputs, outputs) = array.encoding, array.size
    multiplications, additions = array.gains, 0
    if encoding:
        inputs = len(encoding.scale)
        outputs = outputs // encoding.column_copies
        multiplications += inputs * encoding.changes_inputs
        additions += inputs * (min(inputs, ROTATION_BLOCK).bit_length() - 1) * encoding.rotates
        additions += (array.size[1] - outputs) * (1 if array.looks_up else row_tiles)
    if hardware.scaling != "fixed" and not array.looks_up:
        multiplications += inputs + outputs * (row_tiles if hardware.scaling == "per-tile" else 1)
    return multiplications, additions
