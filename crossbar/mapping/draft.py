"""From weights and a list of steps to a program. With no steps, each weight takes its nearest level."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch

from crossbar.cell_kinds import cell_of
from crossbar.converters import Dac
from crossbar.layouts.encoding import Encoding
from crossbar.mapping.error_feedback import ErrorFeedback
from crossbar.mapping.problem import MappingProblem, Reads
from crossbar.model.tile_model import TileModel
from crossbar.program import Program
from crossbar.programming.conductance_map import Targets
from crossbar.programming.drawn_weights import ROOM
from crossbar.programming.levels import as_shares, largest_of, on_levels
from crossbar.programming.spec import Spec
from crossbar.tile import split_evenly
from devices.shapes.law import Floats

_Found = TypeVar("_Found")
_FEWEST_READS, _MOST_WORK = 512, 5e8  # of the tile model, in multiply-adds


@dataclass(frozen=True)
class Step:
    """One thing that a mapping does, with its settings as its fields. Its hooks are called in this order. One that
    gives None leaves the choice to the other steps, or else to the nearest levels."""

    name: ClassVar[str]
    costs_energy: ClassVar[bool] = True
    changes_basis: ClassVar[bool] = False

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> Sequence[Self]:
        """To try in the place of the one that a layer has `now`, if any. There are none where it cannot help."""
        return []

    def on_inputs(self, draft: "Draft") -> "Draft":
        """With another encoding, or other settings of the circuit."""
        return draft

    def input_range(self, draft: "Draft") -> torch.Tensor | None:
        return None

    def error_feedback(self, draft: "Draft") -> list[tuple[slice, ErrorFeedback]] | None:
        return None

    def full_scale(self, draft: "Draft") -> torch.Tensor | None:
        """(rows of tiles, outputs)"""
        return None

    def on_program(self, program: Program, draft: "Draft") -> Program:
        """Before it has its ADCs' ranges."""
        return program

    def output_ranges(self, model: TileModel, draft: "Draft") -> torch.Tensor | None:
        return None

    def on_writing(self, program: Program, reads: Reads, seed: int) -> Targets | None:
        """What to ask of the silicon of that seed, in the place of the targets."""
        return None

    def fits_columns(self, spec: Spec) -> bool:
        """Whether the silicon of that spec, and so of that age, is then calibrated."""
        return False


