"""The fused kernel in Triton. It makes kernel.py's draws, from the same counters and tables."""

import warnings
from functools import lru_cache

import numpy as np
import torch
import triton
import triton.language as tl

from crossbar.engines import kernel, layout
from crossbar.engines.inverse_cdf import inverse_cdf_table
from devices import Shape

_GOLDEN, _FIRST_MIXER, _SECOND_MIXER = map(tl.constexpr, (layout.GOLDEN, *layout.MIXERS))
_SCRAMBLE, _BY_TERM, _PIECES = map(tl.constexpr, (layout.SCRAMBLE, layout.BY_TERM, layout.PIECES))
_BODY_BIT, _SIGNED_MANTISSA, _ONE = map(tl.constexpr, (layout.BODY_BIT, layout.SIGN | layout.MANTISSA, layout.ONE))
# How a draw finds its coefficients: from the segments alone, by loading the quartics, or from its warp's registers.
_SEGMENTS, _LOADED, _SHUFFLED = map(tl.constexpr, range(3))
_WORDS_A_LAUNCH = 1 << 23
_MOST_TABLES = 32
# Draws that a warp makes at once. The fast path's take many registers each, which would leave room for few warps.
_TILE, _SHUFFLED_TILE, _WIDEST, _WARPS = 1024, 256, 128, 1
_OPTIONS = {"enable_fp_fusion": True}  # the default before Triton 3.10; 3.9 warns unless it is told
_tables: dict[tuple[int, torch.device], tuple[np.ndarray, torch.Tensor]] = {}


@triton.jit
def _mix(z: tl.tensor) -> tl.tensor:
    z = (z ^ (z >> 30)) * _FIRST_MIXER
    z = (z ^ (z >> 27)) * _SECOND_MIXER
    return z ^ (z >> 31)


