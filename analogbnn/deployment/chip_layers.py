"""A chip's layers, and the names that its arrays and tiles have in an export, in measured files and in `connected`."""

import re
from dataclasses import dataclass

from torch import nn

from analogbnn.deployment.array_map import ArrayMap, MappingOptions
from analogbnn.deployment.deployment_plan import TiedLayers
from analogbnn.deployment.mapper import balanced_layers
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from crossbar import Array, Hardware
from crossbar.model.tile_model import TileModel
from crossbar.nonidealities import Setup
from crossbar.program import Place
from devices.errors import InputError

_TOO_MUCH = 1.25  # times the posterior's variance
_LONGEST_LABEL = 60


def maps_by_label(chip: nn.Module) -> dict[str, ArrayMap]:
    """A map that tied layers share stands once, under the first one's label."""
    labels: dict[ArrayMap, str] = {}
    for layer in find(chip, Layer):
        if isinstance(layer.map, ArrayMap):
            labels.setdefault(layer.map, layer.label)
    if not labels:
        raise InputError("the network is not on a chip; make it with deploy()")
    return {label: array_map for array_map, label in labels.items()}


def arrays_by_label(chip: nn.Module) -> dict[str, Array]:
    return {
        f"{label}[{group}]" if len(array_map.arrays) > 1 else label: array
        for label, array_map in maps_by_label(chip).items()
        for group, array in enumerate(find(array_map, Array))
    }


def with_one_layer_on_chip(network: nn.Module, chip: nn.Module, array_map: ArrayMap) -> nn.Module:
    """The software network, with one of the chip's maps in the place of its own."""
    mixed = balanced_layers(network)
    chosen = {layer.label for layer in find(chip, Layer) if layer.map is array_map}
    for layer in find(mixed, Layer):
        if layer.label in chosen:
            layer.map = array_map
    return mixed


def has_correlated_reads(network: nn.Module) -> bool:
    return any(array.correlated for array in find(network, Array))


def hardware_of(network: nn.Module) -> Hardware | None:
    """None for a network that is not on a chip."""
    return next((array_map.design.hardware for array_map in find(network, ArrayMap)), None)


def setup_of(chip: nn.Module) -> Setup:
    array_map = next(iter(maps_by_label(chip).values()))
    return Setup(array_map.each_array[0].spec.device, array_map.design.hardware)


def options_of(chip: nn.Module) -> MappingOptions:
    """Those that it was made with."""
    every = [each.design.options for each in maps_by_label(chip).values()]
    return every[0].replace(
        **{name: any(getattr(own, name) for own in every) for name in ("optimise", "write_verify", "distil")}
    )


def about_scatter(layers: list[TiedLayers], chip: nn.Module) -> str | None:
    """Of programmed copies, where nothing is left to take off the draws' variance."""
    maps, found = maps_by_label(chip), []
    for tied in (each for each in layers if each.first.label in maps):
        if arrays := [array for array in maps[tied.first.label].each_array if array.silicon.count > 1]:
            ratio = sum(map(_variance_over_copies, arrays)) / sum(
                float(std.double().square().sum()) for _, std in tied.weights()
            )
            times = f"{ratio:.2g}" if ratio < 100 else f"{ratio:.0f}"
            found += [f"{tied.first.label} ({times} times)"] * (ratio > _TOO_MUCH)
    if not found:
        return None
    return (
        f"The devices' own errors give these layers' copies more variance than the posterior has: {', '.join(found)}."
    )


def _variance_over_copies(array: Array) -> float:
    program = array.program
    variance = TileModel.of(program).weights.total.fresh * program.by_row(program.full_scale) ** 2
    return float(program.encoding.decoded_variance(variance).double().sum())


def is_connected(chip: nn.Module) -> bool:
    return any(array.readout.connection for array in find(chip, Array))


def has_real_silicon(chip: nn.Module) -> bool:
    """Whether any of its devices are measured or connected, and so not what its card and its seed say."""
    return is_connected(chip) or any(array.silicon.given for array in find(chip, Array))


def real_copies(chip: nn.Module) -> int | None:
    """Their number, if its programmed copies are measured or connected. They are then all the samples that it has."""
    copies = max((array.silicon.count for array in find(chip, Array)), default=1)
    return copies if copies > 1 and has_real_silicon(chip) else None


@dataclass(frozen=True)
class NamedArray:
    """A transposed read has the cells of its `source`."""

    name: str
    label: str
    array_map: ArrayMap
    group: int
    source: "NamedArray | None" = None

    @property
    def array(self) -> Array:
        return self.array_map.each_array[self.group]

    @property
    def tiles(self) -> list[tuple[str, Place, int]]:
        """Each one's name, place and programmed copy."""
        array = self.array
        return [
            (self.tile_name(*place[:3], copy), place, copy)
            for copy in range(array.silicon.count)
            for place in array.program.places
        ]

    def tile_name(self, bank: int, down: int, across: int, copy: int) -> str:
        return f"{self.name}_s{bank}_r{down}_c{across}" + (f"_k{copy}" if self.array.spec.hardware.copies else "")

    def put(self, array: Array) -> None:
        """In this one's place."""
        self.array_map.arrays[self.group] = array


def named_arrays(chip: nn.Module) -> list[NamedArray]:
    """The layer's number keeps names apart on any file system, whatever its label."""
    found = []
    for number, (label, array_map) in enumerate(maps_by_label(chip).items()):
        safe = re.sub(r"[^A-Za-z0-9]+", "-", label)[-_LONGEST_LABEL:].strip("-") or "layer"
        found += [NamedArray(f"{number}_{safe}_g{k}", label, array_map, k) for k in range(len(array_map.arrays))]
    owners = {each.array.silicon: each for each in found if not each.array.is_transposed}
    return [
        NamedArray(each.name, each.label, each.array_map, each.group, owners.get(each.array.silicon))
        if each.array.is_transposed
        else each
        for each in found
    ]