@dataclass(frozen=True)
class Draft:
    """A program on its way. `mean`, `variance` and `reads` are in the encoding's basis, before any row is copied.
    `distortion` is added to the means that the cells are to hold."""

    problem: MappingProblem
    steps: Sequence[Step]
    spec: Spec
    encoding: Encoding
    distortion: torch.Tensor | None = None

    @classmethod
    def of(cls, problem: MappingProblem, steps: Sequence[Step]) -> "Draft":
        spec = problem.spec.at_age(None)
        spec = spec.with_circuit(input_scaling="fixed") if problem.looks_up else spec
        draft = cls(problem, steps, spec, Encoding.plain(len(problem.mean), problem.mean))
        for step in steps:
            draft = step.on_inputs(draft)
        return draft

    def with_encoding(self, **changes: Any) -> "Draft":
        return replace(self, encoding=replace(self.encoding, **changes))

    def has(self, kind: type[Step]) -> bool:
        return any(isinstance(step, kind) for step in self.steps)

    def shared(self, name: object, work: Callable[[], _Found]) -> _Found:
        """`work()`, which the problem's next trials take over while their basis is the same."""
        kept, basis = self.problem.kept, [step for step in self.steps if step.changes_basis]
        if kept.get("basis") != basis:
            kept.clear()
            kept["basis"] = basis
        if name not in kept:
            kept[name] = work()
        return kept[name]

    @cached_property
    def reads(self) -> Reads:
        fit = self.problem.fit
        return self.shared("reads", lambda: Reads(self.encoding.in_basis(fit.x), fit.weight)) if len(fit) else fit

    @cached_property
    def power(self) -> torch.Tensor:
        """Each input's mean square."""
        return self.shared("power", lambda: self.reads.mean_of(self.reads.x.square()))

    @cached_property
    def mean(self) -> torch.Tensor:
        mean = self.encoding.weights_in_basis(self.problem.mean)
        return mean if self.distortion is None else mean + self.distortion

    @cached_property
    def variance(self) -> torch.Tensor | None:
        variance = self.problem.variance
        return None if variance is None else variance / self.encoding.scale[:, None] ** 2

    @cached_property
    def rows_an_input(self) -> torch.Tensor:
        return self.encoding.sources.bincount().to(self.problem.mean)

    @cached_property
    def inputs_by_tile(self) -> list[slice]:
        """All the rows of an input lie in one row of tiles."""
        sources = self.encoding.sources
        tiles = split_evenly(len(sources), self.spec.hardware.rows)
        return [slice(int(sources[rows.start]), int(sources[rows.stop - 1]) + 1) for rows in tiles]

    @cached_property
    def unsigned(self) -> bool:
        return self.spec.hardware.unsigned_inputs is True and len(self.reads) > 0 and bool(self._furthest.min() >= 0)

    @cached_property
    def dac(self) -> Dac:
        return Dac(self.spec.hardware, self.unsigned)

    @cached_property
    def input_range(self) -> torch.Tensor:
        one = self.problem.mean.new_ones(())
        if self.spec.hardware.scaling != "fixed" or self.problem.looks_up or not len(self.reads):
            return one
        chosen = self._chosen(lambda step: step.input_range(self))
        chosen = self.dac.range_of(self._furthest.abs()) if chosen is None else chosen
        return chosen if chosen > 0 else one

    @cached_property
    def error_feedback(self) -> list[tuple[slice, ErrorFeedback]]:
        return self._chosen(lambda step: step.error_feedback(self)) or []

    def on_rows(self, program: Program) -> Reads:
        """As many reads as the tile model can afford, for each row."""
        reads = self.reads.at_most(max(_FEWEST_READS, int(_MOST_WORK / program.targets.mean.size)))
        if not self.encoding.copies_rows:
            return reads
        return Reads(reads.x.index_select(1, self.encoding.sources), reads.weight)

    def placed(self) -> Program:
        """Its ADCs have no ranges yet."""
        encoding, like = self.encoding, self.problem.mean
        full_scale = self._chosen(lambda step: step.full_scale(self))
        if full_scale is None:
            full_scale = self._full_scale_of_nearest_levels()
        sizes = torch.tensor([tile.stop - tile.start for tile in self.inputs_by_tile])
        is_uniform = bool((full_scale == full_scale[0]).all())
        by_input = full_scale[:1] if is_uniform else full_scale.repeat_interleave(sizes, dim=0)
        divisor = torch.where(by_input > 0, by_input, torch.inf)
        targets = Targets.without_noise(self._rounded(divisor).numpy())
        if self.variance is not None:
            averaged = encoding.column_copies * encoding.reads
            targets = replace(
                targets, std=encoding.spread((self.variance.sqrt() / divisor) ** 2 * averaged).sqrt().numpy()
            )
        full_scale = full_scale.repeat_interleave(encoding.column_copies, dim=1)
        return Program(
            spec=self.spec,
            encoding=encoding,
            targets=targets,
            full_scale=full_scale,
            bias=encoding.centre @ self.problem.mean if encoding.centres else like.new_zeros(like.shape[1]),
            input_range=self.input_range,
            output_ranges=like.new_zeros(len(self.spec.banks), *full_scale.shape),
            unsigned=self.unsigned,
            has_ranges=self.problem.looks_up or len(self.reads) > 0,
            looks_up=self.problem.looks_up,
        )

    def ranged(self, model: TileModel) -> TileModel:
        """With its ADCs' ranges."""
        if not model.program.adc.bits:
            return model
        if self.problem.looks_up or not len(self.reads):
            return model.with_program(output_ranges=model.widest_ranges(None))
        ranges = self._chosen(lambda step: step.output_ranges(model, self))
        if ranges is None:
            ranges = model.widest_ranges(self._furthest[:, self.encoding.sources])
        return model.with_program(output_ranges=ranges)

    @cached_property
    def _furthest(self) -> torch.Tensor:
        """The reads with the extremes, unless a percentile of them is wanted."""
        if self.spec.hardware.range_percentile or not len(self.problem.extremes):
            return self.reads.x
        return torch.cat([self.reads.x, self.encoding.in_basis(self.problem.extremes)])

    def _chosen(self, ask: Callable[[Step], _Found | None]) -> _Found | None:
        return next((answer for answer in map(ask, self.steps) if answer is not None), None)

    def _full_scale_of_nearest_levels(self) -> torch.Tensor:
        """The largest mean takes the whole range, unless the cell needs room for its noise or its draws."""
        counts = self.rows_an_input[:, None]
        mean = (self.mean / counts if self.encoding.copies_rows else self.mean).numpy()
        if self.variance is None:
            full_scale = largest_of(mean, self.spec)
        else:
            std = (self.variance * self.encoding.column_copies * self.encoding.reads / counts).sqrt().numpy()
            is_drawn = self.spec.hardware.copies
            full_scale = (
                largest_of(np.abs(mean) + ROOM * std, self.spec)
                if is_drawn
                else cell_of(self.spec).full_scale(mean, std)
            )
        return torch.from_numpy(full_scale).to(self.mean).expand(len(self.inputs_by_tile), -1)

    def _rounded(self, full_scale: torch.Tensor) -> torch.Tensor:
        """The means as shares, of (rows, columns). The cells of one weight take neighbouring levels, so that their sum
        has finer steps."""
        shares = self.mean / full_scale
        encoding, counts = self.encoding, self.rows_an_input[:, None]
        has_spares = encoding.copies_rows or encoding.column_copies > 1
        if self.spec.positions and not self.spec.hardware.copies:
            if self.error_feedback:
                shares = self._with_error_feedback(full_scale.nan_to_num(posinf=0).expand_as(shares), None) / full_scale
            return torch.from_numpy(on_levels(encoding.spread(shares).numpy(), self.spec))
        if not self.spec.steps or (self.spec.hardware.copies and not self.error_feedback):  # a draw is rounded
            return encoding.spread(shares).clamp_(-1, 1)
        if not (has_spares or self.error_feedback):
            return torch.from_numpy(on_levels(shares.numpy(), self.spec))
        steps = self.spec.steps * encoding.column_copies
        if self.error_feedback:
            shares = self._with_error_feedback(full_scale.nan_to_num(posinf=0).expand_as(shares), steps) / full_scale
        codes = (shares.clamp(-counts, counts) * steps).round_()
        if not has_spares:
            return codes.div_(steps)
        codes = codes[encoding.sources, :, None]
        cells = counts[encoding.sources, None] * encoding.column_copies
        row_numbers = torch.arange(len(encoding.sources)) - torch.searchsorted(encoding.sources, encoding.sources)
        numbers = row_numbers[:, None, None] * encoding.column_copies + torch.arange(encoding.column_copies)
        return (codes.abs() + numbers).div_(cells).floor_().mul_(codes.sign()).div_(self.spec.steps).flatten(1)

    def _with_error_feedback(self, full_scale: torch.Tensor, steps: int | None) -> torch.Tensor:
        """Without `steps`, on uneven levels."""
        limits = (full_scale * self.rows_an_input[:, None]).numpy()
        sizes = (full_scale.double() / (steps or 1)).clamp_min(1e-300).numpy()

        def nearest(first: int, row: int, wanted: Floats) -> Floats:
            limit, size = limits[first + row], sizes[first + row]
            if steps is None:
                return on_levels(as_shares(wanted, limit), self.spec) * limit
            return np.rint(np.minimum(np.maximum(wanted, -limit), limit) / size) * size

        parts = [
            each.round(self.mean[rows].float(), partial(nearest, rows.start)) for rows, each in self.error_feedback
        ]
        return torch.cat(parts).to(self.mean)


