"""The software map of independent weights."""

from functools import partial
from typing import Any

import torch

from analogbnn.nn.layer import WeightMap
from analogbnn.nn.operations.operation import Lookup, Operation
from analogbnn.nn.posterior import Posterior
from analogbnn.nn.sampler import Sampler
from crossbar.engines.differentiable import differentiable_product
from crossbar.torch_modes import at_least_single
from devices.errors import InputError


class _AddNoise(torch.autograd.Function):
    """mean + sqrt(variance) * noise, with a gradient of 0 in place of NaN where the variance is 0."""

    @staticmethod
    def forward(context: Any, mean: torch.Tensor, variance: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        std = variance.clamp_min(0).sqrt_()
        context.save_for_backward(std, noise)
        return torch.addcmul(mean, std, noise)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        std, noise = context.saved_tensors
        return gradients[0], (noise / std).nan_to_num_(0, 0, 0).mul_(gradients[0]).mul_(0.5), None


class MeanFieldMap(WeightMap):
    """A fresh weight draw for every input vector.

    Gaussian weights take the local reparameterisation, y = op(x, mean) + sqrt(op(x^2, std^2)) e. Weights of another
    shape go through the exact engine.
    """

    def __init__(self, posterior: Posterior, seed: int) -> None:
        super().__init__()
        self.posterior = posterior
        # Not a submodule, so that its state is stored as this module's own.
        self.sampler: Sampler
        vars(self)["sampler"] = Sampler(seed)
        self.std_gain = 1.0

    @property
    def generator(self) -> torch.Generator:
        return self.sampler.generator

    def forward(self, operation: Operation, x: torch.Tensor) -> torch.Tensor:
        """In float32 at least, since a small std's square is 0 in half precision."""
        dtype = self.posterior.mean.dtype
        autocast = torch.is_autocast_enabled(x.device.type)
        if not isinstance(operation, Lookup) and x.dtype != dtype and not (autocast and x.is_floating_point()):
            raise InputError(f"expects inputs of {dtype}, not {x.dtype}")
        if not autocast:
            return self._sample(operation, at_least_single(x)).to(dtype)
        with torch.autocast(x.device.type, enabled=False):
            return self._sample(
                operation, x.to(torch.promote_types(dtype, torch.float32)) if x.is_floating_point() else x
            )

    def stream_state(self) -> torch.Tensor:
        return self.generator.get_state()

    def rewind(self, state: torch.Tensor) -> None:
        self.generator.set_state(state)

    def _sample(self, operation: Operation, x: torch.Tensor) -> torch.Tensor:
        posterior = self.posterior
        looks_up = isinstance(operation, Lookup)
        if posterior.held is not None:
            return operation.native(x, posterior.held)
        if self.std_gain == 0 or posterior.is_constant:
            mean = at_least_single(posterior.mean) if posterior.constraint is None else posterior.moments()[0]
            return operation.native(x, mean)
        if looks_up or posterior.shape:
            weight, std = posterior.moments()
            if not looks_up:
                parts = operation.matrices(weight), operation.matrices(self.std_gain * std)
                return operation.through(x, partial(self._draw_each_weight, *parts))
            mean, std = operation.native(x, weight), operation.native(x, std)
            return torch.addcmul(mean, std, self.sampler.like(mean, posterior.shape), value=self.std_gain)
        weight, variance = posterior.mean_and_variance()
        mean, variance = operation.native(x, weight), operation.native(x.square(), variance)
        variance = variance if self.std_gain == 1 else self.std_gain**2 * variance
        if mean.requires_grad or variance.requires_grad:
            return _AddNoise.apply(mean, variance, self.sampler.like(mean))
        return mean.addcmul_(variance.clamp_min_(0).sqrt_(), self.sampler.like(mean))

    def mean_weight(self, operation: Operation) -> torch.Tensor:
        return self.posterior.mean

    def draw_weight(self) -> torch.Tensor:
        mean, std = self.posterior.moments()
        return torch.addcmul(mean, std, self.sampler.like(std, self.posterior.shape), value=self.std_gain)

    def _draw_each_weight(
        self, means: list[torch.Tensor], stds: list[torch.Tensor], vectors: torch.Tensor
    ) -> torch.Tensor:
        assert self.posterior.shape
        parts = zip(vectors.flatten(0, -2).chunk(len(means), dim=1), means, stds, strict=True)
        y = torch.cat([differentiable_product(*part, self.posterior.shape, self.sampler.key()) for part in parts], 1)
        return y.view(*vectors.shape[:-1], y.shape[1])

    def get_extra_state(self) -> torch.Tensor:
        return self.sampler.get_extra_state()

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.sampler.set_extra_state(state)


class RandomBias(MeanFieldMap):
    """Adds a bias that is drawn digitally, afresh for each read, to a layer's product."""

    def forward(self, operation: Operation, x: torch.Tensor) -> torch.Tensor:
        if self.posterior.held is not None:
            return operation.add_bias(x, self.posterior.held.to(x.dtype))
        mean, std = (operation.add_bias(x.new_zeros(()), each.to(x.dtype)) for each in self.posterior.moments())
        return torch.addcmul(x + mean, std, self.sampler.like(x.contiguous()), value=self.std_gain)
