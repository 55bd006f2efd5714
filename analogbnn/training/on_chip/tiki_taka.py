"""Tiki-Taka and its successors, which gather gradients on a second, fast array."""

import math

import torch

from analogbnn.training.on_chip.algorithms import Algorithm, Gradient
from crossbar.pulsed.pulsed_array import MOST_SLOTS, PulsedArray

_SLOTS, _OF_THE_SLOTS = 5, 0.1  # a train's length, and the share of it that a usual sample's largest product takes
_MEMORY = 0.99  # of the running mean of that product
_UPDATES_A_ROUND = 32  # within which each row is transferred at least once
_PERIOD, _FORGETTING = 10, 0.5  # a row's reads between two flips; and the weight of each in the running mean


class TikiTaka(Algorithm):
    """Gokmen and Haensch 2020: gradients go onto a fast array, whose rows are read in turn and pulsed onto the weights.
    The fast array's cells decay to their symmetry point, where its references are, so asymmetry does no harm."""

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


class TTv2(TikiTaka):
    """TTv2 (Gokmen 2021): Tiki-Taka with a digital buffer before the weights, which filters the fast array's noise."""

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


class Agad(TTv2):
    """AGAD (Rasch et al. 2024): TTv2 in which each input's sign is flipped regularly. What the fast array held before a
    flip is then its reference, so an error of its reference cells does no harm."""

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
