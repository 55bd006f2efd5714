"""The least change to a device with which its nearest design would pass."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from analogbnn.deployment.prediction import losses_by_layer, summed
from analogbnn.studies.solving.trials import Trials
from crossbar.nonidealities import BY_NAME, NonIdeality, Setup, without
from crossbar.programming.spec import specify

_MOST_STEPS, _CONFIRMATIONS = 12, 3
_LONGEST_STEP = 8  # a cause is cut by at most this factor before the others are looked at again
_HELPS = 0.8


@dataclass(frozen=True)
class Change:
    """`needs` is None if the non-ideality must go altogether."""

    cause: str
    unit: str
    has: float | None
    needs: float | None


def least_change(trials: Trials, start: Setup, allowed: float) -> dict[str, Any] | None:
    """Its `changes`, and the `confirmation` of the same circuit on the changed device. The largest cause is cut until
    the tile model passes, and further if the simulation does not."""
    design, spec = trials.bench.design(*start), specify(*start)
    setup, changes, found = start, {}, None
    losses = summed(losses_by_layer(design, setup))
    for attempt in range(_CONFIRMATIONS):
        for _ in range(_MOST_STEPS):
            if sum(losses.values()) <= allowed:
                break
            name, part = next(iter(losses.items()))
            kind = BY_NAME[name]
            wanted = max(allowed - (sum(losses.values()) - part), part / _LONGEST_STEP)
            amount = _better_amount(kind, setup, part / wanted)
            lessened = setup if amount is None else kind.of(setup.hardware).with_amount(amount, setup, spec)
            losses = summed(losses_by_layer(design, lessened))
            if losses.get(name, 0.0) > _HELPS * part:
                amount, lessened = None, without([kind], *setup)
                losses = summed(losses_by_layer(design, lessened))
            has = kind.of(start.hardware).amount(spec)
            setup, changes[name] = lessened, Change(name, kind.quantity.unit if kind.quantity else "", has, amount)
        if not changes:
            return None
        confirmation = trials.confirm(setup, attempt)
        found = {"changes": [*changes.values()], "confirmation": confirmation.record}
        if confirmation.holds:
            break
        allowed = confirmation.tightened(sum(losses.values()))
    return found


def _better_amount(kind: type[NonIdeality], setup: Setup, factor: float) -> float | None:
    """That divides its loss by the factor. None if its quantity has no such value."""
    amount = kind.of(setup.hardware).amount(specify(*setup))
    if not (kind.quantity and amount):
        return None
    ladder = kind.quantity.ladder
    rung = int(np.abs(np.log(np.divide(ladder, amount))).argmin()) - max(math.ceil(math.log2(factor)), 1)
    return ladder[rung] if rung >= 0 else None
