"""What every engine offers."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import nn

from crossbar.cells import Cells
from crossbar.layouts.encoding import Wiring
from crossbar.programming.spec import Spec


class EngineUse(NamedTuple):
    """How a bank is simulated: `exact`, `gaussian`, `hybrid` or `noiseless`. A hybrid one has a Gaussian stand for
    sums of at least `least_fan_in` effective terms, and has drawn `exact_share` of its inputs cell by cell."""

    engine: str
    least_fan_in: int | None = None
    exact_share: float | None = None
    bound: float | None = None  # on the energy distance from the exact engine, where there is an approximation


class Engine(nn.Module, ABC):
    """Draws the read noise of one bank of cells. It belongs to that bank, and may keep what it has worked out.

    Draws are a function of `key` and of the read's number, which counts on from `first_read`.
    """

    name: ClassVar[str]  # as users and stored chips give it
    draws_shape: ClassVar[bool]  # False if it assumes that only each weight's mean and variance matter
    chooses: ClassVar[bool] = False  # whether `for_bank` picks among engines
    correlated: ClassVar[bool] = False  # whether a read's noise depends on the reads before it

    @classmethod
    def check(cls, spec: Spec) -> None:
        """Refuse hardware that this engine cannot simulate."""

    @classmethod
    def for_bank(cls, cells: Cells, spec: Spec) -> "Engine":
        return cls()

    @property
    def use(self) -> EngineUse:
        return EngineUse(self.name)

    @abstractmethod
    def product(self, x: torch.Tensor, cells: Cells, rows: slice, key: int, first_read: int) -> torch.Tensor:
        """(reads, rows) to (reads, columns), on one row of tiles."""

    def product_of_inputs(
        self, x: torch.Tensor, wiring: Wiring, cells: Cells, rows: slice, key: int, first_read: int
    ) -> torch.Tensor:
        """The same of (reads, inputs). On the processor an input may drive several rows."""
        return self.product(wiring.on_rows(x), cells, rows, key, first_read)

    @abstractmethod
    def look_up(self, rows: torch.Tensor, cells: Cells, key: int, first_read: int) -> torch.Tensor:
        """(reads,) of row numbers to (reads, columns): each read drives its own row with 1, and the others with 0."""
