"""Readings, sorted into traces."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from devices.cards.sections import SourceFile
from devices.errors import InputError
from devices.reading.step_tables import StepTable
from devices.shapes.law import Floats

MAX_READINGS = 30_000_000
MAX_TRACES = 100_000


@dataclass(frozen=True, eq=False)
class Trace:
    """The readings of one cell in one state. They are in order of time, unless they come from a histogram.

    `controls` holds what each reading was taken at: its target, its pulse, or its voltage in an I-V sweep, whose values
    are currents. `tolerances` are the half widths of the targets' windows. Temperatures are in degrees Celsius.
    """

    state: str
    cell: str
    values: Floats
    times: Floats | None = None
    interval: float | None = None
    ordered: bool = True
    controls: Floats | None = None
    temperatures: Floats | None = None
    tolerances: Floats | None = None

    def part(self, which: slice | np.ndarray) -> "Trace":
        arrays: dict[str, Any] = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **{name: each[which] for name, each in arrays.items()})


@dataclass
class Measurements:
    """`taken` says which columns and units were used."""

    traces: list[Trace] = field(default_factory=list)
    in_siemens: bool = True
    taken: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dropped: int = 0
    simulated: bool = False
    sources: list[SourceFile] = field(default_factory=list)
    step_tables: list[StepTable] = field(default_factory=list)


def check_size(readings: float, traces: int) -> None:
    if readings > MAX_READINGS:
        raise InputError(f"there are more than the limit of {MAX_READINGS:,} readings")
    if traces > MAX_TRACES:
        raise InputError(f"there are more than the limit of {MAX_TRACES:,} traces; are the state and the cell right?")
