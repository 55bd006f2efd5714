"""What the kinds of measurement have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from devices.cards.sections import Conductance, Curve
from devices.errors import InputError
from devices.fitting.candidates import Options
from devices.fitting.states import FEWEST_READINGS, State
from devices.reading.measurements import Trace
from devices.shapes.law import Floats
from devices.shapes.shape import Shape


@dataclass(frozen=True)
class Job:
    """`provenance` holds a section's origin, note and sources. Steps add to `warnings`, and to `figures`."""

    options: Options
    in_siemens: bool
    provenance: dict[str, Any]
    rng: np.random.Generator
    warnings: list[str]
    figures: dict[str, Any] = field(default_factory=dict)

    def noted(self, note: str) -> dict[str, Any]:
        return self.provenance | {"note": note}


class Kind(NamedTuple):
    """`states` sorts the readings into scatter of one shape, and `sections` gives the fields of the card they fill."""

    states: Callable[[Sequence[Trace], Job], list[State]]
    sections: Callable[[Sequence[State], Shape, Job], dict[str, Any]]


class Curves(NamedTuple):
    """What a kind with no noise shape gives: `sections` of a card, or `hardware` settings.

    `points` holds, for each trace, its name, x, the readings and the fitted values.
    """

    points: list[tuple[str, Floats, Floats, Floats]]
    sections: dict[str, Any] | None = None
    hardware: dict[str, Any] | None = None


def usable(groups: dict[str, list[Trace]], job: Job, fewest: int = FEWEST_READINGS) -> dict[str, list[Trace]]:
    """The states that have enough readings, and readings that vary."""
    kept, reasons = {}, {}
    for name, traces in groups.items():
        several = [trace for trace in traces if len(trace.values) > 1]
        if (size := sum(len(trace.values) for trace in several)) < fewest:
            reasons[name] = f"has {size} usable readings, and a fit needs {fewest}"
        elif not any(np.ptp(trace.values) for trace in several):
            reasons[name] = "has readings that are all the same, so it shows no noise"
        else:
            kept[name] = several
    if reasons:
        name, reason = next(iter(reasons.items()))
        if not kept:
            raise InputError(f"nothing can be fitted: state {name!r} {reason}")
        job.warnings.append(f"Left out {len(reasons)} of {len(groups)} states: {name!r}, for one, {reason}.")
    return kept


def curve(conductances: Sequence[float], values: Sequence[float]) -> Curve:
    points, index = np.unique(conductances, return_inverse=True)
    means = np.bincount(index, values) / np.bincount(index)
    return Curve(conductance=tuple(points.tolist()), values=tuple(means.tolist()))


def conductance_range(
    means: Sequence[float], job: Job, note: str = "From the lowest state's mean to the highest's."
) -> Conductance | None:
    if len(means) < 2 or min(means) < 0 or max(means) <= min(means):
        return None
    provenance = job.noted(note)
    return Conductance(minimum=min(means), maximum=max(means), **provenance)


def need_siemens(job: Job) -> None:
    if not job.in_siemens:
        raise InputError(f"{job.options.kind} goes into a card in siemens, and the readings have no unit; pass `unit`")
