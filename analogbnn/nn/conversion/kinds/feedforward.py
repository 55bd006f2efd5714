"""Modules with one weight: linear layers, convolutions and embeddings."""

import copy
import inspect
from typing import Any

import torch
from torch import nn

from analogbnn.nn.layer import Layer, MakeLayer, Weighted
from analogbnn.nn.operations.convolutions import Col2Im, Im2Col
from analogbnn.nn.operations.operation import Dense, Lookup, Operation


def linear(module: Any, make: MakeLayer) -> Layer:
    return make(Dense(module.in_features), module.weight, module.bias, "")


@torch.no_grad()
def acts_as_linear(module: nn.Linear) -> bool:
    """Whether a subclass with a forward of its own gives x W^T + b: on small inputs and large, in training too. It must
    have nothing else that its forward could use."""
    own = {name for name, _ in (*module.named_parameters(), *module.named_buffers(), *module.named_children())}
    if not own <= {"weight", "bias"} or len(inspect.signature(module.forward).parameters) != 1:
        return False
    probe = copy.copy(module)
    generator = torch.Generator().manual_seed(0)
    tolerance = 16 * torch.finfo(module.weight.dtype).eps
    for probe.training, size, shape in ((False, 1.0, (2,)), (False, 1e-3, (2, 3)), (True, 1e3, (3, 2))):
        x = (size * torch.randn(*shape, module.in_features, generator=generator)).to(module.weight)
        wanted = nn.functional.linear(x, module.weight, module.bias)
        try:
            with torch.random.fork_rng(devices=[]):
                found = probe.forward(x.clone())
        except Exception:  # the user's own code, on inputs that it may not expect
            return False
        is_alike = isinstance(found, torch.Tensor) and (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        if not (is_alike and (found - wanted).abs().max() <= tolerance * wanted.abs().max()):
            return False
    return True


class TransposedLinear(nn.Module):
    """x W + b, for the weight W of a linear layer."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.weight = weight
        self.bias = nn.Parameter(weight.new_zeros(weight.shape[1]))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return input @ self.weight + self.bias


def transposed_linear(module: Any, make: MakeLayer) -> Layer:
    return make(Dense(len(module.weight), transposed=True), module.weight, module.bias, "")


def convolution(module: Any, make: MakeLayer) -> Layer:
    return make(convolution_operation(module, module.weight.shape, module.transposed), module.weight, module.bias, "")


def convolution_operation(module: Any, size: torch.Size, transposed: bool) -> Operation:
    """From the attributes that torch's convolutions have. A single number stands for every axis."""

    def by_axis(name: str) -> tuple[int, ...]:
        value = getattr(module, name)
        return (value,) * len(size[2:]) if isinstance(value, int) else tuple(value)

    kernel = tuple(size[2:])
    dilation = by_axis("dilation")
    common = {"channels": module.in_channels, "kernel": kernel, "stride": by_axis("stride"), "dilation": dilation}
    if transposed:
        return Col2Im(
            **common, groups=module.groups, padding=by_axis("padding"), output_padding=by_axis("output_padding")
        )
    if isinstance(module.padding, str):
        totals = [(module.padding == "same") * d * (k - 1) for k, d in zip(kernel, dilation, strict=True)]
        padding = tuple((total // 2, total - total // 2) for total in totals)
    else:
        padding = tuple((amount, amount) for amount in by_axis("padding"))
    return Im2Col(
        **common, groups=module.groups, padding=padding, padding_mode=getattr(module, "padding_mode", "zeros")
    )


def embedding(module: Any, make: MakeLayer) -> Weighted:
    table = make(Lookup(module.num_embeddings), module.weight, None, "")
    return table if module.padding_idx is None else PaddedEmbedding(table, module)


class PaddedEmbedding(Weighted):
    """The padding's vector stays fixed, exact and digital."""

    padding: torch.Tensor

    def __init__(self, table: Weighted, module: Any) -> None:
        super().__init__()
        self.table = table
        self.label = table.label
        self.index = module.padding_idx
        self.register_buffer("padding", module.weight[module.padding_idx].detach().clone())

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        vectors = self.table(input)
        return torch.where(input.eq(self.index)[..., None], self.padding, vectors)

    def mean_weight(self) -> torch.Tensor:
        return self.table.mean_weight()
