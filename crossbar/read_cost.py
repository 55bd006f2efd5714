"""What one input vector takes on an array, and the area that the array covers."""

import math
from dataclasses import dataclass, replace

import numpy as np

from crossbar import circuits
from crossbar.base_hardware import BaseHardware
from crossbar.cell_kinds import cell_of
from crossbar.converters import Adc, Dac
from crossbar.layouts.encoding import ROTATION_BLOCK, Encoding
from crossbar.program import Program
from crossbar.programming.writing import placed
from crossbar.tiling import split_evenly

_SAMPLED_ROWS, _SAMPLED_COLUMNS = 64, 32  # for the mean conductance
_HOST_BITS = 16  # of the digital host's additions
ENERGIES = "cell", "word_line", "dac", "adc", "static", "clock", "sum", "gain"
AREAS = "cell", "dac", "adc", "sum"


@dataclass(frozen=True)
class Footprint:
    """All of a program that its cost follows from.

    `size` is its rows and columns of weights, and `serial` says of each bank whether it takes bits. Each weight has
    that many `devices`, of which `noise_cells` are on, and that `conductance` in all. With `column_gains` a digital
    multiply-add follows each column of each tile, and with `shifts` an addition follows each output. An array that is
    `transposed` has converters of its own, but no cells or tiles. Each of its programmed `copies` has all these parts,
    and a read takes one.
    """

    size: tuple[int, int]
    serial: tuple[bool, ...]
    devices: int
    noise_cells: float
    conductance: float
    unsigned: bool
    column_gains: bool
    shifts: bool
    encoding: Encoding
    looks_up: bool
    copies: int
    transposed: bool = False

    @classmethod
    def of(cls, program: Program, is_calibrated: bool, transposed: bool = False) -> "Footprint":
        spec, (rows, columns) = program.spec, program.size
        some = placed(program.targets[:: -(-rows // _SAMPLED_ROWS), :: -(-columns // _SAMPLED_COLUMNS)], spec)
        has_noise_cells = not cell_of(spec).is_always_noisy
        samples_by_reading = has_noise_cells and not spec.hardware.copies
        return cls(
            size=program.size,
            serial=tuple(bank.serial for bank in spec.banks),
            devices=spec.slices * (1 + spec.has_pairs) + has_noise_cells,
            noise_cells=float(np.mean(some.devices.noise_std > 0)) if samples_by_reading else 0.0,
            conductance=float(some.target.sum((0, 1)).mean()),
            unsigned=program.unsigned,
            column_gains=is_calibrated or program.has_column_gains,
            shifts=bool(program.bias.any()),
            encoding=program.encoding,
            looks_up=program.looks_up,
            copies=spec.hardware.copies or 1,
            transposed=transposed,
        )

    def of_the_whole(self, inputs: int, outputs: int) -> "Footprint":
        """Where it is of a trial, which has only some of those."""
        return replace(self, size=(inputs if self.looks_up else self.size[0], outputs * self.encoding.column_copies))

    @property
    def weights(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def cells(self) -> int:
        return 0 if self.transposed else self.copies * self.devices * self.weights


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
    reads = array.encoding.reads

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
            "word_line": max(pulses) * circuits.word_lines(share_driven * array.devices * array.weights, constants),
            "dac": reads * driven * sum(each.energy for each in drivers),
            "adc": terms * columns * adc.energy,
            "static": terms * columns * constants.column_bias_current * constants.supply_voltage * biased_time,
            "clock": circuits.clock(register_bits, (hardware.adc_bits or 0) + 2, constants),
            "sum": (terms - 1) * columns * adder.energy
            + additions * circuits.accumulator(_HOST_BITS, constants).energy,
            "gain": multiplications * circuits.digital_energy("digital_mac_energy", constants),
        },
        areas={
            "cell": array.cells * circuits.cell_area(constants),
            "dac": array.copies * driven * sum(each.area for each in drivers),
            "adc": adcs * adc.area,
            "sum": adcs * adder.area if terms > 1 else 0.0,
        },
    )


def _cell_energy(array: Footprint, hardware: BaseHardware, dac: Dac) -> float:
    """The cells' current comes from the supply: supply x sqrt(activity) x read voltage x G x time for each pulse. A
    tunable noise cell has its own."""
    constants = hardware.cost
    noise_cells, conductance = array.noise_cells * array.weights, array.conductance * array.weights
    pulse = constants.supply_voltage * constants.read_voltage * conductance * circuits.pulse_time(constants)
    noise = noise_cells * constants.noise_cell_energy
    if array.looks_up:
        return float(pulse + noise) / array.size[0]
    noise_pulses = dac.pulses(hardware.bit_serial and hardware.noise_pulse == "bit-serial")
    return float(constants.activity**0.5 * pulse * dac.pulses(array.serial[0]) + noise * noise_pulses)


def _host_operations(array: Footprint, hardware: BaseHardware, row_tiles: int) -> tuple[int, int]:
    """Multiply-adds, and plain additions. Inputs are scaled before they are copied, and outputs after they are
    summed."""
    encoding, columns = array.encoding, array.size[1]
    inputs, outputs = len(encoding.scale), columns // encoding.column_copies
    tiles_read = 1 if array.looks_up else row_tiles
    multiplications = columns * tiles_read * array.column_gains + inputs * encoding.changes_inputs
    additions = inputs * (min(inputs, ROTATION_BLOCK).bit_length() - 1) * encoding.rotates
    additions += (columns - outputs) * tiles_read + outputs * array.shifts
    if hardware.scaling != "fixed" and not array.looks_up:
        multiplications += inputs + outputs * (row_tiles if hardware.scaling == "per-tile" else 1)
    return multiplications, additions
