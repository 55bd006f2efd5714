"""The specification sheet: each quantity's limit with all else ideal, and limits that hold together."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from analogbnn.stats.checks import SURE_SHARE
from analogbnn.studies.solving.bisection import last_passing
from analogbnn.studies.solving.quantities import QUANTITIES, ideal_setup, varied_by
from analogbnn.studies.solving.trials import Trials
from crossbar.nonidealities import BY_NAME, NonIdeality, Setup, with_only
from crossbar.programming.spec import Spec
from crossbar.programming.time_scales import correlation_time

_SHARES = (1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64, 1 / 128)  # of the allowed load, for each quantity
_CONFIRMATIONS = 2
Limit = dict[str, Any]  # `value`, and the last `rung` of the ladder that passed with its `load`


@dataclass(frozen=True)
class Requirement:
    """`needs` is the limit with all else ideal, and `needs_together` one of a set. `any_tried` says that the worst
    value tried still passed. `has` is None where neither the card nor the hardware says. A `factor` above 1 is that by
    which the device misses `needs`."""

    quantity: str
    unit: str = ""
    bound: str | None = None  # "at least" or "at most"
    needs: float | None = None
    needs_together: float | None = None
    has: float | None = None
    enough: bool | None = None
    enough_together: bool | None = None
    factor: float | None = None
    any_tried: bool = False


def limit_alone(trials: Trials, spec: Spec, name: str) -> Limit:
    """Between the two rungs that enclose it, the limit is interpolated in logarithms. It is None if none passes."""
    quantity, ladder = QUANTITIES[name], QUANTITIES[name].ladder

    def load_at(rung: int) -> float:
        return trials(*varied_by(name, spec).with_amount(ladder[rung], ideal_setup(spec), spec)).load

    start = int(np.abs(np.log(np.divide(ladder, quantity.usual))).argmin())
    if (rung := last_passing(load_at, len(ladder), SURE_SHARE, start, growth=2)) < 0:
        return {"value": None, "rung": 0, "load": load_at(0)}
    ends = range(rung, min(rung + 2, len(ladder)))
    loads = np.log([max(load_at(end), 1e-6) for end in ends])
    value = math.exp(np.interp(math.log(SURE_SHARE), loads, np.log([ladder[end] for end in ends])))
    return {
        "value": math.ceil(value - 1e-9) if name == "levels" else float(f"{value:.2g}"),
        "rung": rung,
        "load": load_at(rung),
    }


def loads_alone(trials: Trials, setup: Setup, kinds: list[type[NonIdeality]]) -> dict[str, float]:
    """Of the chip with each of those non-idealities and no other, largest first."""
    found = {kind.name: trials(*with_only(kind, *setup)).load for kind in kinds}
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def limits_together(trials: Trials, spec: Spec, alone: dict[str, Limit]) -> dict[str, Any]:
    """Each quantity gets an equal share of the load, which is halved until they pass together and are confirmed."""
    found: dict[str, Any] = {"limits": {}, "confirmation": None}
    attempt = 0
    for share in _SHARES:
        setup, values = ideal_setup(spec), {}
        for name, limit in alone.items():
            back = math.ceil(math.log2(max(limit["load"] / (share * SURE_SHARE), 1.0)))
            values[name] = QUANTITIES[name].ladder[max(limit["rung"] - back, 0)]
            setup = varied_by(name, spec).with_amount(values[name], setup, spec)
        if values != found["limits"] and trials(*setup).load <= SURE_SHARE:
            found, attempt = {"limits": values, "confirmation": trials.confirm(*setup, attempt)}, attempt + 1
            if found["confirmation"]["verdict"] == "equivalent" or attempt == _CONFIRMATIONS:
                break
    return (
        found | {"limits": {}} if found["confirmation"] and found["confirmation"]["verdict"] == "different" else found
    )


def requirements(
    trials: Trials, spec: Spec, alone: dict[str, Limit], together: dict[str, float], others: dict[str, float]
) -> list[Requirement]:
    found = []
    for name, quantity in QUANTITIES.items():
        needs, bound = alone[name]["value"], "at least" if quantity.more_is_better else "at most"
        any_tried = needs is not None and alone[name]["rung"] == len(quantity.ladder) - 1
        found.append(
            _judged(
                name, quantity.unit, bound, needs, together.get(name), varied_by(name, spec).amount(spec), any_tried
            )
        )
    # Reads that are three correlation times apart correlate by 0.05.
    longest = (spec.hardware.read_interval or spec.hardware.cost.read_time) / 3
    has = correlation_time(spec.device, spec.hardware)
    any_will_do = spec.hardware.cost.samples == 1  # one sample needs no independent reads
    found.insert(-1, _judged("correlation time", "seconds", "at most", longest, longest, has, any_will_do))
    return [*found, *(Requirement(BY_NAME[name].term, enough=load <= SURE_SHARE) for name, load in others.items())]


def _judged(
    name: str, unit: str, bound: str, needs: float | None, together: float | None, has: float | None, any_tried: bool
) -> Requirement:
    def factor(limit: float | None) -> float | None:
        if has is None or not limit:
            return None
        return limit / has if bound == "at least" else has / limit

    alone, joint = factor(needs), factor(together)
    if any_tried and alone and alone > 1:  # the device lies beyond all that was tried
        return Requirement(name, unit, bound, needs, together, has, name == "correlation time" or None, any_tried=True)
    enough, enough_together = (None if each is None else each <= 1 for each in (alone, joint))
    return Requirement(name, unit, bound, needs, together, has, enough, enough_together, alone, any_tried)
