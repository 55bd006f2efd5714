"""The kernel's inner loops, as LLVM vector code.

Numba alone widens 32-bit integers to 64 bits, and neither permutes nor gathers. One step has a path of its own on
AVX-512, which fetches the very same coefficients.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from crossbar.engines import layout

LANES = 16
_FLOAT, _WORD = ir.FloatType(), ir.IntType(32)
_FLOATS, _WORDS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_WORD, LANES)


class _Vectors:
    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self.context, self.builder = context, builder
        self.permutes = "+avx512f" in context.codegen().magic_tuple()[2].split(",")

    def arrays(self, kinds: Any, values: ir.Value) -> list[Any]:
        parts = zip(kinds, cgutils.unpack_tuple(self.builder, values), strict=True)
        return [self.context.make_array(kind)(self.context, self.builder, value) for kind, value in parts]

    def splat(self, value: ir.Value) -> ir.Value:
        empty = ir.Constant(ir.VectorType(value.type, LANES), None)
        return self.shuffle(self.builder.insert_element(empty, value, _WORD(0)), empty, [0] * LANES)

    def shuffle(self, first: ir.Value, second: ir.Value, order: list[int]) -> ir.Value:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_WORD, len(order)), order))

    def words(self, value: int) -> ir.Value:
        return ir.Constant(_WORDS, [value] * LANES)

    def address(self, data: ir.Value, offset: ir.Value, lanes: int = LANES) -> ir.Value:
        return self.builder.bitcast(
            self.builder.gep(data, [offset]), ir.VectorType(data.type.pointee, lanes).as_pointer()
        )

    def load(self, data: ir.Value, offset: ir.Value, lanes: int = LANES) -> ir.Value:
        return self.builder.load(self.address(data, offset, lanes), align=4)

    def store(self, values: ir.Value, data: ir.Value, offset: ir.Value) -> None:
        self.builder.store(values, self.address(data, offset), align=4)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), arguments)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.call(f"llvm.fmuladd.v{LANES}f{32 if a.type.element == _FLOAT else 64}", a.type, a, b, c)

    def widened(self, floats: ir.Value, element: ir.Type) -> ir.Value:
        return floats if element == _FLOAT else self.builder.fpext(floats, ir.VectorType(element, LANES))

    def along_row(self, codes: Any, table: ir.Value, row_bits: ir.Value, use: Callable[..., None]) -> None:
        """Emit `use(column, draws)` for each vector of a row's columns."""
        b, columns = self.builder, codes.nitems
        has_cubics = b.fcmp_ordered("!=", b.load(b.gep(table, [_WORD(layout.HAS_CUBICS)])), _FLOAT(0))
        with b.if_else(has_cubics) as branches:
            for branch, inverse_cdf in zip(branches, (self.by_cubics, self.by_segments), strict=True):
                with branch:
                    sample = inverse_cdf(table)
                    with cgutils.for_range_slice(b, columns.type(0), columns, columns.type(LANES)) as (column, _):
                        use(column, sample(self.position(self.load(codes.data, column), row_bits)))

    def position(self, codes: ir.Value, row_bits: ir.Value) -> ir.Value:
        """32 random bits for each column, as a signed integer, as a float."""
        b, half = self.builder, self.words(16)
        multiplier = b.or_(b.trunc(row_bits, _WORD), _WORD(1))
        increment = b.trunc(b.lshr(row_bits, row_bits.type(32)), _WORD)
        bits = b.add(b.mul(codes, self.splat(multiplier)), self.splat(increment))
        bits = b.mul(b.xor(bits, b.lshr(bits, half)), self.words(layout.SCRAMBLE))
        return b.sitofp(b.xor(bits, b.lshr(bits, half)), _FLOATS)

    def by_segments(self, table: ir.Value, mask: ir.Value = None) -> Callable[[ir.Value], ir.Value]:
        b = self.builder
        return lambda position: self.on_segment(
            table, b.lshr(b.bitcast(position, _WORDS), self.words(16)), position, mask
        )

    def by_cubics(self, table: ir.Value) -> Callable[[ir.Value], ir.Value]:
        b, coefficients = self.builder, (self._permuted if self.permutes else self._loaded)(table)

        def sample(position: ir.Value) -> ir.Value:
            bits = b.bitcast(position, _WORDS)
            within, side = (b.and_(b.lshr(bits, self.words(k)), self.words(m)) for k, m in ((22, 15), (27, 16)))
            draws, *lower = reversed(coefficients(b.or_(within, side)))
            for coefficient in lower:
                draws = self.multiply_add(draws, position, coefficient)
            octave = b.sub(b.add(bits, bits), self.words(layout.BODY_EXPONENT << 24))
            outside = b.icmp_unsigned(">=", octave, self.words(layout.BODY_OCTAVES << 24))
            result, mask = cgutils.alloca_once(b, _FLOATS), b.bitcast(outside, ir.IntType(LANES))
            b.store(draws, result)
            with b.if_then(b.icmp_unsigned("!=", mask, mask.type(0)), likely=False):
                b.store(b.select(outside, self.by_segments(table, outside)(position), draws), result)
            return b.load(result)

        return sample

    def _permuted(self, table: ir.Value) -> Callable[[ir.Value], list[ir.Value]]:
        """Each term's 32 coefficients lie in two registers."""
        halves = [self.load(table, _WORD(layout.BY_TERM + LANES * k)) for k in range(2 * layout.TERMS)]
        pairs = [*zip(halves[::2], halves[1::2], strict=True)]
        return lambda pieces: [self.call("llvm.x86.avx512.vpermi2var.ps.512", _FLOATS, a, pieces, z) for a, z in pairs]

    def _loaded(self, table: ir.Value) -> Callable[[ir.Value], list[ir.Value]]:
        """One load for each lane's four coefficients, then a transposition of each 4 x 4."""
        b, by_piece = self.builder, self.builder.gep(table, [_WORD(layout.BY_PIECE)])

        def joined(first: ir.Value, second: ir.Value) -> ir.Value:
            return self.shuffle(first, second, [*range(2 * first.type.count)])

        def in_fours(first: ir.Value, second: ir.Value, order: tuple[int, ...]) -> ir.Value:
            return self.shuffle(first, second, [four + k for four in range(0, LANES, 4) for k in order])

        def coefficients(pieces: ir.Value) -> list[ir.Value]:
            places = cgutils.alloca_once(b, _WORD, size=LANES)
            self.store(b.shl(pieces, self.words(2)), places, _WORD(0))
            # Through memory, which is quicker than the extractions that LLVM would turn this into.
            b.asm(ir.FunctionType(ir.VoidType(), [places.type]), "", "r,~{memory}", [places], side_effect=True)
            offsets = (b.zext(b.load(b.gep(places, [_WORD(k)])), ir.IntType(64)) for k in range(LANES))
            each = [self.load(by_piece, offset, 4) for offset in offsets]
            rows = [joined(joined(each[k], each[k + 4]), joined(each[k + 8], each[k + 12])) for k in range(4)]
            pairs = [
                [in_fours(rows[k], rows[k + 1], order) for k in (0, 2)] for order in ((0, 16, 1, 17), (2, 18, 3, 19))
            ]
            return [in_fours(one, other, order) for one, other in pairs for order in ((0, 1, 16, 17), (2, 3, 18, 19))]

        return coefficients

    def quantile(self, scores: ir.Value, table: ir.Value) -> ir.Value:
        b, rows = self.builder, layout.SCORE_ROWS
        steps, middle, last = (self.splat(_FLOAT(v)) for v in (layout.SCORE_STEPS, rows / 2, rows - 1))
        place, first = self.multiply_add(scores, steps, middle), ir.Constant(_FLOATS, None)
        place = b.select(b.fcmp_ordered(">", place, first), place, first)
        place = b.select(b.fcmp_ordered("<", place, last), place, last)
        return self.on_segment(table, b.fptosi(place, _WORDS), scores)

    def on_segment(self, table: ir.Value, rows: ir.Value, position: ir.Value, mask: ir.Value = None) -> ir.Value:
        b, pair = self.builder, ir.IntType(64)
        pairs = ir.VectorType(pair, LANES)
        addresses = b.add(self.splat(b.ptrtoint(table, pair)), b.shl(b.zext(rows, pairs), self.splat(pair(3))))
        # One 64-bit load fetches a segment's intercept and slope.
        segments = self.call(
            f"llvm.masked.gather.v{LANES}i64.v{LANES}p0",
            pairs,
            b.inttoptr(addresses, ir.VectorType(pair.as_pointer(), LANES)),
            _WORD(4),
            self.splat(ir.IntType(1)(1)) if mask is None else mask,
            ir.Constant(pairs, None),
        )
        both = b.bitcast(segments, ir.VectorType(_FLOAT, 2 * LANES))
        intercept, slope = (self.shuffle(both, both, [*range(k, 2 * LANES, 2)]) for k in (0, 1))
        return self.multiply_add(slope, position, intercept)

    def add_cells(self, out: Any, output: ir.Value, x: ir.Value, cells: tuple, cell: ir.Value, draws: ir.Value) -> None:
        """out[output:] += x * (mean[cell:] + scale[cell:] * draws)"""
        mean, scale = (self.load(array.data, cell) for array in cells)
        weights = self.multiply_add(scale, self.widened(draws, x.type), mean)
        self.store(self.multiply_add(self.splat(x), weights, self.load(out.data, output)), out.data, output)


