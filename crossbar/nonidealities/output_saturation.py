"""S tanh(y / S), for S in currents of one cell."""

from typing import Any

import torch
from pydantic import PositiveFloat

from crossbar.nonidealities.nonideality import NonIdeality, Timing, quartered_tiles
from crossbar.programming.spec import Spec
from crossbar.tile import Moments, Tile


class OutputSaturation(NonIdeality):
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
