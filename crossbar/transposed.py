"""Reading an array from its other side."""

from dataclasses import replace

import torch
from torch import nn

from crossbar.array import Array
from crossbar.cells import Cells, Plane
from crossbar.readout import Readout
from crossbar.streams import derive
from crossbar.torch_modes import with_ordinary_tensors
from devices.errors import InputError


class Transposed(Array):
    """Maps (reads, outputs) to (reads, inputs) on the devices of `array`, by driving its columns and sensing its rows.

    Levels, errors, faults and drift are the array's. The converters, their ranges and the read noise are its own. Each
    wire is driven or sensed at the same end in both directions, so by reciprocity the wires' drop gives exactly the
    transpose of the forward matrix.
    """

    input_gain: torch.Tensor

    @with_ordinary_tensors
    def __init__(self, array: Array, *, calibration: torch.Tensor | None = None) -> None:
        if type(array) is not Array:
            raise InputError(f"array must be a crossbar.Array, not a {type(array).__name__}")
        if array.encoding or array.readout.tile_gains is not None:
            raise InputError("an optimised mapping has laid this array out for one direction")
        if array.copies is not None:
            raise InputError("programmed copies cannot be read from their other side")
        nn.Module.__init__(self)
        self.encoding = self.copies = None
        forward, hardware = array.readout, array.spec.hardware
        # A column's own digital gain now comes before the DAC.
        gain = (forward.units[0] / forward.units[0].max()).nan_to_num(1.0)
        divisor = torch.where(gain > 0, gain, 1)
        self.spec, self.store = array.spec, array.store
        self.banks = nn.ModuleList(
            Cells(
                (b.mean / divisor).T,
                [Plane((s / divisor).T, shape) for s, shape in zip(b.scales, b.shapes, strict=True)],
                b.serial,
            )
            for b in array.cells
        )
        turned = replace(
            array.spec, hardware=hardware.replace(rows=hardware.columns, columns=hardware.rows, column_scaling=False)
        )
        ones = gain.new_ones(array.inputs)
        key = derive(int(forward.key), "transposed")
        offset, units = forward.offset.max() * ones, forward.units.amax(1, keepdim=True) * ones
        self.readout = Readout(self.cells, offset, units, turned, forward.engine, key)
        self.register_buffer("input_gain", gain)
        self.register_buffer("unreached", array.unreached.clone())
        self.to(gain.device)
        if calibration is not None:
            self.calibrate(calibration)

    @property
    def mean(self) -> torch.Tensor:
        return super().mean * self.input_gain

    @property
    def std(self) -> torch.Tensor:
        return super().std * self.input_gain

    def row_inputs(self, x: torch.Tensor) -> torch.Tensor:
        return super().row_inputs(x) * self.input_gain
