"""One chip against time, with and without recalibration."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import nn

from analogbnn.deployment.after_programming import aged, recalibrated
from analogbnn.studies.rounds import USUAL_SAMPLES
from analogbnn.studies.testbench import Testbench
from analogbnn.studies.verdicts import Distance

_OF_THE_NEW_CHIP = 2.0  # times its distance is allowed, if that is more than the margin


@dataclass(frozen=True)
class State:
    """The distance is on the outputs, and `verdicts` go by level."""

    distance: float
    verdicts: Mapping[str, str]
    scores: dict[str, float]


@dataclass(frozen=True)
class AtAge:
    age: float
    as_it_was: State
    recalibrated: State


@dataclass(frozen=True)
class Lifetime:
    """A chip that is recalibrated only when its distance has passed `allowed` needs that at each of `recalibrations`.
    From the age `worn_out` on, that no longer brings it back. Both are among the ages that were tried."""

    ages: list[AtAge]
    allowed: float
    recalibrations: list[float]
    worn_out: float | None


def lifetime(bench: Testbench, chip: nn.Module, new: Distance, ages: Sequence[float]) -> Lifetime:
    typical = bench.subject.with_calibration().calibration
    allowed = max(new.margin, _OF_THE_NEW_CHIP * new.distance)

    def state(other: nn.Module, label: str) -> State:
        with warnings.catch_warnings(action="ignore"):
            found = bench.examine(other, label, most=USUAL_SAMPLES)[0]
        verdicts = {level: each.verdict for level, each in found.comparison.levels.items()}
        return State(found.comparison.outputs.distance, verdicts, found.scores)

    rows, recalibrations, worn_out = [], list[float](), None
    maintained = chip
    for age in sorted({*ages}):
        older = aged(chip, age)
        mended = recalibrated(older, typical)
        row = AtAge(age, state(older, f"chip at {age:g} s"), state(mended, f"recalibrated chip at {age:g} s"))
        rows.append(row)
        if worn_out is not None:
            continue
        now = row.as_it_was if maintained is chip else state(aged(maintained, age), f"maintained chip at {age:g} s")
        if now.distance > allowed and row.recalibrated.distance > allowed:
            worn_out = age
        elif now.distance > allowed:
            maintained = mended
            recalibrations.append(age)
    return Lifetime(rows, allowed, recalibrations, worn_out)
