"""The fused kernel: counter-based generator, inverse CDF and product. Tensors on a GPU go to gpu.py.

The draw of a cell is a pure function of (key, read, row, column):

    a, b = the two halves of SplitMix64's output number `row`, in a stream seeded from (key, read)
    bits = scramble((a | 1) * code(column) + b)      in 32 bits
    draw = the table's value for `bits`              see inverse_cdf.py

So every row of every read has 64 fresh bits, and the terms that one output sums never share any.
"""

import math
from types import ModuleType

import numba
import numpy as np
import torch

from crossbar.compiling import compiled, kernel, launch, threads_for
from crossbar.engines import layout
from crossbar.engines.inner_loops import (
    add_remembering,
    add_row,
    add_row_of_reads,
    add_rows,
    copy_cells,
    fill_row,
    row_gradients,
)
from crossbar.engines.vectors import LANES
from devices.extras import require

# Reads that use some cells while they are in the first-level cache.
_READS_A_BLOCK, _READS_A_WIDE_BLOCK, _ROWS_A_BLOCK = 64, 16, 128
_NARROW = 8  # columns, up to which a vector is better filled with reads
_WIDE = 128  # columns, from which a row is long enough to be a loop of its own
_GOLDEN, _FIRST_MIXER, _SECOND_MIXER = map(np.uint64, (layout.GOLDEN, *layout.MIXERS))


