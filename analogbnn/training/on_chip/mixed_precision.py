"""Mixed precision (Nandakumar et al. 2020): the host sums the gradient, and sends its whole steps as pulses."""

import torch

from analogbnn.training.on_chip.algorithm import Algorithm, Gradient
from crossbar.pulsed.pulsed_array import PulsedArray


class MixedPrecision(Algorithm):
    name = "mixed-precision"
    sums: torch.Tensor  # in steps

    def __init__(self, weights: PulsedArray) -> None:
        super().__init__(weights)
        self.register_buffer("sums", torch.zeros_like(weights.shares))

    def update(self, weights: PulsedArray, gradient: Gradient, rate: float, temperature: float) -> None:
        self.sums.add_(gradient.as_matrix(), alpha=-rate / (weights.step * weights.scale))
        whole = self.sums.trunc()
        self.sums.sub_(whole)
        weights.add_pulses(whole.clamp_(-1 / weights.step, 1 / weights.step))
        self.host_operations += (len(gradient.x) + 1) * self.sums.numel()
