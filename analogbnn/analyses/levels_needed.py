"""How many levels a verdict needs, where the card was measured at a few states and does not say how many it has."""

import bisect

from analogbnn.analyses.analysis import Analysis, StudyContext
from analogbnn.display.prose import Prose
from analogbnn.stats.divergences import MARGIN
from crossbar.mapping.steps.means import Rounding
from crossbar.nonidealities import Setup
from crossbar.programming.spec import specify

_LADDER = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 1024)
_FEW_STATES = 8
_LEAST_ROOM = 0.1  # of the distance


def _has_unknown_levels(setup: Setup) -> bool:
    """A chip then takes any conductance between the states, which nothing has shown."""
    spec = specify(*setup)
    card = setup.device
    if spec.levels or not (setup.hardware.device_limits and card.conductance) or card.conductance.origin != "measured":
        return False
    return card.programming is None or len(card.programming.std.conductance) <= _FEW_STATES


def _run(study: StudyContext) -> int | None:
    """By the tile model: the fewest that take only half of what the distance leaves of the margin."""
    design, setup = study.design, study.setup
    comparison = study.outcome.analog.comparison
    is_hopeless = all(each.verdict == "different" for each in comparison.levels.values())
    if design is None or is_hopeless or not _has_unknown_levels(setup):
        return None
    distance = max(comparison.outputs.distance, 0.0)

    def loss(levels: int | None) -> float:
        steps = [Rounding()] if levels and study.bench.sampling.optimise else []
        found = design.outcomes(setup.with_hardware(levels=levels), lambda each: each.recipe.plus(*steps))
        return sum(each.loss for each in found)

    allowed = loss(None) + max((MARGIN - distance) / 2, _LEAST_ROOM * distance)
    ladder = _LADDER[setup.hardware.mapping == "offset" :]
    return ladder[bisect.bisect_left(ladder[:-1], True, key=lambda levels: loss(levels) <= allowed)]


_TEMPLATE = Prose(
    """
% macro losses(levels, result)
  This needs {{ levels }} levels or more, and the card does not say how many there are.
% endmacro
"""
)

LEVELS_NEEDED = Analysis("levels_needed", _run, template=_TEMPLATE)
