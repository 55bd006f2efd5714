"""The steps that take errors out of the means: by rounding, by distorting the targets, and by digital constants."""

from dataclasses import dataclass, replace
from typing import Any, Self

from crossbar.mapping.draft import Draft, Step
from crossbar.mapping.error_feedback import MOST_ROWS, ErrorFeedback
from crossbar.mapping.problem import MappingProblem
from crossbar.model.tile_model import TileModel
from crossbar.nonidealities import active_in
from crossbar.nonidealities.nonideality import Timing
from crossbar.nonidealities.programming_errors import MeanLevels
from crossbar.program import Program
from crossbar.programming.spec import Spec
from crossbar.tile import split_evenly

_PREDISTORTIONS = 2  # each leaves the square of the error's share


@dataclass(frozen=True)
class Rounding(Step):
    """Rows that are not yet rounded make up for those that are. Much `damping` suits few reads, and little many."""

    damping: float = 0.1

    name, costs_energy = "error feedback", False

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        rounds = problem.spec.levels and not (problem.looks_up or problem.only_noise)
        return [cls(0.1), cls(0.003)] if rounds else []

    def error_feedback(self, draft: Draft) -> list[tuple[slice, ErrorFeedback]]:
        centred = draft.has(Compensation)  # which takes out the mean input's error

        def of_blocks() -> list[tuple[slice, ErrorFeedback]]:
            blocks = split_evenly(len(draft.problem.mean), MOST_ROWS)
            return [(rows, ErrorFeedback(draft.reads.second_moments(rows, centred), self.damping)) for rows in blocks]

        return draft.shared((self, centred), of_blocks)


class Predistortion(Step):
    """The targets make up for what is known to move the weights: IR drop, and the card's programming bias."""

    name, costs_energy = "predistortion", False

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        is_biased = any(each.has_known_bias(problem.spec) for each in active_in(problem.spec))
        return [cls()] if problem.has_inputs_of_its_own and is_biased else []

    def on_program(self, program: Program, draft: Draft) -> Program:
        for _ in range(_PREDISTORTIONS):
            model = TileModel.of(program)
            expected = model.weights.total.mean
            if draft.has(Compensation):  # which takes out a gain for each column
                expected = (expected + draft.spec.reference) * program.by_row(
                    model.column_gains()
                ) - draft.spec.reference
            lacking = (program.aimed - expected) * program.by_row(program.full_scale)
            program = replace(draft, distortion=draft.encoding.gathered(lacking)).placed()
        full_scale = program.by_row(program.full_scale)
        return replace(program, aim=(draft.encoding.spread(draft.mean) / full_scale).nan_to_num(0, 0, 0).numpy())


@dataclass(frozen=True)
class Compensation(Step):
    """The bias takes out the mean error of the rounding. Where the silicon may differ from its targets, the new chip's
    columns are then calibrated; and `again` at its age."""

    again: bool = False

    name, costs_energy = "compensation", False

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        return [] if problem.looks_up or problem.only_noise else [cls()]

    def on_program(self, program: Program, draft: Draft) -> Program:
        mean_input = draft.reads.mean_of(draft.reads.x) / draft.reads.weight.mean()
        held = draft.encoding.gathered(program.aimed * program.by_row(program.full_scale))
        return replace(program, bias=program.bias + mean_input @ (draft.mean - held))

    def fits_columns(self, spec: Spec) -> bool:
        if self.again or spec.hardware.age is not None:
            return self.again
        kinds = (each for each in active_in(spec) if each.timing is not Timing.READ and each.is_modelled)
        return any(not (isinstance(each, MeanLevels) or each.limits_stds) for each in kinds)


class Distillation(Step):
    """It learns a whole network's programs at once, so its code is in analogbnn."""

    name, costs_energy = "distillation", False
