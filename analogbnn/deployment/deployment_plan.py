"""Which arrays a network's layers get, and with which settings and seeds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import torch
from pydantic import model_validator

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.nn.conversion.selection import Names
from analogbnn.nn.layer import Layer
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.operations.operation import Lookup
from analogbnn.nn.posterior import Posterior
from analogbnn.progress import Progress, silent
from crossbar import Array, Hardware, Transposed
from crossbar.array import checked_weights
from crossbar.base_hardware import BaseHardware, names_layer
from crossbar.programming.nearest import nearest_targets
from crossbar.programming.spec import Spec, specify
from crossbar.streams import derive
from crossbar.threads import side_by_side
from devices import Device
from devices.errors import InputError, mistakes_in
from devices.settings import Settings, unknown

_Result = TypeVar("_Result")
_FEWEST_WEIGHTS_FOR_THREADS = 500_000


class MappingOptions(Settings):
    """How a network is put on a chip. `analog` holds names or patterns of the layers that go on arrays."""

    engine: str = "exact"
    analog: Names = None
    optimise: bool = True
    write_verify: bool = False
    distil: bool = False
    recalibrate: bool = False
    seed: int = 0

    @model_validator(mode="after")
    def _steps_of_optimising(self) -> Self:
        if (self.write_verify or self.distil) and not self.optimise:
            raise InputError("`write_verify` and `distil` are steps of the optimised mapping, which is switched off")
        return self

    def nearest_levels(self) -> Self:
        return self.replace(optimise=False, write_verify=False, distil=False)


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

    def map_of(self, arrays: list[Array], hardware: Hardware) -> ArrayMap:
        mean = posterior_of(self.first).mean
        return ArrayMap(arrays, hardware, mean.dtype).to(mean.device)


def tied_layers_of(layers: list[Layer]) -> list[TiedLayers]:
    """A layer that is tied to another's transpose reads the same arrays, unless one of the two is an embedding."""
    found: dict[tuple[Posterior, int, bool, bool], TiedLayers] = {}
    for layer in layers:
        operation = layer.operation
        way = posterior_of(layer), operation.groups, isinstance(operation, Lookup), operation.transposed
        found.setdefault(way, TiedLayers(len(found), [], found.get((*way[:3], not way[3])))).layers.append(layer)
    return [*found.values()]


def for_each(job: Callable[[TiedLayers], _Result], layers: list[TiedLayers]) -> Iterator[tuple[TiedLayers, _Result]]:
    """In their order."""
    is_large = sum(tied.first.size.numel() for tied in layers) >= _FEWEST_WEIGHTS_FOR_THREADS
    return zip(layers, side_by_side(job, layers) if is_large else map(job, layers), strict=True)


def array_maps(
    layers: list[Layer], make: Callable[[TiedLayers], list[Array]], hardware: Hardware, progress: Progress = silent
) -> dict[Layer, ArrayMap]:
    maps: dict[Layer, ArrayMap] = {}
    # The largest first, so that the others fit into the working memory that it leaves.
    every = sorted(tied_layers_of(layers), key=lambda tied: -tied.first.size.numel())
    owners = [tied for tied in every if tied.source is None]
    for tied, arrays in for_each(make, owners):
        maps |= dict.fromkeys(tied.layers, tied.map_of(arrays, hardware))
        for other in (each for each in every if each.source is tied):
            maps |= dict.fromkeys(other.layers, other.map_of(transposed(maps[tied.first]), hardware))
        progress("Programming the arrays", len(maps), len(layers))
    return maps


def transposed(array_map: ArrayMap) -> list[Array]:
    return [Transposed(array) for array in array_map.arrays]  # type: ignore[arg-type]


def check_layer_settings(hardware: BaseHardware, layers: list[Layer]) -> None:
    labels = [layer.label for layer in layers]
    for pattern in hardware.layers:
        if not any(names_layer(pattern, label) for label in labels):
            raise InputError(f"the hardware's `layers`: {unknown('layer', pattern, labels[:30])}")


@dataclass(frozen=True)
class DeploymentPlan:
    """All that programming a layer needs. Only a chip that `keeps_devices` can be stored or exported."""

    device: Device
    hardware: Hardware
    options: MappingOptions
    keeps_devices: bool = True

    def spec(self, tied: TiedLayers) -> Spec:
        return tied.spec_on(self.device, self.hardware)

    def seed(self, tied: TiedLayers, group: int) -> int:
        return derive(self.options.seed, "array", tied.number, group)

    def nearest_arrays(self, tied: TiedLayers) -> list[Array]:
        spec = self.spec(tied)
        arrays = []
        for group, (mean, std) in enumerate(tied.weights()):
            targets = nearest_targets(mean.numpy(), std.numpy(), spec)
            settings = self.seed(tied, group), self.options.engine, mean.dtype, self.keeps_devices
            with mistakes_in(f"layer {tied.first.label!r}"):
                arrays.append(Array.from_targets(targets, spec, *settings))
        if tied.looks_up:
            arrays[0].calibrate_look_up()
        return arrays
