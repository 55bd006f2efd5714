"""The settings of a study's chip and of its sampling."""

from typing import Self

from pydantic import Field
from torch import nn

from analogbnn.deployment.chip_layers import maps_by_label
from analogbnn.deployment.deployment_plan import MappingOptions
from analogbnn.nn.conversion.convert import as_layers
from analogbnn.nn.conversion.selection import names_in
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from crossbar import Array
from devices.errors import InputError


class Sampling(MappingOptions):
    """How a chip is set up and read: `samples` draws for each of `inputs` test inputs, or as many as the verdict
    needs."""

    samples: int | None = Field(default=None, ge=2)
    inputs: int = Field(default=250, ge=1)

    def for_chip(self, network: nn.Module, chip: nn.Module) -> Self:
        """With the layers, the engine and the kind of mapping that a chip of that network has."""
        maps = maps_by_label(chip)
        on_arrays = {layer for layer in find(chip, Layer) if layer.map in maps.values()}
        analog = names_in(network, chip, on_arrays)
        sizes = {layer.label: layer.size for layer in find(as_layers(network, analog), Layer)}
        if strange := sorted(layer.label for layer in on_arrays if sizes.get(layer.label) != layer.size):
            raise InputError(f"`chip` is of another network: this one has no layer {strange[0]!r} of that size")
        is_optimised = any(each.steps for each in maps.values())
        return self.replace(analog=analog, engine=find(chip, Array)[0].readout.engine.name, optimise=is_optimised)
