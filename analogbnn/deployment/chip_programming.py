"""From a design to its programs, and from those to a chip's arrays, if they fit in this machine's memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import psutil
import torch

from analogbnn.deployment.array_map import ArrayMap, LayerDesign, MappingOptions
from analogbnn.deployment.deployment_plan import DeploymentPlan, TiedLayers, for_each
from analogbnn.deployment.design import Design, Designer
from analogbnn.deployment.sensitivity import Sensitivities, problems_of
from analogbnn.nn.layer import Layer
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.randomness import draws_noise
from analogbnn.progress import Progress
from crossbar import Array
from crossbar.cell_kinds import cell_of
from crossbar.mapping.commissioning import both_ways, mapped_backwards, mapped_table
from crossbar.mapping.draft import mapped
from crossbar.mapping.problem import Reads
from crossbar.mapping.search import Candidate, StepTaken
from crossbar.mapping.steps import Recipe
from crossbar.mapping.steps.spares import ColumnCopies, RowCopies
from crossbar.mapping.steps.write_verify import WriteVerify
from crossbar.program import Program
from devices.errors import InputError, mistakes_in


def check_memory(plan: DeploymentPlan, design: Design) -> None:
    """It counts only what is sure to be needed: the weights, each cell's target, and what a read takes, with the spare
    rows and columns that the hardware names or the design has."""
    layers = design.layers
    needs = [_bytes_of(plan, tied, design.candidates.get(tied)) for tied in layers]
    room = available_memory()
    if sum(needs) <= room:
        return
    weights = sum(tied.first.size.numel() for tied in layers)
    raise InputError(
        f"the chip's {weights / 1e6:,.0f} million weights need at least {sum(needs) / 2**30:.1f} GB, and this machine "
        f"gives {room / 2**30:.1f}. About {weights * room / sum(needs) / 2e6:,.2g} million would fit: choose some with "
        "`layers`, or take fewer spare rows and columns by `energy_allowance`"
    )


def available_memory() -> int:
    """In bytes: the machine's, or less if the process has a limit."""
    total = psutil.virtual_memory().total
    if not hasattr(psutil, "RLIMIT_AS"):
        return total
    limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
    return total if limit == psutil.RLIM_INFINITY else min(total, limit)


def _bytes_of(plan: DeploymentPlan, tied: TiedLayers, candidate: Candidate | None) -> int:
    spec = plan.spec(tied)
    of_noise = 2 * spec.slices if cell_of(spec).is_always_noisy else int(draws_noise(tied.first))
    in_software = posterior_of(tied.first).mean.element_size()
    spares = spec.hardware.row_copies, spec.hardware.column_copies
    cells: float = math.prod(count for count in spares if not isinstance(count, str))
    if candidate and plan.options.optimise:
        recipe = candidate.recipe
        cells = recipe.count_of(ColumnCopies) * recipe.count_of(RowCopies, tied.rows) / tied.rows
    keeps_each_cell = of_noise and plan.options.engine == "exact"  # the other engines may keep only each input's sums
    held = cells * (spec.slices + of_noise) if keeps_each_cell else spec.slices
    return round(tied.first.size.numel() * (in_software + 4 * (cells + held)))


@dataclass(frozen=True)
class LayerPrograms:
    """One for each group, and the steps that made them. A transposed read has the steps of its source."""

    programs: list[Program]
    steps: tuple[StepTaken, ...]


Programs = dict[TiedLayers, LayerPrograms]


def programs_of(designer: Designer, design: Design) -> Programs:
    """Unless the plan optimises, a layer takes only its given steps."""
    plan, found = designer.plan, designer.sensitivities
    if not plan.options.optimise:
        found = {tied: each.left_out() for tied, each in found.items()}

    def of_layer(tied: TiedLayers) -> Programs:
        problems = [each.whole() for each in problems_of(tied, plan, design.layers, found)]
        taken = design.candidates[tied].taken if plan.options.optimise and tied in design.candidates else {}
        recipe = Recipe(each.step for each in taken.values()).plus(*designer.given(problems[0]))
        if plan.options.write_verify and tied in found:
            recipe = recipe.plus(*WriteVerify.proposals(problems[0], None))
        steps = tuple(taken.get(type(step), StepTaken(step))._replace(step=step) for step in recipe)
        with mistakes_in(f"layer {tied.first.label!r}"):
            own = [(mapped_table if tied.looks_up else mapped)(problem, recipe) for problem in problems]
        programs = {tied: LayerPrograms(own, steps)}
        for other in (each for each in design.layers if each.source is tied):
            pairs = zip(own, problems_of(other, plan, design.layers, found), strict=True)
            programs[other] = LayerPrograms([mapped_backwards(each, back.whole(), recipe) for each, back in pairs], ())
        return programs

    programs: Programs = {}
    for _, own in for_each(of_layer, _largest_first(design.layers)):
        programs |= own
        designer.progress("Mapping the layers", len(programs), len(design.layers))
    return programs


def programs_in(maps: Mapping[TiedLayers, ArrayMap]) -> Programs:
    on_the_processor = {
        tied: [array.program.to(array.program.bias.cpu()) for array in array_map.each_array]
        for tied, array_map in maps.items()
    }
    return {tied: LayerPrograms(programs, maps[tied].design.steps) for tied, programs in on_the_processor.items()}


def programmed(
    plan: DeploymentPlan, programs: Programs, found: Sensitivities, progress: Progress
) -> dict[Layer, ArrayMap]:
    """One chip, of the plan's seed and age. `found` has the reads that write-verify and calibration take."""
    options = MappingOptions.among(dict(plan.options)).replace(analog=None)

    def reads_of(tied: TiedLayers, group: int) -> Reads:
        if tied not in found:
            return Reads.alike(torch.zeros(0, 0))
        own = found[tied] if options.optimise else found[tied].left_out()
        x = own.fit.x.chunk(len(programs[tied].programs), dim=1)[group]
        return Reads(x, own.fit.weight)

    def of_layer(tied: TiedLayers) -> dict[TiedLayers, ArrayMap]:
        every = [tied, *(other for other in programs if other.source is tied)]
        steps = [each.step for each in programs[tied].steps]
        arrays: list[list[Array]] = []
        for group, program in enumerate(programs[tied].programs):
            backwards = [(programs[other].programs[group], reads_of(other, group)) for other in every[1:]]
            chip = plan.spec(tied), plan.seed(tied, group), options.engine
            with mistakes_in(f"layer {tied.first.label!r}"):
                arrays.append(both_ways(program, steps, reads_of(tied, group), *chip, backwards))
        design = LayerDesign(hardware=plan.hardware, options=options)
        return {
            each: each.map_of([*own], design.replace(steps=programs[each].steps, weights=each.sketch))
            for each, own in zip(every, zip(*arrays, strict=True), strict=True)
        }

    maps: dict[TiedLayers, ArrayMap] = {}
    for _, own in for_each(of_layer, _largest_first([*programs])):
        maps |= own
        progress("Programming the arrays", len(maps), len(programs))
    return {layer: array_map for tied, array_map in maps.items() for layer in tied.layers}


def _largest_first(layers: list[TiedLayers]) -> list[TiedLayers]:
    """Of those that have cells of their own. The others then fit into the working memory that the first leaves."""
    return sorted((tied for tied in layers if tied.source is None), key=lambda tied: -tied.first.size.numel())
