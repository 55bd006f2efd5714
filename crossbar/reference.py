"""The reference read: what a program computes on given silicon, in plain torch. It is the definition, and every faster
read is tested against it.

`run` is the digital host. `AnalogTiles` are the tiles: DAC codes in, ADC codes out, and only volts, siemens and amperes
between. A converter that is off passes fractions: of the read voltage, or of one cell's current.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from crossbar.converters import largest_code
from crossbar.layouts.encoding import rotated
from crossbar.program import Calibration, Place, Program
from crossbar.programming.conductance_map import ConductanceMap
from crossbar.programming.writing import at_the_edges, placed
from crossbar.silicon import Silicon

ReadTile = Callable[[Place, torch.Tensor], torch.Tensor]  # from (reads, rows) of DAC codes to (reads, columns)


def dac_top(program: Program, bank: int) -> int:
    """The code of the full read voltage."""
    is_one_pulse = program.looks_up or program.spec.banks[bank].serial
    return 1 if is_one_pulse or not program.dac.bits else largest_code(program.dac.bits)


def run(program: Program, calibration: Calibration, x: torch.Tensor, read_tile: ReadTile) -> torch.Tensor:
    """From (reads, inputs) to (reads, outputs). A look-up's inputs are one-hot."""
    spec, encoding = program.spec, program.encoding
    x = (x - encoding.centre) * encoding.scale
    if encoding.rotates:
        x = rotated(x)
    x = x[:, encoding.sources]
    top = largest_code(program.dac.bits) if program.dac.bits and not program.looks_up else None
    total: Any = 0.0
    for inputs in program.by_tile(x):
        drive = codes = inputs.x / program.input_range
        if top:
            codes = (inputs.x / (program.input_range / top)).round().clamp(0 if program.unsigned else -top, top)
            drive = codes / top
        reads = [_current(program, inputs.number, codes, read_tile) for _ in range(encoding.reads)]
        current = (sum(reads) / encoding.reads - calibration.offsets[inputs.number]) * calibration.gains[inputs.number]
        share = current / spec.cell_current - spec.reference * drive.sum(1, keepdim=True)
        y = share * program.full_scale[inputs.number] * program.input_range
        if program.looks_up:  # only the driven row's tiles are converted
            y = y * drive.sum(1, keepdim=True)
        total = total + (y if inputs.scale is None else y * inputs.scale)
    return total.unflatten(1, (-1, encoding.column_copies)).mean(2) + program.bias + calibration.shift


def _current(program: Program, down: int, codes: torch.Tensor, read_tile: ReadTile) -> torch.Tensor:
    """Of one row of tiles, in amperes: its conversions, summed over the banks and over the inputs' bits."""
    by_column_tile: list[Any] = [0.0] * len(program.column_tiles)
    for place in (each for each in program.places if each.down == down):
        bank = program.spec.banks[place.bank]
        pulses = [(codes, 1.0)]
        if bank.serial and not program.looks_up:
            assert program.dac.bits
            top = largest_code(program.dac.bits)
            bits = range(program.dac.bits - 1)
            pulses = [(codes.sign() * ((codes.abs() / 2**bit).floor() % 2), 2**bit / top) for bit in bits]
        for pulse, worth in pulses:
            by_column_tile[place.across] += read_tile(place, pulse) * (program.adc_steps[place[:3]] * bank.gain * worth)
    return torch.cat(by_column_tile, dim=1)


