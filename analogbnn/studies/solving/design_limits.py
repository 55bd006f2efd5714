"""What the device must meet for the recommended design: how far each quantity may go from the card's own, all at once.

The design was confirmed on the device as it is. The quantities share the room that it leaves equally. Their losses
need not add up: errors that a posterior's width hides one at a time may show together. So the set is checked too.
"""

import math
from collections.abc import Collection
from functools import cache, partial

from analogbnn.studies.solving.chip_to_chip import ChipToChip
from analogbnn.studies.solving.confirmation import ConfirmedLimits
from analogbnn.studies.solving.limits import (
    QUANTITIES,
    Limit,
    limit_of,
    rounded_amount,
    share_of_chips,
    simulated_load,
    too_slow_to_confirm,
    varied_by,
)
from analogbnn.studies.solving.trials import Trials
from crossbar.array import check_setup
from crossbar.nonidealities import Setup
from crossbar.programming.spec import Spec, specify
from devices.errors import InputError

_LEAST_ROOM = 0.15  # of the allowed loss. A design at its limit still leaves 30% of the margin
# Of the way from the device's own amounts to each limit alone. Each is the last over the root of 2, for half the loss.
_SHARES = tuple(2 ** (-step / 2) for step in range(10))
_FOR_A_SECOND_TRY = 1 / 3  # the tile model underrates what coarse converters make of small errors


def design_limits(trials: Trials, chosen: Setup, allowed: float) -> ConfirmedLimits | None:
    """None if the chip that has them all fails. A quantity that this kind of cell lacks has no limit."""
    spec = specify(*chosen)
    whole = trials.bench.design(*chosen)
    design = whole.sampled()
    chips = ChipToChip(trials.bench, design, share_of_chips(trials.goal))
    before = design.losses(chosen)

    def with_amount(setup: Setup, name: str, amount: float) -> Setup:
        return varied_by(name, spec).with_amount(amount, setup, spec)

    def can_be_built(setup: Setup) -> bool:
        try:
            check_setup(*setup, trials.sampling.engine)
        except InputError:
            return False
        return True

    ladders = {
        name: rungs
        for name, quantity in QUANTITIES.items()
        if (rungs := [amount for amount in quantity.ladder if can_be_built(with_amount(chosen, name, amount))])
    }

    @cache
    def rise(name: str, amount: float) -> float:
        """In the loss, that most chips stay within."""
        trials.bench.progress("Finding the design's limits", [*ladders].index(name), len(ladders))
        setup = with_amount(chosen, name, amount)
        rises = {label: loss - before[label] for label, loss in design.losses(setup).items() if loss > before[label]}
        return chips.loss(name, setup, rises)

    def limit_alone(name: str, room: float) -> Limit:
        rungs = ladders[name]
        if varied_by(name, spec).is_modelled:
            value, is_worst_tried = limit_of(name, rungs, partial(rise, name), room, is_a_rise=True)
        else:
            value, is_worst_tried = limit_of(name, rungs, partial(simulated_load, trials, spec, name), room / allowed)
        return Limit(value or rungs[0], is_worst_tried)

    aim = allowed / trials.room
    room = max(aim - sum(before.values()), _LEAST_ROOM * aim)
    alone = {name: limit_alone(name, room / len(ladders)) for name in ladders}

    def limits_at(share: float) -> dict[str, float]:
        return {name: _part_of_the_way(name, limit, share, spec) for name, limit in alone.items()}

    def with_limits(limits: dict[str, float], left_out: Collection[str] = ()) -> Setup:
        setup = chosen
        for name in (name for name in limits if name not in left_out):
            setup = with_amount(setup, name, limits[name])
        return setup

    @cache
    def loss_at(share: float) -> float:
        setup = with_limits(limits_at(share))
        return sum(design.losses(setup).values()) if can_be_built(setup) else math.inf

    def fits_together(share: float) -> bool:
        """No limit is tightened for a loss that even the tightest leave, as of an older chip's louder noise."""
        return loss_at(share) - sum(before.values()) <= room or loss_at(share) - loss_at(_SHARES[-1]) <= room

    share = next(filter(fits_together, _SHARES), _SHARES[-1])
    left_out = too_slow_to_confirm(whole)
    for attempt, tried in enumerate((share, _FOR_A_SECOND_TRY * share)):
        limits = limits_at(tried)
        if not can_be_built(setup := with_limits(limits, left_out)):
            return None
        confirmation = trials.confirm(setup, attempt, whole)
        if confirmation.holds:
            break
    if confirmation.verdict == "different":
        return None
    worst_tried = [name for name, limit in alone.items() if limit.is_worst_tried]
    return ConfirmedLimits(confirmation, left_out, {**limits}, worst_tried)


def _part_of_the_way(name: str, limit: Limit, share: float, spec: Spec) -> float:
    """From what the device has, or from a perfect one, to the limit. It never asks for a better device."""
    assert limit.value
    kind, more_is_better = varied_by(name, spec), QUANTITIES[name].more_is_better
    has = kind.amount(spec) if kind.is_active(spec) else None  # a new chip has not drifted
    amount = limit.value
    if share < 1 and not limit.is_worst_tried:
        power = -1 if more_is_better else 1  # which makes it an error
        start = has**power if has else 0.0
        amount = rounded_amount(name, (start + share * (amount**power - start)) ** power)
    if not has:
        return amount
    return min(amount, has) if more_is_better else max(amount, has)
