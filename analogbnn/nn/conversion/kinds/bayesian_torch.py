"""Layers of Intel's bayesian-torch, known by their attributes, so that the package is never imported."""

import warnings
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from analogbnn.nn.conversion.kinds.feedforward import convolution_operation
from analogbnn.nn.layer import Layer, StandIn
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.operations.operation import Dense
from analogbnn.nn.posterior import Posterior
from crossbar.streams import derive


def weight_name(module: nn.Module) -> str | None:
    """Its reparameterisation and flipout layers hold `mu_weight` and `rho_weight`, or `mu_kernel` and `rho_kernel`."""
    needs = {"weight": ("in_features",), "kernel": ("in_channels", "stride", "padding", "dilation", "groups")}
    for name, others in needs.items():
        has_both = all(module._parameters.get(f"{part}_{name}") is not None for part in ("mu", "rho"))
        if has_both and all(hasattr(module, each) for each in (*others, "mu_bias", "prior_variance")):
            return name
    return None


def _has_other_priors(module: Any) -> bool:
    usual = {"mu": 0.0, "sigma": module.prior_variance}
    priors = {
        (part, name): getattr(module, f"prior_{part}_{name}", None) for part in ("weight", "bias") for name in usual
    }
    others = (values is not None and bool((values != usual[name]).any()) for (_, name), values in priors.items())
    return bool(getattr(module, "prior_mean", 0)) or any(others)


class Adopted(StandIn):
    """The weights are a layer. The bias is random there too, and is drawn digitally."""

    def __init__(self, module: Any, label: str, seed: int) -> None:
        super().__init__()

        def map_of(name: str, mean: nn.Parameter) -> MeanFieldMap:
            std = functional.softplus(getattr(module, f"rho_{name}").detach()).view_as(mean)
            # Its prior_variance is used as a standard deviation.
            posterior = Posterior(mean, std, float(module.prior_variance))
            posterior.name = f"{label}.mu_{name}"
            return MeanFieldMap(posterior, derive(seed, name))

        if _has_other_priors(module):
            warnings.warn(
                f"layer {label!r} has priors of its own, as from MOPED or a prior_mean. They are dropped: analogbnn.kl "
                f"takes every weight's prior to be N(0, {module.prior_variance:g}^2)",
                stacklevel=2,
            )
        name = weight_name(module) or ""
        mean = getattr(module, f"mu_{name}")
        transposed = hasattr(module, "output_padding")
        operation = (
            Dense(module.in_features) if name == "weight" else convolution_operation(module, mean.shape, transposed)
        )
        self.layer = Layer(operation, map_of(name, mean), None, label, mean.shape)
        self.bias = None if module.mu_bias is None else map_of("bias", nn.Parameter(module.mu_bias.detach()[:, None]))
        self.channel_axis = 1 - mean.ndim
        self.dnn_to_bnn_flag = getattr(module, "dnn_to_bnn_flag", False)

    def forward(self, input: torch.Tensor, return_kl: bool = True) -> Any:
        """The KL that it hands on is 0; `analogbnn.kl` has the real one."""
        y = self.layer(input)
        if self.bias is not None:
            ones = y.new_ones(*y.movedim(self.channel_axis, -1).shape[:-1], 1)
            y = y + self.bias(Dense(1), ones).movedim(-1, self.channel_axis)
        return (y, y.new_zeros(())) if return_kl and not self.dnn_to_bnn_flag else y
