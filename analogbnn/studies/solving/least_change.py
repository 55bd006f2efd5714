"""The least change to a device with which its nearest design would pass, by the tile model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from analogbnn.deployment.design import Design, Losses, summed
from crossbar.nonidealities import BY_NAME, NonIdeality, Setup, without
from crossbar.nonidealities.converter_errors import AdcQuantisation, DacQuantisation
from crossbar.programming.spec import specify

_MOST_STEPS = 12
_LONGEST_STEP = 8  # a cause is cut by at most this factor before the others are looked at again
_HELPS = 0.8
_SEARCHED = AdcQuantisation.name, DacQuantisation.name


@dataclass(frozen=True)
class DeviceChange:
    """`needs` is None if the non-ideality must go altogether."""

    cause: str
    unit: str
    has: float | None
    needs: float | None


def least_change(design: Design, start: Setup, allowed: float) -> list[DeviceChange]:
    """The largest cause is cut, at least once, until those of the device are within what is allowed."""

    def losses_with(changes: dict[str, DeviceChange]) -> Losses:
        found = summed(design.losses_by_cause(changed(start, changes.values())))
        return {name: loss for name, loss in found.items() if name not in _SEARCHED}

    changes: dict[str, DeviceChange] = {}
    losses = losses_with(changes)
    for _ in range(_MOST_STEPS):
        if not losses or (changes and sum(losses.values()) <= allowed):
            break
        name, part = next(iter(losses.items()))
        kind = BY_NAME[name]
        wanted = max(allowed - (sum(losses.values()) - part), part / _LONGEST_STEP, 1e-30)
        has = kind.of(start.hardware).amount(specify(*start))
        now = changes[name].needs if name in changes else has
        for needs in dict.fromkeys([_better_amount(kind, now, part / wanted), None]):
            changes[name] = DeviceChange(name, kind.quantity.unit if kind.quantity else "", has, needs)
            losses = losses_with(changes)
            if losses.get(name, 0.0) <= _HELPS * part:
                break
    return [*changes.values()]


def changed(setup: Setup, changes: Iterable[DeviceChange]) -> Setup:
    spec = specify(*setup)
    for change in changes:
        kind = BY_NAME[change.cause]
        if change.needs is None:
            setup = without([kind], *setup)
        else:
            setup = kind.of(spec.hardware).with_amount(change.needs, setup, spec)
    return setup


def _better_amount(kind: type[NonIdeality], amount: float | None, factor: float) -> float | None:
    """That divides its loss by the factor. None if its quantity has no such value."""
    if not (kind.quantity and amount):
        return None
    ladder = kind.quantity.ladder
    rung = int(np.abs(np.log(np.divide(ladder, amount))).argmin()) - math.ceil(math.log2(max(factor, 2)))
    return ladder[rung] if rung >= 0 else None
