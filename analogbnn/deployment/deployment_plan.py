"""Which arrays a network's layers get, and with which settings and seeds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch

from analogbnn.deployment.array_map import ArrayMap, LayerDesign, MappingOptions
from analogbnn.heap import release_freed_memory
from analogbnn.nn.layer import Layer
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.operations.operation import Lookup
from analogbnn.nn.posterior import Posterior
from crossbar import Array, Hardware
from crossbar.array import checked_weights
from crossbar.base_hardware import BaseHardware, names_layer
from crossbar.programming.spec import Spec, specify
from crossbar.programming.time_scales import READS_A_PREDICTION, read_spacing
from crossbar.read_cost import tiles_of
from crossbar.streams import derive
from crossbar.threads import side_by_side
from devices import Device
from devices.errors import InputError, mistakes_in
from devices.settings import unknown

_Result = TypeVar("_Result")
_FEWEST_WEIGHTS_FOR_THREADS = 500_000
_SKETCHED, _SAME = 16, 1e-3


@dataclass(eq=False)
class TiedLayers:
    """The tied layers that share one map, which has an array for each group. With a `source`, they read those layers'
    arrays from their other side."""

    number: int
    layers: list[Layer]
    source: "TiedLayers | None" = None

    @property
    def first(self) -> Layer:
        return self.layers[0]

    @property
    def looks_up(self) -> bool:
        return isinstance(self.first.operation, Lookup)

    @cached_property
    def is_drawn(self) -> bool:
        """Whether it has a posterior to program copies of. A source of latent noise has none."""
        posterior = posterior_of(self.first)
        return not posterior.fixed and posterior.varies()

    def spec_on(self, device: Device, hardware: Hardware) -> Spec:
        own = hardware.for_layer(self.first.label)
        if read_spacing(device, own) and not (self.is_drawn or own.read_interval or own.prediction_time):
            # It waits for no independent noise, so to it the slow part of that is a fixed error.
            own = own.replace(prediction_time=READS_A_PREDICTION * max(own.cost.read_time, 1e-12))
        return specify(device, own.replace(copies=None) if own.copies and not self.is_drawn else own)

    @property
    def rows(self) -> int:
        """Of each group's matrix."""
        return self.first.operation.stacked(posterior_of(self.first).mean).shape[1]

    def weights(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each group's means and stds, as (rows, columns), on the processor."""
        matrices = zip(*map(self.first.operation.matrices, posterior_of(self.first).moments()), strict=True)
        with mistakes_in(f"layer {self.first.label!r}"):
            checked = [checked_weights(mean, std) for mean, std in matrices]
        return [(mean.T.cpu(), std.T.cpu()) for mean, std in checked]

    @cached_property
    def sketch(self) -> tuple[float, ...]:
        """Sums over interleaved parts of its means and of its stds, which any retraining changes."""
        flat = (each.detach().flatten() for each in posterior_of(self.first).moments())
        return tuple(float(each[k::_SKETCHED].sum(dtype=torch.float64)) for each in flat for k in range(_SKETCHED))

    def has_the_sketch(self, sketch: tuple[float, ...]) -> bool:
        """Up to the last bits of its weights, which differ between processors where they are computed."""
        ours, theirs = (torch.tensor(each).view(2, -1) for each in (self.sketch, sketch))
        return bool(((ours - theirs).norm(dim=1) <= _SAME * ours.norm(dim=1)).all())

    def map_of(self, arrays: list[Array], design: LayerDesign) -> ArrayMap:
        mean = posterior_of(self.first).mean
        return ArrayMap(arrays, design, mean.dtype).to(mean.device)


def tied_layers_of(layers: list[Layer]) -> list[TiedLayers]:
    """A layer that is tied to another's transpose reads the same arrays, unless one of the two is an embedding."""
    found: dict[tuple[Posterior, int, bool, bool], TiedLayers] = {}
    for layer in layers:
        operation = layer.operation
        way = posterior_of(layer), operation.groups, isinstance(operation, Lookup), operation.transposed
        found.setdefault(way, TiedLayers(len(found), [], found.get((*way[:3], not way[3])))).layers.append(layer)
    return [*found.values()]


def for_each(job: Callable[[TiedLayers], _Result], layers: list[TiedLayers]) -> Iterator[tuple[TiedLayers, _Result]]:
    """In their order. A large network's working memory is given back after each, since what is kept lies between it."""
    if sum(tied.first.size.numel() for tied in layers) < _FEWEST_WEIGHTS_FOR_THREADS:
        yield from zip(layers, map(job, layers), strict=True)
        return
    for done in zip(layers, side_by_side(job, layers), strict=True):
        release_freed_memory()
        yield done


def check_layer_settings(hardware: BaseHardware, layers: list[Layer]) -> None:
    labels = [layer.label for layer in layers]
    for pattern in hardware.layers:
        if not any(names_layer(pattern, label) for label in labels):
            raise InputError(f"the hardware's `layers`: {unknown('layer', pattern, labels[:30])}")


@dataclass(frozen=True)
class DeploymentPlan:
    """All that programming a layer needs."""

    device: Device
    hardware: Hardware
    options: MappingOptions
    network_seed: int = 0  # of the options' seed and the weights, so that two networks have independent noise

    def spec(self, tied: TiedLayers) -> Spec:
        return tied.spec_on(self.device, self.hardware)

    def seed(self, tied: TiedLayers, group: int) -> int:
        return derive(self.network_seed, "array", tied.number, group)

    def plain_tiles(self, layers: Iterable[TiedLayers]) -> int:
        """With no spare rows or columns."""
        total = 0
        for tied in (each for each in layers if each.source is None):
            spec = self.spec(tied)
            groups, rows, columns = tied.first.operation.stacked(posterior_of(tied.first).mean).shape
            total += groups * tiles_of((rows, columns), len(spec.banks), spec.hardware)
        return total

    def check_copies(self, layers: list[TiedLayers]) -> None:
        if not self.hardware.copies:
            return
        if not any(tied.is_drawn for tied in layers):
            raise InputError(
                "`copies` are draws of a posterior, and no layer on the chip has one; see to_bayesian, laplace"
            )
        if two_way := [tied.first.label for tied in layers if tied.source and tied.is_drawn]:
            raise InputError(f"`copies` cannot be read from their other side, as layer {two_way[0]!r} would")
        if self.options.write_verify or self.options.distil:
            raise InputError("`write_verify` and `distil` fit one programmed array, so they cannot go with `copies`")
