"""One bank of one row of tiles while it is read, and the moments of what it gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch

from crossbar.converters import Adc, Dac
from crossbar.programming.spec import Spec


class Moments(NamedTuple):
    """A mean over chips and reads. The variance `fixed` is between chips, or is a rounding error that one input always
    has. The variance `fresh` is between reads."""

    mean: torch.Tensor
    fixed: torch.Tensor
    fresh: torch.Tensor

    def plus(self, other: "Moments") -> "Moments":
        """Of the sum of two independent values."""
        return Moments(*map(torch.add, self, other))

    def less(self, other: "Moments") -> "Moments":
        return Moments(*map(torch.sub, self, other))

    def times(self, factor: torch.Tensor | float) -> "Moments":
        return Moments(self.mean * factor, self.fixed * factor**2, self.fresh * factor**2)

    def in_full(self) -> "Moments":
        """With a variance for each mean, where all reads had one."""
        return Moments(*torch.broadcast_tensors(*self))

    def through(self, mean: torch.Tensor, slope: torch.Tensor) -> "Moments":
        """After a function that has that value and slope at the mean."""
        return Moments(mean, self.fixed * slope**2, self.fresh * slope**2)


@dataclass
class Tile:
    """Currents are (reads, columns), in the units of a weight times an input.

    `number` is that of the row of tiles; a look-up has one for each read. `full_weight` is each column's weight at full
    conductance. `of_chip` holds what non-idealities drew once for the array. `key` and `first_read` give the read
    noise.
    """

    spec: Spec
    bank: int
    number: int | torch.Tensor
    first_row: int
    column_tiles: list[slice]
    serial: bool
    dac: Dac
    adc: Adc
    input_range: torch.Tensor
    full_weight: torch.Tensor
    output_range: torch.Tensor
    of_chip: Mapping[str, torch.Tensor]
    key: int = 0
    first_read: int = 0

    @property
    def full_input(self) -> torch.Tensor | float:
        return 1.0 if self.serial else self.input_range

    @property
    def cell_current(self) -> torch.Tensor:
        """Of one cell at full conductance and full input. The circuit's errors are stated in it."""
        return self.full_weight * self.full_input

    def pulses(self, x: torch.Tensor) -> torch.Tensor:
        """What drives the rows: the inputs, or their bit planes as (reads x pulses, rows)."""
        return self.dac.bit_planes(x.detach(), self.input_range.detach()) if self.serial else x

    def recombined(self, y: torch.Tensor, power: int = 1) -> torch.Tensor:
        """From a row for each pulse to one for each read. Independent variances take a `power` of 2."""
        if not self.serial:
            return y
        pulses = self.dac.pulses(serial=True)
        places = self.dac.step(self.input_range) * 2 ** torch.arange(pulses, device=y.device)
        return (y.reshape(-1, pulses, y.shape[1]) * places[:, None] ** power).sum(1)
