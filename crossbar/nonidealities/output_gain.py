"""What a column's amplifier does to its current: a gain, an offset and saturation."""

from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat

from crossbar.nonidealities.nonideality import NonIdeality, Timing, quartered_tiles
from crossbar.programming.spec import Spec
from crossbar.tile import Moments, Tile


class OutputGain(NonIdeality):
    """gain x y + offset, as measured for each column. Column j of every tile takes entry j of the lists."""

    output_gains: tuple[Annotated[float, Field(gt=0, le=1e3)], ...] | None = Field(default=None, min_length=1)
    output_offsets: tuple[Annotated[float, Field(ge=-1e6, le=1e6)], ...] | None = Field(default=None, min_length=1)

    name = "output gain and offset"
    term = "output gain and offset"
    remedy = "a readout whose columns match better"
    timing = Timing.DESIGN
    is_measurable = True
    needs_ranges = True
    in_aihwkit = False

    def is_active(self, spec: Spec) -> bool:
        return bool(self.output_gains or self.output_offsets)

    def on_currents(self, y: torch.Tensor, tile: Tile) -> torch.Tensor:
        offsets = _by_column(self.output_offsets or (0.0,), y, tile)
        return y * _by_column(self.output_gains or (1.0,), y, tile) + offsets * tile.cell_current

    def expected_currents(self, y: Moments, tile: Tile) -> Moments:
        return y.through(self.on_currents(y.mean, tile), _by_column(self.output_gains or (1.0,), y.mean, tile))


def _by_column(values: tuple[float, ...], like: torch.Tensor, tile: Tile) -> torch.Tensor:
    places = torch.cat([torch.arange(columns.stop - columns.start) for columns in tile.column_tiles])
    return torch.tensor(values, dtype=like.dtype)[places % len(values)].to(like.device)


class OutputSaturation(NonIdeality):
    """S tanh(y / S), for S in currents of one cell."""

    output_saturation: PositiveFloat | None = None

    name = "output saturation"
    term = "output saturation"
    remedy = "smaller tiles in `hardware`, for less current in a column"
    timing = Timing.DESIGN
    needs_ranges = True
    in_aihwkit = False

    def is_active(self, spec: Spec) -> bool:
        return bool(self.output_saturation)

    def eased(self, spec: Spec) -> dict[str, Any]:
        return quartered_tiles(spec.hardware)

    def on_currents(self, y: torch.Tensor, tile: Tile) -> torch.Tensor:
        limit = self._limit(tile)
        return (y / limit).tanh_().mul_(limit)

    def expected_currents(self, y: Moments, tile: Tile) -> Moments:
        """To first order in the noise."""
        limit = self._limit(tile)
        share = (y.mean / limit).tanh()
        return y.through(share * limit, 1 - share**2)

    def _limit(self, tile: Tile) -> float:
        return tile.cell_current * (self.output_saturation or 0.0)
