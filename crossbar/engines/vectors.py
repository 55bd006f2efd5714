"""The generator and the inverse CDF, as LLVM vector code.

Numba alone widens 32-bit integers to 64 bits, and does not permute. AVX-512, and AVX2 with a symmetric shape, have
paths of their own, which fetch the very same coefficients from registers.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from crossbar.engines import layout

LANES = 16
_FLOAT, _WORD, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _WORDS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_WORD, LANES)


class Vectors:
    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self.context, self.builder = context, builder
        features = context.codegen().magic_tuple()[2].split(",")
        self.permutes_32 = "+avx512f" in features
        self.permutes_8 = "+avx2" in features and not self.permutes_32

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

    def with_sampler(self, table: ir.Value, emit: Callable[[Callable[[ir.Value], ir.Value]], None]) -> None:
        """Emit a loop for each kind of table, so that it does not ask in every round."""
        kinds = [(layout.IS_SYMMETRIC, self.by_inner_quartics)] if self.permutes_8 else []
        with ExitStack() as otherwise:
            for flag, inverse_cdf in [*kinds, (layout.HAS_QUARTICS, self.by_quartics)]:
                value = self.builder.load(self.builder.gep(table, [_WORD(flag)]))
                yes, no = otherwise.enter_context(
                    self.builder.if_else(self.builder.fcmp_ordered("!=", value, _FLOAT(0)))
                )
                with yes:
                    emit(inverse_cdf(table))
                otherwise.enter_context(no)
            emit(self.by_segments(table))

    def along_row(self, codes: Any, table: ir.Value, row_bits: ir.Value, use: Callable[..., None]) -> None:
        """Emit `use(column, draws)` for each vector of a row's columns."""
        columns = codes.nitems
        halves = self.halves(row_bits)

        def loop(sample: Callable[[ir.Value], ir.Value]) -> None:
            # The next vector's bits are made a round ahead, which halves the chain that the processor waits for.
            b = self.builder
            step = columns.type(LANES)
            ahead = cgutils.alloca_once_value(b, self.position(self.load(codes.data, step.type(0)), *halves))
            with cgutils.for_range_slice(b, step, columns, step) as (following, _):
                position = b.load(ahead)
                b.store(self.position(self.load(codes.data, following), *halves), ahead)
                use(b.sub(following, step), sample(position))
            use(b.sub(columns, step), sample(b.load(ahead)))

        self.with_sampler(table, loop)

    def halves(self, row_bits: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The multipliers and the increments, from 64 bits or from a vector of them."""
        b = self.builder
        whole = isinstance(row_bits.type, ir.VectorType)
        shift = self.splat(_LONG(32)) if whole else _LONG(32)
        low, high = (b.trunc(each, _WORDS if whole else _WORD) for each in (row_bits, b.lshr(row_bits, shift)))
        return (b.or_(low, self.words(1)), high) if whole else (self.splat(b.or_(low, _WORD(1))), self.splat(high))

    def mixed(self, z: ir.Value) -> ir.Value:
        """SplitMix64's output function, of 64 bits or of a vector of them."""
        b = self.builder
        constant = partial(ir.Constant, z.type)
        for shift, mixer in zip((30, 27), layout.MIXERS, strict=True):
            z = b.mul(b.xor(z, b.lshr(z, constant(shift))), constant(mixer))
        return b.xor(z, b.lshr(z, constant(31)))

    def position(self, codes: ir.Value, multipliers: ir.Value, increments: ir.Value) -> ir.Value:
        """32 random bits for each lane, as a signed integer, as a float."""
        b = self.builder
        half = self.words(16)
        bits = b.add(b.mul(codes, multipliers), increments)
        bits = b.mul(b.xor(bits, b.lshr(bits, half)), self.words(layout.SCRAMBLE))
        return b.sitofp(b.xor(bits, b.lshr(bits, half)), _FLOATS)

    def by_segments(self, table: ir.Value) -> Callable[[ir.Value], ir.Value]:
        b = self.builder
        return lambda position: self.on_segment(table, b.lshr(b.bitcast(position, _WORDS), self.words(16)), position)

    def by_quartics(self, table: ir.Value) -> Callable[[ir.Value], ir.Value]:
        b = self.builder
        coefficients = (self._permuted if self.permutes_32 else self._loaded)(table)

        def sample(position: ir.Value) -> ir.Value:
            bits = b.bitcast(position, _WORDS)
            # The exponent's fifth bit is set in the body, and the sign clears it for the upper tail.
            words = coefficients(
                b.xor(b.lshr(bits, self.words(23)), b.and_(b.lshr(bits, self.words(27)), self.words(16)))
            )
            outside = b.icmp_unsigned("==", b.and_(bits, self.words(layout.BODY_BIT)), self.words(0))
            draws = self._quartic(words, bits)
            return self._unless_any(outside, draws, lambda: b.select(outside, self.by_segments(table)(position), draws))

        return sample

    def by_inner_quartics(self, table: ir.Value) -> Callable[[ir.Value], ir.Value]:
        """Each term's 8 innermost coefficients lie in one register. One draw in 256 is further out."""
        b = self.builder
        half = LANES // 2
        first = layout.BY_TERM + layout.FIRST_INNER_PIECE
        terms = [self.load(table, _WORD(first + layout.PIECES * k), half) for k in range(layout.TERMS)]

        def sample(position: ir.Value) -> ir.Value:
            bits = b.bitcast(position, _WORDS)
            shifted = b.add(bits, self.words(layout.INNER_SHIFT))
            inner = self.words(layout.INNER_BITS)
            pieces = b.lshr(shifted, self.words(23))
            halves = [self.shuffle(pieces, pieces, [*range(start, start + half)]) for start in (0, half)]
            found = [[self.call("llvm.x86.avx2.permps", term.type, term, each) for each in halves] for term in terms]
            draws = self._quartic([self.shuffle(low, high, [*range(LANES)]) for low, high in found], bits)
            outside = b.icmp_unsigned("!=", b.and_(shifted, inner), inner)
            return self._unless_any(outside, draws, lambda: self.by_quartics(table)(position))

        return sample

    def _quartic(self, words: list[ir.Value], bits: ir.Value) -> ir.Value:
        b = self.builder
        mantissa = b.bitcast(b.or_(b.and_(bits, self.words(layout.MANTISSA)), self.words(layout.ONE)), _FLOATS)
        value = b.bitcast(b.shl(b.bitcast(words[-1], _WORDS), self.words(16)), _FLOATS)
        for coefficient in reversed(words):
            value = self.multiply_add(value, mantissa, coefficient)
        return b.bitcast(b.xor(b.bitcast(value, _WORDS), b.and_(bits, self.words(layout.SIGN))), _FLOATS)

    def _unless_any(self, lanes: ir.Value, usual: ir.Value, rare: Callable[[], ir.Value]) -> ir.Value:
        b = self.builder
        result = cgutils.alloca_once(b, _FLOATS)
        mask = b.bitcast(lanes, ir.IntType(LANES))
        b.store(usual, result)
        with b.if_then(b.icmp_unsigned("!=", mask, mask.type(0)), likely=False):
            b.store(rare(), result)
        return b.load(result)

    def _permuted(self, table: ir.Value) -> Callable[[ir.Value], list[ir.Value]]:
        """Each term's 32 coefficients lie in two registers."""
        halves = [self.load(table, _WORD(layout.BY_TERM + LANES * k)) for k in range(2 * layout.TERMS)]
        pairs = [*zip(halves[::2], halves[1::2], strict=True)]
        return lambda pieces: [self.call("llvm.x86.avx512.vpermi2var.ps.512", _FLOATS, a, pieces, z) for a, z in pairs]

    def _loaded(self, table: ir.Value) -> Callable[[ir.Value], list[ir.Value]]:
        """One load for each lane's four coefficients, then a transposition of each 4 x 4."""
        b = self.builder
        by_piece = self.builder.gep(table, [_WORD(layout.BY_PIECE)])

        def joined(first: ir.Value, second: ir.Value) -> ir.Value:
            return self.shuffle(first, second, [*range(2 * first.type.count)])

        def in_fours(first: ir.Value, second: ir.Value, order: tuple[int, ...]) -> ir.Value:
            return self.shuffle(first, second, [four + k for four in range(0, LANES, 4) for k in order])

        def coefficients(pieces: ir.Value) -> list[ir.Value]:
            each = [
                self.load(by_piece, offset, 4)
                for offset in self.scalars(b.shl(b.and_(pieces, self.words(31)), self.words(2)))
            ]
            rows = [joined(joined(each[k], each[k + 4]), joined(each[k + 8], each[k + 12])) for k in range(4)]
            pairs = [
                [in_fours(rows[k], rows[k + 1], order) for k in (0, 2)] for order in ((0, 16, 1, 17), (2, 18, 3, 19))
            ]
            return [in_fours(one, other, order) for one, other in pairs for order in ((0, 1, 16, 17), (2, 3, 18, 19))]

        return coefficients

    def quantile(self, scores: ir.Value, table: ir.Value) -> ir.Value:
        b, rows = self.builder, layout.SCORE_ROWS
        steps, middle, last = (self.splat(_FLOAT(v)) for v in (layout.SCORE_STEPS, rows / 2, rows - 1))
        place = self.multiply_add(scores, steps, middle)
        first = ir.Constant(_FLOATS, None)
        place = b.select(b.fcmp_ordered(">", place, first), place, first)
        place = b.select(b.fcmp_ordered("<", place, last), place, last)
        return self.on_segment(table, b.fptosi(place, _WORDS), scores)

    def scalars(self, words: ir.Value) -> list[ir.Value]:
        """Each lane as an index. Through memory, which is quicker than the extractions that LLVM would make of it."""
        b = self.builder
        places = cgutils.alloca_once(b, _WORD, size=LANES)
        self.store(words, places, _WORD(0))
        b.asm(ir.FunctionType(ir.VoidType(), [places.type]), "", "r,~{memory}", [places], side_effect=True)
        return [b.zext(b.load(b.gep(places, [_WORD(k)])), _LONG) for k in range(LANES)]

    def on_segment(self, table: ir.Value, rows: ir.Value, position: ir.Value) -> ir.Value:
        """One 64-bit load fetches a segment's intercept and slope. Sixteen of them take less time than a gather."""
        b = self.builder
        segments = ir.Constant(ir.VectorType(_LONG, LANES), None)
        for lane, row in enumerate(self.scalars(rows)):
            pair = b.load(b.gep(b.bitcast(table, _LONG.as_pointer()), [row]), align=4)
            segments = b.insert_element(segments, pair, _WORD(lane))
        both = b.bitcast(segments, ir.VectorType(_FLOAT, 2 * LANES))
        intercept, slope = (self.shuffle(both, both, [*range(k, 2 * LANES, 2)]) for k in (0, 1))
        return self.multiply_add(slope, position, intercept)

    def add_cells(self, out: Any, output: ir.Value, x: ir.Value, cells: tuple, cell: ir.Value, draws: ir.Value) -> None:
        """out[output:] += x * (mean[cell:] + scale[cell:] * draws)"""
        mean, scale = (self.load(array.data, cell) for array in cells)
        weights = self.multiply_add(scale, self.widened(draws, x.type), mean)
        self.store(self.multiply_add(self.splat(x), weights, self.load(out.data, output)), out.data, output)
