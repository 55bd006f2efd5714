"""The result of `solve`."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from analogbnn.comparing.sampling_options import Sampling
from analogbnn.deployment.cost import Cost
from analogbnn.deployment.digital_cost import WAITING
from analogbnn.serialising import plain, versions
from analogbnn.studies.solving.confirmation import Confirmation, ConfirmedChange, ConfirmedLimits
from analogbnn.studies.solving.goal import Goal
from analogbnn.studies.solving.sheet import CORRELATION_TIME, Requirement
from crossbar import Hardware
from crossbar.read_cost import Item
from devices import Device


@dataclass(frozen=True)
class SheetRow:
    """One limit. A row without a `bound` has no scale, and passes or fails as it is. With one, `limit` is None if no
    value passes. It `is_free` if any value that was tried will do."""

    quantity: str
    unit: str
    bound: str | None
    limit: float | None
    has: float | None
    enough: bool | None
    is_free: bool = False

    @property
    def factor(self) -> float | None:
        """Above 1, that by which the device misses the limit."""
        if not (self.limit and self.has):
            return None
        return self.limit / self.has if self.bound == "at least" else self.has / self.limit


def _for_one_cell(row: Requirement) -> SheetRow:
    """The limit that holds together with the others, if such a set was confirmed."""
    limit = row.needs and (row.needs_together or row.needs)
    enough = row.enough if row.enough_together is None else row.enough_together
    return SheetRow(row.quantity, row.unit, row.bound, limit, row.has, enough, row.any_tried and limit == row.needs)


def _for_the_design(row: Requirement, worst_tried: list[str]) -> SheetRow:
    """What has no limit of its own was confirmed with as much as the device has."""
    if row.for_design is None:
        return SheetRow(row.quantity, row.unit, row.bound, row.has, row.has, enough=True)
    judged = SheetRow(row.quantity, row.unit, row.bound, row.for_design, row.has, None, row.quantity in worst_tried)
    if row.has is None or (judged.is_free and (judged.factor or 0) > 1):  # then it lies beyond all that was tried
        return judged
    return replace(judged, enough=(judged.factor or 0) <= 1)


@dataclass(frozen=True, repr=False, eq=False)
class Solution:
    """`hardware` is the cheapest circuit found, and `cost` that of one prediction on it; both are None if none works.

    Then `nearest` is the best circuit, and `change` the least change to the device with which a design would pass.
    `confirmation` has the circuit's verdicts on inputs and seeds that the search did not see. `together` has those of
    the limits for one cell a weight, and `for_design` those of the limits on that circuit, unless they failed.
    `causes` gives each non-ideality's share of the margin, if no circuit works or a
    budget was asked for. `samplers` has the tile model's figures for read noise and for programmed copies, and `tried`
    has points of the chosen one's front. Drift is over the `life`, in seconds, at the `temperature`.
    """

    name: str
    device: Device
    given: Hardware
    goal: Goal
    sampling: Sampling
    sheet: list[Requirement]
    together: ConfirmedLimits
    for_design: ConfirmedLimits | None
    life: float
    temperature: float | None
    hardware: Hardware | None
    nearest: Hardware | None
    confirmation: Confirmation
    samplers: list[dict[str, Any]]
    causes: dict[str, float]
    change: ConfirmedChange | None
    tried: list[dict[str, Any]]
    trials: int
    warnings: list[str]

    @property
    def cost(self) -> Cost | None:
        return self.confirmation.cost if self.hardware else None

    @property
    def requirements(self) -> pd.DataFrame:
        """Every kind of limit. Its `enough` and `factor` are for one cell a weight."""
        return pd.DataFrame(map(asdict, self.sheet)).set_index("quantity")

    @property
    def specification(self) -> list[SheetRow]:
        """The sheet that is shown: for the recommended design, or without one for one cell a weight. Where no looser
        limits were confirmed for the design, they are the device's own figures."""
        if not (self.hardware and self.cost):
            return [*map(_for_one_cell, self.sheet)]
        worst_tried = self.for_design.worst_tried if self.for_design else []
        rows = []
        for row in self.sheet:
            if row.quantity == CORRELATION_TIME:
                copies_never_wait = self.hardware.copies and not self.cost.items.get(WAITING, Item()).time
                timing = _for_one_cell(row)
                rows.append(replace(timing, enough=True, is_free=True) if copies_never_wait else timing)
            elif row.for_design or row.has or not row.bound:
                rows.append(_for_the_design(row, worst_tried))
        return rows

    @property
    def front(self) -> pd.DataFrame:
        """Circuits from the cheapest on, with the tile model's figures. The column `hardware` has each one whole."""
        return pd.DataFrame([row | {"hardware": Hardware.model_validate(row["hardware"])} for row in self.tried])

    @property
    def summary(self) -> dict[str, Any]:
        summary = {
            "format": "analogbnn-solve-summary",
            "version": 1,
            "model": self.name,
            "device": self.device.model_dump(exclude_none=True),
            **self.goal.model_dump(),
            "sampling": self.sampling.model_dump(),
            "requirements": self.sheet,
            "together": self.together.summary,
            "for_design": self.for_design and self.for_design.summary,
            "life": self.life,
            "temperature": self.temperature,
            "margin": self.confirmation.levels[self.goal.level].margin,
            "hardware": self.hardware and self.hardware.model_dump(),
            "nearest": self.nearest and self.nearest.model_dump(),
            "change": self.change and self.change.summary,
            "cost": self.cost,
            "confirmation": self.confirmation.summary,
            "samplers": self.samplers,
            "causes": self.causes,
            "tried": [{name: value for name, value in row.items() if name != "hardware"} for row in self.tried],
            "trials": self.trials,
            "warnings": self.warnings,
            "versions": versions("torch", "numba"),
        }
        return plain(summary)

    def __repr__(self) -> str:
        return "\n\n".join(table.to_string(na_rep="-", float_format=_three_digits) for table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(table.to_html(na_rep="-", float_format=_three_digits) for table in self._tables())

    def _tables(self) -> list[pd.DataFrame]:
        sheet = pd.DataFrame(map(asdict, self.specification)).set_index("quantity")[["bound", "limit", "has", "enough"]]
        if not (self.hardware and self.cost):
            return [sheet, pd.DataFrame({"no circuit works; share of the margin": self.causes})]
        units = {"energy": "J", "area": "m²", "latency": "s"}
        totals = {name: f"{getattr(self.cost, name):.3g} {unit}" for name, unit in units.items()}
        totals["samples"] = str(self.cost.samples)
        design = circuit_settings(self.hardware) | totals | {"verdict": self.confirmation.verdict}
        return [sheet, pd.DataFrame({"cheapest design": design})]


def _three_digits(value: float) -> str:
    return f"{value:.3g}"


def circuit_settings(hardware: Hardware) -> dict[str, Any]:
    """Those that the search chooses."""
    names: tuple[str, ...] = (
        "rows",
        "columns",
        "dac_bits",
        "adc_bits",
        "input_scaling",
        "row_copies",
        "column_copies",
        "reads",
    )
    names += ("copies",) * bool(hardware.copies)
    own = "; ".join(
        f"{layer} {name} = {value}" for layer, each in hardware.layers.items() for name, value in each.items()
    )
    return {name: getattr(hardware, name) for name in names} | {"slices": hardware.slices or 1, "layers": own}
