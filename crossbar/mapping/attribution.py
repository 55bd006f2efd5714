"""An array's loss, shared out among the non-idealities, and how it varies from chip to chip."""

from dataclasses import replace

import torch

from crossbar.mapping.commissioning import compensate, programmed
from crossbar.mapping.judging import Line, is_compensated, outputs_of
from crossbar.mapping.mapping import Mapping, mapped
from crossbar.mapping.mapping_steps import Recipe
from crossbar.mapping.problem import Problem, Reads
from crossbar.model.tile_model import TileModel
from crossbar.model.weight_model import differences
from crossbar.nonidealities import BY_NAME, NonIdeality, active_in, without
from crossbar.programming.spec import specify
from crossbar.tile import Moments

_ARRAYS_TO_COMPENSATE = 3


def losses_by_cause(problem: Problem, recipe: Recipe) -> dict[str, float]:
    """Over chips of the problem's age, and after compensation. They add up to the array's loss."""
    reads = problem.held_out
    wanted = problem.wanted(problem.held_out.x)
    mapping = mapped(problem, recipe)
    stages = _stages(problem, mapping)
    residuals = {}
    if is_compensated(problem, recipe):
        residuals = _left_by_compensation(problem, mapping)
        stages = [(name, Line.through(wanted.mean, y.mean, reads.weight).undone(y)) for name, y in stages]
    total = stages[-1][1]
    parts = differences(wanted, stages)
    if recipe.absorb:
        parts = _with_absorbed_noise(parts, wanted, reads)
    active = [each.name for each in active_in(problem.spec) if each.name in parts]
    bias, excess = total.mean - wanted.mean, total.fresh - wanted.fresh

    def share_out(loss: float, sizes: dict[str, torch.Tensor]) -> dict[str, float]:
        weights = {name: float(reads.mean_of(size).clamp_min(0) @ problem.price) for name, size in sizes.items()}
        return {name: loss * weight / (sum(weights.values()) or 1.0) for name, weight in weights.items()}

    fixed_loss = problem.loss(total._replace(fresh=wanted.fresh), reads)
    of_fixed = share_out(fixed_loss, {name: parts[name].mean * bias + parts[name].fixed for name in active})
    # Too much variance is the fault of those that add some, and too little of those that take some away.
    pulls = {name: (parts[name].fresh * excess.sign()).relu() for name in active}
    std_error = (total.fresh.clamp_min(0).sqrt() - wanted.fresh.sqrt()) ** 2
    for_each_pull = std_error / (sum(pulls.values()) + torch.finfo(excess.dtype).tiny)
    fresh_loss = max(problem.loss(total, reads) - fixed_loss, 0.0)
    of_fresh = share_out(fresh_loss, {name: (pull * for_each_pull).nan_to_num(0) for name, pull in pulls.items()})
    return {name: of_fixed[name] + of_fresh[name] for name in active} | residuals


def importance(problem: Problem, recipe: Recipe) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each row, and of each of the problem's columns. A full-scale error in one cell costs about their product."""
    mapping = mapped(problem, recipe)
    rows = mapping.on_rows(problem.fit)
    by_column = problem.price.repeat_interleave(recipe.column_copies) * torch.from_numpy(mapping.targets.largest) ** 2
    return rows.mean_of(rows.x.square()).double(), by_column


def _stages(problem: Problem, mapping: Mapping) -> list[tuple[str, Moments]]:
    """The held-out outputs after each non-ideality in turn."""
    encoding, x = mapping.encoding, problem.held_out.x
    spec = problem.compensated_chip if is_compensated(problem, mapping.recipe) else problem.spec
    model = mapping.model(problem, spec, by_cause=True)
    gains = model.path.row_gains
    mean = encoding.spread(encoding.weights_in_basis(problem.mean)) / gains
    variance = zeros = torch.zeros_like(mean)
    if problem.variance is not None:
        averaged = encoding.column_copies * encoding.reads
        variance = encoding.spread(problem.variance / encoding.scale[:, None] ** 2) * averaged / gains**2
    of_cells = {name for name, _ in model.weights.stages}
    stages = []
    y = problem.wanted(x)
    for name, part in model.parts(encoding.rows(x), Moments(mean, zeros, variance)).items():
        y = y.plus(encoding.output_moments(part, shared=0.0 if name in of_cells else part.fixed))
        stages.append((name, y))
    return stages


def _left_by_compensation(problem: Problem, mapping: Mapping) -> dict[str, float]:
    """A gain or an offset that drives an ADC past its range cannot be taken out. So a few arrays are programmed and
    compensated, with each such error and with none."""
    clean = active_in(problem.compensated_chip)
    kinds = [type(each) for each in active_in(problem.spec) if each not in clean]

    def loss_without(left_out: list[type[NonIdeality]]) -> float:
        own = replace(problem, spec=specify(*without(left_out, problem.spec.device, problem.spec.hardware)))
        total = 0.0
        for seed in range(_ARRAYS_TO_COMPENSATE):
            array = programmed(mapping, own, seed, "gaussian", keeps_devices=False)
            shift = compensate(array, mapping, own).shift - mapping.encoding.centre @ own.mean
            y = outputs_of(mapping, TileModel.of_array(array), own, own.held_out)
            total += own.loss(y._replace(mean=y.mean + shift), own.held_out)
        return total / _ARRAYS_TO_COMPENSATE

    with_none = loss_without(kinds) if kinds else 0.0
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
