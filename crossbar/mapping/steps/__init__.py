"""Every step of a mapping, in the order in which they act, and a layer's list of them."""

from collections.abc import Iterable
from typing import Self

from crossbar.mapping.draft import Step
from crossbar.mapping.steps.gains import ColumnGains
from crossbar.mapping.steps.inputs import Balance, Centre, InputScaling, Rotate, UnsignedInputs
from crossbar.mapping.steps.means import Compensation, Distillation, Predistortion, Rounding
from crossbar.mapping.steps.ranges import FittedRanges
from crossbar.mapping.steps.spares import AdcBits, ColumnCopies, Counted, DacBits, ExtraReads, RowCopies, Slices
from crossbar.mapping.steps.stds import Absorb, OutputVariances
from crossbar.mapping.steps.write_verify import WriteVerify

CIRCUIT: tuple[type[Counted], ...] = AdcBits, DacBits, Slices  # which `solve` searches
SPARES: tuple[type[Counted], ...] = ColumnCopies, ExtraReads, RowCopies  # each can be taken again and again
FITTED: tuple[type[Step], ...] = (
    *(InputScaling, UnsignedInputs, Centre, Balance, Rotate),
    *(FittedRanges, ColumnGains, Rounding, Predistortion, Absorb, OutputVariances, Compensation),
)
STEPS: tuple[type[Step], ...] = (*CIRCUIT, *FITTED, *SPARES, Distillation, WriteVerify)
BY_NAME = {kind.name: kind for kind in STEPS}


class Recipe(tuple[Step, ...]):
    """At most one step of each kind."""

    def __new__(cls, steps: Iterable[Step] = ()) -> Self:
        by_kind = {type(step): step for step in steps}
        return super().__new__(cls, (by_kind[kind] for kind in STEPS if kind in by_kind))

    def get(self, kind: type[Step]) -> Step | None:
        return next((step for step in self if type(step) is kind), None)

    def count_of(self, kind: type[Counted], without_it: int = 1) -> int:
        step = self.get(kind)
        return step.count if isinstance(step, Counted) else without_it

    def plus(self, *steps: Step) -> "Recipe":
        return Recipe([*self, *steps])

    def less(self, *kinds: type[Step]) -> "Recipe":
        return Recipe(step for step in self if type(step) not in kinds)
