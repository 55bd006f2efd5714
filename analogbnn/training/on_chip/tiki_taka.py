"""Tiki-Taka (Gokmen and Haensch 2020): gradients go onto a fast array, whose rows are read in turn and pulsed onto
the weights. The fast array's cells decay to their symmetry point, where its references are, so asymmetry does no harm.
"""

import math

import torch

from analogbnn.training.on_chip.algorithm import Algorithm, Gradient
from crossbar.pulsed.pulsed_array import PulsedArray

_SLOTS, _OF_THE_SLOTS = 5, 0.1  # a train's length, and the share of it that a usual sample's largest product takes
_MEMORY = 0.99  # of the running mean of that product
_UPDATES_A_ROUND = 32  # within which each row is transferred at least once


class TikiTaka(Algorithm):
    name = "tiki-taka"
    next_row: torch.Tensor
    usual_product: torch.Tensor

    def __init__(self, weights: PulsedArray) -> None:
        super().__init__(weights)
        self.fast = weights.like("fast array")
        self.register_buffer("next_row", torch.tensor(0))
        self.register_buffer("usual_product", torch.tensor(0.0))

    def update(self, weights: PulsedArray, gradient: Gradient, rate: float, temperature: float) -> None:
        x, d = gradient.as_vectors()
        self.gather(x, d)
        rows = self.rows_to_transfer(1)
        one_hot = torch.nn.functional.one_hot(rows, len(weights.shares))
        weights.add_products(one_hot, self.fast.read_rows(rows), rate * weights.scale / 2)

    def gather(self, x: torch.Tensor, d: torch.Tensor) -> None:
        """The fast array's rate follows the gradients' size, so it suits any loss."""
        product = float(x.abs().amax(1) @ d.abs().amax(1)) / len(x)
        usual = _MEMORY * (float(self.usual_product) or product) + (1 - _MEMORY) * product
        self.usual_product.fill_(usual)
        if usual:
            self.fast.add_products(x, d, -_OF_THE_SLOTS * _SLOTS * self.fast.step * self.fast.scale / usual, _SLOTS)

    def rows_to_transfer(self, fewest: int) -> torch.Tensor:
        size = len(self.fast.shares)
        count = min(max(fewest, math.ceil(size / _UPDATES_A_ROUND)), size)
        rows = (torch.arange(count) + self.next_row) % size
        self.next_row.copy_((rows[-1] + 1) % size)
        return rows
