"""The DAC rounds and clips each input."""

from typing import Any

import torch

from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.programming.spec import Spec
from crossbar.tile import Tile


class DacQuantisation(NonIdeality):
    name = "DAC"
    term = "DAC quantisation"
    remedy = "more dac_bits in `hardware`"
    timing = Timing.READ
    shared_off = {"dac_bits": None, "bit_serial": False}
    needs_ranges = True
    seen_by_training = True

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.hardware.dac_bits)

    def eased(self, spec: Spec) -> dict[str, Any]:
        return {"dac_bits": min((spec.hardware.dac_bits or 0) + 2, 24)}

    def on_inputs(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        return tile.dac.convert(x, tile.input_range)

    def expected_inputs(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        return tile.dac.rounded(x, tile.input_range)
