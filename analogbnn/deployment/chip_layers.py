"""The layers of a chip."""

from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.mapper import balanced_layers
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from crossbar import Array, Hardware
from crossbar.nonidealities import Setup
from devices.errors import InputError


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
    return next((array_map.hardware for array_map in find(network, ArrayMap)), None)


def setup_of(chip: nn.Module) -> Setup:
    array_map = next(iter(maps_by_label(chip).values()))
    return Setup(array_map.each_array[0].spec.device, array_map.hardware)
