"""The names by which a chip's arrays and tiles go in an export, in measured files and in `connected`."""

import re
from dataclasses import dataclass

from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.chip_layers import maps_by_label
from crossbar import Array
from crossbar.program import Place

_LONGEST_LABEL = 60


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
