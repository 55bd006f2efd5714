"""A network's design: which layers go on the chip, and each one's steps, by the tile model."""

import itertools
import json
import math
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from analogbnn.deployment.array_map import LayerDesign
from analogbnn.deployment.deployment_plan import DeploymentPlan, TiedLayers, for_each
from analogbnn.deployment.digital_cost import digital_layer
from analogbnn.deployment.sensitivity import Sensitivities, one_tile_of_the_table, problems_of
from analogbnn.deployment.workload import LayerWork
from analogbnn.progress import Progress
from crossbar.mapping.attribution import loss_at_its_age, losses_by_cause
from crossbar.mapping.judging import Outcome
from crossbar.mapping.problem import MappingProblem
from crossbar.mapping.search import MARGIN, Candidate, StepTaken, share_out
from crossbar.mapping.steps import SPARES, Recipe
from crossbar.mapping.steps.inputs import InputScaling
from crossbar.mapping.steps.means import Compensation
from crossbar.nonidealities import Setup, needs_calibration
from crossbar.read_cost import total
from devices.errors import InputError, mistakes_in
from devices.files import write_whole

FEWEST_READS = 16  # to fit a step to, and judge it on others
# A layer that loses little on one chip may lose much on another, so some of the chance is shared out equally.
_SAMPLED_LAYERS, _BY_LOSS = 10, 0.7

Losses = dict[str, float]  # by the name of a non-ideality


@dataclass(frozen=True, eq=False)
class Design:
    """The `layers` that go on the chip. Those that have arrays of their own, and were reached, have a candidate."""

    layers: list[TiedLayers]
    candidates: dict[TiedLayers, Candidate]

    def on(self, setup: Setup) -> dict[TiedLayers, Candidate]:
        """The same steps on another device or hardware."""
        return {tied: each.on(tied.spec_on(*setup)) for tied, each in self.candidates.items()}

    def with_recipes(self, recipe_of: Callable[[Candidate], Recipe]) -> "Design":
        def changed(candidate: Candidate) -> Candidate:
            return replace(candidate, taken={type(step): StepTaken(step) for step in recipe_of(candidate)})

        return Design(self.layers, {tied: changed(each) for tied, each in self.candidates.items()})

    def sampled(self) -> "Design":
        """With a few layers that stand for all, for a sum of losses that is wanted very often. It is a systematic
        sample, mostly in proportion to the loss, in which each layer counts 1 / its chance times (Horvitz-Thompson)."""
        if len(self.candidates) <= _SAMPLED_LAYERS:
            return self
        losses = np.array([candidate.best.loss for candidate in self.candidates.values()]).clip(1e-30, 1e30)
        expected = _SAMPLED_LAYERS * (_BY_LOSS * losses / losses.sum() + (1 - _BY_LOSS) / len(losses))
        chances = expected.clip(max=1)
        is_taken = np.diff(np.floor(np.cumsum([0.5, *chances]))) > 0
        taken = itertools.compress(zip(self.candidates.items(), chances, strict=True), is_taken)
        candidates = {
            tied: Candidate(layer.problem, layer.count / chance, layer.given, layer.taken)
            for (tied, layer), chance in taken
        }
        return Design(self.layers, candidates)

    def total(self, name: str) -> float:
        """Of a field of `Outcome`."""
        return sum(getattr(each.best, name) for each in self.candidates.values())

    def outcomes(
        self, setup: Setup, changed: Callable[[Candidate], Recipe] = lambda each: each.recipe
    ) -> list[Outcome]:
        return [each.tried(changed(each)) for each in self.on(setup).values()]

    def losses(self, setup: Setup) -> dict[str, float]:
        """By layer, at the setup's age."""
        every = self.on(setup).items()
        return {tied.first.label: each.count * loss_at_its_age(each.problem, each.recipe) for tied, each in every}

    def losses_by_cause(self, setup: Setup) -> dict[str, Losses]:
        """Likewise."""
        every = self.on(setup)

        def of_layer(tied: TiedLayers) -> Losses:
            each = every[tied]
            return {name: each.count * loss for name, loss in losses_by_cause(each.problem, each.recipe).items()}

        return {tied.first.label: losses for tied, losses in for_each(of_layer, [*every])}


def summed(layers: Mapping[str, Losses]) -> Losses:
    """Largest first."""
    sums: Counter[str] = Counter()
    for losses in layers.values():
        sums.update(losses)
    return dict(sums.most_common())


