"""Handwritten digits of 8 x 8 pixels, which come with scikit-learn."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.tasks.classification import Classification
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Shift, Splits
from analogbnn.zoo.model import Model, perceptron, refuse_data
from analogbnn.zoo.model_options import Options

_MOVED = Shift("test images moved two pixels sideways", lambda images, _: images.view(-1, 8, 8).roll(2, 2).flatten(1))


def load(given: Path | None) -> Problem:
    from sklearn.datasets import load_digits  # takes a second to import

    refuse_data("digits", given)
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.RandomState(0).permutation(len(labels))
    examples = Examples(torch.tensor(pixels[order] / 16, dtype=torch.float32), torch.tensor(labels[order]))
    return Problem(
        Classification(), Splits(train=examples[630:], validation=examples[360:630], test=examples[:360], shift=_MOVED)
    )


def make(name: str, options: Options) -> Model:
    return Model(
        name=name,
        description="A 64-128-64-10 network on scikit-learn's copy of the UCI handwritten digits "
        "(Alpaydin and Kaynak).",
        load=load,
        build=lambda: perceptron((64, 128, 64, 10), nn.ReLU),
        training=Training(epochs=100, batch_size=64, learning_rate=5e-3, kl_weight=0.03, epochs_a_check=10),
        initial_std=0.02,
        prior_std=0.3,
        tuned=True,
    )
