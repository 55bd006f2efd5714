"""The steps that spend more hardware on a layer: spare rows and columns, further reads, bits and slices."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch

from crossbar.base_hardware import MOST_COPIES
from crossbar.cell_kinds import cell_of
from crossbar.mapping.draft import Draft, Step
from crossbar.mapping.problem import MappingProblem
from crossbar.programming.time_scales import read_spacing
from crossbar.tile import split_evenly

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, MOST_COPIES)
_NEARLY_FULL = 0.9  # of its tiles' rows: the rest may gain too little to be taken, and must not end the search
_MOST_BITS, _MOST_SLICES, _MOST_CODES = 12, 3, 2**30


@dataclass(frozen=True)
class Counted(Step):
    """A step that stands for a `setting` of the hardware."""

    count: int

    setting: ClassVar[str]

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        count = now.count if now else 1
        return [cls(each) for each in _COUNTS if count < each <= cls.most(problem)][:1]

    @classmethod
    def most(cls, problem: MappingProblem) -> int:
        return 1 if problem.is_two_way or problem.only_noise else MOST_COPIES

    @classmethod
    def given(cls, problem: MappingProblem) -> Self | None:
        """As the hardware names it, if the array can take any."""
        count = getattr(problem.spec.hardware, cls.setting)
        return None if count in ("auto", 1) or cls.most(problem) == 1 else cls(count)


class ColumnCopies(Counted):
    """An output is the mean of several columns, which averages their cells and their conversions."""

    name, setting = "column copies", "column_copies"

    def on_inputs(self, draft: Draft) -> Draft:
        return draft.with_encoding(column_copies=self.count)


class ExtraReads(Counted):
    """An output is the mean of several reads. Only fresh noise averages out, and slow noise would have to be waited
    for."""

    name, setting = "extra reads", "reads"

    @classmethod
    def most(cls, problem: MappingProblem) -> int:
        device, hardware = problem.spec.device, problem.spec.hardware
        if problem.spec.memory or hardware.copies or read_spacing(device, hardware) > hardware.cost.read_time:
            return 1
        return super().most(problem)

    def on_inputs(self, draft: Draft) -> Draft:
        return draft.with_encoding(reads=self.count)


class RowCopies(Counted):
    """The array has `count` rows. A weight on several gives more signal in the same ADC, finer levels, a louder std
    and averaged programming errors."""

    name, setting = "row copies", "row_copies"

    @classmethod
    def most(cls, problem: MappingProblem) -> int:
        return MOST_COPIES * len(problem.mean) if problem.has_inputs_of_its_own else 1

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        """Half as many again while its tiles have room, and then more rows of tiles. A few more rows may not pay for
        themselves where many do, so it also tries four times as many."""
        limit = problem.spec.hardware.rows
        rows = now.count if now else len(problem.mean)
        room = len(split_evenly(rows, limit)) * limit if limit else cls.most(problem)
        counts = {min(more, room) for more in (rows + max(rows // 2, 1), 4 * rows)}
        if limit and rows > _NEARLY_FULL * room:
            counts.add(room + limit * max(1, room // limit // 3))
        return [cls(more) for more in sorted(counts) if rows < more <= cls._most_on_its_tiles(problem)]

    @classmethod
    def given(cls, problem: MappingProblem) -> Self | None:
        factor = super().given(problem)
        return factor and cls(min(round(factor.count * len(problem.mean)), cls._most_on_its_tiles(problem)))

    @classmethod
    def _most_on_its_tiles(cls, problem: MappingProblem) -> int:
        """An input's rows lie in one tile."""
        return min(cls.most(problem), (problem.spec.hardware.rows or MOST_COPIES) * len(problem.mean))

    def on_inputs(self, draft: Draft) -> Draft:
        """A column's full scale follows its largest weight, so each spare row goes to the input whose weights are then
        the largest (D'Hondt's rule), by a 4-norm over the columns."""
        sizes = draft.mean.abs()
        if draft.variance is not None and not draft.spec.hardware.copies:
            sizes = sizes.maximum(draft.variance.sqrt() / cell_of(draft.spec).ceiling)
        tiles = split_evenly(min(self.count, self._most_on_its_tiles(draft.problem)), draft.spec.hardware.rows)
        counts = []
        for tile, part in zip(tiles, sizes.tensor_split(len(tiles)), strict=True):
            largest = part.amax(0).clamp_min(1e-30)
            loss = draft.problem.sensitivity * largest**2
            size = ((part / largest) ** 4 @ (loss / loss.sum().clamp_min(1e-30))) ** 0.25
            spare = tile.stop - tile.start - len(part)
            quotients = size[:, None] / torch.arange(1, spare + 1)
            winners = quotients.flatten().topk(spare).indices // max(spare, 1)
            counts.append(1 + winners.bincount(minlength=len(part)))
        return draft.with_encoding(sources=torch.arange(len(sizes)).repeat_interleave(torch.cat(counts)))


class _OfTheCircuit(Counted):
    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        """A converter's one more bit may not help, where two do."""
        return [cls(now.count + more) for more in (1, 2) if now and now.count + more <= _MOST_BITS]

    def on_inputs(self, draft: Draft) -> Draft:
        return replace(draft, spec=draft.spec.with_circuit(**{self.setting: self.count}))


class AdcBits(_OfTheCircuit):
    name, setting = "ADC bits", "adc_bits"


class DacBits(_OfTheCircuit):
    name, setting = "DAC bits", "dac_bits"


class Slices(_OfTheCircuit):
    name, setting = "slices", "slices"

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        is_possible = (
            now
            and problem.spec.steps
            and now.count < _MOST_SLICES
            and (problem.spec.levels or 0) ** (now.count + 1) <= _MOST_CODES
        )
        return [cls(now.count + 1)] if is_possible else []
