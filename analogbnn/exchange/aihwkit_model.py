"""A chip as an aihwkit model."""

from torch import nn

from analogbnn.deployment.chip_layers import maps_by_label
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.network import find
from analogbnn.nn.randomness import forked_torch_generator
from crossbar import Array
from crossbar.nonidealities import active_anywhere
from crossbar.programming.spec import Spec
from devices.errors import InputError
from devices.extras import require


def check_exportable(spec: Spec) -> None:
    lacking = [kind.term for kind in active_anywhere(spec.device, spec.hardware) if not kind.in_aihwkit]
    if any(each.bit_serial for each in spec.hardware.variants):
        lacking.insert(0, "bit-serial inputs")
    if spec.hardware.copies:
        lacking.insert(0, "programmed copies")
    if lacking:
        raise InputError(f"aihwkit's torch tile has no {' and no '.join(lacking)}; switch them off")


def to_aihwkit(chip: nn.Module) -> nn.Module:
    """A copy of a deployed network in which each tile is an aihwkit tile, with aihwkit's own converters.

    Each weight keeps its mean as programmed, its std and its shape, and is drawn afresh for every input vector from
    torch's global generator, as is aihwkit's way. Bit-serial inputs and correlated reads have no counterpart there.
    """
    require("aihwkit", "to_aihwkit")
    from aihwkit.nn import AnalogSequential

    from analogbnn.exchange.aihwkit_tiles import AihwkitArray

    for array in find(chip, Array):
        check_exportable(array.spec)
    chip = copied(chip)
    with forked_torch_generator(0):
        for array_map in maps_by_label(chip).values():
            array_map.arrays = nn.ModuleList(AihwkitArray(array) for array in find(array_map, Array))
    return AnalogSequential(chip).eval()
