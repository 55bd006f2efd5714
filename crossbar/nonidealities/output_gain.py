"""gain x y + offset, as measured for each column. Column j of every tile takes entry j of the lists."""

from typing import Annotated

import torch
from pydantic import Field

from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.programming.spec import Spec
from crossbar.tile import Moments, Tile


class OutputGain(NonIdeality):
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
