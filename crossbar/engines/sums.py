"""The Gaussian engines' parts: a tile's variances, splitting off the inputs that dominate a read, and adding noise."""

from dataclasses import dataclass

import numba
import numpy as np
import torch

from crossbar.cells import Cells
from crossbar.compiling import compiled, flat, kernel, launch, threads_for
from crossbar.engines.draws import GAUSSIAN
from crossbar.engines.inner_loops import fill_row
from crossbar.engines.inverse_cdf import inverse_cdf_table
from crossbar.engines.kernel import column_codes, row_bits
from crossbar.engines.vectors import LANES
from crossbar.streams import derive

_ALIKE = 1e-5
_LEAST, _MOST = 1e-15, 1e15  # of a sum of squares, whose own square float32 must hold


@dataclass(frozen=True)
class Variances:
    """Cell (i, j) has the variance `relative[i, j] column_std[j]^2`, and each column of `relative` has mean 1.

    If all columns are alike, as when a layer has one std, `relative` has a single one, which saves a matrix product.
    `by_row` is (3, rows): the mean of `relative`, and the mean and the largest of `fourth_powers`.
    """

    relative: torch.Tensor
    column_std: torch.Tensor
    by_row: torch.Tensor

    @classmethod
    def of(cls, cells: Cells, rows: slice) -> "Variances":
        top = cells.scales[:, rows].abs().amax((0, 1)).clamp_min(1e-30)  # a square might leave float32's range
        column_std = (cells.scales[:, rows] / top).square().sum(0).mean(0).sqrt() * top
        squares = _relative_squares(cells, rows, column_std)
        relative, fourth = squares.sum(0), squares.square().sum(0)
        by_row = torch.stack([relative.mean(1), fourth.mean(1), fourth.amax(1)])
        alike = all((each.amax(1) - each.amin(1) <= _ALIKE * each.amax(1)).all() for each in (relative, fourth))
        return cls(by_row[0, :, None] if alike else relative, column_std, by_row)

    def fourth_powers(self, cells: Cells, rows: slice) -> torch.Tensor:
        """Of each cell's relative stds, summed over its noise planes."""
        return _relative_squares(cells, rows, self.column_std).square_().sum(0)


def _relative_squares(cells: Cells, rows: slice, column_std: torch.Tensor) -> torch.Tensor:
    """A column without noise, which adds none, takes those of the loudest."""
    like = torch.where(column_std > 0, torch.arange(len(column_std), device=column_std.device), column_std.argmax())
    return (cells.scales[:, rows] / column_std.clamp_min(1e-30)).square_()[:, :, like]


def split_dominant(x: torch.Tensor, variances: Variances, fan_in: float) -> tuple[torch.Tensor, ...]:
    """Takes each read's largest terms out, until a typical column has that effective fan-in.

    Returns the squares of the inputs that are left, whether any was taken out, and for each read an upper bound on
    every column's sum of fourth powers.
    """
    squares = x.new_empty(x.shape)
    split = torch.empty(len(x), dtype=torch.bool)
    fourth = x.new_empty(len(x))
    arrays = squares.numpy(), split.numpy(), fourth.numpy(), *flat(x), variances.by_row.numpy()
    launch(_split_dominant, threads_for(x.numel()), *arrays, fan_in)
    return squares, split, fourth


def add_noise(
    out: torch.Tensor,
    relative: torch.Tensor,
    column_std: torch.Tensor,
    stream: tuple[int, int, int],
) -> None:
    """out += sqrt(relative) column_std N(0, 1), where `relative` has one column or all of them.

    `stream` is (key, first read, first row).
    """
    key, first_read, first_row = stream
    arrays = out.numpy(), relative.numpy(), column_std.numpy(), inverse_cdf_table(GAUSSIAN)
    threads = threads_for(out.numel())
    launch(_add_noise, threads, *arrays, *map(np.uint64, (derive(key, "output"), first_read, first_row)), threads)


