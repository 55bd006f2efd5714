"""BARNN (arXiv 2501.18665): weights that are drawn afresh at every step, w = alpha Omega (1 + k e)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from analogbnn.nn.conversion.convert import convert, copied
from analogbnn.nn.conversion.selection import Choices, chosen_layers, chosen_modules
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from analogbnn.nn.posterior import Proportional
from analogbnn.nn.randomness import own_seed
from devices.errors import InputError
from devices.settings import unknown

_PRIORS, _MOMENTUM, _WIDEST_LOG = ["batch", "running"], 0.05, 5.0


class Barnn(nn.Module):
    """Makes `network` Bayesian. It takes one step: its first argument is the previous state, with the examples on the
    first axis, which they must also be in each of its `layers`.

    `encoder` turns that state into `features` values, from which a linear head gives each layer's ln alpha. Without an
    encoder alpha is learned, and the same for all states. k is `relative_std`. On a chip Omega is programmed once,
    and alpha is a digital gain. The `prior` has the statistics of the "batch", or their "running" average.
    """

    statistics: torch.Tensor

    def __init__(
        self,
        network: nn.Module,
        encoder: nn.Module | None = None,
        features: int = 0,
        *,
        relative_std: float = 1.0,
        prior: str = "batch",
        layers: Choices = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not isinstance(relative_std, int | float | np.number) or not 0 < relative_std < math.inf:
            raise InputError(f"relative_std must be a finite number above 0, not {relative_std!r}")
        if prior not in _PRIORS:
            raise InputError(unknown("prior", prior, _PRIORS))
        if (encoder is None) != (features == 0) or find(network, Layer):
            raise InputError("it takes an ordinary network, and an encoder together with the number of its features")
        network, relative_std, seed = copied(network), float(relative_std), own_seed(network, seed)
        self.network = convert(
            network, chosen_modules(network, layers), lambda mean: Proportional(mean, relative_std), seed
        )
        if not (chosen := chosen_layers(self.network, layers)):
            raise InputError("the network has no layer that can be made Bayesian")
        for layer in chosen:
            layer.label = f"network.{layer.label}"
        self.gained = chosen
        self.encoder = None if encoder is None else copied(encoder)
        self.head = nn.Parameter(torch.zeros(features + 1, len(chosen)).to(chosen[0].mean_weight()).flatten())
        self.relative_std, self.prior = relative_std, prior
        self.register_buffer("statistics", torch.ones(2, len(chosen)).to(self.head))

    def forward(self, state: torch.Tensor, *more: Any) -> Any:
        return self.step(state, *more)[0]

    def step(self, state: torch.Tensor, *more: Any) -> tuple[Any, torch.Tensor]:
        """What the network returns, and each example's KL from the prior. The ELBO adds it to the step's NLL."""
        alphas = self.alphas(state)
        try:
            for layer, alpha in zip(self.gained, alphas.T, strict=True):
                layer.gain = alpha
            return self.network(state, *more), self._divergence(alphas)
        finally:
            for layer in self.gained:
                layer.gain = None

    def alphas(self, state: torch.Tensor) -> torch.Tensor:
        """(examples, layers)"""
        head = self.head.view(-1, len(self.gained))
        features = head.new_zeros(len(state), 0) if self.encoder is None else self.encoder(state)
        if features.shape != (len(state), len(head) - 1):
            raise InputError(
                f"the encoder must give {len(head) - 1} features, not a shape of {tuple(features.shape[1:])}"
            )
        return torch.addmm(head[0], features, head[1:]).clamp(-_WIDEST_LOG, _WIDEST_LOG).exp()

    def _divergence(self, alphas: torch.Tensor) -> torch.Tensor:
        """n/2 [(alpha - beta)^2 / (k gamma)^2 + alpha^2 / gamma^2 - 1 - ln(alpha^2 / gamma^2)] for n weights, where the
        tVAMP prior has beta = mean(alpha) and gamma^2 = mean(alpha^2)."""
        found = torch.stack([alphas.mean(0), alphas.square().mean(0)])
        beta, gamma_squared = found if self.prior == "batch" else self.statistics.clone()
        if self.training:
            self.statistics.lerp_(found.detach(), _MOMENTUM)
        ratio = alphas.square() / gamma_squared
        sizes = alphas.new_tensor([layer.size.numel() for layer in self.gained])
        return ((alphas - beta).square() / (self.relative_std**2 * gamma_squared) + ratio - 1 - ratio.log()) @ sizes / 2


def step_of(network: Any, state: torch.Tensor, *more: Any) -> tuple[Any, torch.Tensor]:
    """As `Barnn.step`, with a KL of 0 for any other network."""
    if isinstance(network, Barnn):
        return network.step(state, *more)
    return network(state, *more), torch.zeros(len(state), device=state.device)


@contextmanager
def shared_variances(network: nn.Module) -> Iterator[None]:
    """For the steps of one sequence, which would each compute the same variances, and differentiate them."""
    posteriors = find(network, Proportional)
    try:
        for each in posteriors:
            each.kept = each.mean_and_variance()
        yield
    finally:
        for each in posteriors:
            each.kept = None
