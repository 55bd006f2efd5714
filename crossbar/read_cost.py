"""What one read of an array takes, and the area that it covers."""

import math
from dataclasses import dataclass

from crossbar import circuits
from crossbar.array import Array
from crossbar.converters import Adc, Dac
from crossbar.hardware import Hardware
from crossbar.tiling import split_evenly
from crossbar.transposed import Transposed


@dataclass(frozen=True)
class ReadCost:
    """Of one input vector, in SI units. A converter that is off takes nothing.

    `pulses` follow each other, and each takes `read_time` with its conversions. The sums add up the conversions of
    tiles, slices and bit planes. `gain_operations` are the digital multiplications for column gains and for scaling
    each read. A transposed read has converters of its own, but no cells or tiles.
    """

    tiles: int
    pulses: int
    read_time: float
    tile_reads: int
    dac_conversions: int
    adc_conversions: int
    gain_operations: int
    cell_energy: float
    dac_energy: float
    adc_energy: float
    sum_energy: float
    cell_area: float
    dac_area: float
    adc_area: float
    sum_area: float


def read_cost(array: Array, hardware: Hardware | None = None, looks_up: bool = False) -> ReadCost:
    """With other `hardware`, that of the same cells behind its tiles and converters.

    An array that `looks_up` a row by its number, as an embedding does, drives one row of average conductance.
    """
    hardware, readout, turned = hardware or array.spec.hardware, array.readout, isinstance(array, Transposed)
    constants, banks = hardware.cost, array.cells
    rows, columns = (hardware.columns, hardware.rows) if turned else (hardware.rows, hardware.columns)
    row_tiles, column_tiles = split_evenly(array.inputs, rows), split_evenly(array.outputs, columns)
    dac = Dac(hardware, readout.dac.unsigned)
    drivers = [] if looks_up else [dac.circuit(cells.serial) for cells in banks]
    adc = Adc(hardware).circuit(row_tiles[0].stop)
    pulses = [1 if looks_up else dac.pulses(cells.serial) for cells in banks]
    terms = sum(pulses) * (1 if looks_up else len(row_tiles))  # of one output's digital sum
    adder = circuits.accumulator((hardware.adc_bits or 0) + max(pulses) + math.ceil(math.log2(terms)), constants)
    driven = 0 if looks_up else array.inputs * len(column_tiles)  # every tile has its own row drivers
    adcs_a_row = sum(math.ceil((tile.stop - tile.start) / constants.columns_per_adc) for tile in column_tiles)
    adcs = adcs_a_row * len(row_tiles) * len(banks)
    read_time = constants.pulse_time + min(constants.columns_per_adc, column_tiles[0].stop) * adc.delay
    return ReadCost(
        tiles=0 if turned else len(row_tiles) * len(column_tiles),
        pulses=max(pulses),
        read_time=constants.read_time if "read_time" in constants.overrides else read_time,
        tile_reads=terms * len(column_tiles),
        dac_conversions=sum(pulses) * driven,
        adc_conversions=terms * array.outputs,
        gain_operations=_gain_operations(array, hardware, looks_up),
        cell_energy=_cell_energy(array, hardware, dac, looks_up),
        dac_energy=driven * sum(each.energy for each in drivers),
        adc_energy=terms * array.outputs * adc.energy,
        sum_energy=(terms - 1) * array.outputs * adder.energy,
        cell_area=0.0 if turned else float(array.store.totals[0]) * circuits.cell_area(constants),
        dac_area=driven * sum(each.area for each in drivers),
        adc_area=adcs * adc.area,
        sum_area=adcs * adder.area if terms > 1 else 0.0,
    )


def _cell_energy(array: Array, hardware: Hardware, dac: Dac, looks_up: bool) -> float:
    """activity x V^2 x G x time for each pulse, and a tunable noise cell's own."""
    constants, (_, noise_cells, conductance) = hardware.cost, array.store.totals
    pulse = constants.read_voltage**2 * conductance * circuits.pulse_time(constants)
    noise = noise_cells * constants.noise_cell_energy
    if looks_up:
        return float(pulse + noise) / array.inputs
    noise_pulses = dac.pulses(hardware.bit_serial and hardware.noise_pulse == "bit-serial")
    return float(constants.activity * pulse * dac.pulses(array.cells[0].serial) + noise * noise_pulses)


def _gain_operations(array: Array, hardware: Hardware, looks_up: bool) -> int:
    gains = array.outputs if array.readout.column_gains else 0
    if isinstance(array, Transposed) and (array.input_gain != 1).any():
        gains = array.inputs
    scales_reads = hardware.input_scaling == "per-read" and not looks_up
    return gains + (array.inputs + array.outputs if scales_reads else 0)
