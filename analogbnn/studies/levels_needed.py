"""How many levels a verdict needs, where the card was measured at a few states and does not say how many it has."""

import bisect

from analogbnn.deployment.design import Design
from analogbnn.stats.energy_distance import MARGIN
from crossbar.mapping.steps.means import Rounding
from crossbar.nonidealities import Setup
from crossbar.programming.spec import specify

_LADDER = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 1024)
_FEW_STATES = 8
_LEAST_ROOM = 0.1  # of the distance


def has_unknown_levels(setup: Setup) -> bool:
    """A chip then takes any conductance between the states, which nothing has shown."""
    spec = specify(*setup)
    card = setup.device
    if spec.levels or not (setup.hardware.device_limits and card.conductance) or card.conductance.origin != "measured":
        return False
    return card.programming is None or len(card.programming.std.conductance) <= _FEW_STATES


def levels_needed(design: Design, setup: Setup, distance: float, optimises: bool) -> int:
    """By the tile model: the fewest that take only half of what the `distance` leaves of the margin."""

    def loss(levels: int | None) -> float:
        steps = [Rounding()] if levels and optimises else []
        found = design.outcomes(setup.with_hardware(levels=levels), lambda each: each.recipe.plus(*steps))
        return sum(each.loss for each in found)

    allowed = loss(None) + max((MARGIN - distance) / 2, _LEAST_ROOM * distance)
    ladder = _LADDER[setup.hardware.mapping == "offset" :]
    return ladder[bisect.bisect_left(ladder[:-1], True, key=lambda levels: loss(levels) <= allowed)]
