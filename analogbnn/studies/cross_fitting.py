"""Calibrating on the test set, without flattering the chip.

A mapping errs less on its own calibration inputs, ten times less on a few dozen. So no verdict takes those, and a twin
of the chip, calibrated on as many others, scores them.
"""

from dataclasses import dataclass
from functools import cached_property

import torch

from analogbnn.deployment.defaults import calibration_size
from analogbnn.nn.examples import Data, first_example, sampled_places


@dataclass(frozen=True)
class Folds:
    """The calibration inputs are the last that `test.sample` chooses with this seed."""

    test: Data
    seed: int

    @cached_property
    def size(self) -> int:
        """Of each calibration set. It is 0 for a single example."""
        return min(len(self.test) // 2, calibration_size(first_example(self.test).inputs, from_the_test_set=True))

    @property
    def held_out(self) -> int:
        return len(self.test) - self.size

    def calibration(self) -> Data:
        return self.test.sample(len(self.test), self.seed, skip=self.held_out if self.size else 0)

    def twins_calibration(self) -> Data:
        return self.test.sample(self.size, self.seed)

    def calibrates(self) -> torch.Tensor:
        """For each test example, whether it does."""
        places = sampled_places(len(self.test), self.size, self.seed, skip=self.held_out)
        return torch.zeros(len(self.test), dtype=torch.bool).index_fill_(0, places, value=True)
