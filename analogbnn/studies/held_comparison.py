"""How far noise that is fresh at every read lies from one weight draw for each input."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from analogbnn.nn.held_weights import Held
from analogbnn.studies.rounds import Rounds
from analogbnn.studies.samples import Samples
from analogbnn.studies.testbench import Testbench
from analogbnn.studies.verdicts import Comparison
from analogbnn.tasks.scoring import scores_of

_GROUPS, _TOGETHER_FOR_SCORES = 10, 125


@dataclass(frozen=True)
class HeldComparison:
    """The scores of the software network that holds its draws, and each other network's distance from it."""

    scores: dict[str, float]
    comparisons: dict[str, Comparison]


def against_held(bench: Testbench, samples: Mapping[str, Samples]) -> HeldComparison:
    """To save time several inputs share a draw, which leaves each one's distribution as it is."""
    seed = bench.seed("held")
    label = "network with held weights"
    held = Held(bench.network, math.ceil(len(bench.examples) / _GROUPS))
    rounds = Rounds(
        held,
        bench.examples,
        bench.sampling.samples,
        bench.prediction_samples,
        bench.task,
        seed,
        bench.progress,
        label,
        False,
    )
    scores = {}
    if bench.task and bench.scored:
        held = Held(bench.network, _TOGETHER_FOR_SCORES)
        scores = scores_of(bench.task, bench.statistics(held, bench.test, seed, "held weights for scores"))
    return HeldComparison(scores, {name: rounds.at(each.count).judge_samples(each) for name, each in samples.items()})
