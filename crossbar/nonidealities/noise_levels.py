"""A tunable noise cell has a floor, a ceiling and few levels. A std is rounded when its cell is placed."""

from typing import ClassVar

from crossbar.cell_kinds import cell_of
from crossbar.nonidealities.nonideality import NonIdeality, Quantity, Setup, Timing, ladder
from crossbar.programming.spec import Spec


class NoiseLevels(NonIdeality):
    name = "noise range and levels"
    term = "noise range and levels"
    remedy = "a noise cell with a wider range or more levels"
    timing = Timing.DESIGN
    shared_off = {"noise_ratio": None, "noise_ceiling": None}
    card_off = {"noise_range": None}
    quantity: ClassVar[Quantity] = Quantity("noise range", "largest std over smallest", ladder(1024, 1), 8)
    limits_stds = True
    seen_by_training = True

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.noise_range)

    def amount(self, spec: Spec) -> float | None:
        return cell_of(spec).noise_ratio

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        return setup.with_hardware(noise_ratio=amount)