@compiled()
def _mix(z: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    z = (z ^ (z >> np.uint64(30))) * _FIRST_MIXER
    z = (z ^ (z >> np.uint64(27))) * _SECOND_MIXER
    return z ^ (z >> np.uint64(31))


@compiled()
def column_codes(columns: int) -> np.ndarray:
    codes = np.empty(columns, np.uint32)
    for column in range(columns):
        codes[column] = _mix(np.uint64(column + 1) * _GOLDEN) >> np.uint64(32)
    return codes


@compiled()
def _stream(key: np.uint64, read: np.uint64) -> np.uint64:
    return _mix(key ^ _mix(read * _GOLDEN))


@compiled()
def row_bits(key: np.uint64, read: np.uint64, row: np.uint64) -> np.uint64:
    return _mix(_stream(key, read) + (row + np.uint64(1)) * _GOLDEN)


@kernel
def _accumulate_wide(
    out: np.ndarray,
    x: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    table: np.ndarray,
    key: np.uint64,
    first_read: np.uint64,
    first_row: np.uint64,
    block: int,
) -> None:
    """A block of reads takes each row in turn."""
    reads, rows = x.shape
    columns = out.shape[1]
    codes = column_codes(columns)
    for index in numba.prange((reads + block - 1) // block):
        start = np.intp(index) * block
        count = min(block, reads - start)
        streams, driven = np.empty(block, np.uint64), np.empty(block, np.uintp)
        for k in range(count):
            streams[k] = _stream(key, first_read + np.uint64(start + k))
        inputs = x[start : start + count]
        outputs = out[start : start + count]
        outputs[:] = 0
        arrays = outputs, mean, scale, codes, table
        for row in range(rows):
            # A row that is not driven adds nothing. Listing the others first avoids a mispredicted branch each.
            active = np.uintp(0)  # unsigned, or numba would look for negative indices
            for k in range(count):
                driven[active] = k
                active += np.uintp(inputs[k, row] != 0)
            step = (first_row + np.uint64(row + 1)) * _GOLDEN
            for read in driven[:active]:
                add_row(arrays, np.intp(read) * columns, row * columns, inputs[read, row], _mix(streams[read] + step))


@kernel
def _accumulate(
    out: np.ndarray,
    x: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    table: np.ndarray,
    key: np.uint64,
    first_read: np.uint64,
    first_row: np.uint64,
    block: int,
) -> None:
    """Each read takes all its driven rows, for one vector of columns after another."""
    reads, rows = x.shape
    columns = out.shape[1]
    codes = column_codes(columns)
    for index in numba.prange((reads + block - 1) // block):
        start = np.intp(index) * block
        count = min(block, reads - start)
        most = min(rows, _ROWS_A_BLOCK)
        size = count * most
        inputs, bits, places = np.empty(size, x.dtype), np.empty(size, np.uint64), np.empty(size, np.uintp)
        cells, positions = np.empty((most, 2 * LANES), x.dtype), np.empty((most, LANES), np.float32)
        firsts = np.zeros(block + 1, np.intp)
        outputs = out[start : start + count]
        outputs[:] = 0
        for top in range(0, rows, _ROWS_A_BLOCK):
            some = min(_ROWS_A_BLOCK, rows - top)
            # A row that is not driven adds nothing. Listing the others first avoids a mispredicted branch each.
            listed = np.uintp(0)  # unsigned, or numba would look for negative indices
            for k in range(count):
                given = x[start + k, top:]
                for row in range(some):
                    places[listed], inputs[listed] = row, given[row]
                    listed += np.uintp(given[row] != 0)
                firsts[k + 1] = listed
                stream = _stream(key, first_read + np.uint64(start + k)) + (first_row + np.uint64(top + 1)) * _GOLDEN
                for entry in range(np.uintp(firsts[k]), listed):
                    bits[entry] = _mix(stream + places[entry] * _GOLDEN) | np.uint64(1)
                    places[entry] *= np.uintp(2 * LANES)
            arrays = outputs, inputs, bits, places, cells, positions, codes, table
            for column in range(0, columns, LANES):
                for row in range(some):
                    copy_cells((cells, mean, scale), row, (top + row) * columns + column)
                for k in range(count):
                    add_rows(arrays, k * columns + column, column, firsts[k], firsts[k + 1] - firsts[k])


@kernel
def _accumulate_narrow(
    out: np.ndarray,
    x: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    table: np.ndarray,
    key: np.uint64,
    first_read: np.uint64,
    first_row: np.uint64,
    threads: int,
) -> None:
    reads, rows = x.shape
    codes = column_codes(out.shape[1])
    for thread in numba.prange(threads):
        streams, sums = np.empty(LANES, np.uint64), np.empty((len(codes), LANES), x.dtype)
        inputs = np.zeros((rows, LANES), x.dtype)
        blocks = -(-reads // LANES)
        for block in range(np.intp(thread) * blocks // threads, (np.intp(thread) + 1) * blocks // threads):
            given = x[block * LANES : (block + 1) * LANES]
            wanted = out[block * LANES : (block + 1) * LANES]
            for k in range(len(given)):
                streams[k] = _stream(key, first_read + np.uint64(block * LANES + k))
                for row in range(rows):
                    inputs[row, k] = given[k, row]
            sums[:] = 0
            for row in range(rows):
                step = (first_row + np.uint64(row + 1)) * _GOLDEN
                add_row_of_reads((sums, inputs, streams, mean, scale, codes, table), row, step)
            for k in range(len(given)):
                for column in range(len(codes)):
                    wanted[k, column] = sums[column, k]


@kernel
def _fill(out: np.ndarray, table: np.ndarray, key: np.uint64, first_read: np.uint64, row: np.uint64) -> None:
    codes = column_codes(out.shape[1])
    for read in numba.prange(len(out)):
        fill_row((out, codes, table), np.intp(read) * out.shape[1], row_bits(key, first_read + np.uint64(read), row))


@kernel
def _accumulate_remembering(
    out: np.ndarray,
    x: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    scores: np.ndarray,
    gaussian: np.ndarray,
    quantiles: np.ndarray,
    terms: np.ndarray,
    key: np.uint64,
    first_read: np.uint64,
    first_row: np.uint64,
) -> None:
    columns = out.shape[1]
    codes = column_codes(columns)
    # A cell's reads follow each other, so the threads share out the columns.
    for block in numba.prange(columns // LANES):
        column = np.intp(block) * LANES
        for read in range(len(x)):
            number = first_read + np.uint64(read)
            arrays = out, mean, scale, scores, codes, gaussian, quantiles, terms[min(number, np.uint64(1))]
            stream = _stream(key, number)
            for row in range(x.shape[1]):
                offsets = read * columns + column, row * columns + column, column, mean.size
                bits = _mix(stream + (first_row + np.uint64(row + 1)) * _GOLDEN)
                add_remembering(arrays, offsets, x[read, row], bits)


@kernel
def _pull_back(
    of_x: np.ndarray,
    of_scale: np.ndarray,
    upstream: np.ndarray,
    x: np.ndarray,
    scale: np.ndarray,
    table: np.ndarray,
    key: np.uint64,
) -> None:
    columns = scale.shape[1]
    codes = column_codes(columns)
    streams = np.empty(len(x), np.uint64)
    for read in range(len(x)):
        streams[read] = _stream(key, np.uint64(read))
    # A row's gradients are one thread's alone.
    for row in numba.prange(x.shape[1]):
        step = (np.uint64(row) + np.uint64(1)) * _GOLDEN
        arrays = (of_scale, upstream, scale, codes, table)
        for read in range(len(x)):
            bits = _mix(streams[read] + step)
            of_x[row, read] = row_gradients(arrays, read * columns, np.intp(row) * columns, x[read, row], bits)


def noisy_product(
    x: torch.Tensor,
    mean: torch.Tensor,
    scale: torch.Tensor,
    table: np.ndarray,
    key: int,
    first_read: int,
    first_row: int = 0,
) -> torch.Tensor:
    """y[r, j] = sum_i x[r, i] (mean[i, j] + scale[i, j] draw(key, first_read + r, first_row + i, j)).

    x is (reads, rows); mean and scale are (rows, columns), of x's type. Each sum runs in the order of the rows, so
    the result is the same to the last bit for any number of threads and any split of the reads.
    """
    if x.is_cuda:
        return gpu_kernels().noisy_product(x, mean, scale, table, key, first_read, first_row)
    inputs = np.ascontiguousarray(x.numpy())
    columns = mean.shape[1]
    threads = threads_for(inputs.size * columns)
    stream = np.uint64(key), np.uint64(first_read), np.uint64(first_row)
    if columns <= _NARROW:
        out = np.empty((len(inputs), columns), inputs.dtype)
        cells = [np.ascontiguousarray(each.numpy()) for each in (mean, scale)]
        launch(_accumulate_narrow, threads, out, inputs, *cells, table, *stream, threads)
        return torch.from_numpy(out)
    cells = _in_whole_vectors(mean, scale)
    out = np.empty((len(inputs), cells[0].shape[1]), inputs.dtype)
    loop, most = (_accumulate, _READS_A_BLOCK) if columns < _WIDE else (_accumulate_wide, _READS_A_WIDE_BLOCK)
    blocks = threads * math.ceil(max(1, len(inputs)) / (threads * most))  # as many for each thread
    launch(loop, threads, out, inputs, *cells, table, *stream, max(1, math.ceil(len(inputs) / blocks)))
    return torch.from_numpy(out if out.shape[1] == columns else out[:, :columns])


def unit_draws(
    size: tuple[int, int], table: np.ndarray, key: int, first_read: int, row: int, place: torch.device
) -> torch.Tensor:
    """The draws of one row of cells, as (reads, columns) in float32."""
    if place.type == "cuda":
        unit = torch.ones(1, size[1], device=place, dtype=torch.float32)
        return noisy_product(unit[:, :1].expand(size[0], 1), 0 * unit, unit, table, key, first_read, row)
    out = torch.empty(size[0], size[1] + -size[1] % LANES, dtype=torch.float32)
    launch(_fill, threads_for(out.numel()), out.numpy(), table, *map(np.uint64, (key, first_read, row)))
    return out[:, : size[1]]


def noise_gradients(
    upstream: torch.Tensor, x: torch.Tensor, scale: torch.Tensor, table: np.ndarray, key: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The gradients by x and by scale of the noise in a `noisy_product` from read 0, whose draws are made again."""
    if x.is_cuda:
        return gpu_kernels().noise_gradients(upstream, x, scale, table, key)
    pushed, scales = _in_whole_vectors(upstream, scale)
    of_x, of_scale = x.new_empty(x.shape[1], len(x)), x.new_zeros(scales.shape)
    arrays = of_x.numpy(), of_scale.numpy(), pushed, x.contiguous().numpy(), scales
    launch(_pull_back, threads_for(len(x) * scale.numel()), *arrays, table, np.uint64(key))
    return of_x.T, of_scale[:, : scale.shape[1]]


def correlated_product(
    x: torch.Tensor,
    mean: torch.Tensor,
    scale: torch.Tensor,
    scores: torch.Tensor,
    terms: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray],
    stream: tuple[int, int, int],
) -> torch.Tensor:
    """As `noisy_product`, but each draw is a quantile at the sum of the cell's scores, which every read moves on.

    `scores` is (terms, rows, columns), and `terms` has a row for each: its decay a read, and its share of the variance.
    `tables` are the Gaussian's inverse CDF and the shape's quantiles; `stream` is (key, first read, first row). Reads
    that follow each other are no work for a GPU, so this always runs on the processor.
    """
    cells = _in_whole_vectors(mean.cpu(), scale.cpu())
    moved = scores.cpu().contiguous()
    assert moved.shape == (len(terms), *cells[0].shape)
    out = torch.zeros(len(x), moved.shape[2], dtype=x.dtype)
    decays = np.stack([np.ones(len(terms)), terms[:, 0]])  # read number 0 draws afresh
    steps = np.stack(np.broadcast_arrays(decays, np.sqrt(decays * (2 - decays)), np.sqrt(terms[:, 1])), axis=2)
    arrays = out.numpy(), x.cpu().contiguous().numpy(), *cells, moved.numpy(), *tables, steps.astype(np.float32)
    launch(_accumulate_remembering, threads_for(len(x) * mean.numel()), *arrays, *map(np.uint64, stream))
    scores.copy_(moved)
    return out[:, : mean.shape[1]].to(x.device)


def _in_whole_vectors(*matrices: torch.Tensor) -> list[np.ndarray]:
    """With the columns padded to a multiple of the vector's width."""
    padding = -matrices[0].shape[1] % LANES
    return [
        (torch.nn.functional.pad(each, (0, padding)) if padding else each).contiguous().numpy() for each in matrices
    ]


def gpu_kernels() -> ModuleType:
    require("triton", "the GPU kernel")
    from crossbar.engines import gpu

    return gpu
