"""Hardware-aware training: the device and its converters in the training loop."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import nn

from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.low_rank import LowRankLayer, posterior_of
from analogbnn.nn.network import evaluating, find, learned_layers
from analogbnn.nn.posterior import Proportional
from analogbnn.training.loop import Check, Training
from analogbnn.training.reachable import Reachable
from crossbar.cell_kinds import cell_of
from crossbar.model.tile_model import TileModel, drawn
from crossbar.nonidealities import active_in, needs_calibration, without
from crossbar.nonidealities.drift import Drift
from crossbar.programming.spec import Spec, specify
from crossbar.tile import Moments

_CLOSE_ENOUGH = 0.01  # nats an example


@dataclass(frozen=True)
class Trained:
    network: nn.Module
    settings: Training
    history: list[Check]

    @property
    def validation_nll(self) -> float:
        return self.history[-1].validation["nll"]


def fine_tuned(
    start: Trained, settings: Training, spec: Spec, run: Callable[[nn.Module, Training], list[Check]]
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