@dataclass(frozen=True)
class AnalogTiles:
    """`conductance` is (slices, 2 or 1, rows, columns) as the wires' ends see it, and `offset` the noise cells' slow
    noise. `noise` holds each bank's stds, as (devices, rows, columns). `draw` gives the read noise's standard draws
    for a size. Without it the tiles are error-free: they have the DACs and the ADCs, and nothing else."""

    program: Program
    conductance: torch.Tensor
    offset: torch.Tensor
    noise: dict[int, torch.Tensor]
    adc_errors: torch.Tensor | None = None
    draw: Callable[[torch.Size], torch.Tensor] | None = None

    @classmethod
    def error_free(cls, program: Program, targets: ConductanceMap | None = None) -> "AnalogTiles":
        targets = targets or placed(program.targets, program.spec).devices
        conductance = torch.from_numpy(targets.conductance).to(program.full_scale)
        return cls(program, conductance, conductance.new_zeros(()).expand(program.size), {})

    @classmethod
    def of(cls, program: Program, devices: ConductanceMap, **of_this_chip: Any) -> "AnalogTiles":
        spec = program.spec
        effective, passed = map(torch.from_numpy, at_the_edges(devices, spec))
        stds = torch.from_numpy(devices.noise_std)
        offset = torch.zeros(program.size) if devices.cell_offset is None else torch.from_numpy(devices.cell_offset)
        if spec.device_std:  # each device of a pair is noisy, and the second is subtracted
            noise = dict(enumerate(stds * passed * torch.tensor([1, -1])[: stds.shape[1], None, None]))
        else:
            noise = {bank_of_noise_cells(program): stds[None] * passed[0].mean(0)}
        return cls(program, effective, offset * passed[0].mean(0), noise, **of_this_chip)

    def __call__(self, place: Place, codes: torch.Tensor) -> torch.Tensor:
        spec, cells = self.program.spec, (place.rows, place.columns)
        volts = codes * (spec.voltage / dac_top(self.program, place.bank))
        conductance = self.offset[cells] * (place.bank == bank_of_noise_cells(self.program))
        if place.bank < spec.slices:
            plus, *minus = self.conductance[place.bank]
            conductance = conductance + plus[cells] - sum(each[cells] for each in minus)
        if self.draw is None:
            return self._converted(volts @ conductance, place)
        if spec.nonlinearity:
            chords = spec.nonlinearity.chord(volts.numpy()) / spec.nonlinearity.chord(spec.voltage)
            volts = volts * torch.from_numpy(chords)
        conductance = conductance.expand(len(volts), -1, -1)  # every cell is drawn afresh for every read
        for stds in self.noise.get(place.bank, ()):
            conductance = conductance + stds[cells] * self.draw(conductance.shape)
        current = (volts[:, :, None] * conductance).sum(1)
        return self._converted(self._through_the_circuit(current, place), place)

    def _through_the_circuit(self, current: torch.Tensor, place: Place) -> torch.Tensor:
        hardware: Any = self.program.spec.hardware
        unit = self.program.spec.cell_current
        if hardware.output_saturation:
            current = (current / (hardware.output_saturation * unit)).tanh() * hardware.output_saturation * unit
        lists = hardware.output_gains or (1.0,), hardware.output_offsets or (0.0,)
        gains, offsets = (current.new_tensor(each)[torch.arange(current.shape[1]) % len(each)] for each in lists)
        current = current * gains + unit * (offsets + (hardware.output_noise or 0.0) * torch.randn_like(current))
        if self.adc_errors is None:
            return current
        offset, gain_error, non_linearity = self.adc_errors[:, place.bank, place.down, place.columns]
        share = (current / self.program.output_ranges[place.bank, place.down, place.columns]).clamp(-1, 1)
        bow = 6.75**0.5 * share * (1 - share**2)
        return current * (1 + gain_error) + self.program.adc_steps[place[:3]] * (offset + non_linearity * bow)

    def _converted(self, current: torch.Tensor, place: Place) -> torch.Tensor:
        codes = current / (self.program.adc_steps[place[:3]] or 1.0)
        if not self.program.adc.bits:
            return codes
        return codes.round().clamp(-largest_code(self.program.adc.bits), largest_code(self.program.adc.bits))


def bank_of_noise_cells(program: Program) -> int:
    return program.spec.slices if len(program.spec.banks) > program.spec.slices else 0


def target_devices(program: Program, silicon: Silicon, copy: int) -> ConductanceMap:
    """What a real chip is to be programmed with. Of programmed copies, it is that one's draw."""
    return placed(
        silicon.targets_of(copy)[0] if program.spec.hardware.copies else program.targets, program.spec
    ).devices
