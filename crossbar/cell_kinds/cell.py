"""What a weight's cell can reach, how it is placed, and its noise planes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from crossbar.cells import Cells
from crossbar.programming.conductance_map import Block, ConductanceMap
from crossbar.programming.spec import Spec
from devices.shapes.law import Floats

_SAMPLE, _GOLDEN_RATIO = 2048, 0.6180339887


@dataclass(frozen=True)
class Cell(ABC):
    """Weights are (rows, columns). They are in shares of the full scale, unless that is yet to be chosen."""

    spec: Spec

    limit: ClassVar[str]  # the non-ideality that keeps it from having any std
    is_always_noisy: ClassVar[bool]  # even where the std should be 0
    noise_name: ClassVar[str]  # of `ConductanceMap.noise_std`, in files

    @property
    @abstractmethod
    def noise_ratio(self) -> float | None:
        """Its largest std over its smallest."""

    @property
    def ceiling(self) -> float:
        """The largest std that can be set apart from the mean. It is infinite where the two cannot be set apart."""
        return np.inf

    @property
    def error_over_noise(self) -> float:
        """A device's fixed error over its read noise, where one gain magnifies both."""
        return 0.0

    @abstractmethod
    def full_scale(self, mean: Floats, std: Floats) -> Floats:
        """Each column's, for the nearest levels. It clips no mean."""

    @abstractmethod
    def placed(self, block: Block, std: Floats) -> Block:
        """A block whose means are placed, with those stds."""

    @abstractmethod
    def with_read_noise(self, block: Block) -> Block:
        """As it is at the conductances that the devices have now."""

    @abstractmethod
    def with_fixed_noise(self, block: Block, error: Floats, expected: bool) -> Block:
        """With an error in the devices that make the noise; or, if `expected`, with one of that std."""

    @abstractmethod
    def banks(self, devices: ConductanceMap, effective: Floats, passed: Floats, dtype: torch.dtype) -> list[Cells]:
        """The cells of `Spec.banks`. `effective` and `passed` are the conductances and the shares of the devices'
        noise that are seen from the tiles' edges."""

    @abstractmethod
    def variance_range(self, share: Floats) -> tuple[Floats, Floats]:
        """The least and the most that go with those means."""

    @abstractmethod
    def nearest_variance(self, variance: Floats, least: Floats, most: Floats) -> Floats:
        """That a cell can have, where its mean allows that range."""


def sampled_rows(mean: Floats, std: Floats, by_column: bool) -> tuple[Floats, Floats]:
    """Enough of the weights to choose a full scale by: for each column, or as one column for all."""
    if not by_column:
        mean, std = mean.reshape(-1, 1), std.reshape(-1, 1)
    size = max(64, _SAMPLE // mean.shape[1])
    if len(mean) <= size:
        return mean.astype(float), std.astype(float)
    rows = (np.arange(size) * _GOLDEN_RATIO % 1 * len(mean)).astype(int)  # spread over rows and columns alike
    return mean[rows].astype(float), std[rows].astype(float)
