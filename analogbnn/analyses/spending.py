"""What the optimised mapping spends beyond the nearest levels. That follows from the design, so it takes no chip."""

from dataclasses import dataclass

from analogbnn.analyses.analysis import Analysis, StudyContext
from crossbar.mapping.steps import Recipe


@dataclass(frozen=True)
class Spending:
    """`energy_factor` is on the energy of the arrays' reads, with preparing and moving their inputs."""

    energy_factor: float
    extra_tiles: int


def _run(study: StudyContext) -> Spending | None:
    if not (study.design and study.bench.sampling.optimise and study.outcome.analog.cost.energy):
        return None
    plain = study.design.with_recipes(lambda each: Recipe())
    if not (energy := plain.total("energy")):
        return None
    return Spending(study.design.total("energy") / energy, round(study.design.total("tiles") - plain.total("tiles")))


SPENDING = Analysis("spending", _run, needs_the_chip=False)
