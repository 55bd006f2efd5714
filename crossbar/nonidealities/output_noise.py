"""The circuit's own noise at each ADC: output_noise x the current of one cell x N(0, 1)."""

import torch
from pydantic import NonNegativeFloat

from crossbar.engines.draws import GAUSSIAN, draws
from crossbar.nonidealities.nonideality import NonIdeality, Quantity, Setup, Timing, ladder
from crossbar.programming.spec import Spec
from crossbar.streams import derive
from crossbar.tile import Moments, Tile


class OutputNoise(NonIdeality):
    output_noise: NonNegativeFloat | None = 0.1  # real chips have 0.08 to 0.29

    name = "output noise"
    term = "output noise"
    remedy = "a quieter readout"
    timing = Timing.READ
    quantity = Quantity("output noise", "currents of one cell", ladder(1e-5, 5.2), 0.1)
    adds_noise = True
    needs_ranges = True
    seen_by_training = True

    def is_active(self, spec: Spec) -> bool:
        return bool(self.output_noise)

    def on_currents(self, y: torch.Tensor, tile: Tile) -> torch.Tensor:
        key = derive(tile.key, self.name)
        noise = draws(GAUSSIAN, len(y), y.shape[1], key, tile.first_read, tile.first_row, y.device)
        return y.add_(noise, alpha=self._std(tile))

    def expected_currents(self, y: Moments, tile: Tile) -> Moments:
        return y._replace(fresh=y.fresh + self._std(tile) ** 2)

    def amount(self, spec: Spec) -> float | None:
        return self.output_noise

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        return setup.with_hardware(output_noise=amount)

    def _std(self, tile: Tile) -> float:
        return (self.output_noise or 0.0) * tile.cell_current


def output_noise(spec: Spec) -> float:
    """In currents of one cell."""
    return getattr(spec.hardware, "output_noise", None) or 0.0
