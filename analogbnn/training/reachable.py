"""The tile model's weights, as a constraint that gradients pass through."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from analogbnn.nn.operations.operation import Operation
from crossbar.cell_kinds import cell_of
from crossbar.cell_kinds.tunable import choose_ceiling
from crossbar.model.weight_model import WeightModel
from crossbar.programming.spec import Spec
from crossbar.tile import Moments

_PACE = 5.0  # a layer's gains must travel much further than its weights, at the same learning rate


class Reachable(nn.Module):
    """Learns each array's gains too: the mean that takes the whole conductance range, and the std at the ceiling.

    Clipping a few large weights gives all the others finer levels. On intrinsic cells the one gain also sets the noise.
    In train mode every call adds a fresh programming error, so that the network cannot depend on any one chip. `model`
    is that of the last call, with a layer's groups side by side.
    """

    def __init__(self, mean: torch.Tensor, std: torch.Tensor, spec: Spec, operation: Operation) -> None:
        super().__init__()
        self.spec, self.operation = spec, operation
        self.model: WeightModel | None = None
        largest = self._largest(operation.stacked(mean).abs())
        ceiling = self._ceiling(operation.stacked(std))
        self.log_largest = nn.Parameter((0.9 * largest).clamp_min(1e-12).log().detach() / _PACE)
        self.log_ceiling = nn.Parameter((0.9 * ceiling).clamp_min(1e-12).log().detach() / _PACE)

    def forward(self, mean: torch.Tensor, std: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        size = mean.shape
        mean, std = self.operation.stacked(mean), self.operation.stacked(std)
        largest, ceiling = ((_PACE * each).exp() for each in (self.log_largest, self.log_ceiling))
        if not cell_of(self.spec).is_always_noisy:  # no further than where deploy will put them
            largest = largest.minimum(self._largest(mean.abs())).clamp_min(1e-12)
            ceiling = ceiling.minimum(self._ceiling(std)).clamp_min(1e-30)
        largest, ceiling = (each.expand(-1, 1, mean.shape[2]).flatten() for each in (largest, ceiling))
        self.model = WeightModel.of(_side_by_side(mean), _side_by_side(std), largest, ceiling, self.spec)
        held = self.model.aimed.mean
        if self.training and (total := self.model.total).fixed.any():
            held = total.mean + (total.fixed + 1e-30).sqrt() * torch.randn_like(held)
        least = 1e-9 * cell_of(self.spec).noise_scale(largest, ceiling).detach()
        noise = self.model.aimed.fresh.clamp_min(least**2 + 1e-36).sqrt()
        held, noise = (
            self.operation.unstacked(each.unflatten(1, (len(mean), -1)).transpose(0, 1), size) for each in (held, noise)
        )
        return held, noise

    def arrays(self, operation: Operation) -> list[WeightModel]:
        """Each group's, as a layer with that operation reads it."""
        assert self.model
        width = self.model.offset.numel() // self.operation.groups
        models = [self.model.of_columns(slice(k * width, (k + 1) * width)) for k in range(self.operation.groups)]
        return models if operation.transposed == self.operation.transposed else [*map(_turned, models)]

    def _largest(self, arrays: torch.Tensor) -> torch.Tensor:
        return arrays.amax(1 if self.spec.hardware.column_scaling else (1, 2), keepdim=True)

    def _ceiling(self, stds: torch.Tensor) -> torch.Tensor:
        if not self.spec.hardware.std_quantile:
            return self._largest(stds)
        each = np.stack([choose_ceiling(array, self.spec) for array in stds.detach().cpu().numpy()])
        return self._largest(torch.from_numpy(each).to(stds)[:, None])


def _side_by_side(arrays: torch.Tensor) -> torch.Tensor:
    return arrays.transpose(0, 1).flatten(1)


def _turned(model: WeightModel) -> WeightModel:
    rows = len(model.aimed.mean)
    return replace(
        model,
        banks=[Moments(*(each.T for each in bank)) for bank in model.banks],
        units=model.units.amax(1, keepdim=True).expand(-1, rows),
        offset=model.offset.max().expand(rows),
        aimed=Moments(*(each.T for each in model.aimed)),
    )
