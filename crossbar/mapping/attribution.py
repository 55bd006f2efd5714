"""An array's loss, shared out among the non-idealities, and how it varies from chip to chip."""

from dataclasses import replace

import torch

from crossbar.cell_kinds import cell_of
from crossbar.mapping.commissioning import commissioned
from crossbar.mapping.draft import mapped, modelled
from crossbar.mapping.judging import calibrated_outputs
from crossbar.mapping.problem import MappingProblem, Reads
from crossbar.mapping.steps import Recipe
from crossbar.mapping.steps.stds import Absorb
from crossbar.model.tile_model import TileModel
from crossbar.nonidealities import BY_NAME, NonIdeality, active_in, without
from crossbar.nonidealities.drift import Drift
from crossbar.nonidealities.programming_errors import MeanLevels
from crossbar.program import Program
from crossbar.programming.spec import Spec, specify
from crossbar.tile import Moments

_ARRAYS_TO_CALIBRATE, _READS_TO_AVERAGE = 3, 8


def loss_at_its_age(problem: MappingProblem, recipe: Recipe) -> float:
    """Over chips, and after calibration."""
    new = modelled(problem, recipe)
    return problem.loss(calibrated_outputs(new, recipe, problem, _aged(new.program, problem)), problem.held_out)


def losses_by_cause(problem: MappingProblem, recipe: Recipe) -> dict[str, float]:
    """They add up to the loss at its age, and what calibration leaves of the errors that it measures."""
    reads = problem.held_out
    wanted = problem.wanted(reads.x)
    stages = _stages(problem, recipe, wanted)
    total = stages[-1][1]
    parts: dict[str, Moments] = {}
    for (_, before), (name, after) in zip([("", wanted), *stages], stages, strict=False):
        parts[name] = parts[name].plus(after.less(before)) if name in parts else after.less(before)
    if recipe.get(Absorb):
        parts = _with_absorbed_noise(parts, wanted, reads)
    active = [each.name for each in active_in(problem.spec) if each.name in parts]
    bias, excess = total.mean - wanted.mean, total.fresh - wanted.fresh

    def share_out(loss: float, sizes: dict[str, torch.Tensor]) -> dict[str, float]:
        weights = {name: float(reads.mean_of(size).clamp_min(0) @ problem.sensitivity) for name, size in sizes.items()}
        return {name: loss * weight / (sum(weights.values()) or 1.0) for name, weight in weights.items()}

    fixed_loss = problem.loss(total._replace(fresh=wanted.fresh), reads)
    of_fixed = share_out(fixed_loss, {name: parts[name].mean * bias + parts[name].fixed for name in active})
    # Too much variance is the fault of those that add some, and too little of those that take some away.
    pulls = {name: (parts[name].fresh * excess.sign()).relu() for name in active}
    std_error = (total.fresh.clamp_min(0).sqrt() - wanted.fresh.sqrt()) ** 2
    for_each_pull = std_error / (sum(pulls.values()) + torch.finfo(excess.dtype).tiny)
    fresh_loss = max(problem.loss(total, reads) - fixed_loss, 0.0)
    of_fresh = share_out(fresh_loss, {name: (pull * for_each_pull).nan_to_num(0) for name, pull in pulls.items()})
    return {name: of_fixed[name] + of_fresh[name] for name in active} | _left_by_calibration(problem, recipe)


def importance(problem: MappingProblem, recipe: Recipe) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each row, and of each of the problem's columns. A full-scale error in one cell costs about their product."""
    program = mapped(problem, recipe)
    by_column = problem.sensitivity.repeat_interleave(program.encoding.column_copies) * program.full_scale.amax(0) ** 2
    return problem.fit.mean_of(program.encoding.rows(problem.fit.x).square()).double(), by_column.double()


def _aged(program: Program, problem: MappingProblem) -> Spec:
    return program.spec.at_age(problem.spec.hardware.age, problem.spec.hardware.temperature)


def _stages(problem: MappingProblem, recipe: Recipe, wanted: Moments) -> list[tuple[str, Moments]]:
    """The held-out outputs after each non-ideality in turn."""
    program = mapped(problem, recipe)
    spec = _aged(program, problem)
    kinds = [each for each in active_in(spec) if each.is_modelled and not isinstance(each, MeanLevels)]
    models: dict[tuple, TileModel] = {}

    def with_the_first(count: int) -> Moments:
        of_devices = tuple(each for each in kinds[:count] if each.changes_devices() and not isinstance(each, Drift))
        if of_devices not in models:
            models[of_devices] = TileModel.of(program, of_devices)
        return calibrated_outputs(models[of_devices], recipe, problem, spec, kinds[:count])

    placed = with_the_first(0)
    stages = [(MeanLevels.name, wanted._replace(mean=placed.mean)), (cell_of(spec).limit, placed)]
    return stages + [(each.name, with_the_first(count)) for count, each in enumerate(kinds, start=1)]


def _left_by_calibration(problem: MappingProblem, recipe: Recipe) -> dict[str, float]:
    """A gain or an offset that drives an ADC past its range cannot be taken out. So a few arrays are programmed and
    calibrated, with each such error and with none."""
    kinds = [type(each) for each in active_in(problem.spec) if each.is_measurable]
    if not (kinds and any(step.fits_columns(problem.spec.at_age(None)) for step in recipe)):
        return {}
    reads = problem.held_out

    def loss_without(left_out: list[type[NonIdeality]]) -> float:
        own = replace(problem, spec=specify(*without(left_out, problem.spec.device, problem.spec.hardware)))
        program, total = mapped(own, recipe), 0.0
        for seed in range(_ARRAYS_TO_CALIBRATE):
            array = commissioned(program, recipe, own.fit, own.spec, seed, "gaussian")
            with array.readout.branched(seed):
                y = torch.stack([array(reads.x) for _ in range(_READS_TO_AVERAGE)]).mean(0)
            total += float(reads.mean_of((y - reads.x @ own.mean).square()) @ own.sensitivity)
        return own.coherence * total / _ARRAYS_TO_CALIBRATE

    with_none = loss_without(kinds)
    return {
        kind.name: max(loss_without([other for other in kinds if other is not kind]) - with_none, 0.0) for kind in kinds
    }


def _with_absorbed_noise(parts: dict[str, Moments], wanted: Moments, reads: Reads) -> dict[str, Moments]:
    """The cells gave up some variance for the circuit's sake, so that loss is the circuit's, and not theirs."""
    of_circuit = {
        name: reads.mean_of(part.fresh).clamp_min(0) for name, part in parts.items() if BY_NAME[name].needs_ranges
    }
    if not of_circuit:
        return parts
    whole = torch.stack([*of_circuit.values()]).sum(0).clamp_min(1e-30)
    absorbed = wanted.fresh * (whole / reads.mean_of(wanted.fresh).clamp_min(1e-30)).clamp_max(1)
    changes = {name: -absorbed * variance / whole for name, variance in of_circuit.items()}
    changes[next(name for name in parts if BY_NAME[name].limits_stds)] = absorbed
    return {name: part._replace(fresh=part.fresh + changes.get(name, 0.0)) for name, part in parts.items()}
