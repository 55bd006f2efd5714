"""What the device must meet for the recommended design: how far each quantity may go from the card's own, all at once.

The design was confirmed on the device as it is. The quantities share the room that it leaves equally.
"""

from functools import cache, partial

from analogbnn.studies.solving.chip_to_chip import ChipToChip
from analogbnn.studies.solving.confirmation import ConfirmedLimits
from analogbnn.studies.solving.limits import (
    QUANTITIES,
    Limit,
    limit_of,
    share_of_chips,
    simulated_load,
    too_slow_to_confirm,
    varied_by,
)
from analogbnn.studies.solving.trials import Trials
from crossbar.array import check_setup
from crossbar.nonidealities import Setup
from crossbar.programming.spec import specify
from devices.errors import InputError

_LEAST_ROOM = 0.15  # of the allowed loss. A design at its limit still leaves 30% of the margin
_TIGHTER = 8  # for a second try: the tile model underrates what coarse converters make of small errors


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

    def limit(name: str, room: float) -> Limit:
        kind, rungs = varied_by(name, spec), ladders[name]
        if kind.is_modelled:
            value, is_worst_tried = limit_of(name, rungs, partial(rise, name), room, is_a_rise=True)
        else:
            value, is_worst_tried = limit_of(name, rungs, partial(simulated_load, trials, spec, name), room / allowed)
        amounts = [value or rungs[0]]
        if (has := kind.amount(spec)) and kind.is_active(spec):  # a new chip has not drifted
            amounts.append(has)
        return Limit(min(amounts) if QUANTITIES[name].more_is_better else max(amounts), is_worst_tried)

    left_out = too_slow_to_confirm(whole)
    aim = allowed / trials.room
    most_room = max(aim - sum(before.values()), _LEAST_ROOM * aim) / len(ladders)
    for attempt, room in enumerate((most_room, most_room / _TIGHTER)):
        limits = {name: limit(name, room) for name in ladders}
        setup = chosen
        for name, (amount, _) in limits.items():
            if amount and name not in left_out:
                setup = with_amount(setup, name, amount)
        if not can_be_built(setup):
            return None
        confirmation = trials.confirm(setup, attempt, whole)
        if confirmation.holds:
            break
    if confirmation.verdict == "different":
        return None
    values = {name: limit.value for name, limit in limits.items()}
    worst_tried = [name for name, limit in limits.items() if limit.is_worst_tried]
    return ConfirmedLimits(confirmation, left_out, values, worst_tried)
