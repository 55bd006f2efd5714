"""An array's program, and the calibration of its digital constants. reference.py defines what they compute."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch

from crossbar.converters import Adc, Dac, largest_code
from crossbar.layouts.encoding import Encoding, Wiring
from crossbar.programming.conductance_map import Targets
from crossbar.programming.spec import Spec
from crossbar.tile import Tile, split_evenly
from devices.errors import InputError
from devices.shapes.law import Floats

_LEAST_GAIN = 1e-9  # on the input of a column that holds nothing


class TileInputs(NamedTuple):
    """One row of tiles' part of the reads, as its DACs get it. `scale` is (reads, 1): what it was divided by."""

    number: int
    rows: slice
    x: torch.Tensor
    scale: torch.Tensor | None


class Place(NamedTuple):
    """One physical tile, by its bank, and its numbers among the rows and the columns of tiles."""

    bank: int
    down: int
    across: int
    rows: slice
    columns: slice


def by_tile(x: torch.Tensor, scaling: str, row_tiles: list[slice]) -> Iterator[TileInputs]:
    """Per-read scaling divides by the whole vector's largest magnitude, and per-tile scaling by each part's own."""
    scale = x.detach().abs().amax(1, keepdim=True) if scaling == "per-read" else None
    for number, rows in enumerate(row_tiles):
        part = x[:, rows]
        if scaling == "per-tile":
            scale = part.detach().abs().amax(1, keepdim=True)
        if scale is not None:
            part = part / scale.clamp_min(torch.finfo(x.dtype).tiny)
        yield TileInputs(number, rows, part, scale)


