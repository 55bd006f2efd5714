"""The noise of a latent variable."""

import numbers

import torch
from torch import nn

from analogbnn.nn.layer import Layer, StandIn
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.operations.operation import Dense
from analogbnn.nn.posterior import Posterior
from devices.errors import InputError

MOST_CELLS = 4096


class Latent(StandIn):
    """`latent(mean, std)` is mean + std e, for tensors of (..., size).

    In software e is Gaussian. On a chip each of its values is one column of `cells` noise cells, read with ones. So it
    has the device's own shape with one cell, and comes closer to a Gaussian with more. Its stream is seeded from
    torch's generator when it is made, as initial weights are.
    """

    def __init__(self, size: int, cells: int = 1) -> None:
        super().__init__()
        if not all(isinstance(each, numbers.Integral) and each >= 1 for each in (size, cells)) or cells > MOST_CELLS:
            raise InputError(
                f"a latent needs a size of at least 1, and 1 to {MOST_CELLS} cells; not {size!r} and {cells!r}"
            )
        posterior = Posterior(nn.Parameter(torch.zeros(size, cells)), cells**-0.5, prior_std=1.0).requires_grad_(False)
        posterior.fixed = True
        self.size = size
        self.cells = cells
        self.noise = Layer(
            Dense(cells), MeanFieldMap(posterior, int(torch.randint(2**62, ()))), None, "latent", posterior.mean.shape
        )

    def forward(self, mean: torch.Tensor, std: torch.Tensor) -> torch.Tensor:
        if mean.shape[-1:] != (self.size,):
            raise InputError(f"the latent expects means of shape (..., {self.size}), not {tuple(mean.shape)}")
        return mean + std * self.noise(mean.new_ones(*mean.shape[:-1], self.cells))
