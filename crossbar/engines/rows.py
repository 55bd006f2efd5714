"""The kernel's inner loops: what it does with one row of cells."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from crossbar.engines.vectors import LANES, Vectors


@intrinsic
def add_row(typing_context: Any, arrays: Any, output: Any, cell: Any, x: Any, bits: Any) -> Any:
    """out[output:] += x * (mean[cell:] + scale[cell:] * draws), for a whole row"""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        vectors = Vectors(context, builder)
        _, output, cell, x, bits = arguments
        out, mean, scale, codes, table = vectors.arrays(signature.args[0], arguments[0])

        def add(column: ir.Value, draws: ir.Value) -> None:
            vectors.add_cells(out, builder.add(output, column), x, (mean, scale), builder.add(cell, column), draws)

        vectors.along_row(codes, table.data, bits, add)

    return types.void(arrays, types.intp, types.intp, x, types.uint64), generate


@intrinsic
def add_row_of_reads(typing_context: Any, arrays: Any, row: Any, step: Any) -> Any:
    """As `add_row`, with one read in each lane: `out` is (columns, lanes), and `x` is (rows, lanes)."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        vectors = Vectors(context, builder)
        _, row, step = arguments
        out, x, streams, mean, scale, codes, table = vectors.arrays(signature.args[0], arguments[0])
        halves = vectors.halves(
            vectors.mixed(builder.add(vectors.load(streams.data, cgutils.int32_t(0)), vectors.splat(step)))
        )
        inputs = vectors.load(x.data, builder.mul(row, row.type(LANES)))
        first = builder.mul(row, codes.nitems)

        def loop(sample: Callable[[ir.Value], ir.Value]) -> None:
            with cgutils.for_range(builder, codes.nitems) as each:
                cell, output = builder.add(first, each.index), builder.mul(each.index, row.type(LANES))
                code, means, scales = (
                    vectors.splat(builder.load(builder.gep(array.data, [place])))
                    for array, place in ((codes, each.index), (mean, cell), (scale, cell))
                )
                draws = vectors.widened(sample(vectors.position(code, *halves)), inputs.type.element)
                weights = vectors.multiply_add(scales, draws, means)
                vectors.store(vectors.multiply_add(inputs, weights, vectors.load(out.data, output)), out.data, output)

        vectors.with_sampler(table.data, loop)

    return types.void(arrays, types.intp, types.uint64), generate


@intrinsic
def fill_row(typing_context: Any, arrays: Any, output: Any, bits: Any) -> Any:
    """out[output:] = draws, for a whole row"""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        vectors = Vectors(context, builder)
        _, output, bits = arguments
        out, codes, table = vectors.arrays(signature.args[0], arguments[0])
        vectors.along_row(
            codes, table.data, bits, lambda k, draws: vectors.store(draws, out.data, builder.add(output, k))
        )

    return types.void(arrays, types.intp, types.uint64), generate


@intrinsic
def add_remembering(typing_context: Any, arrays: Any, offsets: Any, x: Any, bits: Any) -> Any:
    """For one vector and each time constant: score += kick * gaussian - decay * score. Then
    out += x * (mean + scale * the quantile at the scores' weighted sum). `terms` has rows of decay, kick and weight."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        vectors = Vectors(context, builder)
        output, cell, column, stride = cgutils.unpack_tuple(builder, arguments[1])
        out, mean, scale, scores, codes, gaussian, quantiles, terms = vectors.arrays(signature.args[0], arguments[0])
        total = cgutils.alloca_once_value(builder, ir.Constant(ir.VectorType(ir.FloatType(), LANES), None))
        bits = cgutils.alloca_once_value(builder, arguments[3])
        with cgutils.for_range(builder, builder.sdiv(terms.nitems, cell.type(3))) as term:
            first = builder.mul(term.index, cell.type(3))
            decay, kick, weight = (
                vectors.splat(builder.load(builder.gep(terms.data, [builder.add(first, cell.type(k))])))
                for k in range(3)
            )
            position = vectors.position(vectors.load(codes.data, column), *vectors.halves(builder.load(bits)))
            fresh = vectors.by_quartics(gaussian.data)(position)
            place = builder.add(cell, builder.mul(term.index, stride))
            old = vectors.load(scores.data, place)
            # As a change, because 1 - decay would round to 1 when the noise is nearly frozen.
            new = builder.fadd(old, builder.fsub(builder.fmul(kick, fresh), builder.fmul(decay, old)))
            vectors.store(new, scores.data, place)
            builder.store(vectors.multiply_add(weight, new, builder.load(total)), total)
            builder.store(vectors.mixed(builder.load(bits)), bits)
        draws = vectors.quantile(builder.load(total), quantiles.data)
        vectors.add_cells(out, output, arguments[2], (mean, scale), cell, draws)

    return types.void(arrays, offsets, x, types.uint64), generate


@intrinsic
def row_gradients(typing_context: Any, arrays: Any, output: Any, cell: Any, x: Any, bits: Any) -> Any:
    """of_scale[cell:] += x * upstream[output:] * draws. Returns sum(upstream[output:] * scale[cell:] * draws)."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        vectors = Vectors(context, builder)
        _, output, first, x, bits = arguments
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
        lanes = [builder.extract_element(builder.load(sums), cgutils.int32_t(lane)) for lane in range(LANES)]
        while len(lanes) > 1:
            lanes = [builder.fadd(a, b) for a, b in zip(lanes[::2], lanes[1::2], strict=True)]
        return lanes[0]

    return x(arrays, types.intp, types.intp, x, types.uint64), generate
