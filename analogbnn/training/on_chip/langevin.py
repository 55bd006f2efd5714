"""Langevin dynamics by pulses: the weights sample exp(-loss / temperature).

No noise is added. Each cell gets random bursts of pulses up and down, at the two rates that give its change the mean
-rate x gradient and the variance 2 x rate x temperature. The cells' own write noise is part of that variance. The steps
come from the card, at the conductance that is read back, times each cell's gain as its reads have shown it so far.
"""

import torch

from analogbnn.training.on_chip.algorithms import Algorithm, Gradient
from crossbar.pulsed.pulsed_array import PulsedArray

_READS = 64  # of each row, before each update
_LEAST_STEP = 0.1  # of the nominal one, where a direction has all but stopped
_MOST_BURSTS = 4.0  # in one update, on average
_OPERATIONS_A_WEIGHT = 20


class Langevin(Algorithm):
    name = "langevin"
    last_read: torch.Tensor
    expected: torch.Tensor
    sums: torch.Tensor  # of expected x observed change, and of the expected one's square

    def __init__(self, weights: PulsedArray) -> None:
        super().__init__(weights)
        self.register_buffer("last_read", torch.zeros_like(weights.shares))
        self.register_buffer("expected", torch.zeros_like(weights.shares))
        self.register_buffer("sums", torch.zeros(2, *weights.shares.shape))

    def update(self, weights: PulsedArray, gradient: Gradient, rate: float, temperature: float) -> None:
        read = weights.read_back(_READS) / weights.scale
        gains = self._gains(weights, read)
        place = ((read + weights.reference.mean()).clamp(0, 1) * (weights.response.shape[1] - 1)).round().long()
        up, down, up_std, down_std = torch.from_numpy(weights.response)[:, place]
        up, down = ((gains * each).clamp_min(_LEAST_STEP * weights.step) for each in (up, -down))
        mean, variance = gradient.as_matrix() * (-rate / weights.scale), 2 * rate * temperature / weights.scale**2
        burst = max(1, round(variance**0.5 / weights.step))
        of_up, of_down = burst * up**2 + up_std**2, burst * down**2 + down_std**2  # the variance for each pulse
        ups = (variance * down + mean * of_down) / (of_up * down + of_down * up)
        downs = (ups * up - mean) / down
        ups, downs = torch.maximum(ups, mean / up).relu(), torch.maximum(downs, -mean / down).relu()
        rates = (torch.stack([ups, downs]) / burst).clamp_max(_MOST_BURSTS)
        counts = burst * torch.poisson(rates, weights.generator())
        weights.add_pulses(counts[0])
        weights.add_pulses(-counts[1])
        self.expected.copy_((counts[0] * up - counts[1] * down) / gains)
        self.host_operations += (len(gradient.x) + _OPERATIONS_A_WEIGHT) * read.numel()

    def _gains(self, weights: PulsedArray, read: torch.Tensor) -> torch.Tensor:
        """By least squares, starting from 1 with the weight of 30 steps."""
        self.sums += torch.stack([self.expected * (read - self.last_read), self.expected**2])
        self.last_read.copy_(read)
        prior = 30 * weights.step**2
        return ((self.sums[0] + prior) / (self.sums[1] + prior)).clamp(0.1, 10) if weights.spread else torch.ones(())
