"""What the device must meet for the recommended design: how far each quantity may go from the card's own, all at once.

The design was confirmed on the device as it is. The quantities share the room that it leaves equally.
"""

from functools import cache, partial
from typing import Any

from analogbnn.studies.solving.chip_to_chip import degrees_of_freedom, devices_of, loss_within
from analogbnn.studies.solving.limits import limit_of, share_of_chips, simulated_load, too_slow_to_confirm
from analogbnn.studies.solving.quantities import QUANTITIES, varied_by
from analogbnn.studies.solving.trials import Trials
from crossbar.nonidealities import Setup
from crossbar.nonidealities.nonideality import Timing
from crossbar.programming.spec import specify

_LEAST_ROOM = 0.15  # of the allowed loss. A design at its limit still leaves 30% of the margin
_TIGHTER = 8  # for a second try: the tile model underrates what coarse converters make of small errors


def design_limits(trials: Trials, chosen: Setup, allowed: float) -> dict[str, Any] | None:
    """The `limits` by quantity, with the record of one simulated chip that has them all. None if that fails."""
    spec = specify(*chosen)
    design = trials.bench.design(*chosen)
    devices, freedom = devices_of(design), degrees_of_freedom(trials.bench)
    before = design.losses(chosen)
    most_room = max(allowed - sum(before.values()), _LEAST_ROOM * allowed) / len(QUANTITIES)

    def with_amount(setup: Setup, name: str, amount: float) -> Setup:
        return varied_by(name, spec).with_amount(amount, setup, spec)

    @cache
    def rise(name: str, amount: float) -> float:
        """In the loss, that most chips stay within."""
        trials.bench.progress("Finding the design's limits", [*QUANTITIES].index(name), len(QUANTITIES))
        setup = with_amount(chosen, name, amount)
        rises = {label: loss - before[label] for label, loss in design.losses(setup).items() if loss > before[label]}
        kind = varied_by(name, specify(*setup))
        if kind.timing is not Timing.CHIP:
            return sum(rises.values())
        return loss_within(share_of_chips(trials.goal), rises, devices, kind.share_of_devices(specify(*setup)), freedom)

    def limit(name: str, room: float) -> float:
        quantity, kind = QUANTITIES[name], varied_by(name, spec)
        if kind.is_modelled:
            value = limit_of(name, lambda rung: rise(name, quantity.ladder[rung]) / room, 1.0, is_a_rise=True).value
        else:
            value = limit_of(name, partial(simulated_load, trials, spec, name), room / allowed).value
        amounts = [value or quantity.ladder[0]]
        if (has := kind.amount(spec)) and kind.is_active(spec):  # a new chip has not drifted
            amounts.append(has)
        return min(amounts) if quantity.more_is_better else max(amounts)

    left_out = too_slow_to_confirm(design)
    for attempt, room in enumerate((most_room, most_room / _TIGHTER)):
        limits = {name: limit(name, room) for name in QUANTITIES}
        setup = chosen
        for name in (name for name in limits if name not in left_out):
            setup = with_amount(setup, name, limits[name])
        confirmation = trials.confirm(setup, attempt, with_yield=False)
        if confirmation.holds:
            break
    if confirmation.verdict == "different":
        return None
    return confirmation.record | {"limits": limits, "left_out": left_out}
