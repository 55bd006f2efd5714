"""The exact engine with gradients. The backward pass makes the draws again from their key, so none is stored."""

from typing import Any

import torch

from crossbar.engines.inverse_cdf import inverse_cdf_table
from crossbar.engines.kernel import noise_gradients, noisy_product
from devices import Shape
from devices.errors import InputError


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, mean: torch.Tensor, std: torch.Tensor, shape: Shape, key: int
    ) -> torch.Tensor:
        context.save_for_backward(x, mean, std)
        table, _ = context.noise = inverse_cdf_table(shape), key
        return noisy_product(x.detach(), mean.detach(), std.detach(), table, key, 0).clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        upstream, x, mean, std = (each.detach() for each in (gradients[0], *context.saved_tensors))
        of_x, of_std = noise_gradients(upstream, x, std, *context.noise)
        return of_x + upstream @ mean.T, x.T @ upstream, of_std, None, None


def differentiable_product(
    x: torch.Tensor, mean: torch.Tensor, std: torch.Tensor, shape: Shape, key: int
) -> torch.Tensor:
    """x is (reads, inputs); mean and std are (outputs, inputs). Every cell is drawn afresh for every read."""
    if not x.dtype == mean.dtype == std.dtype or x.dtype not in (torch.float32, torch.float64):
        raise InputError(f"inputs and weights must both be float32 or both float64, not {x.dtype} and {mean.dtype}")
    return _Product.apply(x, mean.T, std.T, shape, key)
