"""The fast read of an array: DACs, an engine's product, each non-ideality, ADCs and the digital sum."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from crossbar.cells import Cells
from crossbar.engines import Engine
from crossbar.engines.gaussian import GaussianEngine
from crossbar.fused_read import FusedRead, can_fuse
from crossbar.layouts.encoding import Wiring
from crossbar.matrix_product import product
from crossbar.nonidealities import active_in
from crossbar.program import Calibration, Program, TileInputs
from crossbar.streams import derive
from crossbar.tile import Tile

CLIPPING_ADVICE = "the calibration inputs are not typical of these, or errors in earlier layers have changed them"
_MUCH_CLIPPING, _FEWEST_CLIPPED = 0.05, 50
_VALUES_A_CHUNK, _VALUES_ON_A_GPU = 1 << 20, 1 << 24
_VALUES_A_LOOK_UP, _VALUES_A_FUSED_CHUNK = 1 << 19, 1 << 18  # their passes then stay in the cache

# Of a row of tiles, its rows' voltages, and its simulated conversions in amperes. It gives those that count.
Connection = Callable[[Tile, torch.Tensor, torch.Tensor], torch.Tensor]


def is_much_clipping(clipped: int, conversions: int) -> bool:
    return clipped > max(_FEWEST_CLIPPED, _MUCH_CLIPPING * conversions)


class Readout(nn.Module):
    """One direction's converters and its stream of noise. From (reads, inputs) in the encoding's basis to (reads,
    columns), in weights times inputs. `program` and `calibration` are in the cells' type and place."""

    key: torch.Tensor
    reads: torch.Tensor

    def __init__(
        self,
        program: Program,
        calibration: Calibration,
        adc_errors: torch.Tensor | None,
        banks: Sequence[Cells],
        engine: type[Engine],
        key: int,
    ) -> None:
        super().__init__()
        self.engine = engine
        self.engines = [engine.for_bank(cells, program.spec) for cells in banks]
        self.memories = nn.ModuleList(each for each in self.engines if each.correlated)  # those with a state
        self.non_idealities = active_in(program.spec)
        self.connection: Connection | None = None
        self.fuses = can_fuse(program.spec, self.non_idealities)
        self._wirings_by_row = [Wiring(rows.start, (1,) * (rows.stop - rows.start)) for rows in program.row_tiles]
        self._warns_of_clipping = True  # once, and not within a run whose owner reports its final count
        self.register_buffer("key", torch.tensor(key), persistent=False)
        self.register_buffer("reads", torch.tensor(0), persistent=False)
        self.to(banks[0].like.device)
        self.adc_errors = adc_errors
        self.load(program, calibration, banks[0].like)

    def load(self, program: Program, calibration: Calibration, like: torch.Tensor) -> None:
        """The stream goes on where it is."""
        self.program = program = program.to(like)
        self.calibration = calibration = calibration.to(like)
        self.adc_errors = None if self.adc_errors is None else self.adc_errors.to(like)
        self.gains = calibration.gains * program.full_scale * (program.input_range / program.spec.cell_current)
        self.offsets = calibration.offsets if calibration.offsets.any() else None
        bias = program.bias + calibration.shift
        self.bias = bias if bias.any() else None
        self._fused: FusedRead | None = None

    def forward(self, banks: Sequence[Cells], x: torch.Tensor) -> torch.Tensor:
        if self.fuses and x.is_cpu and not self.connection:
            size = max(256, _VALUES_A_FUSED_CHUNK // max(self.program.row_tiles[0].stop, self.program.size[1]))
            self._fused = self._fused or FusedRead(self.program, self.gains, self.offsets, self.key, self.reads)
            y = self._fused(x, partial(self._currents, banks, self.program.wirings), size)
        else:
            size = max(256, (_VALUES_ON_A_GPU if x.is_cuda else _VALUES_A_CHUNK) // max(self.program.size))
            y = x.new_empty(len(x), self.program.size[1])
            for chunk, part in zip(x.split(size), y.split(size), strict=True):
                part.copy_(self._read_chunk(banks, self.program.encoding.on_rows(chunk)))
        if self._warns_of_clipping and (caution := self._about_clipping()):
            self._warns_of_clipping = False
            warnings.warn(caution, stacklevel=2)
        return y

    def look_up(self, banks: Sequence[Cells], rows: torch.Tensor) -> torch.Tensor:
        """Each read drives one row with one pulse. It needs no DAC, and only that row's tiles are converted."""
        size = max(16, _VALUES_A_LOOK_UP // self.program.size[1]) if rows.is_cpu else len(rows)
        return torch.cat([self._look_up_chunk(banks, chunk) for chunk in rows.split(size)])

    def signal(
        self, banks: Sequence[Cells], inputs: TileInputs, each_row_apart: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """One row of tiles: its inputs as the DACs round them, and its banks' conversions summed, in amperes. The rows
        of one input have one voltage, unless they are driven `each_row_apart`. Call `count` once all rows of tiles are
        read."""
        is_summed = self.fuses and inputs.x.is_cpu and not each_row_apart  # so that the cells keep one form for both
        wirings = self.program.wirings if is_summed else self._wirings_by_row
        total = None
        for bank in range(len(banks)):
            tile = self._tile(bank, inputs.number)
            x = inputs.x
            for each in self.non_idealities:
                x = each.on_inputs(x, tile)
            volts = drive = tile.pulses(x)
            for each in self.non_idealities:
                drive = each.on_pulses(drive, tile)
            drive = wirings[inputs.number].on_inputs(drive)
            y = self._currents(banks, wirings, drive, bank, inputs.number, tile.key, tile.first_read)
            y = self._converted(y, tile)
            if self.connection:
                y = self.connection(tile, volts, y)
            total = self._added(total, tile.recombined(y), bank)
        assert total is not None
        return x, total

    def can_do_without(self, banks: Sequence[Cells]) -> bool:
        """Whether it has one bank, and its reads take only sums of the cells, which it then works out."""
        cells, wirings = banks[0], self.program.wirings
        is_silent = cells.kept(Cells.are_silent)  # which is asked again once the cells are freed
        takes_sums = is_silent or isinstance(self.engines[0], GaussianEngine)
        if not (self.fuses and len(banks) == 1 and cells.like.is_cpu and takes_sums):
            return False
        for number, wiring in enumerate(wirings):
            self._currents(banks, wirings, cells.like.new_zeros(1, len(wiring.copies)), 0, number, 0, 0)
        return True

    def count(self, reads: int) -> None:
        self.reads.add_(reads)

    def stream_state(self) -> dict[str, torch.Tensor]:
        return {name: values.clone() for name, values in self.named_buffers()}

    def rewind(self, state: dict[str, torch.Tensor]) -> None:
        for name, values in self.named_buffers():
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

    def _read_chunk(self, banks: Sequence[Cells], x: torch.Tensor) -> torch.Tensor:
        total = None
        for inputs in self.program.by_tile(x):
            rounded, y = self.signal(banks, inputs)
            y = self._in_weights(y, inputs.number, rounded)
            if inputs.scale is not None:
                y.mul_(inputs.scale)
            total = y if total is None else total.add_(y)
        assert total is not None
        self.count(len(x))
        return total

    def _look_up_chunk(self, banks: Sequence[Cells], rows: torch.Tensor) -> torch.Tensor:
        ends = rows.new_tensor([tile.stop for tile in self.program.row_tiles])
        numbers = torch.bucketize(rows.contiguous(), ends, right=True)
        total = None
        for bank, cells in enumerate(banks):
            tile = self._tile(bank, numbers)
            currents = self.engines[bank].look_up(rows, cells, tile.key, tile.first_read).mul_(tile.voltage)
            y = self._converted(currents, tile)
            if self.connection:
                y = self.connection(tile, rows, y)
            total = self._added(total, y, bank)
        assert total is not None
        self.count(len(rows))
        return self._in_weights(total, numbers, total.new_ones(len(rows), 1))

    def _added(self, total: torch.Tensor | None, y: torch.Tensor, bank: int) -> torch.Tensor:
        gain = self.program.spec.banks[bank].gain
        if total is None:
            return y if gain == 1 else y.mul_(gain)
        return total.add_(y, alpha=gain)

    def _in_weights(self, y: torch.Tensor, number: int | torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        if self.offsets is not None:
            y.sub_(self.offsets[number])
        y.mul_(self.gains[number])
        if reference := self.program.spec.reference:
            y.sub_(x.sum(1, keepdim=True) * self.program.full_scale[number], alpha=reference)
        return y

    def _currents(
        self,
        banks: Sequence[Cells],
        wirings: Sequence[Wiring],
        drive: torch.Tensor,
        bank: int,
        number: int,
        key: int,
        first_read: int,
    ) -> torch.Tensor:
        """`drive` holds one voltage for each of the wiring's inputs."""
        cells, rows, wiring = banks[bank], self.program.row_tiles[number], wirings[number]
        if cells.kept(Cells.are_silent, rows):
            return product(drive, cells.kept(Cells.means_by_input, rows, wiring))
        return self.engines[bank].product_of_inputs(drive, wiring, cells, rows, key, first_read)

    def _converted(self, y: torch.Tensor, tile: Tile) -> torch.Tensor:
        for each in self.non_idealities:
            y = each.on_currents(y, tile)
        return y

    def _tile(self, bank: int, number: int | torch.Tensor) -> Tile:
        tile = self.program.tile(bank, number)
        tile.adc_errors = self.adc_errors
        tile.key = derive(int(self.key), "bank", bank)
        tile.first_read = int(self.reads) * tile.dac.pulses(tile.serial)
        return tile

    def _about_clipping(self) -> str | None:
        for name, converter in (("DAC", self.program.dac), ("ADC", self.program.adc)):
            if not converter.clipped:
                continue
            if not self.program.has_ranges:
                return (
                    "the converters of an uncalibrated array clipped: they are set for inputs in [-1, 1]; "
                    "pass `calibration` or call calibrate()"
                )
            if is_much_clipping(converter.clipped, converter.conversions):
                count = f"{converter.clipped_share:.0%} of an array's {converter.conversions:,} {name} conversions clip"
                return f"{count}: {CLIPPING_ADVICE}"
        return None