@triton.jit(do_not_specialize=["key", "first_read", "first_row", "count"])
def _row_words(
    words: tl.tensor,
    key: tl.int64,
    first_read: tl.int64,
    first_row: tl.int64,
    rows: tl.int32,
    count: tl.int32,
    block: tl.constexpr,
) -> None:
    """The 64 bits of each row of each read, with the multiplier's lowest bit set."""
    place = tl.program_id(0) * block + tl.arange(0, block)
    read, row = (place // rows + first_read).to(tl.uint64), (place % rows + first_row + 1).to(tl.uint64)
    stream = _mix(_mix(read * _GOLDEN) ^ key.to(tl.uint64))
    tl.store(words + place, (_mix(stream + row * _GOLDEN) | 1).to(tl.int64), place < count)


@triton.jit
def _own_coefficient(table: tl.tensor, term: tl.constexpr, path: tl.constexpr) -> tl.tensor:
    """Each of a warp's 32 threads holds one slot's."""
    lane = 0
    if path == _SHUFFLED:
        lane = tl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r,r", [tl.program_id(0)], tl.int32, True, 1)
    return tl.load(table + _BY_TERM + term * _PIECES + lane)


@triton.jit
def _coefficient(
    table: tl.tensor, own: tl.tensor, term: tl.constexpr, slot: tl.tensor, path: tl.constexpr
) -> tl.tensor:
    if path == _SHUFFLED:
        held = tl.broadcast_to(own, slot.shape)
        found = tl.inline_asm_elementwise(
            "shfl.sync.idx.b32 $0, $1, $2, 31, -1;", "=f,f,r", [held, slot], tl.float32, True, 1
        )
    else:
        found = tl.load(table + _BY_TERM + term * _PIECES + slot % _PIECES)
    return found


@triton.jit
def _both(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return first & second


@triton.jit
def _with_tails(draw: tl.tensor, position: tl.tensor, table: tl.tensor, path: tl.constexpr) -> tl.tensor:
    """One draw in 2^14 lies beyond the quartics. On the fast path the whole warp asks once whether it has any, and
    loads them in assembly, since Triton would move the addresses to another layout."""
    bits = position.to(tl.int32, bitcast=True)
    if path == _SHUFFLED:
        if tl.reduce(bits, None, _both) & _BODY_BIT == 0:
            draw = tl.inline_asm_elementwise(
                """{ .reg .pred p; .reg .f32 a, b; .reg .u32 r; .reg .u64 q;
                mov.b32 r, $2; shr.u32 r, r, 16; mad.wide.u32 q, r, 8, $3; setp.eq.u32 p, $4, 0;
                @p ld.global.nc.v2.f32 {a, b}, [q]; fma.rn.f32 a, b, $2, a; selp.f32 $0, a, $1, p; }""",
                "=f,f,f,l,r",
                [draw, position, tl.broadcast_to(table.to(tl.int64), draw.shape), bits & _BODY_BIT],
                tl.float32,
                True,
                1,
            )
    else:
        outside = bits & _BODY_BIT == 0
        segment = table + 2 * (bits >> 16 & 0xFFFF)
        draw = tl.where(outside, tl.fma(tl.load(segment + 1, outside, 0), position, tl.load(segment, outside, 0)), draw)
    return draw


@triton.jit
def _draw(
    word: tl.tensor,
    code: tl.tensor,
    table: tl.tensor,
    c0: tl.tensor,
    c1: tl.tensor,
    c2: tl.tensor,
    c3: tl.tensor,
    path: tl.constexpr,
) -> tl.tensor:
    """c0 to c3 are the thread's own coefficients. Triton 3.2 cannot pass a tuple."""
    bits = word.to(tl.uint32) * code.to(tl.uint32) + (word >> 32).to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * _SCRAMBLE
    position = (bits ^ (bits >> 16)).to(tl.int32, bitcast=True).to(tl.float32)
    bits = position.to(tl.uint32, bitcast=True)
    if path == _SEGMENTS:
        segment = tl.load(table.to(tl.pointer_type(tl.int64)) + (bits >> 16).to(tl.int32))
        intercept, slope = segment.to(tl.int32), (segment >> 32).to(tl.int32)
        draw = tl.fma(slope.to(tl.float32, bitcast=True), position, intercept.to(tl.float32, bitcast=True))
    else:
        signed = bits & _SIGNED_MANTISSA | _ONE
        slot = ((bits >> 23) + (signed >> 27)).to(tl.int32)
        signed = signed.to(tl.float32, bitcast=True)
        mantissa = tl.abs(signed)
        last = _coefficient(table, c3, 3, slot, path)
        draw = tl.fma((last.to(tl.uint32, bitcast=True) << 16).to(tl.float32, bitcast=True), signed, last)
        draw = tl.fma(draw, mantissa, _coefficient(table, c2, 2, slot, path))
        draw = tl.fma(draw, mantissa, _coefficient(table, c1, 1, slot, path))
        draw = tl.fma(draw, mantissa, _coefficient(table, c0, 0, slot, path))
        draw = _with_tails(draw, position, table, path)
    return draw


@triton.jit(do_not_specialize=["reads"])
def _accumulate(
    out: tl.tensor,
    x: tl.tensor,
    mean: tl.tensor,
    scale: tl.tensor,
    words: tl.tensor,
    codes: tl.tensor,
    table: tl.tensor,
    reads: tl.int32,
    rows: tl.constexpr,
    columns: tl.constexpr,
    tall: tl.constexpr,
    wide: tl.constexpr,
    path: tl.constexpr,
) -> None:
    """Past the edges it computes the first reads and columns again, and does not store them."""
    read = tl.program_id(0) * tall + tl.arange(0, tall)[:, None]
    column = tl.program_id(1) * wide + tl.arange(0, wide)[None, :]
    first, cell = read % reads * rows, column % columns
    code = tl.load(codes + cell)
    c0 = _own_coefficient(table, 0, path)
    c1 = _own_coefficient(table, 1, path)
    c2, c3 = _own_coefficient(table, 2, path), _own_coefficient(table, 3, path)
    total = tl.zeros((tall, wide), out.dtype.element_ty)
    for row in range(rows):
        # All loads come first, so that the draws are made while they are under way.
        scales, means = tl.load(scale + row * columns + cell), tl.load(mean + row * columns + cell)
        inputs = tl.load(x + first + row)
        draw = _draw(tl.load(words + first + row), code, table, c0, c1, c2, c3, path).to(total.dtype)
        total = tl.fma(inputs, tl.fma(scales, draw, means), total)
    tl.store(out + read.to(tl.int64) * columns + column, total, (read < reads) & (column < columns))


@triton.jit(do_not_specialize=["reads"])
def _pull_back(
    of_x: tl.tensor,
    of_scale: tl.tensor,
    upstream: tl.tensor,
    x: tl.tensor,
    scale: tl.tensor,
    words: tl.tensor,
    codes: tl.tensor,
    table: tl.tensor,
    reads: tl.int32,
    rows: tl.constexpr,
    columns: tl.constexpr,
    tall: tl.constexpr,
    wide: tl.constexpr,
    path: tl.constexpr,
) -> None:
    """One row, some columns and a share of the reads. Each writes partial sums of its own, so that no order varies.

    It keeps to the portable paths.
    """
    row, block, share = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    column = block * wide + tl.arange(0, wide)[None, :]
    code, unused = tl.load(codes + column % columns), tl.load(table)
    scales, total = tl.load(scale + row * columns + column % columns), tl.zeros((tall, wide), x.dtype.element_ty)
    start = share * tall
    while start < reads:
        read = start + tl.arange(0, tall)[:, None]
        place, inside = read % reads * rows + row, (read < reads) & (column < columns)
        pushed = tl.load(upstream + read.to(tl.int64) * columns + column, inside, 0)
        pushed *= _draw(tl.load(words + place), code, table, unused, unused, unused, unused, path).to(total.dtype)
        total += tl.load(x + place) * pushed
        tl.store(
            of_x + block.to(tl.int64) * reads * rows + place, tl.sum(scales * pushed, 1, keep_dims=True), read < reads
        )
        start += tall * tl.num_programs(2)
    tl.store(of_scale + (share * rows + row) * columns + column, tl.sum(total, 0, keep_dims=True), column < columns)


def noisy_product(
    x: torch.Tensor,
    mean: torch.Tensor,
    scale: torch.Tensor,
    table: np.ndarray,
    key: int,
    first_read: int,
    first_row: int,
    path: int | None = None,
) -> torch.Tensor:
    path = _path(table, x) if path is None else path
    rows, columns = mean.shape
    out = x.new_empty(len(x), mean.shape[1])
    tall, wide = _tile(columns, _SHUFFLED_TILE if path == _SHUFFLED else _TILE)
    cells = (mean.contiguous(), scale.contiguous())
    size = max(1, _WORDS_A_LAUNCH // rows)
    with torch.cuda.device_of(x):
        for start in range(0, len(x), size):
            part = x[start : start + size].contiguous()
            noise = _noise(part, columns, table, key, first_read + start, first_row)
            grid, sizes = (
                (triton.cdiv(len(part), tall), triton.cdiv(columns, wide)),
                (len(part), rows, columns, tall, wide),
            )
            _accumulate[grid](out[start:], part, *cells, *noise, *sizes, path, num_warps=_WARPS, **_OPTIONS)
    return out


def noise_gradients(
    upstream: torch.Tensor, x: torch.Tensor, scale: torch.Tensor, table: np.ndarray, key: int
) -> tuple[torch.Tensor, torch.Tensor]:
    rows, columns = scale.shape
    of_x = torch.empty_like(x)
    of_scale = torch.zeros_like(scale)
    tall, wide = _tile(columns, _TILE)
    size = max(1, _WORDS_A_LAUNCH // rows)
    blocks = triton.cdiv(columns, wide)
    shares = max(1, min(2048 // (rows * blocks), triton.cdiv(len(x), tall)))
    with torch.cuda.device_of(x):
        for start in range(0, len(x), size):
            pushed, part = (each[start : start + size].contiguous() for each in (upstream, x))
            by_block, by_share = x.new_empty(blocks, *part.shape), x.new_empty(shares, rows, columns)
            arrays = by_block, by_share, pushed, part, scale.contiguous(), *_noise(part, columns, table, key, start, 0)
            _pull_back[rows, blocks, shares](
                *arrays, len(part), rows, columns, tall, wide, min(_path(table, x), _LOADED.value), **_OPTIONS
            )
            of_x[start : start + size] = by_block.sum(0)
            of_scale += by_share.sum(0)
    return of_x, of_scale


def _noise(
    x: torch.Tensor, columns: int, table: np.ndarray, key: int, first_read: int, first_row: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The rows' words, the columns' codes and the table, where x is."""
    words = torch.empty_like(x, dtype=torch.int64)
    signed_key = (key + 2**63) % 2**64 - 2**63
    stream = signed_key, first_read, first_row
    _row_words[triton.cdiv(x.numel(), 1024),](words, *stream, x.shape[1], x.numel(), 1024, **_OPTIONS)
    if (id(table), x.device) not in _tables:
        if len(_tables) >= _MOST_TABLES:
            _tables.clear()
        _tables[id(table), x.device] = table, _in_slots(table).to(x.device)  # the array is kept, so its id is too
    return words, _codes(columns, x.device), _tables[id(table), x.device][1]


def _in_slots(table: np.ndarray) -> torch.Tensor:
    """The table, with its quartics as `_draw` finds them in fewest instructions: each times its side's sign, and moved
    on by the exponent's bits that a signed mantissa adds to its number."""
    moved = torch.tensor(table).flatten()
    terms = moved[layout.BY_TERM :][: layout.TERMS * layout.PIECES].view(layout.TERMS, layout.PIECES)
    terms[:, : layout.PIECES // 2] *= -1
    terms.copy_(terms.roll(layout.ONE >> 27, 1))
    return moved


@lru_cache(maxsize=64)
def _codes(columns: int, place: torch.device) -> torch.Tensor:
    return torch.tensor(kernel.column_codes(columns).view(np.int32), device=place)


def _tile(columns: int, draws: int) -> tuple[int, int]:
    wide = min(_WIDEST, max(16, triton.next_power_of_2(columns)))
    return draws // wide, wide


def _path(table: np.ndarray, x: torch.Tensor) -> int:
    return (_SEGMENTS if not table.flat[layout.HAS_QUARTICS] else _SHUFFLED if _shuffles(x.device) else _LOADED).value


@lru_cache
def _shuffles(place: torch.device) -> bool:
    """The fast path is NVIDIA's assembly, and counts on each thread loading a scalar for itself, which Triton does not
    promise. So it must first give the processor's draws."""
    if place.type != "cuda" or torch.version.hip is not None:
        return False
    table = inverse_cdf_table(Shape("laplace"))
    cells = torch.ones(1, _WIDEST, dtype=torch.float32)
    x = cells.T.contiguous()
    try:
        found = noisy_product(x.to(place), cells.to(place), cells.to(place), table, 1, 0, 0, _SHUFFLED.value).cpu()
        same = torch.allclose(found, kernel.noisy_product(x, cells, cells, table, 1, 0), atol=1e-5)
    except (triton.TritonError, RuntimeError):  # from the compiler's front end, and from its later passes
        same = False
    if not same:
        warnings.warn("the GPU kernel's fast path fails with this Triton, so the portable one is used", stacklevel=2)
    return same
