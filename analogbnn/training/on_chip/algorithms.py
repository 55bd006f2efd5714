"""What the ways of training by pulses have in common, and the two that need no second array."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import nn

from crossbar.pulsed.pulsed_array import PulsedArray


class Gradient(NamedTuple):
    """Of one array: x^T d, from its reads' inputs and errors, plus any part that the host has as a matrix."""

    x: torch.Tensor
    d: torch.Tensor
    digital: torch.Tensor | None

    def as_matrix(self) -> torch.Tensor:
        product = self.x.T @ self.d
        return product if self.digital is None else product.add_(self.digital)

    def as_vectors(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The host's part goes in one row at a time."""
        if self.digital is None:
            return self.x, self.d
        return torch.cat([self.x, torch.eye(len(self.digital))]), torch.cat([self.d, self.digital])


class Algorithm(nn.Module, ABC):
    """For one array. `host_operations` counts the multiply-adds that it takes beside the arrays."""

    name: ClassVar[str]
    host_operations: torch.Tensor

    def __init__(self, weights: PulsedArray) -> None:
        super().__init__()
        self.register_buffer("host_operations", torch.tensor(0))

    @abstractmethod
    def update(self, weights: PulsedArray, gradient: Gradient, rate: float, temperature: float) -> None: ...


class PlainSgd(Algorithm):
    """Pulsed SGD (Gokmen and Vlasov 2016): each sample's outer product goes straight onto the weights."""

    name = "sgd"

    def update(self, weights: PulsedArray, gradient: Gradient, rate: float, temperature: float) -> None:
        weights.add_products(*gradient.as_vectors(), -rate)


class MixedPrecision(Algorithm):
    """Mixed precision (Nandakumar et al. 2020): the host sums the gradient, and sends its whole steps as pulses."""

    name = "mixed-precision"
    sums: torch.Tensor  # in steps

    def __init__(self, weights: PulsedArray) -> None:
        super().__init__(weights)
        self.register_buffer("sums", torch.zeros_like(weights.shares))

    def update(self, weights: PulsedArray, gradient: Gradient, rate: float, temperature: float) -> None:
        self.sums.add_(gradient.as_matrix(), alpha=-rate / (weights.step * weights.scale))
        whole = self.sums.trunc()
        self.sums.sub_(whole)
        weights.add_pulses(whole.clamp_(-1 / weights.step, 1 / weights.step))
        self.host_operations += (len(gradient.x) + 1) * self.sums.numel()
