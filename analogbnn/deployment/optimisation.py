"""The optimised mapping of a network: recipes from the tile model, and then each array programmed and compensated."""

import math
import warnings
from dataclasses import replace
from typing import NamedTuple

import torch

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.deployment_plan import DeploymentPlan, TiedLayers, for_each, transposed
from analogbnn.deployment.placing import chosen_for, plain_tiles
from analogbnn.deployment.sensitivity import Sensitivity
from analogbnn.nn.low_rank import posterior_of
from analogbnn.progress import Progress
from crossbar import Array, Transposed
from crossbar.mapping.commissioning import (
    compensate,
    mapped_table,
    one_row_each,
    programmed,
    set_ranges,
    write_verified,
)
from crossbar.mapping.mapping import Mapping, mapped
from crossbar.mapping.mapping_steps import Recipe
from crossbar.mapping.problem import Problem, Reads
from crossbar.mapping.sharing import Candidate, StepTaken, share_out
from crossbar.nonidealities import active_in
from crossbar.programming.conductance_map import Targets
from devices.errors import mistakes_in

_MOST_ROWS_OF_A_TABLE = 256

Sensitivities = dict[TiedLayers, Sensitivity]


class Design(NamedTuple):
    """The `layers` that go on the chip. Those that have arrays of their own, and were reached, have a candidate."""

    layers: list[TiedLayers]
    candidates: dict[TiedLayers, Candidate]


def problems_of(tied: TiedLayers, plan: DeploymentPlan, found: Sensitivities) -> list[Problem]:
    """One for each group. An embedding's has one tile of the rows that were read."""
    own = found[tied]
    weights = tied.weights()
    backward = next((each for other, each in found.copy().items() if other.source is tied), None)  # it may shrink
    problems = []
    for group, (mean, std) in enumerate(weights):
        fit, held_out = (_of_group(each, group, len(weights)) for each in (own.fit, own.held_out))
        price = own.price.chunk(len(weights))[group]
        inputs = len(mean)
        if tied.looks_up:
            rows = fit.x[: plan.spec(tied).hardware.rows or _MOST_ROWS_OF_A_TABLE, 0].unique()
            mean = mean[rows]
            std = std[rows]
            fit = held_out = one_row_each(mean)
        back = backward and _of_group(backward.fit, group, len(weights))
        problem = Problem(
            spec=plan.spec(tied),
            mean=mean,
            variance=std.square() if std.any() else None,
            fit=fit,
            held_out=fit if own.held_out is own.fit else held_out,
            price=price,
            row_price=mean.square() @ price,
            all_inputs=inputs,
            all_outputs=mean.shape[1],
            reads_an_example=own.reads_an_example,
            coherence=own.coherence,
            looks_up=tied.looks_up,
            only_noise=posterior_of(tied.first).fixed,
            backward_price=backward.price.chunk(len(weights))[group] if backward else None,
            backward_power=back.mean_of(back.x.square()) if back else None,
        )
        problems.append(problem)
    return problems


def designed(plan: DeploymentPlan, layers: list[TiedLayers], found: Sensitivities, progress: Progress) -> Design:
    """Unless the plan optimises, each recipe is that of the nearest levels."""
    owners = [tied for tied in layers if tied in found and tied.source is None]

    def with_its_steps(tied: TiedLayers) -> Candidate:
        with mistakes_in(f"layer {tied.first.label!r}"):
            candidate = candidate_for(tied, plan, layers, found)
            if plan.options.optimise:
                candidate.take_given_copies()
                candidate.take_all_that_help()
        return candidate

    candidates = {}
    for tied, candidate in for_each(with_its_steps, owners):
        candidates[tied] = candidate
        progress("Choosing each layer's steps", len(candidates), len(owners))
    room = plan.hardware.tiles or math.inf
    room -= plain_tiles(plan, (tied for tied in layers if tied not in found))
    if plan.hardware.tiles and sum(each.best.tiles for each in candidates.values()) > room:
        room = plan.hardware.tiles
        chosen = chosen_for(room, candidates)
        layers = [tied for tied in layers if (tied.source or tied) in chosen]
        candidates = {tied: each for tied, each in candidates.items() if tied in chosen}
    if plan.options.optimise:
        label = "Sharing out spare rows, columns and reads"
        allowance = plan.hardware.energy_allowance
        share_out([*candidates.values()], allowance, room, lambda spent: progress(label, round(99 * spent), 100))
        progress(label, 100, 100)
    return Design(layers, candidates)


