"""Matching a distribution with the weights' noise alone."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.nn.outputs import output_of
from analogbnn.stats.energy_distance import MARGIN, energy_distances
from analogbnn.stats.tally import Terms
from analogbnn.tasks.likelihoods import distance_terms
from analogbnn.tasks.task import Draws, Statistics, Task

_DRAWS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Matching(Task):
    """The output itself is the prediction. The loss, E|X - y| - E|X - X'| / 2, is half the energy distance to the
    targets' distribution, plus a constant."""

    predictive_measure = "energy distance"
    predictive_margin = MARGIN

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        outputs = output_of(network, batch.inputs.repeat_interleave(_DRAWS, dim=0))
        return _energy_score(outputs.view(len(batch), _DRAWS, -1), batch.targets)

    def draw(self, network: nn.Module, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"outputs": output_of(network, inputs)}

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        return distance_terms(energy_distances(reference["outputs"], other["outputs"]))

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        return {"crps": _energy_score(torch.from_numpy(draws["outputs"]), torch.from_numpy(targets)).numpy()}

    def scores(self, statistics: Statistics) -> dict[str, float]:
        return {"crps": statistics["crps"].mean()}


def _energy_score(samples: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Unbiased, from (examples, samples, coordinates)."""
    count = samples.shape[1]
    within = (samples[:, :, None] - samples[:, None]).abs().sum((1, 2)) / max(count * (count - 1), 1)
    return ((samples - targets[:, None]).abs().mean(1) - within / 2).sum(1)
