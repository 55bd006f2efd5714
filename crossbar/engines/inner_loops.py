"""The kernel's inner loops: what it does with rows of cells."""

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
def add_rows(typing_context: Any, arrays: Any, output: Any, column: Any, first: Any, count: Any) -> Any:
    """out[output:] += x * (mean + scale * draws), for one vector of columns and `count` listed rows from `first`.

    A row is listed with its input, its bits, and its place in `cells`. All their positions are made first, which halves
    the chain that the processor waits for.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        vectors = Vectors(context, builder)
        _, output, column, first, count = arguments
        out, x, bits, places, cells, positions, codes, table = vectors.arrays(signature.args[0], arguments[0])
        total = cgutils.alloca_once_value(builder, vectors.load(out.data, output))
        own_codes = vectors.load(codes.data, column)

        def listed(array: Any, row: ir.Value) -> ir.Value:
            return builder.gep(array.data, [builder.add(first, row)])

        with cgutils.for_range(builder, count) as each:
            words = builder.bitcast(listed(bits, each.index), cgutils.int32_t.as_pointer())
            halves = (vectors.splat(builder.load(builder.gep(words, [count.type(k)]))) for k in range(2))
            vectors.store(
                vectors.position(own_codes, *halves), positions.data, builder.mul(each.index, count.type(LANES))
            )

        def loop(sample: Callable[[ir.Value], ir.Value]) -> None:
            with cgutils.for_range(builder, count) as each:
                value, place = (builder.load(listed(array, each.index)) for array in (x, places))
                position = vectors.load(positions.data, builder.mul(each.index, count.type(LANES)))
                draws = vectors.widened(sample(position), value.type)
                mean, scale = (vectors.load(cells.data, builder.add(place, place.type(k))) for k in (0, LANES))
                weights = vectors.multiply_add(scale, draws, mean)
                builder.store(vectors.multiply_add(vectors.splat(value), weights, builder.load(total)), total)

        vectors.with_sampler(table.data, loop)
        vectors.store(builder.load(total), out.data, output)

    return types.void(arrays, types.intp, types.intp, types.intp, types.intp), generate


@intrinsic
def copy_cells(typing_context: Any, arrays: Any, row: Any, cell: Any) -> Any:
    """cells[row] = one vector of mean[cell:], and one of scale[cell:]"""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        vectors = Vectors(context, builder)
        _, row, cell = arguments
        cells, *parts = vectors.arrays(signature.args[0], arguments[0])
        for k, part in enumerate(parts):
            place = builder.add(builder.mul(row, row.type(2 * LANES)), row.type(k * LANES))
            vectors.store(vectors.load(part.data, cell), cells.data, place)

    return types.void(arrays, types.intp, types.intp), generate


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
