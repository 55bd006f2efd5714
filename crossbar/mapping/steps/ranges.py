"""Converter ranges that minimise the error."""

import math
from typing import Any, Self

import torch

from crossbar.converters import Adc, largest_code
from crossbar.mapping.draft import Draft, Step
from crossbar.mapping.problem import MappingProblem, noise_loss
from crossbar.model.tile_model import TileModel
from crossbar.nonidealities.converter_errors import rounding_variances
from crossbar.nonidealities.output_noise import output_noise

_RANGES = 2.0 ** (torch.arange(-48, 17) / 12)  # as shares of the largest value
# New inputs reach further than the calibration inputs did: factors on their size, and how much each counts.
_FURTHER = torch.tensor([[1.0, 1.2, 1.5, 2.0], [0.85, 0.12, 0.025, 0.005]])
_LARGEST, _TYPICAL = 256, 1024
_OF_DITHERED = 0.05
_NOT_ABSORBED = 0.25  # of the output noise's variance, in a Bayesian layer


class FittedRanges(Step):
    """Each converter takes the range of least rounding, clipping and noise."""

    name, costs_energy = "ranges", False

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        return [] if problem.looks_up or Adc(problem.spec.hardware).set_by_hand else [cls()]

    def input_range(self, draft: Draft) -> torch.Tensor | None:
        if not draft.dac.bits:  # nothing clips, but a row cannot be driven harder than in full
            return None
        sensitivity, encoding = draft.problem.sensitivity, draft.encoding
        weights = (draft.mean / draft.rows_an_input[:, None]).abs()
        full_scales = sum(float(weights[tile].amax(0).square() @ sensitivity) for tile in draft.inputs_by_tile)
        noise = output_noise(draft.spec) ** 2 * full_scales / (encoding.column_copies * encoding.reads)
        if draft.variance is not None:
            noise *= _NOT_ABSORBED
        by_input = draft.problem.input_coherence * (draft.mean.square() @ sensitivity)
        return _best_range(draft.reads.x.abs(), None, draft.reads.weight, by_input, largest_code(draft.dac.bits), noise)

    def output_ranges(self, model: TileModel, draft: Draft) -> torch.Tensor:
        program = model.program
        assert program.adc.bits
        reads, ranges = draft.on_rows(program), torch.zeros_like(program.output_ranges)
        sensitivity = draft.problem.sensitivity.repeat_interleave(draft.encoding.column_copies)
        for tile, inputs, currents in model.currents(reads.x):
            by_read = reads.weight if inputs.scale is None else reads.weight * inputs.scale[:, 0] ** 2
            by_read = by_read.repeat_interleave(len(currents.mean) // len(reads))
            by_column = sensitivity * program.full_scale[inputs.number] ** 2
            noise = (currents.fresh + currents.fixed).sqrt()
            reach = currents.mean.abs() + 2 * noise
            for columns in program.column_tiles:
                dither = None if draft.variance is None else noise[:, columns]
                best = _best_range(
                    reach[:, columns], dither, by_read, by_column[columns], largest_code(program.adc.bits)
                )
                ranges[tile.bank, inputs.number, columns] = best
        return ranges * program.spec.cell_current


def _best_range(
    sizes: torch.Tensor,
    noise: torch.Tensor | None,
    by_read: torch.Tensor,
    by_column: torch.Tensor,
    codes: int,
    at_one: float = 0.0,
) -> torch.Tensor:
    """Of magnitudes of (reads, columns), whose squared errors count by the product of the two weights.

    Clipping is summed over the largest values, and estimated from a sample of the others. `noise` holds stds that the
    values should have, which dither the rounding and hide it. `at_one` is a further loss, which goes as the range
    squared.
    """
    if not (top := sizes.max()):
        return top
    values = sizes.flatten()
    ranges = top * _RANGES.to(top)
    largest = values.topk(min(_LARGEST, len(values)), sorted=False)
    typical = torch.arange(len(values), device=values.device)
    if len(values) > _TYPICAL:
        typical = torch.randint(len(values), (_TYPICAL,), generator=torch.Generator().manual_seed(0)).to(values.device)

    def weights(places: torch.Tensor) -> torch.Tensor:
        # A few reads stand for all that may clip, so none of them counts for nothing.
        return by_read[places // len(by_column)].maximum(by_read.median()) * by_column[places % len(by_column)]

    factors, shares = _FURTHER.to(top)
    beyond = (factors[:, None, None] * largest.values - ranges[:, None]).relu_().square_()
    loss = shares @ (beyond @ weights(largest.indices))
    some = values[typical]
    each_counts = weights(typical) * len(values) / len(typical)
    loss += (some - ranges[:, None]).relu_().square_() @ (each_counts * (some < largest.values.min()))
    steps = ranges[:, None] / codes
    if noise is None:  # values that are few may lie on the codes of some ranges
        rounding = ((some / steps).round_() * steps - some).square_()
    else:
        variance = noise.flatten()[typical] ** 2
        fixed, fresh = rounding_variances(steps, variance)
        rounding = fixed + noise_loss(variance + fresh, variance) + _OF_DITHERED * fresh
    loss += rounding @ each_counts + len(sizes) * at_one * ranges**2
    return ranges[loss.nan_to_num(math.inf).argmin()]
