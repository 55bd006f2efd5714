"""What one input vector takes on an array, and the area that the array covers."""

import math
from dataclasses import dataclass, replace

import numpy as np

from crossbar import circuits
from crossbar.base_hardware import BaseHardware
from crossbar.cell_kinds import cell_of
from crossbar.circuits import Constants
from crossbar.converters import Adc, Dac
from crossbar.layouts.encoding import ROTATION_BLOCK, Encoding
from crossbar.program import Program
from crossbar.programming.drawn_weights import one_draw, std_to_draw
from crossbar.programming.writing import placed
from crossbar.tile import split_evenly

_SAMPLED_ROWS, _SAMPLED_COLUMNS = 64, 32  # for the mean conductance
_GAIN_UNITS = 16  # multipliers of a tile, which keep up with its link
VALUE_BITS, SUM_BITS = 8, 16  # of an activation in a buffer, and of a partial sum
OF_THE_TILES = "cells", "word lines", "DACs", "ADCs", "amplifiers", "clock", "sums", "gains"


@dataclass(frozen=True)
class Item:
    """One line of a cost, in joules, square metres and seconds. Items' times follow each other."""

    energy: float = 0.0
    area: float = 0.0
    time: float = 0.0

    def __add__(self, other: "Item") -> "Item":
        return Item(self.energy + other.energy, self.area + other.area, self.time + other.time)

    def used(self, times: float) -> "Item":
        return Item(times * self.energy, self.area, times * self.time)


Items = dict[str, Item]


def total(items: Items) -> Item:
    return sum(items.values(), Item())


def merged(*every: Items) -> Items:
    found: Items = {}
    for name, item in (pair for items in every for pair in items.items()):
        found[name] = found.get(name, Item()) + item
    return found


