"""AGAD (Rasch et al. 2024): TTv2 in which each input's sign is flipped regularly. What the fast array held before a
flip is then its reference, so an error of its reference cells does no harm."""

import torch

from analogbnn.training.on_chip.ttv2 import TTv2
from crossbar.pulsed.pulsed_array import PulsedArray

_PERIOD, _FORGETTING = 10, 0.5  # a row's reads between two flips; and the weight of each in the running mean


class Agad(TTv2):
    name = "agad"
    signs: torch.Tensor
    reads: torch.Tensor
    recent: torch.Tensor
    before: torch.Tensor

    def __init__(self, weights: PulsedArray) -> None:
        super().__init__(weights)
        self.register_buffer("signs", torch.ones(len(weights.shares)))
        self.register_buffer("reads", torch.zeros(len(weights.shares), dtype=torch.int64))
        self.register_buffer("recent", torch.zeros_like(weights.shares))
        self.register_buffer("before", torch.zeros_like(weights.shares))

    def gather(self, x: torch.Tensor, d: torch.Tensor) -> None:
        super().gather(x * self.signs, d)

    def signal(self, rows: torch.Tensor) -> torch.Tensor:
        read = self.fast.read_rows(rows)
        change = self.signs[rows, None] * (read - self.before[rows])
        self.recent[rows] = self.recent[rows].lerp_(read, _FORGETTING)
        self.reads[rows] += 1
        flipped = rows[self.reads[rows] % _PERIOD == 0]
        self.signs[flipped] *= -1
        self.before[flipped] = self.recent[flipped]
        self.host_operations += 2 * read.numel()
        return change
