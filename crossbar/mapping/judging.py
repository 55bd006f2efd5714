"""A recipe's loss and cost by the tile model, on held-out reads, with no array programmed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from crossbar.mapping.draft import modelled
from crossbar.mapping.problem import MappingProblem
from crossbar.mapping.steps import Recipe
from crossbar.mapping.steps.means import Compensation
from crossbar.model.tile_model import TileModel
from crossbar.nonidealities import NonIdeality, active_in
from crossbar.nonidealities.converter_errors import DacQuantisation
from crossbar.nonidealities.drift import Drift
from crossbar.program import Program
from crossbar.programming.spec import Spec
from crossbar.read_cost import Footprint, read_cost, total
from crossbar.tile import Moments

_USUAL_BITS = 8


class Outcome(NamedTuple):
    """`energy` and `latency` are those of one sample of a prediction. `effort` is the energy that an allowance counts.
    Where the allowance is left to the mapping, that is with 8-bit converters, so that better ones buy no fewer spares.
    """

    recipe: Recipe
    loss: float
    energy: float
    effort: float
    tiles: int
    area: float
    latency: float

    def times(self, arrays: float) -> "Outcome":
        """For that many like it, which are read at once."""
        return self._replace(
            **{name: arrays * getattr(self, name) for name in ("loss", "energy", "effort", "tiles", "area")}
        )


def judged(problem: MappingProblem, recipe: Recipe) -> Outcome:
    """Of a new chip: no mapping depends on the age."""
    model = modelled(problem, recipe)
    program, hardware = model.program, model.program.spec.hardware
    y = calibrated_outputs(model, recipe, problem, program.spec)
    loss = problem.loss(y, problem.held_out)
    if problem.backward_sensitivity is not None and problem.backward_power is not None:
        error = program.aimed * program.by_row(program.full_scale) - problem.mean
        loss += float(problem.backward_sensitivity @ error.square() @ problem.backward_power)
    footprint = Footprint.of(program).of_the_whole(problem.all_inputs, problem.all_outputs)
    cost = read_cost(footprint, hardware)
    whole = total(cost.items)
    is_free = hardware.energy_allowance == "auto"
    bits = {name: _USUAL_BITS for name in ("dac_bits", "adc_bits") if is_free or not getattr(hardware, name)}
    return Outcome(
        recipe=recipe,
        loss=loss if math.isfinite(loss) else math.inf,
        energy=problem.reads_an_example * whole.energy,
        effort=problem.reads_an_example
        * total(read_cost(footprint, program.spec.with_circuit(**bits).hardware).items).energy,
        tiles=cost.tiles,
        area=whole.area,
        latency=problem.reads_an_example * whole.time / (hardware.copies or 1),
    )


def calibrated_outputs(
    new: TileModel, recipe: Recipe, problem: MappingProblem, spec: Spec, kinds: Sequence[NonIdeality] | None = None
) -> Moments:
    """For the held-out reads, of a chip at the age of `spec`, once it is calibrated. `new` is its model when it was
    new, with those of the `kinds` of non-ideality."""
    kinds = active_in(spec) if kinds is None else kinds
    fits_new, fits_now = (any(step.fits_columns(each) for step in recipe) for each in (new.program.spec, spec))
    has_drifted = any(isinstance(each, Drift) for each in kinds)
    model = replace(new, kinds=tuple(kinds)) if spec.hardware.age is None else TileModel.of(new.program, kinds, spec)
    gains = None
    if fits_new or fits_now:
        gains = (model if fits_now else new).column_gains()
        model = replace(model, kinds=tuple(each for each in kinds if not each.is_measurable))
    if has_drifted and spec.hardware.drift_compensation and not fits_now:
        gains = model.drift_gains(new) * (1 if gains is None else gains)
    reads = problem.held_out
    y = replace(model, gains=gains).outputs(reads.x)
    if any(isinstance(each, DacQuantisation) for each in kinds):
        y = _with_the_dacs_own_coherence(y, new.program, problem)
    if recipe.get(Compensation) and (fits_now or (fits_new and not has_drifted)):
        y = y._replace(mean=y.mean - reads.mean_of(y.mean - reads.x @ problem.mean) / reads.weight.mean())
    return y


def _with_the_dacs_own_coherence(y: Moments, program: Program, problem: MappingProblem) -> Moments:
    """The share of a DAC's error that follows its input adds up as a weight's error does. For scaled reads that is
    4^(1 - bits), as measured on convolutions of faces. On a fixed range it may be all: pixels lie on a grid, which can
    beat with the DAC's."""
    hardware = program.spec.hardware
    share = 1.0 if hardware.scaling == "fixed" else 4.0 ** (1 - (hardware.dac_bits or 1))
    if problem.input_coherence == 1 and (share == 1 or problem.coherence == problem.rounding_coherence == 1):
        return y
    error = _error_of_the_dacs(program, problem.held_out.x)
    apart = (problem.input_coherence - 1 + (1 - share) * problem.rounding_coherence) / problem.coherence
    return y._replace(mean=y.mean - (1 - math.sqrt(share)) * error, fixed=y.fixed + apart * error.square())


def _error_of_the_dacs(program: Program, x: torch.Tensor) -> torch.Tensor:
    """At the outputs."""
    errors = []
    for tile in program.by_tile(program.encoding.rows(x)):
        error = program.dac.rounded(tile.x, program.input_range) - tile.x
        errors.append(error if tile.scale is None else error * tile.scale)
    return torch.cat(errors, dim=1) @ program.encoding.outputs(program.aimed * program.by_row(program.full_scale))
