"""From a program and its inputs to each output's mean and variance, over chips and reads. It passes gradients."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch.nn.functional import hardshrink

from crossbar.matrix_product import product
from crossbar.model.weight_model import WeightModel
from crossbar.nonidealities import NonIdeality, active_in
from crossbar.program import Program, TileInputs
from crossbar.programming.spec import Spec
from crossbar.tile import Moments, Tile

_NOTHING = 1e-9  # of a range: a dead channel's smaller values give subnormal products, which are 100 times as slow
_VALUES_A_CHUNK = 1 << 22


@dataclass(frozen=True)
class TileModel:
    """`kinds` are the non-idealities that it has, and `gains` those that calibration is expected to find. Within a
    tile it computes in full inputs and in currents of one cell."""

    program: Program
    weights: WeightModel
    kinds: tuple[NonIdeality, ...]
    gains: torch.Tensor | None = None

    @classmethod
    def of(cls, program: Program, kinds: Sequence[NonIdeality] | None = None, spec: Spec | None = None) -> "TileModel":
        """By default of a new chip, with all its non-idealities. `spec` may have an age."""
        spec = spec or program.spec
        kinds = active_in(spec) if kinds is None else tuple(kinds)
        return cls(program, WeightModel.of(program.targets, spec, kinds, program.full_scale), kinds)

    def with_program(self, **changes: object) -> "TileModel":
        """With other ranges or digital constants."""
        return replace(self, program=replace(self.program, **changes))  # type: ignore[arg-type]

    def __call__(self, rows: torch.Tensor) -> Moments:
        """From (reads, rows) to (reads, columns), in weights times inputs."""
        return functools.reduce(Moments.plus, map(self._of_tiles, self.program.by_tile(rows))).in_full()

    def outputs(self, x: torch.Tensor) -> Moments:
        """From (reads, inputs) to (reads, outputs)."""
        encoding = self.program.encoding
        rows = encoding.rows(x)
        y = self(rows)
        of_circuit = (y.fixed - self.of_cells_alone(rows).fixed).clamp_min(0) if encoding.column_copies > 1 else 0.0
        y = encoding.output_moments(y, of_circuit)
        return y._replace(mean=y.mean + self.program.bias)

    def of_cells_alone(self, rows: torch.Tensor) -> Moments:
        """With a perfect circuit."""
        program, total = self.program, self.weights.total
        if self.gains is not None:
            reference = program.spec.reference
            total = total._replace(mean=total.mean + reference).times(program.by_row(self.gains))
            total = total._replace(mean=total.mean - reference)
        return product_of(rows, total.times(program.by_row(program.full_scale))).in_full()

    def currents(self, rows: torch.Tensor) -> Iterator[tuple[Tile, TileInputs, Moments]]:
        """What each bank of each row of tiles gives its ADCs. A bit-serial one has a row for each pulse."""
        for inputs in self.program.by_tile(rows):
            for bank in range(len(self.weights.banks)):
                tile = self._tile(bank, inputs.number)
                yield tile, inputs, self._of_bank(tile, inputs, through_adc=False)[1].in_full()

    def conversions(self, bank: int, number: int, drive: torch.Tensor) -> Moments:
        """Of one row of tiles, in amperes, for single pulses that are shares of the read voltage."""
        tile, rows = self._tile(bank, number), self.program.row_tiles[number]
        y = self._of_pulses(tile, drive, self.weights.banks[bank], rows, through_adc=True)
        return y.in_full().times(self.program.spec.cell_current)

    def widest_ranges(self, rows: torch.Tensor | None) -> torch.Tensor:
        """The ADCs' ranges, in amperes, that hold those reads; or without any, all reads. A tile's ADCs have one."""
        program, adc = self.program, self.program.adc
        ranges = torch.zeros_like(program.output_ranges)
        with torch.no_grad():
            for bank, number, currents in self._largest_currents() if rows is None else self._in_chunks(rows):
                reach = adc.reach(currents.mean, currents.fresh + currents.fixed)
                for columns in program.column_tiles:
                    ranges[bank, number, columns].clamp_(min=adc.range_of(reach[:, columns]))
        return ranges * program.spec.cell_current

    def column_gains(self) -> torch.Tensor:
        """The digital gains that bring each column of each tile back to its aim."""
        aim, held = (self._overlap(each) for each in (self.program.aimed, self.weights.total.mean))
        return torch.where(held > 0, aim / held, 1).clamp(0.25, 4)

    def drift_gains(self, new: "TileModel") -> torch.Tensor:
        """Those that bring each tile back to what it gave when it was `new`."""
        then, now = (self.program.over_each_tile(self._overlap(each.weights.total.mean)) for each in (new, self))
        return torch.where(now > 0, then / now, 1)

    def _overlap(self, shares: torch.Tensor) -> torch.Tensor:
        """With the aim, for each column of each row of tiles."""
        reference = self.program.spec.reference
        products = (self.program.aimed + reference) * (shares + reference)
        return torch.stack([products[rows].sum(0) for rows in self.program.row_tiles])

    def _in_chunks(self, rows: torch.Tensor) -> Iterator[tuple[int, int, Moments]]:
        is_at_once = self.program.spec.hardware.range_percentile is not None
        for chunk in rows.split(len(rows) if is_at_once else max(256, _VALUES_A_CHUNK // max(self.program.size))):
            yield from ((tile.bank, inputs.number, currents) for tile, inputs, currents in self.currents(chunk))

    def _largest_currents(self) -> Iterator[tuple[int, int, Moments]]:
        """Of a look-up, each row's. Otherwise those of full inputs, with the weights' signs."""
        for bank, weights in enumerate(self.weights.banks):
            for number, rows in enumerate(self.program.row_tiles):
                each_row = Moments(weights.mean[rows].abs(), weights.fixed[rows], weights.fresh[rows])
                yield bank, number, each_row if self.program.looks_up else Moments(*(m.sum(0)[None] for m in each_row))

    def _tile(self, bank: int, number: int) -> Tile:
        tile = self.program.tile(bank, number)
        return replace(tile, voltage=1.0, cell_current=1.0, output_range=tile.output_range / tile.cell_current)

    def _of_tiles(self, inputs: TileInputs) -> Moments:
        program, parts = self.program, []
        for number, bank in enumerate(program.spec.banks):
            tile = self._tile(number, inputs.number)
            drive, currents = self._of_bank(tile, inputs)
            currents = self._recombined(currents, drive, tile, inputs.rows)
            parts.append(currents if bank.gain == 1 else currents.times(bank.gain))
        y = functools.reduce(Moments.plus, parts)
        if self.gains is not None:
            y = y.times(self.gains[inputs.number])
        if reference := program.spec.reference:
            y = y._replace(mean=y.mean - reference * drive.sum(1, keepdim=True))
        factor = program.full_scale[inputs.number] * program.input_range
        return y.times(factor if inputs.scale is None else factor * inputs.scale)

    def _of_bank(self, tile: Tile, inputs: TileInputs, through_adc: bool = True) -> tuple[torch.Tensor, Moments]:
        """The inputs as the DAC gives them, as shares of its range, and the currents."""
        x = inputs.x
        for each in self.kinds:
            x = each.expected_inputs(x, tile)
        weights = self.weights.banks[tile.bank]
        if tile.serial:  # a cell's fixed error is the same in every pulse, and is added to their sum
            weights = weights._replace(fixed=torch.zeros_like(weights.fixed))
        return x / tile.input_range, self._of_pulses(tile, tile.pulses(x), weights, inputs.rows, through_adc)

    def _of_pulses(self, tile: Tile, drive: torch.Tensor, weights: Moments, rows: slice, through_adc: bool) -> Moments:
        for each in self.kinds:
            drive = each.on_pulses(drive, tile)
        if not (drive.requires_grad or weights.mean.requires_grad):
            drive, mean = (hardshrink(each, _NOTHING) for each in (drive, weights.mean[rows]))
            variances = (hardshrink(each[rows], _NOTHING**2) for each in (weights.fixed, weights.fresh))
            weights, rows = Moments(mean, *variances), slice(None)
        currents = product_of(drive, weights, rows)
        for each in self.kinds:
            if through_adc or not each.within_adc:
                currents = each.expected_currents(currents, tile)
        return currents

    def _recombined(self, y: Moments, drive: torch.Tensor, tile: Tile, rows: slice) -> Moments:
        if not tile.serial:
            return y
        y, weights = y.in_full(), self.weights.banks[tile.bank]
        through_bits = (drive - drive.detach()) @ weights.mean[rows].detach()  # 0, with the gradient that bits lack
        fixed = tile.recombined(y.fixed, 2) + drive.square() @ weights.fixed[rows]
        return Moments(tile.recombined(y.mean) + through_bits, fixed, tile.recombined(y.fresh, 2))


def product_of(x: torch.Tensor, weights: Moments, rows: slice = slice(None)) -> Moments:
    """Of independent weights. A variance that is 0 in all reads has one row."""
    has_gradients = torch.is_grad_enabled() and any(each.requires_grad for each in (x, *weights))
    multiply = torch.matmul if has_gradients else product
    squares = functools.cache(x.square)

    def of_squares(variance: torch.Tensor) -> torch.Tensor:
        is_needed = variance.requires_grad or (any(variance.stride()) and variance.any())
        return multiply(squares(), variance) if is_needed else variance.new_zeros(1, variance.shape[1])

    return Moments(multiply(x, weights.mean[rows]), of_squares(weights.fixed[rows]), of_squares(weights.fresh[rows]))


def drawn(y: Moments) -> torch.Tensor:
    """One Gaussian draw from torch's generator, which passes gradients. A variance of 0 passes none."""
    fresh, fixed = (
        (variance + 1e-30).clamp_min(1e-30).sqrt() * torch.randn_like(y.mean) for variance in (y.fresh, y.fixed)
    )
    return y.mean + fresh + fixed
