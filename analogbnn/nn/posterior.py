"""The variational posterior of one weight tensor, and its prior."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from analogbnn.nn.sampler import Sampler
from crossbar.torch_modes import at_least_single, keeping_precision
from devices import Shape

NARROW_STD = math.exp(-6)
_GAUSSIAN_ENTROPY = math.log(2 * math.pi * math.e) / 2


class _GaussianKL(torch.autograd.Function):
    """sum over tensors of (|mean|^2 + |std|^2) precision / 2 - sum(log_std), given all means and then all log stds.

    Op by op it would take as long as the layers' products: in passes for wide layers, and in calls for small ones.
    """

    @staticmethod
    def forward(context: Any, precision: float, *tensors: torch.Tensor) -> torch.Tensor:
        means, log_stds = tensors[: len(tensors) // 2], tensors[len(tensors) // 2 :]
        variances = [(each + each).exp_() for each in log_stds]
        context.save_for_backward(*means, *variances)
        context.precision = precision
        flat = [mean.reshape(-1) for mean in means]
        squares = torch.stack([each @ each for each in flat] + [each.sum() for each in variances]).sum()
        return torch.stack([each.sum() for each in log_stds]).sum().neg_().add_(squares, alpha=precision / 2)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        saved = context.saved_tensors
        factor = gradients[0] * context.precision
        less = -gradients[0]
        means, variances = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        return None, *(each * factor for each in means), *((each * factor).add_(less) for each in variances)


class Posterior(nn.Module):
    """Independent weights, Gaussian unless they have a `shape`, under a prior of N(0, prior_std^2).

    Tied layers share one. With a `mixture`, which draws for the KL, the prior is an equal mixture of that Gaussian and
    a narrow one. A `constraint` maps (mean, std) to the ones that are used, such as the nearest that a device can
    hold. While `held` is set, it is the weight, and nothing is drawn. A `fixed` one is only a source of noise,
    and has no KL.
    """

    fixed = False
    name: str | None = None  # of the parameter that it was made from
    packed: torch.Size | None = None  # that parameter's shape, if this is a part of it
    has_fitted_prior = False  # which its state then holds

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
        self.log_std = nn.Parameter(torch.zeros_like(at_least_single(mean)).add_(std).log_())
        self.prior_std, self.shape, self.mixture = float(prior_std), shape, mixture
        self.constraint: nn.Module | None = None
        self.held: torch.Tensor | None = None

    @classmethod
    def of_constant(cls, mean: nn.Parameter) -> "Posterior":
        """With stds of 0, which take no memory, and must not be written to."""
        posterior = cls(nn.Parameter(mean.new_zeros(())), 0.0, 1.0)
        posterior.mean = mean
        posterior.log_std = nn.Parameter(posterior.log_std.detach().expand(mean.shape), requires_grad=False)
        return posterior

    @property
    def is_constant(self) -> bool:
        """Whether its stds are one 0 in memory, as `of_constant` makes them."""
        log_std = self._parameters.get("log_std")
        if log_std is None or any(log_std.stride()):
            return False
        return bool(log_std.as_strided((), ()).isneginf())

    @property
    def std(self) -> torch.Tensor:
        return self.log_std.new_zeros(()).expand_as(self.log_std) if self.is_constant else self.log_std.exp()

    def varies(self) -> bool:
        return not self.is_constant and bool(self.std.any())

    def moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        """In float32 at least."""
        moments = at_least_single(self.mean), self.std
        return moments if self.constraint is None else self.constraint(*moments)

    def mean_and_variance(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self.constraint is None:
            return at_least_single(self.mean), self.log_std.mul(2).exp_()
        mean, std = self.moments()
        return mean, std.square()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Posterior":
        """`half()` leaves the log stds as they are: bfloat16 would round a std by up to 3%."""
        log_std = self._parameters.get("log_std")
        own = () if log_std is None else (log_std, log_std.grad)
        return super()._apply(
            lambda each: (keeping_precision(fn) if any(each is t for t in own) else fn)(each), recurse
        )

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        if self.has_fitted_prior:
            state[f"{prefix}prior_std"] = torch.tensor(self.prior_std, dtype=torch.float64)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        if (stored := state.pop(f"{prefix}prior_std", None)) is not None:
            self.prior_std = float(stored)
            self.has_fitted_prior = True
        super()._load_from_state_dict(state, prefix, *more)

    def spike(self) -> torch.Tensor:
        """sum of ln(1/2 + narrow(w) / (2 wide(w))), by which the mixture prior's KL is less than the wide Gaussian's.

        It has no closed form, so it takes one draw.
        """
        assert self.mixture is not None
        mean, std = self.moments()
        squares = torch.addcmul(mean, std, self.mixture.like(std, self.shape)).square()
        log_ratio = math.log(self.prior_std / NARROW_STD) - (NARROW_STD**-2 - self.prior_std**-2) / 2 * squares
        return functional.softplus(log_ratio.clamp_min(-30)).sum() - math.log(2) * mean.numel()


class Proportional(Posterior):
    """Each std is `relative_std` times the mean's magnitude. Its KL depends on the step, and is not counted here."""

    kept: tuple[torch.Tensor, torch.Tensor] | None = None  # the mean and the variance, while steps share them

    def __init__(self, mean: nn.Parameter, relative_std: float) -> None:
        super().__init__(mean, 0.0, prior_std=1.0)
        del self.log_std
        self.relative_std = relative_std

    @property
    def std(self) -> torch.Tensor:
        return self.relative_std * at_least_single(self.mean).abs()

    def mean_and_variance(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self.kept is not None:
            return self.kept
        mean, std = self.moments()
        return mean, std.square()


def total_kl(posteriors: Sequence[Posterior]) -> torch.Tensor:
    """sum over weights of ln(prior_std / std) + (std^2 + mean^2) / (2 prior_std^2) - 1/2

    Another shape adds only the entropy that it has less than a Gaussian.
    """
    by_prior: dict[float, list[tuple[torch.Tensor, torch.Tensor]]] = {}
    constant = 0.0
    for each in posteriors:
        mean, std = (at_least_single(each.mean), None) if each.constraint is None else each.moments()
        by_prior.setdefault(each.prior_std, []).append((mean, each.log_std if std is None else std.log()))
        deficit = _GAUSSIAN_ENTROPY - each.shape.entropy() if each.shape else 0.0
        constant += mean.numel() * (math.log(each.prior_std) - 0.5 + deficit)
    with torch.autocast(posteriors[0].mean.device.type, enabled=False):
        parts = [
            _GaussianKL.apply(std**-2, *itertools.chain(*zip(*pairs, strict=True))) for std, pairs in by_prior.items()
        ]
    parts += [-each.spike() for each in posteriors if each.mixture is not None]
    return sum(parts[1:], start=parts[0] + constant)
