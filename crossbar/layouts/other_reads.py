"""Arrays that are read in another way: one row at a time, or from their other side."""

from dataclasses import replace

import torch
from torch import nn

from crossbar.array import Array
from crossbar.cells import Cells
from crossbar.model.tile_model import TileModel
from crossbar.streams import derive
from crossbar.torch_modes import with_ordinary_tensors
from devices.errors import InputError


class LookUp(Array):
    """Maps (reads, 1) of row numbers to (reads, outputs). Each read drives that row alone, with one pulse."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._read(self.readout.look_up, x[:, 0])


class Transposed(Array):
    """Maps (reads, outputs) to (reads, inputs) on the silicon of `array`, by driving its columns and sensing its rows.

    Levels, errors, faults and drift are the array's, and what is written to it shows here. The converters, their ranges
    and the read noise are its own. Each wire is driven or sensed at the same end in both directions, so by reciprocity
    the wires' drop gives exactly the transpose of the forward matrix.
    """

    is_transposed = True

    @with_ordinary_tensors
    def __init__(self, array: Array, *, calibration: torch.Tensor | None = None) -> None:
        if type(array) is not Array:
            raise InputError(f"array must be a crossbar.Array, not a {type(array).__name__}")
        if array.silicon.count > 1:
            raise InputError("programmed copies cannot be read from their other side")
        nn.Module.__init__(self)
        forward = array.program
        program = forward.turned()
        if program.adc.bits:
            program = replace(program, output_ranges=TileModel.of(program).widest_ranges(None))
        self._assemble(program, array.silicon, derive(int(array.readout.key), "transposed"), array.readout.engine.name)
        by_tile = [array.calibration.gains[:, columns].mean(1, keepdim=True) for columns in forward.column_tiles]
        drift_gains = forward.by_row(torch.cat(by_tile, dim=1)).T.expand_as(program.full_scale)
        self.load(program, replace(self.calibration, gains=drift_gains))
        if calibration is not None:
            self.calibrate(calibration)

    @property
    def cells(self) -> list[Cells]:
        return [cells.kept(Cells.turned) for cells in self.silicon.cells]