def candidate_for(tied: TiedLayers, plan: DeploymentPlan, layers: list[TiedLayers], found: Sensitivities) -> Candidate:
    """A layer's groups all take the recipe of the one that matters most."""
    weightiest, *others = problems = problems_of(tied, plan, found)
    if others:
        weightiest = max(problems, key=lambda each: float(each.fit.mean_of(each.fit.x.square()) @ each.row_price))
    if any(other.source is tied and other not in found for other in layers):  # it must still be readable both ways
        weightiest = replace(weightiest, backward_power=torch.zeros_like(weightiest.price))
    return Candidate(weightiest.for_trials(), len(problems))


def optimised_maps(
    plan: DeploymentPlan, design: Design, found: Sensitivities, progress: Progress, uses_up: bool
) -> tuple[dict[TiedLayers, ArrayMap], dict[TiedLayers, Targets]]:
    """Each layer's map; and, for distillation, the targets of those whose rounding it may change. If it `uses_up` the
    design and the sensitivities, each layer's reads are freed once it is programmed."""
    layers, candidates = design.layers, design.candidates
    warn_of_unreached([tied for tied in layers if tied not in found])

    def maps_of(tied: TiedLayers) -> tuple[dict[TiedLayers, ArrayMap], Targets | None]:
        others = [other for other in layers if other.source is tied]
        if tied not in candidates or tied not in found:
            own = map_for_any_inputs(plan, tied)
            return {tied: own} | {other: other.map_of(transposed(own), plan.hardware) for other in others}, None
        with mistakes_in(f"layer {tied.first.label!r}"):
            maps, targets = _commissioned(plan, tied, others, candidates[tied], found)
        return maps, targets if plan.options.distil else None

    maps: dict[TiedLayers, ArrayMap] = {}
    targets = {}
    owners = [tied for tied in layers if tied.source is None]
    for tied, (own, own_targets) in for_each(maps_of, owners):
        maps |= own
        if own_targets:
            targets[tied] = own_targets
        if uses_up:
            found.pop(tied, None)
            candidates.pop(tied, None)
        progress("Programming the arrays", len(maps), len(layers))
    return maps, targets


def recalibrate(plan: DeploymentPlan, maps: dict[TiedLayers, ArrayMap], found: Sensitivities) -> None:
    """Compensate arrays that have their nearest levels."""
    for tied in (each for each in maps if each in found and not each.looks_up):
        place = maps[tied].gain.device
        pairs = zip(maps[tied].cpu().each_array, problems_of(tied, plan, found), strict=True)
        shifts = [
            compensate(array, mapped(_as_seen_by(array, problem), Recipe()), _as_seen_by(array, problem)).shift
            for array, problem in pairs
        ]
        maps[tied].shift.copy_(torch.cat(shifts))
        maps[tied].to(place)


