"""Programming an array with its mapping, and what is then done with the chip at hand: write-verify and compensation."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from crossbar.array import Array
from crossbar.encoding import Encoding
from crossbar.mapping.error_feedback import MOST_ROWS, ErrorFeedback
from crossbar.mapping.judging import Line, decoded
from crossbar.mapping.mapping import Mapping, enough_of, mapped
from crossbar.mapping.mapping_steps import STEPS, Recipe
from crossbar.mapping.problem import Problem, Reads
from crossbar.mapping.sharing import WORTH_IT, StepTaken
from crossbar.model.tile_model import TileModel
from crossbar.nonidealities import active_in
from crossbar.programming.conductance_map import Targets
from crossbar.programming.steps import written
from crossbar.tile import Moments
from crossbar.tiling import split_evenly
from devices.shapes.law import Floats

_DAMPING_FOR_WRITES = 0.01
_WORTH_COMPENSATING = 0.999  # it takes no operation that column gains do not


class Compensated(NamedTuple):
    """`shift` is added to each output digitally. `gain` is the distance that compensating took off."""

    shift: torch.Tensor
    gain: float


def mapped_table(problem: Problem, recipe: Recipe, mean: torch.Tensor, variance: torch.Tensor | None) -> Mapping:
    """Of a whole embedding, of which the problem has a sample. Each row of tiles is mapped alone."""
    parts = []
    for rows in split_evenly(len(mean), problem.spec.hardware.rows or MOST_ROWS):
        reads = one_row_each(mean[rows])
        own = replace(problem, mean=mean[rows], variance=None if variance is None else variance[rows], fit=reads)
        parts.append(mapped(own, recipe if problem.spec.hardware.rows else replace(recipe, column_gains=False)))
    largest, ceiling = (
        np.max([getattr(part.targets, name) for part in parts], axis=0) for name in ("largest", "ceiling")
    )
    gains = np.stack([part.targets.largest / largest.clip(1e-300) for part in parts])
    gains = np.where((gains > 0) & bool(recipe.column_gains and problem.spec.hardware.rows), gains, 1).astype(
        parts[0].targets.mean.dtype
    )
    means = np.concatenate([part.targets.mean / gain for part, gain in zip(parts, gains, strict=True)])
    stds = np.broadcast_to(np.zeros(()), means.shape)
    if variance is not None:
        stds = np.concatenate([part.targets.std / gain for part, gain in zip(parts, gains, strict=True)])
        ceiling = np.max([part.targets.ceiling / gain for part, gain in zip(parts, gains, strict=True)], axis=0)
    return replace(
        parts[0],
        encoding=Encoding.plain(len(mean), mean, recipe.column_copies, recipe.reads),
        targets=Targets(means, stds, largest, ceiling),
        tile_gains=None if (gains == 1).all() else torch.from_numpy(gains).to(mean),
    )


def one_row_each(table: torch.Tensor) -> Reads:
    return Reads(torch.eye(len(table), dtype=table.dtype), table.new_ones(len(table)))


def programmed(mapping: Mapping, problem: Problem, seed: int, engine: str, keeps_devices: bool) -> Array:
    spec = mapping.spec_from(problem.spec)
    array = Array.from_targets(mapping.targets, spec, seed, engine, problem.mean.dtype, keeps_devices)
    encoding, readout = mapping.encoding, array.readout
    is_plain = array.size == (len(encoding.scale), problem.all_outputs) and encoding.reads == 1
    array.encoding = None if is_plain and not (encoding.changes_inputs or encoding.rotates) else encoding
    readout.tile_gains = mapping.tile_gains
    if problem.looks_up:
        array.calibrate_look_up()
    else:
        set_ranges(array, mapping, problem)
    return array


def set_ranges(array: Array, mapping: Mapping, problem: Problem) -> None:
    readout = array.readout
    if readout.hardware.unsigned_inputs is True:
        readout.unsigned.fill_(bool(mapping.settings["unsigned_inputs"]))
    readout.input_range.copy_(mapping.input_range)
    readout.output_ranges.copy_(mapping.ranged(TileModel.of_array(array), problem).path.output_ranges)
    readout.calibrated.fill_(True)


def write_verified(mapping: Mapping, problem: Problem, seed: int) -> Mapping | None:
    """Each row is read back once it is written, and the rows after it make up for its errors. `seed` is the one that
    will program the array. None unless that helps."""
    spec = mapping.spec_from(problem.spec)
    targets = mapping.targets
    if problem.looks_up or not any(each.shows_on_writing for each in active_in(spec)):
        return None
    asked = replace(targets, mean=np.array(targets.mean, float))
    fit, held_out = mapping.on_rows(problem.fit), mapping.on_rows(problem.held_out)
    aim = torch.from_numpy(targets.mean).float()
    after = 0.0
    before = 0.0
    for tile in split_evenly(len(aim), spec.hardware.rows):
        for part in split_evenly(tile.stop - tile.start, MOST_ROWS):
            rows = slice(tile.start + part.start, tile.start + part.stop)

            def write(row: int, mean: Floats, first: int = rows.start) -> Floats:
                asked.mean[first + row] = mean
                return written(asked, slice(first + row, first + row + 1), spec, seed)[0]

            feedback = ErrorFeedback(fit.second_moments(rows, mapping.recipe.column_gains), _DAMPING_FOR_WRITES)
            corrected = feedback.round(aim[rows], write)
            blind = torch.from_numpy(written(targets, rows, spec, seed)).float()
            moments = held_out.second_moments(rows, mapping.recipe.column_gains).float()
            after += float((moments @ (corrected - aim[rows]) * (corrected - aim[rows])).sum())
            before += float((moments @ (blind - aim[rows]) * (blind - aim[rows])).sum())
    return replace(mapping, targets=asked) if after < WORTH_IT * before else None


def compensate(array: Array, mapping: Mapping, problem: Problem) -> Compensated:
    """Measure each column of each tile on the chip, and take out its gain and offset; then each output's mean error.

    Each of the two stays if it helps on the held-out reads, with their noise. Measuring averages that noise away.
    """
    readout = array.readout
    model = TileModel.of_array(array)
    fit, held_out = enough_of(problem.fit, model), enough_of(problem.held_out, model)
    of_centre = mapping.encoding.centre @ problem.mean
    rows = mapping.on_rows(fit)
    wanted = mapping.encoding.spread(mapping.encoding.weights_in_basis(problem.mean))
    lines = []
    before = torch.zeros(())
    after = torch.zeros(())
    for inputs, y in model.of_tiles(rows.x):
        scale = torch.ones(()) if inputs.scale is None else inputs.scale.clamp_min(1e-30)
        line = Line.through(inputs.x @ wanted[inputs.rows], y.mean / scale, (rows.weight[:, None] * scale**2)[:, 0])
        lines.append(line)
        before, after = before + y.mean, after + (y.mean - line.offset * scale) / line.gain
    gains, offsets = (torch.stack(same) for same in zip(*lines, strict=True))
    old_gains = 1.0 if readout.tile_gains is None else readout.tile_gains
    corrected = replace(model, path=replace(model.path, tile_gains=old_gains / gains, tile_offsets=offsets / old_gains))

    def shift_for(found: torch.Tensor) -> torch.Tensor:
        error = fit.mean_of(fit.x - mapping.encoding.centre) @ problem.mean - fit.mean_of(
            mapping.encoding.outputs(found)
        )
        return error / fit.weight.mean()

    unseen = mapping.on_rows(held_out).x
    plain = undone = Moments(*torch.zeros(3))
    for (inputs, y), line in zip(model.of_tiles(unseen), lines, strict=True):
        plain, undone = plain.plus(y), undone.plus(line.undone(y, inputs.scale))
    as_it_is = decoded(plain, mapping, model, problem, unseen)
    with_lines = decoded(undone, mapping, corrected, problem, unseen)
    options = [
        (model, as_it_is, torch.zeros_like(of_centre)),
        (model, as_it_is, shift_for(before)),
        (corrected, with_lines, shift_for(after)),
    ]
    right = problem.wanted(held_out.x)
    losses = [problem.loss(y._replace(mean=y.mean + shift), held_out, right) for _, y, shift in options]
    chosen = 0
    for number, loss in enumerate(losses):
        chosen = number if loss < _WORTH_COMPENSATING * losses[chosen] else chosen
    best, _, shift = options[chosen]
    readout.tile_gains, readout.tile_offsets = best.path.tile_gains, best.path.tile_offsets
    return Compensated(of_centre + shift, losses[0] - losses[chosen])


def recipe_of(array: Array, steps: list[StepTaken]) -> Recipe:
    """Of an array that is programmed already, from the steps that it kept."""
    taken = {step.name for step in steps}
    values: dict[str, Any] = {"input_scaling": array.spec.hardware.scaling, "damping": _DAMPING_FOR_WRITES}
    recipe = Recipe(**{step.field: values.get(step.field, True) for step in STEPS if step.name in taken})
    if not (encoding := array.encoding):
        return recipe
    rows = array.size[0] if array.size[0] > array.inputs else None
    return replace(recipe, rows=rows, column_copies=encoding.column_copies, reads=encoding.reads)