@dataclass(frozen=True)
class Designer:
    """A Transformer's few huge activations would take all of a fixed range, so where no search chooses the input
    scaling, it `scales_reads`."""

    plan: DeploymentPlan
    layers: list[TiedLayers]
    sensitivities: Sensitivities
    scales_reads: bool
    progress: Progress

    def given(self, problem: MappingProblem) -> Recipe:
        """The steps that the hardware and the options ask for."""
        steps: list = [kind.given(problem) for kind in SPARES]
        hardware, options = problem.spec.hardware, self.plan.options
        if options.recalibrate and len(problem.fit) and Compensation.proposals(problem, None):
            steps.append(Compensation(again=True))
        if InputScaling.proposals(problem, None) and needs_calibration(self.plan.device, hardware):
            if not len(problem.fit):  # an array's first ranges hold all inputs within [-1, 1], and scaled reads are
                steps.append(InputScaling("per-tile"))
            elif self.scales_reads and not options.optimise:
                steps.append(InputScaling("per-read"))
        return Recipe(filter(None, steps))

    def candidate(self, tied: TiedLayers, steps: tuple[StepTaken, ...] = ()) -> Candidate:
        """A layer's groups all take the steps of the one that matters most."""
        problems = problems_of(tied, self.plan, self.layers, self.sensitivities)
        problems = [*map(one_tile_of_the_table, problems)] if tied.looks_up else problems
        weightiest = max(problems, key=lambda each: float(each.fit.mean_of(each.fit.x.square()) @ each.row_sensitivity))
        taken = {type(each.step): each for each in steps}
        return Candidate(weightiest.for_trials(), len(problems), self.given(weightiest), taken)

    def searched(self) -> Design:
        """Unless the plan optimises, each layer has only its given steps."""
        plan, layers = self.plan, self.layers
        owners = [tied for tied in layers if tied in self.sensitivities and tied.source is None]
        too_few = [tied for tied in owners if self.sensitivities[tied].reads < FEWEST_READS and not tied.looks_up]

        def with_its_steps(tied: TiedLayers) -> Candidate:
            with mistakes_in(f"layer {tied.first.label!r}"):
                candidate = self.candidate(tied)
                if plan.options.optimise and tied not in too_few:
                    candidate.choose_steps()
            return candidate

        candidates = {}
        for tied, candidate in for_each(with_its_steps, owners):
            candidates[tied] = candidate
            self.progress("Choosing each layer's steps", len(candidates), len(owners))
        room = (plan.hardware.tiles or math.inf) - plan.plain_tiles(
            each for each in layers if each not in self.sensitivities
        )
        if plan.hardware.tiles and sum(each.best.tiles for each in candidates.values()) > room:
            room = plan.hardware.tiles
            chosen = _chosen_for(room, candidates)
            layers = [tied for tied in layers if (tied.source or tied) in chosen]
            candidates = {tied: each for tied, each in candidates.items() if tied in chosen}
        if plan.options.optimise:
            _warn_of_few_reads(too_few)
            room -= sum(each.best.tiles for tied, each in candidates.items() if tied in too_few)
            label = "Sharing out spare rows, columns and reads"
            free = [each for tied, each in candidates.items() if tied not in too_few]
            share_out(
                free, plan.hardware.energy_allowance, room, lambda spent: self.progress(label, round(99 * spent), 100)
            )
            self.progress(label, 100, 100)
        return Design(layers, candidates)

    def with_steps(self, steps: Mapping[TiedLayers, tuple[StepTaken, ...]]) -> Design:
        """Of those layers, as they were designed before."""
        owners = [tied for tied in steps if tied in self.sensitivities and tied.source is None]
        return Design([*steps], {tied: self.candidate(tied, steps[tied]) for tied in owners})

    def keep(self, design: Design, path: Path) -> None:
        """So that a command that is run again does not search again."""
        of_layer = partial(LayerDesign, hardware=self.plan.hardware, options=self.plan.options)
        steps = {
            tied.number: design.candidates[tied].steps if tied in design.candidates else () for tied in design.layers
        }
        content = {number: of_layer(steps=tuple(own)).model_dump(mode="json") for number, own in steps.items()}
        write_whole({path: json.dumps(content).encode()})

    def kept(self, path: Path) -> Design | None:
        """None if there is none, or it is damaged."""
        try:
            content = json.loads(path.read_bytes())
            steps = {self.layers[int(number)]: LayerDesign.model_validate(own).steps for number, own in content.items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None
        return self.with_steps(steps)


def _warn_of_few_reads(layers: list[TiedLayers]) -> None:
    if layers:
        warnings.warn(
            f"the calibration inputs give {', '.join(tied.first.label for tied in layers)} fewer than {FEWEST_READS} "
            "reads, too few to fit a mapping to, so they take the nearest levels",
            stacklevel=3,
        )


def _chosen_for(tiles: int, candidates: dict[TiedLayers, Candidate]) -> list[TiedLayers]:
    """Where there are too few tiles for all. A layer takes a share of them, and with its error a share of the margin.
    Those that save the most energy for the sum of the two go first, while they fit."""

    def worth(tied: TiedLayers) -> float:
        best = candidates[tied].best
        return (_in_software(candidates[tied]) - best.energy) / (best.tiles / tiles + best.loss / MARGIN)

    chosen: list[TiedLayers] = []
    room = tiles
    for tied in sorted(candidates, key=worth, reverse=True):
        if candidates[tied].best.tiles <= room and (worth(tied) > 0 or not chosen):
            chosen.append(tied)
            room -= candidates[tied].best.tiles
    if not chosen:
        least = min((each.best.tiles for each in candidates.values()), default=0)
        raise InputError(f"no layer fits on the chip's {tiles} tiles; the smallest takes {least}")
    return chosen


def _in_software(candidate: Candidate) -> float:
    """The energy of one sample."""
    problem = candidate.problem
    inputs, outputs = problem.all_inputs, problem.all_outputs
    macs, values = (outputs, 1) if problem.looks_up else (inputs * outputs, inputs)
    is_bayesian = problem.variance is not None
    work = LayerWork(
        problem.reads_an_example, macs, outputs, problem.looks_up, is_bayesian, values, inputs * outputs, False
    )
    return candidate.count * total(digital_layer(work, 1, problem.spec.hardware.cost)).energy
