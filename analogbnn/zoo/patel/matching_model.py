"""The small networks of the stress test, which learn a distribution by energy distance."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.nn.outputs import output_of
from analogbnn.stats.energy_distance import MARGIN, energy_distances
from analogbnn.stats.tally import Terms
from analogbnn.tasks.likelihoods import distance_terms
from analogbnn.tasks.task import Draws, Statistics, Task
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Splits
from analogbnn.zoo.model import Model, perceptron
from devices import Shape

_DRAWS = 4
ACTIVATIONS = {"elu": nn.ELU, "relu": nn.ReLU}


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


@lru_cache(maxsize=4)
def _problem(target: Shape) -> Problem:
    rng = np.random.RandomState(0)
    x = rng.uniform(-1, 1, (6144, 1))
    y = np.sin(2 * x) + (0.4 + 0.1 * x) * target.ppf(rng.uniform(1e-9, 1 - 1e-9, x.shape))
    examples = Examples(torch.tensor(x, dtype=torch.float32), torch.tensor(y, dtype=torch.float32))
    return Problem(Matching(), Splits(train=examples[:4096], validation=examples[4096:5120], test=examples[5120:]))


def matching_model(width: int, depth: int, activation: str = "elu", target: Shape = Shape("gaussian")) -> Model:  # noqa: B008
    """`depth` hidden layers of `width` units, for y = sin(2x) + (0.4 + 0.1 x) e, with e from the `target` shape."""

    def build() -> nn.Module:
        network = perceptron((1, *[width] * depth, 1), ACTIVATIONS[activation])
        for layer in [*network][:-1:2]:  # or a narrow ReLU network may start with every unit dead
            nn.init.constant_(layer.get_parameter("bias"), 0.5)
        return network

    return Model(
        name=f"matching-{activation}",
        description=f"{depth} hidden layers of {width} {activation} units.",
        load=lambda given: _problem(target),
        build=build,
        training=Training(epochs=20, learning_rate=min(0.02, 1 / (width * depth)), kl_weight=0, epochs_a_check=20),
        initial_std=0.3 / (width * (depth + 1)) ** 0.5,
        prior_std=1.0,
    )
