"""Write-verify: each row is read back once it is written, and the rows after it make up for its errors."""

from dataclasses import replace
from typing import Any, Self

import torch

from crossbar.engines.draws import GAUSSIAN, draws
from crossbar.mapping.draft import Step
from crossbar.mapping.error_feedback import MOST_ROWS, ErrorFeedback
from crossbar.mapping.problem import MappingProblem, Reads
from crossbar.model.weight_model import WeightModel
from crossbar.nonidealities import active_in
from crossbar.nonidealities.converter_errors import rounding_variances
from crossbar.nonidealities.output_noise import output_noise
from crossbar.program import Program
from crossbar.programming.conductance_map import Targets
from crossbar.programming.levels import held_shares, on_levels
from crossbar.programming.writing import placed, written
from crossbar.streams import derive
from crossbar.tile import split_evenly
from devices.shapes.law import Floats

READS_A_ROW = 256  # which bring an output noise of 0.1 down to 0.006 of the full scale
_DAMPING = 0.01


class WriteVerify(Step):
    """A row is read back alone, at the full voltage and through its own ADCs. The mean of those reads still has some of
    the read noise, the output noise and the rounding, and what it shows is believed only as far as that allows."""

    name, costs_energy = "write-verify", False

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        has_errors = any(each.shows_on_writing for each in active_in(problem.spec))
        return [cls()] if has_errors and not (problem.looks_up or problem.only_noise) else []

    def on_writing(self, program: Program, reads: Reads, seed: int) -> Targets:
        spec, targets = program.spec, program.targets
        kinds = [each for each in active_in(spec) if each.shows_on_writing]
        expected = WeightModel.of(targets, spec, kinds, program.full_scale).total
        uncertainty = _variance_of_a_reading(program, expected.fresh)
        errors = (expected.fixed + (expected.mean - torch.from_numpy(targets.mean)) ** 2).mean()
        belief = (errors / (errors + uncertainty).clamp_min(1e-30)).numpy()
        noise = (uncertainty.sqrt() * draws(GAUSSIAN, *program.size, derive(seed, self.name))).numpy()
        asked = replace(targets, mean=targets.mean.copy())
        rows_of_reads = Reads(program.encoding.rows(reads.x), reads.weight)
        for tile in program.row_tiles:
            for part in split_evenly(tile.stop - tile.start, MOST_ROWS):
                rows = slice(tile.start + part.start, tile.start + part.stop)

                def write(number: int, wanted: Floats, first: int = rows.start) -> Floats:
                    row = first + number
                    aim = asked.mean[row] = on_levels(wanted, spec)
                    block = written(placed(asked, spec, slice(row, row + 1)), kinds, spec, seed)
                    reading = held_shares(block.devices.conductance, spec)[0] + noise[row]
                    return aim + belief[row] * (reading - aim)

                feedback = ErrorFeedback(rows_of_reads.second_moments(rows, centred=True), _DAMPING)
                feedback.round(torch.from_numpy(targets.mean[rows]).float(), write)
        return asked


def _variance_of_a_reading(program: Program, of_cells: torch.Tensor) -> torch.Tensor:
    """In shares of the full scale. Slow noise and undithered rounding do not average out."""
    spec = program.spec
    fixed, fresh = spec.slow_noise**2 * of_cells, of_cells
    for bank, ranges in zip(spec.banks[: spec.slices], program.output_ranges, strict=False):
        noise = torch.full_like(of_cells, output_noise(spec) ** 2)
        if program.adc.bits:
            step = program.by_row(program.adc.step(ranges) / spec.cell_current)
            undithered, dithered = rounding_variances(step, noise + of_cells)
            fixed, noise = fixed + bank.gain**2 * undithered, noise + dithered
        fresh = fresh + bank.gain**2 * noise
    return fixed + fresh / READS_A_ROW
