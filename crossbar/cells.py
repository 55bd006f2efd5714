"""Programmed cells, as a read sees them."""

import json
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from devices import Shape

_Found = TypeVar("_Found")
_FEWEST_UNWRITTEN = 1 << 16


class Plane(NamedTuple):
    """One source of read noise in every cell: `scale * e`, with e drawn from `shape`."""

    scale: torch.Tensor
    shape: Shape


class Cells(nn.Module):
    """An effective mean and its noise planes, in weight units. Each is (rows, columns), or (inputs, outputs).

    `serial` cells take their input one bit at a time.
    """

    mean: torch.Tensor
    scales: torch.Tensor

    def __init__(self, mean: torch.Tensor, planes: Sequence[Plane], serial: bool = False) -> None:
        super().__init__()
        scales = torch.stack([plane.scale for plane in planes]) if planes else mean.new_zeros(0, *mean.shape)
        self.register_buffer("mean", mean.contiguous())
        self.register_buffer("scales", scales.contiguous())
        self.shapes = [plane.shape for plane in planes]
        self.serial = serial
        self._kept: dict[tuple, Any] = {}

    def kept(self, work: Callable[["Cells", slice], _Found], rows: slice) -> _Found:
        """`work(self, rows)`, which is done again only after the cells are loaded or moved."""
        if (key := (work, rows.start, rows.stop)) not in self._kept:
            self._kept[key] = work(self, rows)
        return self._kept[key]

    def write(self, rows: slice, part: "Cells") -> None:
        self.mean[rows] = part.mean
        if part.scales.any() or not self.are_silent(rows):
            self.scales[:, rows] = part.scales
        self._kept.clear()

    def are_silent(self, rows: slice) -> bool:
        return not self.scales[:, rows].any()

    def blank(self, rows: int, columns: int) -> "Cells":
        """Cells of this kind and that size, all 0."""
        cells = Cells(_unwritten_zeros(self.mean, rows, columns), [], self.serial)
        cells.scales = _unwritten_zeros(self.scales, len(self.shapes), rows, columns)
        cells.shapes = self.shapes
        return cells

    def terms(self, rows: slice) -> list[tuple[torch.Tensor, torch.Tensor, Shape]]:
        """The cells as a sum of `mean + scale * e`, in which only the first term has a mean."""
        mean = self.mean[rows]
        zeros = mean.new_zeros(()).expand_as(mean)
        planes = enumerate(zip(self.scales, self.shapes, strict=True))
        found = [(zeros if index else mean, scale[rows], shape) for index, (scale, shape) in planes]
        return found or [(mean, zeros, Shape("uniform"))]

    def variance(self, rows: slice | torch.Tensor = slice(None)) -> torch.Tensor:
        squares = self.scales[:, rows].square()
        return squares[0] if len(squares) == 1 else squares.sum(0)

    def get_extra_state(self) -> torch.Tensor:
        """The shapes, as JSON in a tensor, so that a state dict stays a dict of tensors."""
        text = json.dumps([(shape.family, shape.parameters) for shape in self.shapes])
        return torch.tensor(list(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.shapes = [Shape(family, tuple(parameters)) for family, parameters in json.loads(bytes(state.tolist()))]
        self._kept.clear()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Cells":
        self._kept.clear()
        return super()._apply(fn, recurse)


def _unwritten_zeros(like: torch.Tensor, *size: int) -> torch.Tensor:
    """They take memory only where they are written to, so silent cells have half the size."""
    if not like.is_cpu or math.prod(size) < _FEWEST_UNWRITTEN:
        return like.new_zeros(size)
    memory = mmap.mmap(-1, math.prod(size) * like.element_size(), access=mmap.ACCESS_COPY)
    return torch.frombuffer(memory, dtype=like.dtype).view(size)
