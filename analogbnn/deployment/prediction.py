"""What the tile model says of a whole design, with no chip programmed."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from analogbnn.deployment.optimisation import Design
from crossbar.mapping.attribution import losses_by_cause
from crossbar.mapping.judging import Outcome
from crossbar.mapping.mapping_steps import Recipe
from crossbar.nonidealities import Setup

Losses = dict[str, float]  # by the name of a non-ideality


def losses_by_layer(design: Design, setup: Setup) -> dict[str, Losses]:
    """Of the design's recipes on that setup, which may not be its own."""
    return {
        tied.first.label: {
            name: each.count * loss
            for name, loss in losses_by_cause(each.on(tied.spec_on(*setup)), each.best.recipe).items()
        }
        for tied, each in design.candidates.items()
    }


def summed(layers: Mapping[str, Losses]) -> Losses:
    """Largest first."""
    total: Counter[str] = Counter()
    for losses in layers.values():
        total.update(losses)
    return dict(total.most_common())


def outcomes(design: Design, setup: Setup, changed: Callable[[Recipe], Recipe] = replace) -> list[Outcome]:
    return [each.tried(changed(each.best.recipe), tied.spec_on(*setup)) for tied, each in design.candidates.items()]
