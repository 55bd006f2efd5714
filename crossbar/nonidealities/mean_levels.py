"""A device has few levels. A mean is rounded when its cell is placed, in programming/levels.py."""

from typing import Any

from crossbar.nonidealities.nonideality import NonIdeality, Quantity, Setup, Timing, ladder
from crossbar.programming.spec import Spec


class MeanLevels(NonIdeality):
    name = "mean levels"
    term = "quantisation of the means"
    remedy = "bit slicing (slices = 2) in `hardware`, or a device with more levels"
    timing = Timing.DESIGN
    shared_off = {"levels": None, "slices": None}
    card_off = {"conductance.levels": None}
    quantity = Quantity("levels", "levels", tuple(dict.fromkeys(map(round, ladder(4096, 2)))), 16)
    seen_by_training = True

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.levels)

    def eased(self, spec: Spec) -> dict[str, Any]:
        return {"slices": spec.slices + 1} if spec.steps and (spec.levels or 0) ** (spec.slices + 1) <= 2**24 else {}

    def amount(self, spec: Spec) -> float | None:
        return spec.levels

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        return setup.with_hardware(levels=round(amount))