def _commissioned(
    plan: DeploymentPlan, tied: TiedLayers, others: list[TiedLayers], candidate: Candidate, found: Sensitivities
) -> tuple[dict[TiedLayers, ArrayMap], Targets | None]:
    """The maps of those layers, and of the `others` that read their arrays from the other side."""
    recipe, steps = candidate.best.recipe, candidate.steps
    problems = [
        replace(each, backward_power=candidate.problem.backward_power) for each in problems_of(tied, plan, found)
    ]
    if tied.looks_up:
        ((mean, std),) = tied.weights()
        mappings = [mapped_table(problems[0], recipe, mean, std.square() if std.any() else None)]
    else:
        mappings = [mapped(problem.whole(), recipe) for problem in problems]
    arrays, is_verified = [], False
    for group, (mapping, problem) in enumerate(zip(mappings, problems, strict=True)):
        seed = plan.seed(tied, group)
        verified = write_verified(mapping, problem, seed) if plan.options.write_verify else None
        arrays.append(programmed(verified or mapping, problem.whole(), seed, plan.options.engine, plan.keeps_devices))
        is_verified |= verified is not None
    steps += [StepTaken("write-verify", None, 0.0)] * is_verified
    turned = {other: [Transposed(array) for array in arrays] for other in others}
    measures = (
        recipe.column_gains
        or plan.options.recalibrate
        or any(each.is_measurable for each in active_in(plan.spec(tied)))
    )
    measures &= not (tied.looks_up or problems[0].only_noise)
    maps = {tied: _compensated(plan, tied, arrays, mappings, problems, steps, measures)}
    for other, own in turned.items():
        if other not in found:
            maps[other] = other.map_of([*own], plan.hardware)
            continue
        seen = [_as_seen_by(*each) for each in zip(own, problems_of(other, plan, found), strict=True)]
        of_other = [mapped(problem.whole(), Recipe(fitted_ranges=recipe.fitted_ranges)) for problem in seen]
        for array, mapping, problem in zip(own, of_other, seen, strict=True):
            set_ranges(array, mapping, problem.whole())
        maps[other] = _compensated(plan, other, [*own], of_other, seen, [], measures)
    return maps, None if len(mappings) > 1 or is_verified else mappings[0].targets


def _compensated(
    plan: DeploymentPlan,
    tied: TiedLayers,
    arrays: list[Array],
    mappings: list[Mapping],
    problems: list[Problem],
    steps: list[StepTaken],
    measures: bool,
) -> ArrayMap:
    if measures:
        shifts, gains = zip(*map(compensate, arrays, mappings, problems), strict=True)
        steps = [*steps, StepTaken("compensation", sum(gains), 0.0)] if any(gains) else steps
    else:
        shifts = tuple(
            mapping.encoding.centre[: len(problem.mean)] @ problem.mean
            for mapping, problem in zip(mappings, problems, strict=True)
        )
    array_map = tied.map_of(arrays, plan.hardware)
    array_map.shift.copy_(torch.cat(shifts))
    array_map.steps = steps
    return array_map


def _as_seen_by(array: Array, problem: Problem) -> Problem:
    """A transposed read's inputs pass a digital gain, which its cells make up for."""
    if not isinstance(array, Transposed):
        return problem
    gain = torch.where(array.input_gain > 0, array.input_gain, 1)
    fit, held_out = (Reads(each.x * array.input_gain, each.weight) for each in (problem.fit, problem.held_out))
    variance = None if problem.variance is None else problem.variance / gain[:, None] ** 2
    return replace(
        problem,
        spec=array.readout.spec,
        mean=problem.mean / gain[:, None],
        variance=variance,
        fit=fit,
        held_out=held_out,
    )


def warn_of_unreached(layers: list[TiedLayers]) -> None:
    if layers:
        warnings.warn(
            f"the calibration inputs never reach {', '.join(tied.first.label for tied in layers)}, so they take the "
            "nearest levels, and ranges that no input clips",
            stacklevel=3,
        )


def map_for_any_inputs(plan: DeploymentPlan, tied: TiedLayers) -> ArrayMap:
    """An array's first ranges hold all inputs within [-1, 1], and scaled reads are."""
    may_scale = plan.spec(tied).hardware.input_scaling == "auto" and not tied.looks_up
    scaled = replace(plan, hardware=plan.hardware.replace(input_scaling="per-tile")) if may_scale else plan
    return tied.map_of(scaled.nearest_arrays(tied), plan.hardware)


def _of_group(reads: Reads, group: int, groups: int) -> Reads:
    return reads if groups == 1 else Reads(reads.x.chunk(groups, 1)[group].contiguous(), reads.weight)
