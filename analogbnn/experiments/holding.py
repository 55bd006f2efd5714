"""How far noise that is fresh at every read lies from one weight draw for each input."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from analogbnn.comparison.comparing import Comparison, Reference
from analogbnn.comparison.scoring import measure
from analogbnn.experiments.bench import Bench
from analogbnn.layers.holding import Held
from analogbnn.tasks.task import Draws
from crossbar.streams import derive

_GROUPS, _TOGETHER_FOR_SCORES = 10, 125


@dataclass(frozen=True)
class Holding:
    """The scores of the software network that holds its draws, and each other network's distance from it."""

    scores: dict[str, float]
    comparisons: dict[str, Comparison]


def against_held(bench: Bench, draws: Mapping[str, Draws]) -> Holding:
    """To save time several inputs share a draw, which leaves each one's distribution as it is."""
    inputs, sampling, task = bench.examples.inputs, bench.sampling, bench.task
    held, seed = Held(bench.network, math.ceil(len(inputs) / _GROUPS)), derive(sampling.seed, "held")
    reference = Reference(
        held, inputs, sampling.samples, task, seed, bench.progress, "network with held weights", False
    )
    statistics = measure(
        Held(bench.network, _TOGETHER_FOR_SCORES),
        task,
        task.splits.test,
        seed,
        "held weights for scores",
        bench.progress,
    )
    scores = {name: float(value) for name, value in task.scores(statistics).items()}
    return Holding(scores, {name: reference.judge_draws(each) for name, each in draws.items()})
