"""Sampling in rounds, until the verdict is clear."""

import math
from collections.abc import Callable
from functools import partial

from torch import nn

from analogbnn.comparing.comparison import Reference
from analogbnn.comparing.samples import Samples
from analogbnn.comparing.verdicts import Comparison
from analogbnn.nn.examples import Data
from analogbnn.progress import Progress
from analogbnn.stats.checks import RISK_IN_A_ROUND, RISK_OF_EQUIVALENT
from analogbnn.stats.divergences import FEW_SAMPLES
from analogbnn.tasks.monte_carlo import MAX_VALUES_AN_INPUT, count_outputs
from analogbnn.tasks.task import Task

ROUNDS = (32, 100, 400, 1600)
USUAL_SAMPLES = 100
# The distance's error goes as 1 / n + 1 / m, so 64 samples against four times as many are as good as 100 against 100.
OVERSAMPLING, _OVERSAMPLED_ROUNDS = 4, (32, 64, 128, 512)
# A round after the first draws at most these, for one network. A verdict that needs more says so.
_MOST_VALUES, _MOST_MULTIPLY_ADDS = 10**8, 10**11


class Rounds:
    """A reference at each round's number of samples, drawn when it is first needed.

    With a number of `samples` there is that one round. Otherwise each of the four takes a share of the risk.
    With a `level`, only that one needs deciding. `multiply_adds` are those of one sample of one input. A reference
    that `is_oversampled` saves samples of a chip that is much slower.
    """

    def __init__(
        self,
        network: nn.Module,
        inputs: Data,
        samples: int | None,
        prediction_samples: int,
        task: Task | None,
        seed: int,
        progress: Progress,
        label: str = "software network",
        yardstick: bool = True,
        level: str | None = None,
        multiply_adds: float = 1.0,
        is_oversampled: bool = False,
    ) -> None:
        self.level = level
        rounds = _OVERSAMPLED_ROUNDS if is_oversampled else ROUNDS
        self.counts = [samples] if samples else _affordable(rounds, network, inputs, task, multiply_adds)
        for_decisions = 2 * prediction_samples  # which a smaller first round would have to draw apart
        if not samples and self.counts[0] < for_decisions < USUAL_SAMPLES:
            self.counts = [for_decisions, *(count for count in self.counts if count > for_decisions)]
        is_oversampled = is_oversampled and self.counts[0] >= FEW_SAMPLES  # fewer are unbiased only against as many
        self._reference = partial(
            Reference,
            network,
            inputs,
            prediction_samples=prediction_samples,
            task=task,
            seed=seed,
            progress=progress,
            label=label,
            yardstick=yardstick,
            risk=RISK_OF_EQUIVALENT if samples else RISK_IN_A_ROUND,
            oversampling=OVERSAMPLING if is_oversampled else 1,
        )
        self._references: dict[int, Reference] = {}

    def at(self, samples: int) -> Reference:
        """It goes on from the round before, so its samples do not depend on which rounds were asked for."""
        if samples not in self._references:
            before = [count for count in self.counts if count < samples]
            self._references[samples] = self._reference(samples, earlier=self.at(before[-1]) if before else None)
        return self._references[samples]

    def judge(
        self,
        network: nn.Module,
        label: str,
        most: int | None = None,
        amend: Callable[[Samples, Comparison], Comparison] | None = None,
    ) -> tuple[Samples, Comparison]:
        """Goes on while a level is inconclusive and a later round, of at `most` that many samples, may decide it.

        `amend` adds checks that need the targets.
        """
        counts = [count for count in self.counts if count <= max(most or count, self.counts[0])]
        samples = None
        while True:
            samples, comparison = self.at(counts[0]).judge(network, label, earlier=samples)
            comparison = amend(samples, comparison) if amend else comparison
            asked = [each for level, each in comparison.levels.items() if self.level in (None, level)]
            unclear = [each for each in asked if each.samples_needed or each.inputs_needed]
            needs = [each.samples_needed for each in unclear if each.samples_needed]
            # A need is for a sure decision, and a quarter of it has a chance. The first round's is too rough to go by.
            enough = 0 if counts[0] < USUAL_SAMPLES else min(needs, default=math.inf) / 4
            if not unclear or not (counts := [count for count in counts[1:] if count >= enough]):
                return samples, comparison


def _affordable(
    rounds: tuple[int, ...], network: nn.Module, inputs: Data, task: Task | None, multiply_adds: float
) -> list[int]:
    outputs = count_outputs(network, task, next(inputs.parts()))
    by_values = min(_MOST_VALUES // len(inputs), MAX_VALUES_AN_INPUT) // outputs
    by_work = _MOST_MULTIPLY_ADDS / (len(inputs) * max(multiply_adds, 1.0))
    most = int(min(by_values, by_work))
    counts = [count for count in rounds if count <= max(most, rounds[0])]
    if USUAL_SAMPLES <= counts[-1] < rounds[-1] and most >= 2 * counts[-1]:  # the next round, as far as it is afforded
        counts.append(most - most % USUAL_SAMPLES)
    return counts
