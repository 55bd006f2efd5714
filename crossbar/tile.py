"""Splitting a matrix over tiles; one bank of one row of them while it is read; and the moments of what it gives."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import torch

from crossbar.converters import Adc, Dac
from crossbar.programming.spec import Spec


def split_evenly(size: int, limit: int | None) -> list[slice]:
    """The fewest parts of at most `limit`, the larger ones first: 10 with a limit of 4 gives 4, 3, 3."""
    parts = 1 if limit is None else -(-size // limit)
    base, larger = divmod(size, parts)
    edges = [part * base + min(part, larger) for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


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
    """A full input drives a row with `voltage`, and a weight at full scale then draws `cell_current`. Currents are
    (reads, columns). An array has them in volts and amperes; the tile model sets both to 1.

    `number` is that of the row of tiles; a look-up has one for each read. `key` and `first_read` give the read noise.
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
    output_range: torch.Tensor
    voltage: float = 1.0
    cell_current: float = 1.0
    adc_errors: torch.Tensor | None = None
    key: int = 0
    first_read: int = 0

    def pulses(self, x: torch.Tensor) -> torch.Tensor:
        """The rows' voltages: for the inputs, or for their bit planes as (reads x pulses, rows)."""
        if self.serial:
            return self.dac.bit_planes(x.detach(), self.input_range.detach()) * self.voltage
        return x * (self.voltage / self.input_range)

    def recombined(self, y: torch.Tensor, power: int = 1) -> torch.Tensor:
        """From a row for each pulse to one for each read. Independent variances take a `power` of 2."""
        if not self.serial:
            return y
        pulses = self.dac.pulses(serial=True)
        places = self.dac.step(y.new_ones(())) * 2 ** torch.arange(pulses, device=y.device)
        return (y.reshape(-1, pulses, y.shape[1]) * places[:, None] ** power).sum(1)
