"""From a layer's programs to its arrays: writing the silicon, calibrating it, and letting it age."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from crossbar.array import Array
from crossbar.layouts.copies import silicon_for
from crossbar.layouts.encoding import Encoding
from crossbar.layouts.other_reads import LookUp, Transposed
from crossbar.mapping.draft import Draft, Step, mapped
from crossbar.mapping.problem import MappingProblem, Reads
from crossbar.mapping.steps import SPARES
from crossbar.model.tile_model import TileModel
from crossbar.program import Program
from crossbar.programming.conductance_map import Targets
from crossbar.programming.spec import Spec
from crossbar.streams import derive
from crossbar.tile import split_evenly

_MANY_CELLS = 1 << 19  # from which their memory matters more than the time to draw them again


def commissioned(program: Program, steps: Sequence[Step], reads: Reads, spec: Spec, seed: int, engine: str) -> Array:
    """At the age of `spec`."""
    return both_ways(program, steps, reads, spec, seed, engine, [])[0]


def both_ways(
    program: Program,
    steps: Sequence[Step],
    reads: Reads,
    spec: Spec,
    seed: int,
    engine: str,
    backwards: Sequence[tuple[Program, Reads]],
) -> list[Array]:
    """That array, and after it each read of its cells from their other side."""
    of_silicon = derive(seed, "silicon")
    asked = next(filter(None, (step.on_writing(program, reads, of_silicon) for step in steps)), program.targets)
    silicon = silicon_for(asked, program.spec, of_silicon, program.bias)
    arrays = [(LookUp if program.looks_up else Array).of(program, silicon, derive(seed, "read noise"), engine)]
    arrays += [Transposed.of(own, silicon, derive(seed, "transposed"), engine) for own, _ in backwards]
    typical = [reads, *(own for _, own in backwards)]

    def calibrate_at(age: Spec) -> None:
        if any(step.fits_columns(age) for step in steps):
            for array, own in zip(arrays, typical, strict=True):
                array.fit_columns(own)

    calibrate_at(program.spec)
    if spec.hardware.age is not None:
        older = silicon.aged(program.spec.at_age(spec.hardware.age, spec.hardware.temperature))
        arrays = [array.aged(older) for array in arrays]
        calibrate_at(older.spec)
    is_read_one_way = not (backwards or program.looks_up or spec.hardware.copies)
    first = arrays[0]
    if is_read_one_way and math.prod(program.size) >= _MANY_CELLS and first.readout.can_do_without(first.cells):
        first.silicon.free_the_cells()
    return arrays


def mapped_backwards(program: Program, problem: MappingProblem, steps: Sequence[Step]) -> Program:
    """For reads of that program's cells from their other side, which `problem` has. Of the steps, only the ranges'
    count."""
    back = program.turned()
    draft = Draft(problem, steps, back.spec, back.encoding)
    back = replace(back, input_range=draft.input_range, unsigned=draft.unsigned, has_ranges=len(problem.fit) > 0)
    return draft.ranged(TileModel.of(back)).program


def mapped_table(problem: MappingProblem, steps: Sequence[Step]) -> Program:
    """Of an embedding. Each row of tiles is mapped alone, as if all its rows were read equally often."""
    limit = problem.spec.hardware.rows
    spares = [step for step in steps if isinstance(step, SPARES)]
    if not limit or len(spares) == len(steps):
        return mapped(problem, spares)
    parts = []
    for rows in split_evenly(len(problem.mean), limit):
        mean, variance = problem.mean[rows], None if problem.variance is None else problem.variance[rows]
        parts.append(mapped(replace(problem, mean=mean, variance=variance, fit=one_row_each(mean)), steps))
    targets = Targets.without_noise(np.concatenate([part.targets.mean for part in parts]))
    if problem.variance is not None:
        targets = replace(targets, std=np.concatenate([part.targets.std for part in parts]))
    plain = Encoding.plain(len(problem.mean), problem.mean)
    return replace(
        parts[0],
        encoding=replace(parts[0].encoding, centre=plain.centre, scale=plain.scale, sources=plain.sources),
        targets=targets,
        full_scale=torch.cat([part.full_scale for part in parts]),
        output_ranges=torch.cat([part.output_ranges for part in parts], dim=1),
    )


def one_row_each(table: torch.Tensor) -> Reads:
    return Reads.alike(torch.eye(len(table), dtype=table.dtype))
