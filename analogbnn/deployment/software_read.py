"""A software layer that works on the vectors which an array would read, so that they and their gradients can be
seen."""

from collections.abc import Mapping

import torch
from torch import nn

from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.layer import Layer, WeightMap
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.network import find
from analogbnn.nn.operations.operation import Lookup, Operation
from analogbnn.nn.randomness import draws_noise
from crossbar.matrix_product import RecordedProduct
from crossbar.tile import Moments


class SoftwareRead(WeightMap):
    """`mean` and `variance` are (groups, inputs, outputs). Its noise is Gaussian, and from torch's generator."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        mean, std = posterior_of(layer).moments()
        self.mean = layer.operation.stacked(mean.detach())
        self.variance = layer.operation.stacked(std.detach().square()) if draws_noise(layer.map) else None
        self.dtype = posterior_of(layer).mean.dtype
        self.looks_up = isinstance(layer.operation, Lookup)

    def forward(self, operation: Operation, x: torch.Tensor) -> torch.Tensor:
        return operation.through(x, lambda vectors: self.read(vectors).to(self.dtype))

    def read(self, vectors: torch.Tensor) -> torch.Tensor:
        """From (..., groups x inputs) to (..., groups x outputs)."""
        y = self.moments(vectors.flatten(0, -2))
        drawn = y.mean
        if self.variance is not None:  # from the processor's generator, so that a GPU finds the same ranges
            drawn = drawn + y.fresh.sqrt() * torch.randn(drawn.shape, dtype=drawn.dtype).to(drawn.device)
        return drawn.reshape(*vectors.shape[:-1], drawn.shape[1])

    def moments(self, x: torch.Tensor) -> Moments:
        zero = self.mean.new_zeros(())
        squares = x if self.looks_up or self.variance is None else x.detach().square()
        fresh = zero if self.variance is None else self._product(squares, self.variance)
        return Moments(self._product(x, self.mean), zero, fresh)

    def mean_weight(self, operation: Operation) -> torch.Tensor:
        return self.mean if operation.transposed else self.mean.mT

    def stream_state(self) -> None:
        return None

    def rewind(self, state: None) -> None:
        return

    def _product(self, x: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
        if self.looks_up:
            return matrices[0, x[:, 0]]
        if len(matrices) == 1:
            return RecordedProduct.apply(x.to(matrices), matrices[0])
        return (x.to(matrices).unflatten(1, (len(matrices), -1)).transpose(0, 1) @ matrices).transpose(0, 1).flatten(1)


def with_maps(network: nn.Module, maps: Mapping[Layer, WeightMap]) -> nn.Module:
    """A copy on the same parameters, in which those of its layers have those maps."""
    by_label = {layer.label: weight_map for layer, weight_map in maps.items()}
    other = copied(network, share_weights=True)
    for layer in find(other, Layer):
        layer.map = by_label.get(layer.label, layer.map)
    return other
