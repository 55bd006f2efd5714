"""The distribution of one weight tensor, and its prior."""

import math

import torch
from torch import nn
from torch.nn import functional

from analogbnn.layers.sampler import Sampler
from devices import Shape

NARROW_STD = math.exp(-6)
_GAUSSIAN_ENTROPY = math.log(2 * math.pi * math.e) / 2


class Posterior(nn.Module):
    """Independent weights, Gaussian unless they have a `shape`, under a prior of N(0, prior_std^2).

    Tied layers share one. With a `mixture`, which draws for the KL, the prior is an equal mixture of that Gaussian and
    a narrow one. A `constraint` maps (mean, std) to the ones that are used, such as the nearest that a device can
    hold. While `held` is set, it is the weight, and nothing is drawn.
    """

    def __init__(
        self,
        mean: nn.Parameter,
        std: float | torch.Tensor,
        prior_std: float,
        shape: Shape | None = None,
        mixture: Sampler | None = None,
    ) -> None:
        super().__init__()
        self.mean = mean  # the layer's own, so that a tie to a digital layer holds
        self.log_std = nn.Parameter(torch.zeros_like(mean).add_(std).log_())
        self.prior_std, self.shape, self.mixture = prior_std, shape, mixture
        self.constraint: nn.Module | None = None
        self.held: torch.Tensor | None = None

    @property
    def std(self) -> torch.Tensor:
        return self.log_std.exp()

    def moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        return (self.mean, self.std) if self.constraint is None else self.constraint(self.mean, self.std)

    def mean_and_variance(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self.constraint is None:
            return self.mean, (2 * self.log_std).exp_()
        mean, std = self.moments()
        return mean, std.square()

    def kl(self) -> torch.Tensor:
        """sum over weights of ln(prior_std / std) + (std^2 + mean^2) / (2 prior_std^2) - 1/2

        Another shape adds only the entropy that it has less than a Gaussian.
        """
        deficit = _GAUSSIAN_ENTROPY - self.shape.entropy() if self.shape else 0.0
        mean, std = self.moments()
        log_std = self.log_std if self.constraint is None else std.log()
        second_moment = std.square() + mean.square()
        each = math.log(self.prior_std) - 0.5 + deficit - log_std + second_moment / (2 * self.prior_std**2)
        if self.mixture is not None:
            each = each - self._log_mixture_over_wide(mean + std * self.mixture.like(mean, self.shape))
        return each.sum()

    def _log_mixture_over_wide(self, weight: torch.Tensor) -> torch.Tensor:
        """ln(1/2 + narrow(w) / (2 wide(w))): the one part of the KL that has no closed form, so it takes a draw."""
        log_ratio = math.log(self.prior_std / NARROW_STD) - (NARROW_STD**-2 - self.prior_std**-2) / 2 * weight.square()
        return functional.softplus(log_ratio.clamp_min(-30)) - math.log(2)
