"""The signal path: DAC, tiles, an ADC for each tile, and the digital sum."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from crossbar.cells import Cells
from crossbar.converters import Adc, Dac
from crossbar.engines import Engine
from crossbar.engines.draws import GAUSSIAN, draws
from crossbar.engines.products import product
from crossbar.periphery import Periphery
from crossbar.programming.spec import Spec
from crossbar.streams import derive
from crossbar.tiling import split_evenly

CLIPPING_ADVICE = "the calibration inputs are not typical of these, or errors in earlier layers have changed them"
_MUCH_CLIPPING, _FEWEST_CLIPPED = 0.05, 50
_VALUES_A_CHUNK, _VALUES_ON_A_GPU = 1 << 20, 1 << 24


def is_much_clipping(clipped: int, conversions: int) -> bool:
    return clipped > max(_FEWEST_CLIPPED, _MUCH_CLIPPING * conversions)


class Readout(nn.Module):
    """Owns the converters, their ranges and the read counter. `output_ranges` is (banks, rows of tiles, columns).

    Until it is calibrated, the DAC spans [-1, 1] and each ADC the largest output that such inputs can give.
    `offset` is a weight that every row of a column has and that is taken off digitally. `units` is (banks, columns):
    the weight of one cell at full scale, against which output noise is stated.
    """

    input_range: torch.Tensor
    output_ranges: torch.Tensor
    calibrated: torch.Tensor
    key: torch.Tensor
    reads: torch.Tensor
    offset: torch.Tensor
    units: torch.Tensor
    unsigned: torch.Tensor
    adc_errors: torch.Tensor

    def __init__(
        self,
        banks: Sequence[Cells],
        offset: torch.Tensor,
        units: torch.Tensor,
        spec: Spec,
        engine: type[Engine],
        key: int,
    ) -> None:
        super().__init__()
        self.hardware, self.engine, self.periphery = spec.hardware, engine, Periphery(spec)
        self._dacs, self.adc = (Dac(self.hardware), Dac(self.hardware, unsigned=True)), Adc(self.hardware)
        self.row_tiles = split_evenly(banks[0].mean.shape[0], self.hardware.rows)
        self.column_tiles = split_evenly(banks[0].mean.shape[1], self.hardware.columns)
        self.engines = [engine.for_bank(cells, spec) for cells in banks]
        self.memories = nn.ModuleList(each for each in self.engines if each.correlated)  # those with a state to store
        self.rows_looked_up = 0  # on all streams
        self._warns_of_clipping = True  # once, and not within a run whose owner reports its final count

        def worst_case(cells: Cells, rows: slice) -> torch.Tensor:
            return self._shared_in_tile(
                self.adc.reach(cells.mean[rows].abs().sum(0), cells.variance(rows).sum(0))[None]
            )

        self.register_buffer("offset", offset)
        self.register_buffer("units", units)
        self.register_buffer("input_range", offset.new_ones(()))
        ranges = [torch.stack([worst_case(cells, rows) for rows in self.row_tiles]) for cells in banks]
        self.register_buffer("output_ranges", torch.stack(ranges))
        if self.hardware.has_adc_errors:
            errors = self.adc.draw_errors(self.output_ranges, self.column_tiles, derive(key, "ADC errors"))
            self.register_buffer("adc_errors", errors)
        if self.hardware.unsigned_inputs:  # it is set when no calibration input is negative
            self.register_buffer("unsigned", torch.tensor(False))
        self.register_buffer("calibrated", torch.tensor(False))
        self.register_buffer("key", torch.tensor(key))
        self.register_buffer("reads", torch.tensor(0))

    @property
    def dac(self) -> Dac:
        return self._dacs[self.hardware.unsigned_inputs and bool(self.unsigned)]

    @property
    def column_gains(self) -> bool:
        return bool((self.units[0] != self.units[0, 0]).any())

    def scaled(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The inputs as the DAC gets them, and with per-read scaling their divisor: each read's largest magnitude."""
        if self.hardware.input_scaling == "fixed":
            return x, None
        scale = x.abs().amax(1, keepdim=True)
        return x / scale.clamp_min(torch.finfo(x.dtype).tiny), scale

    def tile_outputs(self, cells: Cells, bank: int, x: torch.Tensor, rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
        """The means and variances that one row of tiles gives its ADCs, for scaled inputs."""
        drive = self.dac.bit_planes(x[:, rows], self.input_range) if cells.serial else x[:, rows]
        drive = self.periphery.driven(drive, self._full_input(cells))
        means = self.periphery.sensed(product(drive, cells.mean[rows]), self._unit(cells, bank), self.column_tiles)
        return means, product(drive.square(), cells.variance(rows))

    def mean_outputs(self, banks: Sequence[Cells], x: torch.Tensor) -> torch.Tensor:
        """The average of many reads, but for the ADCs' rounding and clipping."""
        (x, scale), total = self.scaled(x), x.new_zeros(len(x), len(self.offset))
        for (bank, cells), (tile, rows) in itertools.product(enumerate(banks), enumerate(self.row_tiles)):
            means = self._with_adc_errors(self.tile_outputs(cells, bank, x, rows)[0], bank, tile)
            total += self._of_bit_planes(means) if cells.serial else means
        total -= x.sum(1, keepdim=True) * self.offset
        return total if scale is None else total * scale

    def observe(self, banks: Sequence[Cells], x: torch.Tensor) -> None:
        """Widen the ranges to hold these inputs. It draws nothing, and so does not advance the counter."""
        if not self.calibrated:
            self.input_range.zero_()
            self.output_ranges.zero_()
        if self.hardware.unsigned_inputs:
            self.unsigned.fill_(bool(x.min() >= 0) and bool(self.unsigned or not self.calibrated))
        self.calibrated.fill_(True)
        x, scale = self.scaled(x)
        self.input_range.clamp_(min=self.dac.range_of(x.abs()) if scale is None else 1.0)
        # A percentile is of all the inputs at once.
        for chunk in x.split(len(x) if self.hardware.range_percentile else self._chunk_size(x)):
            for bank, (cells, ranges) in enumerate(zip(banks, self.output_ranges, strict=True)):
                for rows, own in zip(self.row_tiles, ranges, strict=True):
                    own.clamp_(min=self._shared_in_tile(self.adc.reach(*self.tile_outputs(cells, bank, chunk, rows))))

    def forward(self, banks: Sequence[Cells], x: torch.Tensor) -> torch.Tensor:
        if len(x) <= (size := self._chunk_size(x)):
            y = self._read_chunk(banks, x)
        else:
            y = x.new_empty(len(x), len(self.offset))
            for chunk, part in zip(x.split(size), y.split(size), strict=True):
                part.copy_(self._read_chunk(banks, chunk))
        if self._warns_of_clipping and (caution := self._about_clipping()):
            self._warns_of_clipping = False
            warnings.warn(caution, stacklevel=2)
        return y

    def observe_rows(self, banks: Sequence[Cells]) -> None:
        """Set the ranges for reads that drive one row, whichever it is."""
        for cells, ranges in zip(banks, self.output_ranges, strict=True):
            for rows, own in zip(self.row_tiles, ranges, strict=True):
                own.copy_(self._shared_in_tile(self.adc.reach(cells.mean[rows], cells.variance(rows))))
        self.calibrated.fill_(True)

    def look_up(self, banks: Sequence[Cells], rows: torch.Tensor) -> torch.Tensor:
        """Each read drives one row with one pulse. It needs no DAC, and only that row's tiles are converted."""
        tiles = torch.bucketize(rows.contiguous(), rows.new_tensor([tile.stop for tile in self.row_tiles]), right=True)
        y = -self.offset.expand(len(rows), -1)
        for bank, (cells, ranges) in enumerate(zip(banks, self.output_ranges, strict=True)):
            part = self.engines[bank].look_up(rows, cells, self._key(bank), int(self.reads))
            part = self._with_adc_errors(self._at_the_adc(part, cells, bank, int(self.reads), 0), bank, tiles)
            self.adc.convert(part, ranges[tiles], y)
        self.reads += len(rows)
        self.rows_looked_up += len(rows)
        return y

    def stream_state(self) -> dict[str, torch.Tensor]:
        return {name: values.clone() for name, values in self._stream().items()}

    def rewind(self, state: dict[str, torch.Tensor]) -> None:
        for name, values in self._stream().items():
            values.copy_(state[name])

    @contextmanager
    def branched(self, seed: int) -> Iterator[None]:
        """Read from the start of another stream, then return to the place in this one."""
        before = self.stream_state()
        self.key.fill_(derive(seed, "branch", int(self.key)))
        self.reads.zero_()
        warns, self._warns_of_clipping = self._warns_of_clipping, False
        try:
            yield
        finally:
            self._warns_of_clipping = warns
            self.rewind(before)

    def _stream(self) -> dict[str, torch.Tensor]:
        return {"key": self.key, "reads": self.reads, **dict(self.memories.named_buffers())}

    def _read_chunk(self, banks: Sequence[Cells], x: torch.Tensor) -> torch.Tensor:
        first, total = int(self.reads), None
        x, scale = self.scaled(x)
        drive = self.dac.convert(x, self.input_range)
        for bank, cells in enumerate(banks):
            if cells.serial:
                pulses, planes = self.dac.pulses(serial=True), self.dac.bit_planes(x, self.input_range)
                each = self._read(planes, cells, bank, first * pulses, None)
                total = self._of_bit_planes(each).add_(0 if total is None else total)
            else:
                total = self._read(drive, cells, bank, first, total)
        assert total is not None
        self.reads.add_(len(x))
        if self.hardware.mapping == "offset":
            total = total - drive.sum(1, keepdim=True) * self.offset
        return total if scale is None else total.mul_(scale)

    def _of_bit_planes(self, outputs: torch.Tensor) -> torch.Tensor:
        """From (reads x pulses, columns) to (reads, columns)."""
        pulses = self.dac.pulses(serial=True)
        places = self.dac.step(self.input_range) * 2 ** torch.arange(pulses, device=outputs.device)
        return (outputs.reshape(-1, pulses, outputs.shape[1]) * places[:, None]).sum(1)

    def _read(
        self, drive: torch.Tensor, cells: Cells, bank: int, first: int, total: torch.Tensor | None
    ) -> torch.Tensor:
        """The sum of one bank's converted outputs, added onto `total` if there is one."""
        key, drive = self._key(bank), self.periphery.driven(drive, self._full_input(cells))
        for tile, (rows, ranges) in enumerate(zip(self.row_tiles, self.output_ranges[bank], strict=True)):
            if cells.kept(Cells.are_silent, rows):
                part = product(drive[:, rows], cells.mean[rows])
            else:
                part = self.engines[bank].product(drive[:, rows], cells, rows, key, first)
            part = self._with_adc_errors(self._at_the_adc(part, cells, bank, first, rows.start), bank, tile)
            total = self.adc.convert(part, ranges, total)
        assert total is not None
        return total.contiguous()

    def _full_input(self, cells: Cells) -> torch.Tensor | float:
        return 1.0 if cells.serial else self.input_range

    def _unit(self, cells: Cells, bank: int) -> torch.Tensor:
        """One cell's current at full conductance and full input."""
        return self.units[bank] * self._full_input(cells)

    def _at_the_adc(self, part: torch.Tensor, cells: Cells, bank: int, first: int, row: int) -> torch.Tensor:
        """The periphery's output + output_noise x one cell's current x N(0, 1)"""
        if self.periphery.distorts:
            part = self.periphery.sensed(part, self._unit(cells, bank), self.column_tiles)
        if not self.hardware.output_noise:
            return part
        std = self.hardware.output_noise * self.units[bank] * self._full_input(cells)
        key = derive(self._key(bank), "output noise")
        return part.addcmul_(std, draws(GAUSSIAN, len(part), len(std), key, first, row, part.device))

    def _with_adc_errors(self, part: torch.Tensor, bank: int, tile: int | torch.Tensor) -> torch.Tensor:
        if not self.hardware.has_adc_errors:
            return part
        return self.adc.distorted(part, self.output_ranges[bank, tile], self.adc_errors[:, bank, tile])

    def _key(self, bank: int) -> int:
        return derive(int(self.key), "bank", bank)

    def _chunk_size(self, x: torch.Tensor) -> int:
        return max(256, (_VALUES_ON_A_GPU if x.is_cuda else _VALUES_A_CHUNK) // max(x.shape[1], len(self.offset)))

    def _about_clipping(self) -> str | None:
        for name, converter in (("DAC", self.dac), ("ADC", self.adc)):
            if converter.clipped and not self.calibrated:
                return (
                    "the converters of an uncalibrated array clipped: they are set for inputs in [-1, 1]; "
                    "pass `calibration` or call calibrate()"
                )
            if is_much_clipping(converter.clipped, converter.conversions):
                count = f"{converter.clipped_share:.0%} of an array's {converter.conversions:,} {name} conversions clip"
                return f"{count}: {CLIPPING_ADVICE}"
        return None

    def _shared_in_tile(self, reach: torch.Tensor) -> torch.Tensor:
        """From (reads, columns) to each column's range. A tile's ADCs have one range in current, so a column's digital
        gain is taken out first."""
        gains = self.gains
        currents = reach / gains.clamp_min(1e-30) * (gains > 0)
        shared = torch.cat(
            [self.adc.range_of(currents[:, tile]).expand(tile.stop - tile.start) for tile in self.column_tiles]
        )
        return torch.where(gains > 0, shared * gains, reach.amax(0))

    @property
    def gains(self) -> torch.Tensor:
        """Each column's digital gain, up to a common factor."""
        return self.units[0] if self.column_gains else torch.ones_like(self.offset)
