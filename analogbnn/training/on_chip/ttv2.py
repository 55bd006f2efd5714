"""TTv2 (Gokmen 2021): Tiki-Taka with a digital buffer before the weights, which filters the fast array's noise."""

import torch

from analogbnn.training.on_chip.algorithm import Gradient
from analogbnn.training.on_chip.tiki_taka import TikiTaka
from crossbar.pulsed.pulsed_array import MOST_SLOTS, PulsedArray


class TTv2(TikiTaka):
    name = "ttv2"
    buffer: torch.Tensor  # in steps

    def __init__(self, weights: PulsedArray) -> None:
        super().__init__(weights)
        self.register_buffer("buffer", torch.zeros_like(weights.shares))

    def update(self, weights: PulsedArray, gradient: Gradient, rate: float, temperature: float) -> None:
        x, d = gradient.as_vectors()
        self.gather(x, d)
        rows = self.rows_to_transfer(len(x))
        sums = self.buffer[rows] + self.signal(rows) * (rate / (self.fast.step * self.fast.scale))
        whole = sums.trunc()
        self.buffer[rows] = sums * (whole == 0)
        weights.add_pulses(whole.clamp_(-MOST_SLOTS, MOST_SLOTS), rows)
        self.host_operations += sums.numel()

    def signal(self, rows: torch.Tensor) -> torch.Tensor:
        return self.fast.read_rows(rows)
