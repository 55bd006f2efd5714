"""The usual read on the processor, in one pass before each engine's product and one after it.

It stands for the DAC, the output noise and the ADC of differential pairs. `Readout` has the plain version, which
takes any non-ideality and runs on a GPU too; the two have the same draws.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
import torch

from crossbar.compiling import compiled, flat, kernel, launch, threads_for
from crossbar.converters import Converter, largest_code
from crossbar.engines.draws import GAUSSIAN
from crossbar.engines.inner_loops import fill_row
from crossbar.engines.inverse_cdf import inverse_cdf_table
from crossbar.engines.kernel import column_codes, row_bits
from crossbar.engines.vectors import LANES
from crossbar.nonidealities.converter_errors import AdcQuantisation, DacQuantisation
from crossbar.nonidealities.nonideality import NonIdeality
from crossbar.nonidealities.output_noise import OutputNoise, output_noise
from crossbar.program import Program
from crossbar.programming.spec import Spec
from crossbar.streams import derive

_FUSED = DacQuantisation, OutputNoise, AdcQuantisation

# Of the volts by input, the bank, the row of tiles, the key and the first read.
Currents = Callable[[torch.Tensor, int, int, int, int], torch.Tensor]


def can_fuse(spec: Spec, non_idealities: Sequence[NonIdeality]) -> bool:
    is_one_read = spec.has_pairs and not any(bank.serial for bank in spec.banks)
    return is_one_read and all(isinstance(each, _FUSED) for each in non_idealities if each.acts_on_reads())


class _RowOfTiles(NamedTuple):
    rows: slice
    first_input: int
    copies: np.ndarray  # the rows that each of its inputs drives
    scaled_by: tuple[int, int]
    banks: list[list[np.ndarray]]  # their columns' ranges, offsets and gains


class FusedRead:
    """Holds a readout's tensors as numpy views, since a small read would spend most of its time in making them."""

    def __init__(
        self,
        program: Program,
        gains: torch.Tensor,
        offsets: torch.Tensor | None,
        key: torch.Tensor,
        reads: torch.Tensor,
    ) -> None:
        spec = program.spec
        self.key, self.reads = key.numpy(), reads.numpy()
        self.dac, self.adc = program.dac, program.adc
        self.columns = program.size[1]
        self.of_dac = float(program.input_range), spec.voltage, _top(self.dac), self.dac.unsigned
        self.noise = output_noise(spec) * spec.cell_current, inverse_cdf_table(GAUSSIAN)
        offsets = gains[:, :0] if offsets is None else offsets / spec.banks[0].gain
        by_bank = [
            (ranges, offsets[:, :0] if number else offsets, gains * bank.gain)
            for number, (bank, ranges) in enumerate(zip(spec.banks, program.output_ranges, strict=True))
        ]
        self.tiles = [
            _RowOfTiles(
                rows=rows,
                first_input=wiring.first,
                copies=np.array(wiring.copies, np.int32),
                scaled_by=_scaled_by(spec.hardware.scaling, wiring.inputs, program.inputs),
                banks=[[each[number].numpy().copy() for each in of_bank] for of_bank in by_bank],
            )
            for number, (rows, wiring) in enumerate(zip(program.row_tiles, program.wirings, strict=True))
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy's views would not be of its own readout's buffers, so it starts without."""
        return type(None), ()

    def __call__(self, x: torch.Tensor, currents: Currents, reads_a_chunk: int) -> torch.Tensor:
        inputs = np.ascontiguousarray(x.numpy())
        y = np.empty((len(inputs), self.columns), inputs.dtype)
        for start in range(0, len(y), reads_a_chunk):
            chunk = slice(start, start + reads_a_chunk)
            self._read(y[chunk], inputs[chunk], currents)
        return torch.from_numpy(y)

    def _read(self, y: np.ndarray, x: np.ndarray, currents: Currents) -> None:
        keys = [derive(int(self.key), "bank", bank) for bank in range(len(self.tiles[0].banks))]
        first_read = int(self.reads)
        scales = np.empty(len(x), x.dtype)
        threads = threads_for(y.size)
        for number, (rows, first_input, copies, scaled_by, banks) in enumerate(self.tiles):
            volts = np.empty((len(x), len(copies)), x.dtype)
            of_dac = first_input, copies, *scaled_by, *self.of_dac
            clipped = launch(_drive, threads_for(volts.size), volts, scales, x, *of_dac)
            for bank, (key, columns) in enumerate(zip(keys, banks, strict=True)):
                self.dac.count(len(x) * (rows.stop - rows.start), clipped)
                found = flat(currents(torch.from_numpy(volts), bank, number, key, first_read))
                stream = derive(key, OutputNoise.name), first_read, rows.start
                of_adc = *columns, scales, _top(self.adc), not (number or bank), threads
                self.adc.count(y.size, launch(_add_converted, threads, y, *found, *self.noise, *stream, *of_adc))
        self.reads[()] = first_read + len(x)


def _scaled_by(scaling: str, inputs: slice, all_inputs: int) -> tuple[int, int]:
    """Those whose largest magnitude a tile's inputs are divided by."""
    return {"fixed": (0, 0), "per-read": (0, all_inputs), "per-tile": (inputs.start, inputs.stop)}[scaling]


def _top(converter: Converter) -> int:
    """0 for a perfect one."""
    return largest_code(converter.bits) if converter.bits else 0


@compiled()
def _largest(values: np.ndarray) -> np.floating:
    """The magnitudes of finite floats have the order of their bits, and an integer maximum is vectorised."""
    if values.itemsize != 4:
        return np.abs(values).max()
    words = values.view(np.int32)
    most = np.int32(0)
    for k in range(len(words)):
        most = max(most, np.int32(words[k] & np.int32(0x7FFFFFFF)))
    return np.int32(most).view(np.float32)


@kernel
def _drive(
    out: np.ndarray,
    scales: np.ndarray,
    x: np.ndarray,
    first_input: int,
    copies: np.ndarray,
    scaled_from: int,
    scaled_to: int,
    bound: float,
    voltage: float,
    codes: int,
    unsigned: bool,
) -> int:
    """Fills in those inputs' voltages, and what each read was divided by. Gives the number of rows that clipped."""
    number = x.dtype.type
    tiny = np.finfo(x.dtype).tiny
    top = number(codes)
    step = number(bound) / max(top, number(1))
    divisor = max(step, tiny)
    volts_a_step = number(voltage) / max(top, number(1))
    clipped = 0
    for read in numba.prange(len(out)):
        own = out[read]
        given = x[read, first_input:]
        scales[read] = _largest(x[read, scaled_from:scaled_to]) if scaled_to else 1
        scale = max(scales[read], tiny)
        count = np.int32(0)
        for row in range(len(own)):
            own[row] = given[row] / scale
        if unsigned and codes:
            for row in range(len(own)):
                count = np.int32(count + copies[row] * np.int32(own[row] < 0))
                own[row] = max(own[row], number(0))
        if codes:
            for row in range(len(own)):
                code = np.rint(own[row] / divisor)
                count = np.int32(count + copies[row] * np.int32(abs(code) > top))
                own[row] = min(max(code, -top), top) * volts_a_step
        else:
            for row in range(len(own)):
                own[row] *= number(voltage) / divisor
        clipped += int(count)
    return clipped


@kernel
def _add_converted(
    total: np.ndarray,
    y: np.ndarray,
    stride: int,
    noise_current: float,
    table: np.ndarray,
    key: int,
    first_read: int,
    first_row: int,
    ranges: np.ndarray,
    offsets: np.ndarray,
    gains: np.ndarray,
    scales: np.ndarray,
    codes: int,
    is_first: bool,
    threads: int,
) -> int:
    """total += (adc(y + noise) - offsets) gains scales, and the number that clipped. What `is_first` overwrites the
    total. `offsets` may be empty."""
    reads, columns = total.shape
    number = total.dtype.type
    top = number(codes)
    hashes = column_codes(columns + -columns % LANES)
    noise = number(noise_current)
    steps, divisors = np.empty_like(ranges), np.empty_like(ranges)
    for k in range(columns):
        steps[k] = ranges[k] / max(top, number(1))
        divisors[k] = max(steps[k], np.finfo(total.dtype).tiny)
    clipped = 0
    for thread in numba.prange(threads):
        draws = np.empty(len(hashes), np.float32)
        for read in range(np.intp(thread) * reads // threads, (np.intp(thread) + 1) * reads // threads):
            own = y[read * stride :]
            sums = total[read]
            count = np.int32(0)
            if noise_current:
                bits = row_bits(np.uint64(key), np.uint64(first_read + read), np.uint64(first_row))
                fill_row((draws, hashes, table), 0, bits)
                for k in range(columns):
                    own[k] += noise * draws[k]
            if codes:
                for k in range(columns):
                    code = np.rint(own[k] / divisors[k])
                    count = np.int32(count + np.int32(abs(code) > top))
                    own[k] = min(max(code, -top), top) * steps[k]
            for k in range(len(offsets)):
                own[k] -= offsets[k]
            scale = scales[read]
            if is_first:
                for k in range(columns):
                    sums[k] = own[k] * gains[k] * scale
            else:
                for k in range(columns):
                    sums[k] += own[k] * gains[k] * scale
            clipped += int(count)
    return clipped
