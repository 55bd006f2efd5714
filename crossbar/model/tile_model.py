"""From inputs to each output's mean and variance, and each non-ideality's part in them. It passes gradients."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from crossbar.array import Array
from crossbar.converters import Adc, Dac
from crossbar.model.weight_model import WeightModel, differences
from crossbar.nonidealities import active_in
from crossbar.nonidealities.dac_quantisation import DacQuantisation
from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.signal_path import SignalPath, TileInputs
from crossbar.tile import Moments, Tile
from crossbar.tiling import split_evenly


@dataclass(frozen=True)
class TileModel:
    """Inputs are (reads, rows), and outputs (reads, columns)."""

    weights: WeightModel
    path: SignalPath

    @functools.cached_property
    def non_idealities(self) -> tuple[NonIdeality, ...]:
        return active_in(self.path.spec)

    @classmethod
    def of(
        cls,
        weights: WeightModel,
        input_range: torch.Tensor,
        output_ranges: torch.Tensor | None = None,
        tile_gains: torch.Tensor | None = None,
        unsigned: bool = False,
    ) -> "TileModel":
        """Without `output_ranges` it can give only its `currents`."""
        hardware, (rows, columns) = weights.spec.hardware, weights.aimed.mean.shape
        row_tiles = split_evenly(rows, hardware.rows)
        if output_ranges is None:
            output_ranges = weights.offset.new_zeros(len(weights.banks), len(row_tiles), columns)
        path = SignalPath(
            spec=weights.spec,
            row_tiles=row_tiles,
            column_tiles=split_evenly(columns, hardware.columns),
            dac=Dac(hardware, unsigned),
            adc=Adc(hardware),
            units=weights.units,
            offset=weights.offset,
            input_range=input_range,
            output_ranges=output_ranges,
            tile_gains=tile_gains,
        )
        return cls(weights, path)

    @classmethod
    def of_array(cls, array: Array) -> "TileModel":
        """Of one chip. What is fixed for it is then a bias, and no variance."""
        return cls(WeightModel.of_array(array), array.readout.path)

    def with_output_ranges(self, ranges: torch.Tensor) -> "TileModel":
        return replace(self, path=replace(self.path, output_ranges=ranges))

    def with_widest_ranges(self, x: torch.Tensor) -> "TileModel":
        """Those that the nearest-level mapping sets for these inputs."""
        ranges = torch.zeros_like(self.path.output_ranges)
        with torch.no_grad():
            for tile, _, currents in self.currents(x):
                ranges[tile.bank, tile.number] = self.path.widest_ranges(tile.adc.reach(currents.mean, currents.fresh))
        return self.with_output_ranges(ranges)

    def __call__(self, x: torch.Tensor) -> Moments:
        return functools.reduce(Moments.plus, (y for _, y in self.of_tiles(x)))

    def of_tiles(self, x: torch.Tensor) -> Iterator[tuple[TileInputs, Moments]]:
        """Each row of tiles' part of the outputs."""
        return ((inputs, self._stages(inputs, every=False)[-1][1]) for inputs in self.path.inputs(x))

    def of_cells_alone(self, x: torch.Tensor, weights: Moments | None = None) -> Moments:
        """With a perfect circuit. `weights` take the place of its own, as (rows, columns)."""
        own = self.weights.total if weights is None else weights
        each = (self._scaled(product_of(inputs.x, own, inputs.rows), inputs) for inputs in self.path.inputs(x))
        return functools.reduce(Moments.plus, each).in_full()

    def parts(self, x: torch.Tensor, wanted: Moments) -> dict[str, Moments]:
        """By non-ideality. They add up to its outputs, less those of the `wanted` weights. The weights' model must have
        its stages."""
        found = {name: self.of_cells_alone(x, part) for name, part in self.weights.parts(wanted).items()}
        of_tiles = zip(*(self._stages(inputs, every=True) for inputs in self.path.inputs(x)), strict=True)
        stages = [(same[0][0], functools.reduce(Moments.plus, (each for _, each in same))) for same in of_tiles]
        return found | differences(self.of_cells_alone(x), stages)

    def currents(self, x: torch.Tensor) -> Iterator[tuple[Tile, TileInputs, Moments]]:
        """What each bank of each row of tiles gives its ADCs. A bit-serial one has a row for each pulse."""
        for inputs in self.path.inputs(x):
            for bank, serial in enumerate(self.weights.serial):
                tile = self.path.tile(bank, inputs.number, serial)
                *_, (_, _, currents) = self._of_bank(tile, inputs, every=False, through_adc=False)
                yield tile, inputs, currents

    def _stages(self, inputs: TileInputs, every: bool) -> list[tuple[str, Moments]]:
        """One row of tiles' outputs after `every` non-ideality of a read, or after the last alone."""
        of_banks = []
        for bank, serial in enumerate(self.weights.serial):
            tile = self.path.tile(bank, inputs.number, serial)
            stages = [*self._of_bank(tile, inputs, every)][0 if every else -1 :]
            of_banks.append([(name, x, self._recombined(y, x, tile, inputs.rows)) for name, x, y in stages])
        found = []
        for same in zip(*of_banks, strict=True):
            name, x, _ = same[0]
            total = functools.reduce(Moments.plus, (y for _, _, y in same))
            total = total._replace(mean=self.path.less_offsets(total.mean, x, inputs.number))
            found.append((name, self._scaled(total, inputs)))
        return found

    def _of_bank(
        self, tile: Tile, inputs: TileInputs, every: bool, through_adc: bool = True
    ) -> Iterator[tuple[str, torch.Tensor, Moments]]:
        """Each stage's name, the inputs as the DAC gives them, and the currents."""
        non_idealities, x = self.non_idealities, inputs.x
        for each in non_idealities:
            x = each.expected_inputs(x, tile)
        weights = self.weights.banks[tile.bank]
        if tile.serial:  # a cell's fixed error is the same in every pulse, and is added to their sum
            weights = weights._replace(fixed=torch.zeros_like(weights.fixed))
        name = DacQuantisation.name
        drive = tile.pulses(x)
        for each in non_idealities:
            if (bent := each.on_pulses(drive, tile)) is not drive:
                if every:
                    yield name, x, product_of(drive, weights, inputs.rows).in_full()
                name, drive = each.name, bent
        currents = product_of(drive, weights, inputs.rows)
        yield name, x, currents.in_full()
        for each in non_idealities:
            if each.within_adc and not through_adc:
                continue
            changed = each.expected_currents(currents, tile)
            if changed is not currents and each.timing is Timing.CHIP and tile.of_chip:
                changed = currents._replace(mean=each.on_currents(currents.mean.clone(), tile))
            if changed is not currents:
                currents = changed
                yield each.name, x, currents.in_full()

    def _recombined(self, y: Moments, x: torch.Tensor, tile: Tile, rows: slice) -> Moments:
        if not tile.serial:
            return y
        weights = self.weights.banks[tile.bank]
        through_bits = (x - x.detach()) @ weights.mean[rows].detach()  # 0, with the gradient that bit planes lack
        fixed = tile.recombined(y.fixed, 2) + x.square() @ weights.fixed[rows]
        return Moments(tile.recombined(y.mean) + through_bits, fixed, tile.recombined(y.fresh, 2))

    def _scaled(self, y: Moments, inputs: TileInputs) -> Moments:
        return functools.reduce(Moments.times, self.path.factors(inputs.number, inputs.scale), y)


def product_of(x: torch.Tensor, weights: Moments, rows: slice = slice(None)) -> Moments:
    """Of independent weights. A variance that is 0 in all reads has one row."""

    def of_squares(variance: torch.Tensor) -> torch.Tensor:
        return x.square() @ variance if variance.requires_grad or variance.any() else torch.zeros_like(variance[:1])

    return Moments(x @ weights.mean[rows], of_squares(weights.fixed[rows]), of_squares(weights.fresh[rows]))


def drawn(y: Moments) -> torch.Tensor:
    """One Gaussian draw from torch's generator, which passes gradients. A variance of 0 passes none."""
    fresh, fixed = (
        (variance + 1e-30).clamp_min(1e-30).sqrt() * torch.randn_like(y.mean) for variance in (y.fresh, y.fixed)
    )
    return y.mean + fresh + fixed
