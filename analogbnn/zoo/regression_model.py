"""A generated one-dimensional problem whose noise depends on the input.

It is of the kind that Patel et al. (arXiv 2501.05564) use. The formula is this project's, as theirs was not at hand.
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.tasks.regression import Regression
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Splits
from analogbnn.zoo.model import Model, perceptron, refuse_data
from analogbnn.zoo.model_options import Options


def _load(given: Path | None) -> Problem:
    refuse_data("regression", given)
    rng = np.random.RandomState(0)
    x = rng.uniform(-1, 1, (3500, 1))
    y = np.sin(2 * np.pi * x) + (0.05 + 0.2 * (1 - x)) * rng.normal(size=x.shape)
    examples = Examples(torch.tensor(x, dtype=torch.float32), torch.tensor(y, dtype=torch.float32))
    return Problem(
        Regression(unit="y"), Splits(train=examples[:2000], validation=examples[2000:2500], test=examples[2500:])
    )


def make(name: str, options: Options) -> Model:
    return Model(
        name=name,
        description="A 1-64-64-2 network on generated data: y = sin(2 pi x) + (0.05 + 0.2 (1 - x)) e, for "
        "x in [-1, 1].",
        load=_load,
        build=lambda: perceptron((1, 64, 64, 2), nn.ELU),
        training=Training(epochs=200, learning_rate=1e-2, kl_weight=0.1, epochs_a_check=20),
        initial_std=0.005,
        prior_std=1.0,
        tuned=True,
    )