@dataclass(frozen=True)
class Footprint:
    """All of a program that its cost follows from.

    `size` is its rows and columns of weights, and `serial` says of each bank whether it takes bits. Each weight has
    that many `devices`, of which `noise_cells` are on, and that `conductance` in all. An array that is
    `transposed` has converters of its own, but no cells or tiles. Each of its programmed `copies` has all these parts,
    and a read takes one.
    """

    size: tuple[int, int]
    serial: tuple[bool, ...]
    devices: int
    noise_cells: float
    conductance: float
    unsigned: bool
    encoding: Encoding
    looks_up: bool
    copies: int
    transposed: bool = False

    @classmethod
    def of(cls, program: Program, transposed: bool = False) -> "Footprint":
        spec, (rows, columns) = program.spec, program.size
        targets = program.targets[:: -(-rows // _SAMPLED_ROWS), :: -(-columns // _SAMPLED_COLUMNS)]
        if spec.hardware.copies:  # a copy holds a draw, and its cells are as quiet as they can be
            targets = one_draw(targets.mean, std_to_draw(targets, spec), key=0)
        some = placed(targets, spec)
        has_noise_cells = not cell_of(spec).is_always_noisy
        samples_by_reading = has_noise_cells and not spec.hardware.copies
        return cls(
            size=program.size,
            serial=tuple(bank.serial for bank in spec.banks),
            devices=spec.slices * (1 + spec.has_pairs) + has_noise_cells,
            noise_cells=float(np.mean(some.devices.noise_std > 0)) if samples_by_reading else 0.0,
            conductance=float(some.target.sum((0, 1)).mean()),
            unsigned=program.unsigned,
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

    def tiles(self, hardware: BaseHardware) -> int:
        return 0 if self.transposed else tiles_of(self.size, len(self.serial), hardware)

    @property
    def cells(self) -> int:
        return 0 if self.transposed else self.copies * self.devices * self.weights


@dataclass(frozen=True)
class ReadCost:
    """In SI units. A converter that is off takes nothing.

    `pulses` follow each other, and each takes `read_time` with its conversions. `gain_operations` are the digital
    multiply-adds: each tile's ADCs have a range of their own, so one follows every column.
    """

    tiles: int
    pulses: int
    read_time: float
    tile_reads: int
    dac_conversions: int
    adc_conversions: int
    gain_operations: int
    items: Items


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
    share_driven = 1 / rows if looks_up else 1.0
    pulse_time = constants.read_time if is_timed else constants.pulse_time
    conversion_time = 0.0 if is_timed else turns * adc.delay
    gains = columns * (1 if looks_up else len(row_tiles))
    of_copies = columns * circuits.accumulator(SUM_BITS, constants).energy  # and of the array's own bias
    multiplications, additions = _host_operations(array, hardware, len(row_tiles))
    link, input_bits = circuits.link(constants), hardware.dac_bits or VALUE_BITS
    bits_of_a_tile = (0 if looks_up else row_tiles[0].stop * input_bits) + column_tiles[0].stop * SUM_BITS
    return ReadCost(
        tiles=array.tiles(hardware),
        pulses=max(pulses),
        read_time=pulse_time + conversion_time,
        tile_reads=terms * len(column_tiles),
        dac_conversions=sum(pulses) * driven,
        adc_conversions=terms * columns,
        gain_operations=gains + multiplications,
        items={
            "cells": Item(
                reads * _cell_energy(array, hardware, dac),
                array.cells * circuits.cell_area(constants),
                max(pulses) * pulse_time,
            ),
            "word lines": Item(
                max(pulses) * circuits.word_lines(share_driven * array.devices * array.weights, constants)
            ),
            "DACs": Item(
                reads * driven * sum(each.energy for each in drivers),
                array.copies * driven * sum(each.area for each in drivers),
            ),
            "ADCs": Item(terms * columns * adc.energy, adcs * adc.area, max(pulses) * conversion_time),
            "amplifiers": Item(
                terms * columns * constants.column_bias_current * constants.supply_voltage * biased_time
            ),
            "clock": Item(circuits.clock(register_bits, (hardware.adc_bits or 0) + 2, constants)),
            "sums": Item((terms - 1) * columns * adder.energy + of_copies, adcs * adder.area if terms > 1 else 0.0),
            "gains": Item(
                gains * circuits.digital_energy("digital_mac_energy", constants),
                array.copies
                * len(row_tiles)
                * len(column_tiles)
                * _GAIN_UNITS
                * circuits.multiplier_area(SUM_BITS, constants),
                math.ceil(column_tiles[0].stop / _GAIN_UNITS) * circuits.cycle(constants),
            ),
            "input preparation": on_the_host(constants, multiplications, additions),
            "data movement": Item(
                (driven * input_bits + gains * SUM_BITS) * link.energy,
                0.0 if array.transposed else array.copies * array.weights * link.area,
                bits_of_a_tile * link.delay,
            ),
        },
    )


def tiles_of(size: tuple[int, int], banks: int, hardware: BaseHardware) -> int:
    """For those rows and columns of weights. Each bank and each programmed copy has tiles of its own."""
    down, across = split_evenly(size[0], hardware.rows), split_evenly(size[1], hardware.columns)
    return (hardware.copies or 1) * banks * len(down) * len(across)


def on_the_host(constants: Constants, multiplications: float = 0.0, additions: float = 0.0) -> Item:
    """Its area is the whole chip's, and is shared out there."""
    energy = multiplications * circuits.digital_energy("digital_mac_energy", constants)
    energy += additions * circuits.accumulator(SUM_BITS, constants).energy
    return Item(energy, 0.0, (multiplications + additions) * constants.digital_mac_time)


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
    multiplications = inputs * encoding.changes_inputs
    additions = inputs * (min(inputs, ROTATION_BLOCK).bit_length() - 1) * encoding.rotates
    if hardware.scaling != "fixed" and not array.looks_up:
        additions += inputs  # the comparisons that find the largest
        multiplications += inputs + outputs * (row_tiles if hardware.scaling == "per-tile" else 1)
    return multiplications, additions
