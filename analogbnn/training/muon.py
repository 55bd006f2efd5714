"""Muon (Jordan et al. 2024), with steps of one size in every layer, as in Liu et al. (arXiv 2502.16982).

Torch's own takes no convolution, and computes in bfloat16, which most processors emulate.
"""

from typing import Any

import torch
from torch import nn

from crossbar.matrix_product import product

_LOGS = "log_std", "log_full_scale"
_MOMENTUM = 0.95
# The root mean square of a step, over the rate. Theirs is 0.2, but a rate that makes up for that lets the stds outrun
# the means, which cost utkface about 0.25 years of validation MAE.
_STEP = 0.3
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


class Muon(torch.optim.Adam):
    """Each hidden layer's mean weights move along their momentum, with all its singular values set to 1. The last
    layer, the biases, and the logarithms of stds and of full scales take Adam's step."""

    def __init__(self, network: nn.Module, rate: float) -> None:
        super().__init__(network.parameters(), rate, fused=True)
        matrices = [each for name, each in network.named_parameters() if each.ndim > 1 and not name.endswith(_LOGS)]
        self.hidden = matrices[:-1]

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        rate = self.param_groups[0]["lr"]
        for weight in self.hidden:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:  # Adam loads no state without a step
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            direction = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
            weight.sub_(direction.reshape(weight.shape), alpha=rate * _STEP * max(direction.shape) ** 0.5)
            weight.grad = None  # so that Adam passes over it
        super().step(closure)


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """With the same singular vectors. Its singular values, but for tiny ones, are brought to between 0.68 and 1.21."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    x = matrix / matrix.norm().clamp_min(1e-20)
    for _ in range(_ITERATIONS):
        gram = product(x, x.T)
        x = product(torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x).add_(x, alpha=linear)
    return x
