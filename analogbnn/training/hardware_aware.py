"""Hardware-aware training: the device and its converters in the training loop."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.low_rank import LowRankLayer, posterior_of
from analogbnn.nn.network import evaluating, find, learned_layers
from analogbnn.nn.operations.operation import Operation
from analogbnn.nn.posterior import Proportional
from analogbnn.training.loop import Training, Validation
from crossbar.cell_kinds import cell_of
from crossbar.converters import straight_through
from crossbar.layouts.encoding import Encoding
from crossbar.model.tile_model import TileModel, drawn
from crossbar.model.weight_model import WeightModel
from crossbar.nonidealities import active_in, needs_calibration, without
from crossbar.nonidealities.drift import Drift
from crossbar.program import Program
from crossbar.programming.conductance_map import Targets
from crossbar.programming.spec import Spec, specify
from crossbar.tile import Moments, split_evenly

_PACE = 5.0  # a layer's gains must travel much further than its weights, at the same learning rate
_WITHIN_A_LEVEL = 1.15  # a std that is further than this factor from its aim is out of range
_CLOSE_ENOUGH = 0.01  # nats an example


class Reachable(nn.Module):
    """Learns each array's full scale too. Clipping a few large weights gives all the others finer levels, and the one
    gain also sets the noise. Gradients pass the levels by the straight-through estimator. A mean or a std at the end of
    its range follows the full scale, and no longer its own parameter.

    In train mode every call adds a fresh programming error, so that the network cannot depend on any one chip. `last`
    holds the last call's weights and full scales, with a layer's groups side by side.
    """

    def __init__(self, mean: torch.Tensor, std: torch.Tensor, spec: Spec, operation: Operation) -> None:
        super().__init__()
        self.spec, self.operation = spec, operation
        self.last: tuple[WeightModel, torch.Tensor] | None = None
        mean, std = operation.stacked(mean), operation.stacked(std)
        start = self._largest(mean.abs()) if cell_of(spec).is_always_noisy else self._of_nearest_levels(mean, std)
        self.log_full_scale = nn.Parameter((0.9 * start).clamp_min(1e-12).log().detach() / _PACE)

    def forward(self, mean: torch.Tensor, std: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        size = mean.shape
        mean, std = self.operation.stacked(mean), self.operation.stacked(std)
        full_scale = (_PACE * self.log_full_scale).exp()
        if not (cell := cell_of(self.spec)).is_always_noisy:  # no further than any mapping would put it
            full_scale = full_scale.minimum(self._largest(mean.abs().maximum(std / cell.ceiling))).clamp_min(1e-12)
        full_scale = full_scale.expand(-1, 1, mean.shape[2]).flatten()
        share, std_share = (each.transpose(0, 1).flatten(1) / full_scale for each in (mean, std))
        aimed, weights = _with_gradients(share.clamp(-1, 1), std_share, self.spec)
        self.last = weights, full_scale
        held = aimed.mean
        if self.training and (total := weights.total).fixed.any():
            held = total.mean + (total.fixed + 1e-30).sqrt() * torch.randn_like(held)
        held, noise = (
            self.operation.unstacked((each * full_scale).unflatten(1, (len(mean), -1)).transpose(0, 1), size)
            for each in (held, aimed.fresh.clamp_min(1e-18).sqrt())
        )
        return held, noise

    def arrays(self, operation: Operation) -> list[TileModel]:
        """Each group's, with no ranges, as a layer with that operation reads it."""
        assert self.last
        weights, full_scales = self.last
        models = []
        for columns in split_evenly(len(full_scales), len(full_scales) // self.operation.groups):
            own, full_scale = weights.changed(lambda each, columns=columns: each[:, columns]), full_scales[columns]  # type: ignore[misc]
            if operation.transposed != self.operation.transposed:
                relative = full_scale / full_scale.max()
                own = replace(own, banks=[bank.times(relative) for bank in own.banks]).changed(torch.t)
                full_scale = full_scale.max().expand(own.banks[0].mean.shape[1])
            models.append(TileModel(_without_targets(own, full_scale), own, active_in(self.spec)))
        return models

    def _largest(self, arrays: torch.Tensor) -> torch.Tensor:
        return arrays.amax(1 if self.spec.hardware.column_scaling else (1, 2), keepdim=True)

    def _of_nearest_levels(self, means: torch.Tensor, stds: torch.Tensor) -> torch.Tensor:
        pairs = zip(*(each.detach().cpu().numpy() for each in (means, stds)), strict=True)
        full_scales = np.stack([cell_of(self.spec).full_scale(*pair) for pair in pairs])
        return self._largest(torch.from_numpy(full_scales).to(means)[:, None])


def _with_gradients(share: torch.Tensor, std: torch.Tensor, spec: Spec) -> tuple[Moments, WeightModel]:
    """The weights on their levels, and their model with all errors."""
    targets = Targets(*(each.detach().double().cpu().numpy() for each in (share, std)))
    kinds = [each for each in active_in(spec) if each.changes_devices()]
    aimed = WeightModel.of(targets, spec, (), share)
    erring = WeightModel.of(targets, spec, kinds, share) if kinds else aimed
    reached = aimed.total.fresh.sqrt()
    is_free = (reached <= _WITHIN_A_LEVEL * std) & (std <= _WITHIN_A_LEVEL * reached)
    is_off = reached == 0
    on_variance = (straight_through(std * is_free, reached) / reached.clamp_min(1e-30) + is_off) ** 2

    def passing(weights: WeightModel) -> WeightModel:
        top, *others = (bank._replace(fresh=bank.fresh * on_variance) for bank in weights.banks)
        top = top._replace(mean=top.mean + (share - share.detach()) / spec.banks[0].gain)
        return replace(weights, banks=[top, *others])

    return passing(aimed).total, passing(erring)


def _without_targets(weights: WeightModel, full_scale: torch.Tensor) -> Program:
    spec, (rows, columns) = weights.spec, weights.banks[0].mean.shape
    full_scale = full_scale.expand(len(split_evenly(rows, spec.hardware.rows)), -1)
    like = full_scale.detach()
    targets = Targets.without_noise(np.broadcast_to(np.zeros(()), (rows, columns)))
    ranges = like.new_zeros(len(spec.banks), *like.shape)
    return Program(
        spec, Encoding.plain(rows, like), targets, full_scale, like.new_zeros(columns), like.new_ones(()), ranges
    )


@dataclass(frozen=True)
class Trained:
    network: nn.Module
    settings: Training
    history: list[Validation]

    @property
    def validation_nll(self) -> float:
        return self.history[-1].validation["nll"]


def fine_tuned(
    start: Trained, settings: Training, spec: Spec, run: Callable[[nn.Module, Training], list[Validation]]
) -> Trained:
    """A copy that `run` has trained on under the device's limits.

    Where weights cannot have stds of their own, the same KL weight drives them all up. So it is divided by 3, up to
    three times, until the validation NLL is within 0.01 of the starting network's; failing that, the best one is kept.
    """
    tried = []
    for weight in dict.fromkeys(settings.kl_weight / 3**k for k in range(4)):
        network = copied(start.network)
        own = settings.replace(kl_weight=weight)
        with device_in_the_loop(network, spec):
            tried.append(Trained(network, own, run(network, own)))
        if tried[-1].validation_nll <= start.validation_nll + _CLOSE_ENOUGH:
            break
    return min(tried, key=lambda each: each.validation_nll)


@contextmanager
def device_in_the_loop(network: nn.Module, spec: Spec) -> Iterator[None]:
    """Within the block the network runs under the device's limits. After it, its weights are ones that obey them."""

    device, hardware = without(
        [Drift, *(type(each) for each in active_in(spec) if each.needs_whole_tiles)], spec.device, spec.hardware
    )
    if hardware.input_scaling == "auto":  # as the optimised mapping will, where it matters
        hardware = hardware.replace(input_scaling="per-tile")
    for low_rank in find(network, LowRankLayer):
        low_rank.balance()
    posteriors = []
    with ExitStack() as undo:
        for layer in learned_layers(network):
            posterior = posterior_of(layer)
            undo.enter_context(layer.map.register_forward_hook(_with_the_circuit))
            if posterior.constraint is None:  # tied weights are programmed as their first layer has them
                posterior.constraint = Reachable(
                    *posterior.moments(), specify(device, hardware.for_layer(layer.label)), layer.operation
                )
                undo.callback(setattr, posterior, "constraint", None)
                posteriors.append(posterior)
        yield
        with evaluating(network):
            for posterior in posteriors:
                mean, std = posterior.moments()
                posterior.mean.copy_(mean)
                if not isinstance(posterior, Proportional):
                    posterior.log_std.copy_(std.log())
        for low_rank in find(network, LowRankLayer):
            low_rank.quantised = True


def _with_the_circuit(weight_map: nn.Module, arguments: tuple, y: torch.Tensor) -> torch.Tensor:
    """Adds a draw of what the tile model adds to the cells' own product. The batch stands in for the calibration
    inputs."""
    operation, x = arguments
    constraint = find(weight_map, Reachable)[0]
    if (
        constraint.last is None
        or not x.is_floating_point()
        or not x.numel()
        or not needs_calibration(constraint.spec.device, constraint.spec.hardware)
    ):
        return y
    arrays = constraint.arrays(operation)
    hardware = constraint.spec.hardware

    def error_of(model: TileModel, reads: torch.Tensor) -> torch.Tensor:
        plain = reads.detach()
        input_range = plain.abs().max().clamp_min(1e-30) if hardware.scaling == "fixed" else plain.new_ones(())
        is_unsigned = hardware.unsigned_inputs is True and bool(plain.min() >= 0)
        model = model.with_program(input_range=input_range, unsigned=is_unsigned)
        if hardware.adc_bits:
            model = model.with_program(output_ranges=model.widest_ranges(plain))
        cells = model.of_cells_alone(reads)
        circuit = model(reads).less(cells)
        return drawn(circuit._replace(fresh=circuit.fresh * _not_absorbed(circuit, cells, constraint.spec)))

    def errors(vectors: torch.Tensor) -> torch.Tensor:
        reads = vectors.flatten(0, -2).to(arrays[0].program.bias).chunk(len(arrays), dim=1)
        return torch.cat([*map(error_of, arrays, reads)], dim=1).view(*vectors.shape[:-1], -1).to(y)

    return y + operation.through(x, errors)


def _not_absorbed(circuit: Moments, cells: Moments, spec: Spec) -> torch.Tensor | float:
    """The share of each column's circuit noise that the optimised mapping cannot take off the cells' variance. A
    network that drew all of it would learn to do without stds of its own, and so lose its uncertainty.

    Where one gain scales both noises, as on intrinsic cells, the mapping sets it so that their sum is right.
    """
    if cell_of(spec).is_always_noisy:
        return 0.0
    return (1 - cells.fresh.mean(0) / circuit.fresh.mean(0).clamp_min(1e-20)).clamp(0, 1)
