"""The signal path: DAC, tiles, an ADC for each tile, and the digital sum."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from crossbar.cells import Cells
from crossbar.converters import Adc, Dac
from crossbar.engines import Engine
from crossbar.engines.products import product
from crossbar.fused_read import FusedRead, can_fuse
from crossbar.nonidealities import active_in
from crossbar.nonidealities.nonideality import Timing
from crossbar.programming.spec import Spec
from crossbar.signal_path import SignalPath, TileInputs
from crossbar.streams import derive
from crossbar.tile import Tile
from crossbar.tiling import split_evenly

CLIPPING_ADVICE = "the calibration inputs are not typical of these, or errors in earlier layers have changed them"
_MUCH_CLIPPING, _FEWEST_CLIPPED = 0.05, 50
_OPTIONAL = "tile_gains", "tile_offsets"
_VALUES_A_CHUNK, _VALUES_ON_A_GPU = 1 << 20, 1 << 24
_VALUES_A_LOOK_UP = 1 << 19  # its many passes then stay in the cache


def is_much_clipping(clipped: int, conversions: int) -> bool:
    return clipped > max(_FEWEST_CLIPPED, _MUCH_CLIPPING * conversions)


class Readout(nn.Module):
    """Owns the converters, the read counter, and the tensors of its `SignalPath`.

    Until it is calibrated, the DAC spans [-1, 1] and each ADC the largest output that such inputs can give.
    """

    input_range: torch.Tensor
    output_ranges: torch.Tensor
    calibrated: torch.Tensor
    key: torch.Tensor
    reads: torch.Tensor
    offset: torch.Tensor
    units: torch.Tensor
    unsigned: torch.Tensor
    tile_gains: torch.Tensor | None
    tile_offsets: torch.Tensor | None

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
        self.spec, self.hardware = spec, spec.hardware
        self.non_idealities = active_in(spec)
        self._dacs = Dac(self.hardware), Dac(self.hardware, unsigned=True)
        self.adc = Adc(self.hardware)
        self.row_tiles = split_evenly(banks[0].mean.shape[0], self.hardware.rows)
        self.column_tiles = split_evenly(banks[0].mean.shape[1], self.hardware.columns)
        self.engine = engine
        self.engines = [engine.for_bank(cells, spec) for cells in banks]
        self.memories = nn.ModuleList(each for each in self.engines if each.correlated)  # those with a state to store
        self.fuses = can_fuse(banks, spec, self.non_idealities)
        self._fused: FusedRead | None = None
        self.rows_looked_up = 0  # on all streams
        self._warns_of_clipping = True  # once, and not within a run whose owner reports its final count

        self.register_buffer("offset", offset)
        self.register_buffer("units", units)
        self.register_buffer("input_range", offset.new_ones(()))
        self.register_buffer("output_ranges", offset.new_zeros(len(banks), len(self.row_tiles), len(offset)))
        for name in _OPTIONAL:
            self.register_buffer(name, None)
        for each in self.non_idealities:
            for name, values in each.drawn_for_array(self.output_ranges, self.column_tiles, spec, key).items():
                self.register_buffer(name, values)
        if self.hardware.unsigned_inputs is True:  # it is set when no calibration input is negative
            self.register_buffer("unsigned", torch.tensor(False))
        self.register_buffer("calibrated", torch.tensor(False))
        self.register_buffer("key", torch.tensor(key))
        self.register_buffer("reads", torch.tensor(0))
        for cells, ranges in zip(banks, self.output_ranges, strict=True):
            for rows, own in zip(self.row_tiles, ranges, strict=True):
                worst_case = self.adc.reach(cells.mean[rows].abs().sum(0), cells.variance(rows).sum(0))
                own.copy_(self.path.widest_ranges(worst_case[None]))

    @property
    def dac(self) -> Dac:
        return self._dacs[self.hardware.unsigned_inputs is True and bool(self.unsigned)]

    @property
    def path(self) -> SignalPath:
        tensors: Any = self._buffers
        of_path = (tensors[name] for name in ("units", "offset", "input_range", "output_ranges", *_OPTIONAL))
        return SignalPath(self.spec, self.row_tiles, self.column_tiles, self.dac, self.adc, *of_path, of_chip=tensors)  # type: ignore[misc]

    def forward(self, banks: Sequence[Cells], x: torch.Tensor) -> torch.Tensor:
        if self.fuses and x.is_cpu:
            y = self._read_fused(banks[0], x)
        else:
            size = self._chunk_size(x)
            y = x.new_empty(len(x), len(self.offset))
            for chunk, part in zip(x.split(size), y.split(size), strict=True):
                part.copy_(self._read_chunk(banks, chunk))
        if self._warns_of_clipping and (caution := self._about_clipping()):
            self._warns_of_clipping = False
            warnings.warn(caution, stacklevel=2)
        return y

    def look_up(self, banks: Sequence[Cells], rows: torch.Tensor) -> torch.Tensor:
        """Each read drives one row with one pulse. It needs no DAC, and only that row's tiles are converted."""
        size = max(16, _VALUES_A_LOOK_UP // len(self.offset)) if rows.is_cpu else len(rows)
        return torch.cat([self._look_up_chunk(banks, chunk) for chunk in rows.split(size)])

    def tiles_of(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.bucketize(rows.contiguous(), rows.new_tensor([tile.stop for tile in self.row_tiles]), right=True)

    def observe(self, banks: Sequence[Cells], x: torch.Tensor) -> None:
        """Widen the ranges to hold these inputs. It draws nothing, and so does not advance the counter."""
        if not self.calibrated:
            self.input_range.zero_()
            self.output_ranges.zero_()
        if self.hardware.unsigned_inputs is True:
            self.unsigned.fill_(bool(x.min() >= 0) and bool(self.unsigned or not self.calibrated))
        self.calibrated.fill_(True)
        self.input_range.clamp_(min=self.dac.range_of(x.abs()) if self.hardware.scaling == "fixed" else 1.0)
        path = self.path
        # A percentile is of all the inputs at once.
        for chunk in x.split(len(x) if self.hardware.range_percentile else self._chunk_size(x)):
            for inputs, (bank, cells) in itertools.product(path.inputs(chunk), enumerate(banks)):
                tile = path.tile(bank, inputs.number, cells.serial)
                means, drive = self._averaged(cells, tile, inputs)
                if cells.kept(Cells.are_silent, inputs.rows):
                    reach = means.abs_() if self.adc.set_by_hand else means.abs_().amax(0, keepdim=True)
                    tile.output_range.clamp_(min=path.widest_ranges(reach))
                    continue
                squares = drive.square()
                variance = cells.variance(inputs.rows)
                if not self.adc.set_by_hand:  # most reads stay within the range even at each row's largest variance
                    bound = self.adc.reach(means, squares @ variance.amax(1, keepdim=True))
                    may_widen = (bound.sub_(tile.output_range).amax(1) > 0).nonzero()[:, 0]
                    means, squares = means[may_widen], squares[may_widen]
                if len(means):
                    tile.output_range.clamp_(min=path.widest_ranges(self.adc.reach(means, product(squares, variance))))

    def observe_rows(self, banks: Sequence[Cells]) -> None:
        """Set the ranges for reads that drive one row, whichever it is."""
        for cells, ranges in zip(banks, self.output_ranges, strict=True):
            for rows, own in zip(self.row_tiles, ranges, strict=True):
                own.copy_(self.path.widest_ranges(self.adc.reach(cells.mean[rows], cells.variance(rows))))
        self.calibrated.fill_(True)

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
        warns = self._warns_of_clipping
        self._warns_of_clipping = False
        try:
            yield
        finally:
            self._warns_of_clipping = warns
            self.rewind(before)

    def _stream(self) -> dict[str, torch.Tensor]:
        return {"key": self.key, "reads": self.reads, **dict(self.memories.named_buffers())}

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        for name in _OPTIONAL:
            setattr(self, name, torch.empty_like(self.output_ranges[0]) if prefix + name in state else None)
        super()._load_from_state_dict(state, prefix, *more)

    def _read_fused(self, cells: Cells, x: torch.Tensor) -> torch.Tensor:
        if self._fused is None or not self._fused.is_of(self._buffers):
            self._fused = FusedRead(self._buffers, self.spec, self.row_tiles)
        return self._fused(x, partial(self._currents, 0, cells), self.dac, self.adc, self._chunk_size(x))

    def _look_up_chunk(self, banks: Sequence[Cells], rows: torch.Tensor) -> torch.Tensor:
        path = self.path
        numbers = self.tiles_of(rows)
        y = self.offset.new_zeros(len(rows), len(self.offset))
        for bank, cells in enumerate(banks):
            tile = self._on_its_stream(path.tile(bank, numbers, serial=False), int(self.reads))
            y += self._converted(self.engines[bank].look_up(rows, cells, tile.key, tile.first_read), tile)
        self.reads += len(rows)
        self.rows_looked_up += len(rows)
        return _times(path.less_offsets(y, y.new_ones(len(rows), 1), numbers), path.factors(numbers, None))

    def _read_chunk(self, banks: Sequence[Cells], x: torch.Tensor) -> torch.Tensor:
        path, first, total = self.path, int(self.reads), None
        for inputs in path.inputs(x):
            of_banks = None
            for bank, cells in enumerate(banks):
                tile = self._on_its_stream(path.tile(bank, inputs.number, cells.serial), first)
                converted_inputs, y = self._read(cells, tile, inputs)
                of_banks = y if of_banks is None else of_banks.add_(y)
            assert of_banks is not None
            y = path.less_offsets(of_banks, converted_inputs, inputs.number)
            y = _times(y, path.factors(inputs.number, inputs.scale))
            total = y if total is None else total.add_(y)
        assert total is not None
        self.reads.add_(len(x))
        return total

    def _read(self, cells: Cells, tile: Tile, inputs: TileInputs) -> tuple[torch.Tensor, torch.Tensor]:
        """The inputs as the DAC gives them, and the outputs as the ADC does."""
        x = inputs.x
        for each in self.non_idealities:
            x = each.on_inputs(x, tile)
        y = self._currents(tile.bank, cells, self._driven(x, tile), inputs.rows, tile.key, tile.first_read)
        return x, tile.recombined(self._converted(y, tile))

    def _currents(
        self, bank: int, cells: Cells, drive: torch.Tensor, rows: slice, key: int, first_read: int
    ) -> torch.Tensor:
        if cells.kept(Cells.are_silent, rows):
            return product(drive, cells.mean[rows])
        return self.engines[bank].product(drive, cells, rows, key, first_read)

    def _driven(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        drive = tile.pulses(x)
        for each in self.non_idealities:
            drive = each.on_pulses(drive, tile)
        return drive

    def _converted(self, y: torch.Tensor, tile: Tile) -> torch.Tensor:
        for each in self.non_idealities:
            y = each.on_currents(y, tile)
        return y

    def _averaged(self, cells: Cells, tile: Tile, inputs: TileInputs) -> tuple[torch.Tensor, torch.Tensor]:
        """The currents at the ADC without all that is fresh at a read, and the pulses that gave them."""
        drive = self._driven(inputs.x, tile)
        y = product(drive, cells.mean[inputs.rows])
        for each in self.non_idealities:
            if each.timing is not Timing.READ and not each.within_adc:
                y = each.on_currents(y, tile)
        return y, drive

    def _on_its_stream(self, tile: Tile, first_read: int) -> Tile:
        tile.key = derive(int(self.key), "bank", tile.bank)
        tile.first_read = first_read * tile.dac.pulses(tile.serial)
        return tile

    def _chunk_size(self, x: torch.Tensor) -> int:
        widest = max(self.row_tiles[-1].stop, self.column_tiles[-1].stop)
        return max(256, (_VALUES_ON_A_GPU if x.is_cuda else _VALUES_A_CHUNK) // widest)

    def _about_clipping(self) -> str | None:
        for name, converter in (("DAC", self.dac), ("ADC", self.adc)):
            if not converter.clipped:
                continue
            if not self.calibrated:
                return (
                    "the converters of an uncalibrated array clipped: they are set for inputs in [-1, 1]; "
                    "pass `calibration` or call calibrate()"
                )
            if is_much_clipping(converter.clipped, converter.conversions):
                count = f"{converter.clipped_share:.0%} of an array's {converter.conversions:,} {name} conversions clip"
                return f"{count}: {CLIPPING_ADVICE}"
        return None


def _times(y: torch.Tensor, factors: list[torch.Tensor]) -> torch.Tensor:
    for factor in factors:
        y.mul_(factor)
    return y
