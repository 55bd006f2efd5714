"""How a read is split over tiles and put together again. The array's sampled read and the tile model both follow it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from crossbar.converters import Adc, Dac
from crossbar.programming.spec import Spec
from crossbar.tile import Tile


class TileInputs(NamedTuple):
    """One row of tiles' part of the reads, as its DACs get it. `scale` is (reads, 1): what it was divided by."""

    number: int
    rows: slice
    x: torch.Tensor
    scale: torch.Tensor | None


def by_tile(x: torch.Tensor, scaling: str, row_tiles: list[slice]) -> Iterator[TileInputs]:
    """Per-read scaling divides by the whole vector's largest magnitude, and per-tile scaling by each part's own."""
    scale = x.detach().abs().amax(1, keepdim=True) if scaling == "per-read" else None
    for number, rows in enumerate(row_tiles):
        part = x[:, rows]
        if scaling == "per-tile":
            scale = part.detach().abs().amax(1, keepdim=True)
        yield TileInputs(
            number, rows, part if scale is None else part / scale.clamp_min(torch.finfo(x.dtype).tiny), scale
        )


@dataclass
class SignalPath:
    """`output_ranges` is (banks, rows of tiles, columns), and `units` (banks, columns): the weight of one cell at full
    scale. `offset` is a weight that every row of a column has, and that is taken off digitally. `tile_gains` and
    `tile_offsets` are (rows of tiles, columns), and digital too.
    """

    spec: Spec
    row_tiles: list[slice]
    column_tiles: list[slice]
    dac: Dac
    adc: Adc
    units: torch.Tensor
    offset: torch.Tensor
    input_range: torch.Tensor
    output_ranges: torch.Tensor
    tile_gains: torch.Tensor | None = None
    tile_offsets: torch.Tensor | None = None
    of_chip: Mapping[str, torch.Tensor] = field(default_factory=dict)

    def inputs(self, x: torch.Tensor) -> Iterator[TileInputs]:
        return by_tile(x, self.spec.hardware.scaling, self.row_tiles)

    def tile(self, bank: int, number: int | torch.Tensor, serial: bool) -> Tile:
        return Tile(
            spec=self.spec,
            bank=bank,
            number=number,
            first_row=self.row_tiles[number].start if isinstance(number, int) else 0,
            column_tiles=self.column_tiles,
            serial=serial,
            dac=self.dac,
            adc=self.adc,
            input_range=self.input_range,
            full_weight=self.units[bank],
            output_range=self.output_ranges[bank, number],
            of_chip=self.of_chip,
        )

    def less_offsets(self, y: torch.Tensor, x: torch.Tensor, number: int | torch.Tensor) -> torch.Tensor:
        """For the sum of a row of tiles' banks, whose inputs are x."""
        if self.spec.hardware.mapping == "offset":
            y = y - x.sum(1, keepdim=True) * self.offset
        return y if self.tile_offsets is None else y - self.tile_offsets[number]

    def factors(self, number: int | torch.Tensor, scale: torch.Tensor | None) -> list[torch.Tensor]:
        """What that sum is then multiplied by."""
        gains = None if self.tile_gains is None else self.tile_gains[number]
        return [each for each in (gains, scale) if each is not None]

    @property
    def row_gains(self) -> torch.Tensor | float:
        """The `tile_gains`, for each row."""
        if self.tile_gains is None:
            return 1.0
        sizes = torch.tensor([rows.stop - rows.start for rows in self.row_tiles], device=self.tile_gains.device)
        return self.tile_gains.repeat_interleave(sizes, dim=0)

    @property
    def column_gains(self) -> torch.Tensor:
        """Each column's digital gain, up to a common factor."""
        return self.units[0] if self.has_column_gains else torch.ones_like(self.offset)

    @property
    def has_column_gains(self) -> bool:
        return bool((self.units[0] != self.units[0, 0]).any())

    def widest_ranges(self, reach: torch.Tensor) -> torch.Tensor:
        """From magnitudes of (reads, columns) to each column's ADC range. A tile's ADCs have one range in current, so a
        column's digital gain is taken out first."""
        gains = self.column_gains
        currents = reach / gains.clamp_min(1e-30) * (gains > 0)
        shared = torch.cat(
            [self.adc.range_of(currents[:, tile]).expand(tile.stop - tile.start) for tile in self.column_tiles]
        )
        return torch.where(gains > 0, shared * gains, reach.amax(0))