def modelled(problem: MappingProblem, steps: Sequence[Step]) -> TileModel:
    """The program, with the tile model of a new chip."""
    draft = Draft.of(problem, steps)
    return draft.ranged(TileModel.of(_without_ranges(draft)))


def mapped(problem: MappingProblem, steps: Sequence[Step] = ()) -> Program:
    if problem.spec.hardware.adc_bits:
        return modelled(problem, steps).program
    return _without_ranges(Draft.of(problem, steps))


def widened(program: Program, x: torch.Tensor) -> Program:
    """With ranges that hold those inputs, and all that it was calibrated on before."""
    rows, hardware = program.encoding.rows(x), program.spec.hardware
    input_range = program.dac.range_of(rows.abs()) if hardware.scaling == "fixed" else program.input_range
    if program.has_ranges or input_range == 0:
        input_range = input_range.maximum(program.input_range)
    unsigned = (
        hardware.unsigned_inputs is True and bool(rows.min() >= 0) and (program.unsigned or not program.has_ranges)
    )
    new = replace(program, input_range=input_range, unsigned=unsigned, has_ranges=True)
    if not program.adc.bits:
        return new
    ranges = TileModel.of(new).widest_ranges(rows)
    for own, old, bank in zip(ranges, program.output_ranges * program.has_ranges, program.spec.banks, strict=True):
        own.clamp_(min=old if bank.serial else old * program.input_range / input_range)
    return replace(new, output_ranges=ranges)


def _without_ranges(draft: Draft) -> Program:
    program = draft.placed()
    for step in draft.steps:
        program = step.on_program(program, draft)
    return program
