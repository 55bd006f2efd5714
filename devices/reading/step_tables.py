"""CrossSim's lookup tables: a row of conductances, a row of probabilities, and then for each probability a row with
that quantile of one pulse's change."""

from dataclasses import dataclass

import numpy as np

from devices.errors import InputError
from devices.reading.table import Layout, Table
from devices.reading.units import parse_unit
from devices.shapes.law import Floats

_FEWEST = 3


@dataclass(frozen=True)
class StepTable:
    """In siemens. `steps` is (probabilities, conductances)."""

    conductances: Floats
    probabilities: Floats
    steps: Floats


def step_table_in(table: Table, layout: Layout) -> StepTable | None:
    """None unless it has exactly that form."""
    counts = np.isfinite(table.values).sum(1)
    lengths = counts[counts > 0]
    if len(lengths) < 2 + _FEWEST or len(lengths) != 2 + lengths[1] or (lengths[2:] != lengths[0]).any():
        return None
    conductances, probabilities, *steps = (row[np.isfinite(row)] for row in table.values[counts > 0])
    rises = len(conductances) >= _FEWEST and (np.diff(conductances) > 0).all() and (np.diff(probabilities) >= 0).all()
    if not (rises and 0 <= probabilities[0] < 0.2 and 0.8 < probabilities[-1] <= 1):
        return None
    if layout.kind != "pulse-ramp":
        raise InputError("it is a CrossSim table of one pulse's change; pass `kind=pulse-ramp`")
    unit = parse_unit(layout.unit or "S", "conductance")
    if unit is None or unit.quantity != "conductance":
        raise InputError(f"a CrossSim table holds conductances, so its `unit` cannot be {layout.unit!r}")
    return StepTable(unit.factor * conductances, probabilities, unit.factor * np.array(steps))
