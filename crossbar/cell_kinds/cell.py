"""What a weight's cell can reach, how it is placed, and its noise planes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import torch

from crossbar.cells import Cells
from crossbar.programming.conductance_map import Block, ConductanceMap
from crossbar.programming.spec import Spec
from devices.shapes.law import Floats

Scale = TypeVar("Scale", Floats, torch.Tensor)


@dataclass(frozen=True)
class Cell(ABC):
    """Weights are (rows, columns). `largest` and `ceiling` are those of `Targets`."""

    spec: Spec

    limit: ClassVar[str]  # the non-ideality that keeps it from having any std
    is_always_noisy: ClassVar[bool]  # even where the std should be 0; its noise then follows the means' full scale

    @property
    @abstractmethod
    def noise_ratio(self) -> float | None:
        """Its largest std over its smallest."""

    @property
    def error_over_noise(self) -> float:
        """A device's fixed error over its read noise, where one gain magnifies both."""
        return 0.0

    @abstractmethod
    def stored_maps(self, planes: tuple[int, int]) -> dict[str, tuple[int, ...]]:
        """Its fields of `ConductanceMap`, with their leading axes, for conductances of (*planes, rows, columns)."""

    @abstractmethod
    def largest(self, mean: Floats, std: Floats, ceiling: Floats) -> Floats:
        """For the nearest-level mapping."""

    @abstractmethod
    def noise_scale(self, largest: Scale, ceiling: Scale) -> Scale:
        """The one of the two that a std at the end of its range follows."""

    @abstractmethod
    def placed(self, block: Block, std: Floats, ceiling: Floats) -> Block:
        """A block whose means are placed, with those stds."""

    @abstractmethod
    def with_read_noise(self, block: Block) -> Block:
        """As it is at the conductances that the devices have now."""

    @abstractmethod
    def with_fixed_noise(self, block: Block, error: Floats, expected: bool) -> Block:
        """With an error in the devices that make the noise; or, if `expected`, with one of that std."""

    @abstractmethod
    def banks(
        self, devices: ConductanceMap, means: Floats, gain: Floats, passed: Floats, dtype: torch.dtype
    ) -> list[Cells]:
        """The groups of cells whose currents are converted together. `means` and `gain` are (slices, rows, columns),
        and `passed` is the share of each device's noise that the wires pass."""

    @abstractmethod
    def variance_range(self, share: Floats) -> tuple[Floats, Floats]:
        """The least and the most that go with means at those shares of a `largest` of 1."""

    @abstractmethod
    def nearest_variance(self, variance: Floats, least: Floats, most: Floats, ceiling: Floats) -> Floats:
        """That a cell can have, where its mean allows that range."""
