"""The settings of a study's chip and of its sampling."""

import warnings
from typing import Self

from pydantic import Field
from torch import nn

from analogbnn.deployment.array_map import MappingOptions
from analogbnn.deployment.chip_layers import maps_by_label, options_of, real_copies
from analogbnn.deployment.deployment_plan import tied_layers_of
from analogbnn.deployment.mapper import balanced_layers
from analogbnn.nn.conversion.selection import names_in
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from devices.errors import InputError

_FEWEST_SCORED = 1000  # the paired changes are narrow on that many
_LEAST_COSINE = 0.3
_COSTLY = 3 * 10**10  # multiply-adds, which take a chip several seconds


class Sampling(MappingOptions):
    """How a chip is set up and read: `samples` draws for each of `inputs` test inputs, or as many as the verdict
    needs. A `full` study leaves nothing out to save time."""

    samples: int | None = Field(default=None, ge=2)
    inputs: int = Field(default=250, ge=1)
    full: bool = False

    def saves_time(self, multiply_adds: float) -> bool:
        """Whether a study, whose scores take that many, leaves out what only stands beside the verdict."""
        return not self.full and multiply_adds >= _COSTLY

    @property
    def most_scored(self) -> int:
        """Of a Bayesian network's test examples, where the study saves time."""
        return max(_FEWEST_SCORED, self.inputs)

    def for_chip(self, network: nn.Module, chip: nn.Module) -> Self:
        """With the layers and the options of a chip, which must be of that network."""
        maps = maps_by_label(chip)
        on_arrays = {layer for layer in find(chip, Layer) if layer.map in maps.values()}
        analog = names_in(network, chip, on_arrays)
        with warnings.catch_warnings(action="ignore"):  # they were given when the chip was made
            ours = {tied.first.label: tied for tied in tied_layers_of(find(balanced_layers(network, analog), Layer))}
        for layer in (each for each in on_arrays if each.label in maps):
            tied, sketch = ours.get(layer.label), maps[layer.label].design.weights
            if tied is None or tied.first.size != layer.size:
                raise InputError(f"`chip` is of another network: this one has no layer {layer.label!r} of that size")
            if not (tied.has_the_sketch(sketch) if sketch else _is_about(layer, tied.first)):
                raise InputError(
                    f"`chip` is of another network: its layer {layer.label!r} has other weights; deploy anew"
                )
        copies = real_copies(chip)
        samples = min(self.samples or copies, copies) if copies else self.samples
        return self.replace(**dict(options_of(chip)) | {"analog": analog, "seed": self.seed, "samples": samples})


def _is_about(on_chip: Layer, in_software: Layer) -> bool:
    """An older release kept no sketch. Its chip's weights have errors, but are at least of the same direction."""
    held, wanted = (each.mean_weight().detach().flatten().double().cpu() for each in (on_chip, in_software))
    return bool(held @ wanted >= _LEAST_COSINE * held.norm() * wanted.norm()) or not wanted.any()
