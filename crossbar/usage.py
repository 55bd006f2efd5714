"""What an array is made of, what it clipped, and what reading it costs."""

from dataclasses import dataclass

from crossbar.array import Array
from crossbar.transposed import Transposed


@dataclass(frozen=True)
class Usage:
    """Counts of parts and of weights, and the shares of the conversions so far that clipped.

    `tiles` counts the blocks that the matrix is split into; `cells` counts every device, noise cells included.
    A transposed read has none of its own.
    """

    inputs: int
    outputs: int
    tiles: int
    cells: int
    stds_below_floor: int
    stds_above_ceiling: int
    conductances_clipped_at_zero: int
    dac_clipped: float | None
    adc_clipped: float | None


@dataclass(frozen=True)
class ReadCost:
    """Of one input vector. `pulses` follow each other in time. Energies are None while a converter is off."""

    pulses: int
    tile_reads: int
    dac_conversions: int
    adc_conversions: int
    cell_energy: float
    dac_energy: float | None
    adc_energy: float | None


def usage(array: Array) -> Usage:
    readout, cells = array.readout, 0 if isinstance(array, Transposed) else int(array.store.totals[0])
    counts, (inputs, outputs) = readout.counts, array._banks[0].mean.shape
    dac, adc = (counts[f"{name}_clipped"] / counts[name] if counts[name] else None for name in ("dac", "adc"))
    below, above, at_zero = array.unreached.tolist()
    tiles = len(readout.row_tiles) * len(readout.column_tiles) if cells else 0
    return Usage(inputs, outputs, tiles, cells, below, above, at_zero, dac, adc)


def read_cost(array: Array, one_row: bool = False) -> ReadCost:
    """With `one_row`, of a read that selects a row of average conductance."""
    hardware, (_, noise, conductance), size = array.spec.hardware, array.store.totals, usage(array)
    constants, planes = hardware.cost, (hardware.dac_bits or 2) - 1
    if one_row:
        banks, converted = len(array._banks), len(array._banks) * size.outputs
        energy = constants.read_voltage**2 * conductance * constants.read_time + noise * constants.noise_cell_energy
        adc = converted * 2**hardware.adc_bits * constants.adc_energy if hardware.adc_bits else None
        return ReadCost(1, banks * len(array.readout.column_tiles), 0, converted, energy / size.inputs, 0.0, adc)
    pulses = [planes if cells.serial else 1 for cells in array._banks]
    # Every tile has its own row drivers. A bit plane needs only a switch, of one bit.
    driven = size.inputs * len(array.readout.column_tiles)
    bits = sum(planes if cells.serial else hardware.dac_bits or 0 for cells in array._banks)
    converted = sum(pulses) * size.outputs * len(array.readout.row_tiles)
    power = constants.activity * constants.read_voltage**2 * conductance
    noise_pulses = planes if hardware.bit_serial and hardware.noise_pulse == "bit-serial" else 1
    return ReadCost(
        pulses=max(pulses),
        tile_reads=sum(pulses) * len(array.readout.row_tiles) * len(array.readout.column_tiles),
        dac_conversions=sum(pulses) * driven,
        adc_conversions=converted,
        cell_energy=float(power * constants.read_time * pulses[0] + noise * noise_pulses * constants.noise_cell_energy),
        dac_energy=driven * bits * constants.dac_energy if hardware.dac_bits else None,
        adc_energy=converted * 2**hardware.adc_bits * constants.adc_energy if hardware.adc_bits else None,
    )
