"""The steps that make each output's variance right: sum_i x_i^2 v_i, and the circuit's own."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from crossbar.cell_kinds import cell_of
from crossbar.mapping.draft import Draft, Step
from crossbar.mapping.error_feedback import MOST_ROWS, ErrorFeedback
from crossbar.mapping.problem import MappingProblem
from crossbar.mapping.steps.gains import by_share, places_of
from crossbar.model.tile_model import TileModel
from crossbar.program import Program
from crossbar.tile import split_evenly
from devices.shapes.law import Floats

_DAMPING = 0.05


class Absorb(Step):
    """The circuit's noise and a dithered ADC's rounding are variance too, so each column is given that much less."""

    name, costs_energy = "absorb", False

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        return [cls()] if _may_change_stds(problem) else []

    def on_program(self, program: Program, draft: Draft) -> Program:
        model, reads = draft.ranged(TileModel.of(program)), draft.on_rows(program)
        std = torch.from_numpy(program.targets.std)
        wanted = reads.x.square() @ (std * program.by_row(program.full_scale)).square()
        of_cells = wanted if draft.spec.hardware.copies else model.of_cells_alone(reads.x).fresh
        kept = 1 - reads.mean_of(model(reads.x).fresh - of_cells) / reads.mean_of(wanted).clamp_min(1e-30)
        return replace(program, targets=replace(program.targets, std=(std * kept.clamp(0, 1).sqrt()).numpy()))


class OutputVariances(Step):
    """Stds that the cells can hold, by error feedback on the variances."""

    name, costs_energy = "output variances", False

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        is_limited = cell_of(problem.spec).noise_ratio is not None and not problem.spec.hardware.copies
        return [cls()] if _may_change_stds(problem) and is_limited and not problem.looks_up else []

    def on_program(self, program: Program, draft: Draft) -> Program:
        squares = draft.on_rows(program).x.square()
        squares /= squares.sum(1, keepdim=True).clamp_min(1e-30)  # a weak read's relative error counts as much
        cell, table, targets = cell_of(draft.spec), by_share(draft.spec), program.targets
        places = places_of(torch.from_numpy(targets.mean))
        least, most = table.least[places].numpy(), table.most[places].numpy()
        relative = program.full_scale / program.full_scale.amax(0).clamp_min(1e-30)
        worth = program.by_row(relative).square().clamp_min(1e-12).expand(program.size).numpy()

        def of_block(rows: slice) -> Floats:
            def nearest(row: int, variance: Floats) -> Floats:
                own = rows.start + row
                return cell.nearest_variance(variance / worth[own], least[own], most[own]) * worth[own]

            feedback = ErrorFeedback(squares[:, rows].T @ squares[:, rows] / len(squares), _DAMPING)
            return feedback.round(torch.from_numpy(targets.std[rows] ** 2 * worth[rows]).float(), nearest).numpy()

        variance = np.concatenate([*map(of_block, split_evenly(program.size[0], MOST_ROWS))]) / worth
        return replace(program, targets=replace(targets, std=np.sqrt(variance).astype(targets.mean.dtype)))


def _may_change_stds(problem: MappingProblem) -> bool:
    return problem.variance is not None and not (problem.is_two_way or problem.only_noise)