def add_dominant(
    out: torch.Tensor, x: torch.Tensor, squares: torch.Tensor, split: torch.Tensor, cells: Cells, stream: tuple
) -> int:
    """Adds the noise of the inputs that were taken out of `squares`, with the exact engine's draws, and counts them."""
    key, first_read, first_row = stream
    reads = split.nonzero()[:, 0].numpy()
    count = 0
    threads = threads_for(4 * len(reads) * out.shape[1])
    for plane, (scales, shape) in enumerate(zip(cells.scales, cells.shapes, strict=True) if len(reads) else ()):
        arrays = out.numpy(), reads, *flat(x), squares.numpy(), scales[first_row:].numpy(), inverse_cdf_table(shape)
        counters = map(np.uint64, (derive(key, "plane", plane), first_read, first_row))
        count = launch(_add_dominant, threads, *arrays, *counters, threads)
    return count


@compiled(fastmath=True)
def _sums(squares: np.ndarray, by_row: np.ndarray) -> tuple[np.float32, np.float32, np.float32]:
    second = fourth = most = np.float32(0)
    for row in range(len(squares)):
        square = squares[row]
        second += square * by_row[0, row]
        fourth += square * square * by_row[1, row]
        most += square * square * by_row[2, row]
    return second, fourth, most


@kernel
def _split_dominant(
    squares: np.ndarray,
    split: np.ndarray,
    bounds: np.ndarray,
    x: np.ndarray,
    step: int,
    by_row: np.ndarray,
    least: float,
) -> None:
    rows = squares.shape[1]
    for read in numba.prange(len(squares)):
        own = squares[read]
        given = x[np.intp(read) * step :]
        split[read] = False
        for row in range(rows):
            own[row] = given[row] * given[row]
        second, fourth, bounds[read] = _sums(own, by_row)
        limit = fourth
        while second > 0 and not (_LEAST < second < _MOST and least * fourth <= second * second):
            limit = min(limit, fourth) / 3 if _LEAST < second < _MOST else 0
            split[read] = True
            for row in range(rows):
                own[row] = own[row] if own[row] * own[row] * by_row[1, row] < limit else 0
            second, fourth, bounds[read] = _sums(own, by_row)


@kernel
def _add_noise(
    out: np.ndarray,
    relative: np.ndarray,
    column_std: np.ndarray,
    table: np.ndarray,
    key: np.uint64,
    first_read: np.uint64,
    first_row: np.uint64,
    threads: int,
) -> None:
    reads, columns = out.shape
    codes = column_codes(columns + -columns % LANES)
    for thread in numba.prange(threads):
        draws = np.empty(len(codes), np.float32)
        for read in range(np.intp(thread) * reads // threads, (np.intp(thread) + 1) * reads // threads):
            fill_row((draws, codes, table), 0, row_bits(key, first_read + np.uint64(read), first_row))
            own = out[read]
            variances = relative[read]
            if len(variances) == 1:
                std = np.sqrt(variances[0])
                for column in range(columns):
                    own[column] += std * column_std[column] * draws[column]
            else:
                for column in range(columns):
                    own[column] += np.sqrt(variances[column]) * column_std[column] * draws[column]


@kernel
def _add_dominant(
    out: np.ndarray,
    reads: np.ndarray,
    x: np.ndarray,
    step: int,
    squares: np.ndarray,
    scales: np.ndarray,
    table: np.ndarray,
    key: np.uint64,
    first_read: np.uint64,
    first_row: np.uint64,
    threads: int,
) -> int:
    columns = out.shape[1]
    rows = squares.shape[1]
    count = 0
    codes = column_codes(columns + -columns % LANES)
    for thread in numba.prange(threads):
        draws, taken = np.empty(len(codes), np.float32), np.empty(rows, np.uintp)
        for read in reads[np.intp(thread) * len(reads) // threads : (np.intp(thread) + 1) * len(reads) // threads]:
            own = out[read]
            given = x[read * step :]
            left = squares[read]
            found = np.uintp(0)
            for row in range(rows):
                taken[found] = row
                found += np.uintp((left[row] == 0) & (given[row] != 0))
            for driven in taken[:found]:
                fill_row((draws, codes, table), 0, row_bits(key, first_read + np.uint64(read), first_row + driven))
                value = given[driven]
                stds = scales[driven]
                for column in range(columns):
                    own[column] += value * stds[column] * draws[column]
            count += int(np.intp(found))
    return count
