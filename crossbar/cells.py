"""Programmed cells, as a read sees them."""

import math
import mmap
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from crossbar.layouts.encoding import Wiring
from devices import Shape

_Found = TypeVar("_Found")
_FEWEST_UNWRITTEN = 1 << 16


class Plane(NamedTuple):
    """One source of read noise in every cell: `scale * e`, with e drawn from `shape`."""

    scale: torch.Tensor
    shape: Shape


class Cells(nn.Module):
    """One bank: its effective conductances and their noise planes, in siemens. Each is (rows, columns). `like` has
    their type and their place."""

    like: torch.Tensor
    _mean: torch.Tensor | None
    _scales: torch.Tensor | None

    def __init__(self, mean: torch.Tensor, planes: Sequence[Plane]) -> None:
        super().__init__()
        scales = torch.stack([plane.scale for plane in planes]) if planes else mean.new_zeros(0, *mean.shape)
        for name, values in (("like", mean.new_zeros(())), ("_mean", mean), ("_scales", scales)):
            self.register_buffer(name, values, persistent=False)
        self.shapes = [plane.shape for plane in planes]
        self._kept: dict[tuple, Any] = {}
        self._again: Callable[[], Cells] | None = None

    @property
    def mean(self) -> torch.Tensor:
        return self._in_memory()["_mean"]

    @property
    def scales(self) -> torch.Tensor:
        return self._in_memory()["_scales"]

    def free(self, again: Callable[[], "Cells"]) -> None:
        """Only what is kept stays in memory. If the cells themselves are wanted, they are made `again`."""
        self._mean = self._scales = None
        self._again = again

    def kept(self, work: Callable[..., _Found], rows: slice = slice(None), *settings: Hashable) -> _Found:
        """`work(self, rows, *settings)`, which is done again only after the cells are written or moved."""
        if (key := (work, rows.start, rows.stop, *settings)) not in self._kept:
            self._kept[key] = work(self, rows, *settings)
        return self._kept[key]

    def forget(self) -> None:
        """All that is kept."""
        self._kept.clear()

    def means_by_input(self, rows: slice, wiring: Wiring) -> torch.Tensor:
        return wiring.summed(self.mean[rows])

    def turned(self, rows: slice) -> "Cells":
        """The same memory, from its other side."""
        cells = Cells(self.mean[rows].T, [])
        cells._scales, cells.shapes = self.scales[:, rows].mT, self.shapes
        return cells

    def write(self, rows: slice, part: "Cells") -> None:
        self.mean[rows] = part.mean
        if part.scales.any() or not self.are_silent(rows):
            self.scales[:, rows] = part.scales
        self._kept.clear()

    def mean_has_changed(self) -> None:
        """After `mean` is written in place. Of what is kept, only those two hold a copy of it."""
        for key, found in [*self._kept.items()]:
            if key[0] is Cells.turned:
                found.mean_has_changed()
            elif key[0] in (Cells.terms, Cells.means_by_input):
                del self._kept[key]

    def are_silent(self, rows: slice) -> bool:
        return not self.scales[:, rows].any()

    def blank(self, rows: int, columns: int) -> "Cells":
        """Cells of this kind and that size, all 0."""
        cells = Cells(_unwritten_zeros(self.mean, rows, columns), [])
        cells._scales = _unwritten_zeros(self.scales, len(self.shapes), rows, columns)
        cells.shapes = self.shapes
        return cells

    def terms(self, rows: slice) -> list[tuple[torch.Tensor, torch.Tensor, Shape]]:
        """The cells as a sum of `mean + scale * e`, in which only the first term has a mean."""
        mean = self.mean[rows].contiguous()
        zeros = mean.new_zeros(()).expand_as(mean)
        planes = enumerate(zip(self.scales, self.shapes, strict=True))
        found = [(zeros if index else mean, scale[rows].contiguous(), shape) for index, (scale, shape) in planes]
        return found or [(mean, zeros, Shape("uniform"))]

    def variance(self, rows: slice | torch.Tensor = slice(None)) -> torch.Tensor:
        squares = self.scales[:, rows].square()
        return squares[0] if len(squares) == 1 else squares.sum(0)

    def _in_memory(self) -> dict[str, Any]:
        if self._again:
            cells = self._again()
            self._mean, self._scales, self._again = cells.mean.to(self.like), cells.scales.to(self.like), None
        return self._buffers

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({} if self._again else {"_kept": {}})  # a copy of a view need not be one

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Cells":
        if fn(self.like) is not self.like:
            self._kept.clear()
        return super()._apply(fn, recurse)


def _unwritten_zeros(like: torch.Tensor, *size: int) -> torch.Tensor:
    """They take memory only where they are written to, so silent cells have half the size."""
    if not like.is_cpu or math.prod(size) < _FEWEST_UNWRITTEN:
        return like.new_zeros(size)
    memory = mmap.mmap(-1, math.prod(size) * like.element_size(), access=mmap.ACCESS_COPY)
    return torch.frombuffer(memory, dtype=like.dtype).view(size)