@intrinsic
def add_row(typing_context: Any, arrays: Any, output: Any, cell: Any, x: Any, bits: Any) -> Any:
    """out[output:] += x * (mean[cell:] + scale[cell:] * draws), for a whole row"""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        vectors, (_, output, cell, x, bits) = _Vectors(context, builder), arguments
        out, mean, scale, codes, table = vectors.arrays(signature.args[0], arguments[0])

        def add(column: ir.Value, draws: ir.Value) -> None:
            vectors.add_cells(out, builder.add(output, column), x, (mean, scale), builder.add(cell, column), draws)

        vectors.along_row(codes, table.data, bits, add)

    return types.void(arrays, types.intp, types.intp, x, types.uint64), generate


@intrinsic
def fill_row(typing_context: Any, arrays: Any, output: Any, bits: Any) -> Any:
    """out[output:] = draws, for a whole row"""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        vectors, (_, output, bits) = _Vectors(context, builder), arguments
        out, codes, table = vectors.arrays(signature.args[0], arguments[0])
        vectors.along_row(
            codes, table.data, bits, lambda k, draws: vectors.store(draws, out.data, builder.add(output, k))
        )

    return types.void(arrays, types.intp, types.uint64), generate


@intrinsic
def add_remembering(typing_context: Any, arrays: Any, offsets: Any, x: Any, memory: Any, bits: Any) -> Any:
    """For one vector: score += kick * gaussian - decay * score, then out += x * (mean + scale * its quantile)."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        vectors, (output, cell, column) = _Vectors(context, builder), cgutils.unpack_tuple(builder, arguments[1])
        out, mean, scale, scores, codes, gaussian, quantiles = vectors.arrays(signature.args[0], arguments[0])
        decay, kick = map(vectors.splat, cgutils.unpack_tuple(builder, arguments[3]))
        fresh = vectors.by_cubics(gaussian.data)(vectors.position(vectors.load(codes.data, column), arguments[4]))
        old = vectors.load(scores.data, cell)
        # As a change, because 1 - decay would round to 1 when the noise is nearly frozen.
        new = builder.fadd(old, builder.fsub(builder.fmul(kick, fresh), builder.fmul(decay, old)))
        vectors.store(new, scores.data, cell)
        vectors.add_cells(out, output, arguments[2], (mean, scale), cell, vectors.quantile(new, quantiles.data))

    return types.void(arrays, offsets, x, memory, types.uint64), generate


@intrinsic
def row_gradients(typing_context: Any, arrays: Any, output: Any, cell: Any, x: Any, bits: Any) -> Any:
    """of_scale[cell:] += x * upstream[output:] * draws. Returns sum(upstream[output:] * scale[cell:] * draws)."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        vectors, (_, output, first, x, bits) = _Vectors(context, builder), arguments
        of_scale, upstream, scale, codes, table = vectors.arrays(signature.args[0], arguments[0])
        sums = cgutils.alloca_once_value(builder, ir.Constant(ir.VectorType(x.type, LANES), None))

        def add(column: ir.Value, draws: ir.Value) -> None:
            cell = builder.add(first, column)
            pushed = builder.fmul(
                vectors.load(upstream.data, builder.add(output, column)), vectors.widened(draws, x.type)
            )
            total = vectors.multiply_add(vectors.splat(x), pushed, vectors.load(of_scale.data, cell))
            vectors.store(total, of_scale.data, cell)
            builder.store(vectors.multiply_add(vectors.load(scale.data, cell), pushed, builder.load(sums)), sums)

        vectors.along_row(codes, table.data, bits, add)
        lanes = [builder.extract_element(builder.load(sums), _WORD(lane)) for lane in range(LANES)]
        while len(lanes) > 1:
            lanes = [builder.fadd(a, b) for a, b in zip(lanes[::2], lanes[1::2], strict=True)]
        return lanes[0]

    return x(arrays, types.intp, types.intp, x, types.uint64), generate