@dataclass(frozen=True, eq=False)
class Program:
    """All that is decided before there is any silicon, so one program serves every chip.

    spec: the card and the settings, of a new chip.
    encoding: the digital operations before the DACs.
    targets: what the cells are to hold.
    full_scale: (rows of tiles, columns), the weight that a share of 1 stands for. It is a digital gain.
    bias: (outputs,), which is added last.
    input_range: the input that the DACs give the full read voltage.
    output_ranges: (banks, rows of tiles, columns), the ADCs' full scales in amperes.
    has_ranges: whether those two come from typical inputs. Otherwise they hold any inputs within [-1, 1].
    looks_up: whether each read drives one row, by its number.
    aim: the shares that the targets stand for, if they are distorted on purpose.
    is_estimate: whether the targets are only inferred from a stored chip's conductances.
    """

    spec: Spec
    encoding: Encoding
    targets: Targets
    full_scale: torch.Tensor
    bias: torch.Tensor
    input_range: torch.Tensor
    output_ranges: torch.Tensor
    unsigned: bool = False
    has_ranges: bool = False
    looks_up: bool = False
    aim: Floats | None = None
    is_estimate: bool = False

    @property
    def size(self) -> tuple[int, int]:
        """Its rows and columns of cells, with the spares."""
        return self.targets.mean.shape  # type: ignore[return-value]

    @property
    def inputs(self) -> int:
        return len(self.encoding.scale)

    @property
    def outputs(self) -> int:
        return len(self.bias)

    @cached_property
    def row_tiles(self) -> list[slice]:
        return split_evenly(self.size[0], self.spec.hardware.rows)

    @cached_property
    def wirings(self) -> list[Wiring]:
        return [*map(self.encoding.wiring, self.row_tiles)]

    @cached_property
    def column_tiles(self) -> list[slice]:
        return split_evenly(self.size[1], self.spec.hardware.columns)

    @property
    def places(self) -> list[Place]:
        every = itertools.product(range(len(self.spec.banks)), enumerate(self.row_tiles), enumerate(self.column_tiles))
        return [Place(bank, down, across, rows, columns) for bank, (down, rows), (across, columns) in every]

    @cached_property
    def dac(self) -> Dac:
        return Dac(self.spec.hardware, self.unsigned)

    @cached_property
    def adc(self) -> Adc:
        return Adc(self.spec.hardware)

    @cached_property
    def adc_steps(self) -> dict[tuple[int, int, int], float]:
        """In amperes for each code, by a place's bank and numbers."""
        if not self.adc.bits:
            return {place[:3]: self.spec.cell_current for place in self.places}
        ranges, top = self.output_ranges, largest_code(self.adc.bits)
        return {place[:3]: float(ranges[place.bank, place.down, place.columns].max()) / top for place in self.places}

    @property
    def aimed(self) -> torch.Tensor:
        """The shares that a calibrated chip should have."""
        return torch.from_numpy(self.targets.mean if self.aim is None else self.aim).to(self.full_scale)

    def by_tile(self, x: torch.Tensor) -> Iterator[TileInputs]:
        return by_tile(x, self.spec.hardware.scaling, self.row_tiles)

    def by_row(self, values: torch.Tensor) -> torch.Tensor:
        """From (rows of tiles, columns) to what broadcasts against (rows, columns)."""
        if len(values) == 1:
            return values
        sizes = torch.tensor([rows.stop - rows.start for rows in self.row_tiles], device=values.device)
        return values.repeat_interleave(sizes, dim=0)

    def over_each_tile(self, values: torch.Tensor) -> torch.Tensor:
        """Sums of (..., columns) over each tile's columns, for each column."""
        tiles = (values[..., columns] for columns in self.column_tiles)
        return torch.cat([tile.sum(-1, keepdim=True).expand_as(tile) for tile in tiles], dim=-1)

    def tile(self, bank: int, number: int | torch.Tensor) -> Tile:
        """In volts and amperes."""
        return Tile(
            spec=self.spec,
            bank=bank,
            number=number,
            first_row=self.row_tiles[number].start if isinstance(number, int) else 0,
            column_tiles=self.column_tiles,
            serial=self.spec.banks[bank].serial and not self.looks_up,
            dac=self.dac,
            adc=self.adc,
            input_range=self.input_range,
            output_range=self.output_ranges[bank, number],
            voltage=self.spec.voltage,
            cell_current=self.spec.cell_current,
        )

    def turned(self) -> "Program":
        """For reads from the other side, with no ranges yet. A column's own gain now comes before the DAC."""
        encoding, hardware = self.encoding, self.spec.hardware
        is_encoded = encoding.scales or encoding.centres or self.size != (self.inputs, self.outputs)
        if is_encoded or encoding.reads > 1 or (self.full_scale != self.full_scale[0]).any():
            raise InputError(
                "this array is laid out for one direction, by an optimised mapping or by its hardware's row_copies, "
                "column_copies or reads"
            )
        largest = self.full_scale.max()
        gains = (self.full_scale[0] / largest).nan_to_num(1.0).clamp_min(_LEAST_GAIN)
        full_scale = largest.expand(len(self.column_tiles), self.inputs)
        return Program(
            spec=self.spec.with_circuit(rows=hardware.columns, columns=hardware.rows, column_scaling=False),
            encoding=replace(Encoding.plain(self.outputs, gains), scale=gains),
            targets=Targets(self.targets.mean.T, self.targets.std.T),
            full_scale=full_scale,
            bias=gains.new_zeros(self.inputs),
            input_range=gains.new_ones(()),
            output_ranges=gains.new_zeros(len(self.spec.banks), *full_scale.shape),
            is_estimate=self.is_estimate,
        )

    def to(self, like: torch.Tensor) -> "Program":
        """In that tensor's type and place, and with converters that have counted nothing."""
        tensors = {name: value.to(like) for name, value in vars(self).items() if isinstance(value, torch.Tensor)}
        return replace(self, encoding=self.encoding.to(like), **tensors)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `reads` reads of the silicon have shown.

    A row of tiles' currents are less `offsets`, in amperes, and then times `gains`. Both are (rows of tiles, columns).
    `shift` is added to the outputs. `age` is that at which each column was fitted, and None if none ever was.
    """

    gains: torch.Tensor
    offsets: torch.Tensor
    shift: torch.Tensor
    reads: int = 0
    age: float | None = None

    @classmethod
    def none(cls, program: Program) -> Self:
        ones = torch.ones_like(program.full_scale)
        return cls(ones, torch.zeros_like(ones), torch.zeros_like(program.bias))

    def to(self, like: torch.Tensor) -> Self:
        return replace(self, gains=self.gains.to(like), offsets=self.offsets.to(like), shift=self.shift.to(like))
