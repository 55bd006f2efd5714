"""The standard small network on two UCI regression sets."""

from pathlib import Path

from torch import nn

from analogbnn.tasks.regression import SharedNoise
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from analogbnn.zoo.model import Model, perceptron
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.uci.uci_data import load_uci

_ABOUT = {
    "concrete": ("strength (MPa)", "concrete's compressive strength (Yeh 1998)"),
    "energy": ("heating load", "buildings' heating load (Tsanas and Xifara 2012)"),
}


def make(name: str, options: Options) -> Model:
    which = name.removeprefix("uci-")
    split = options.split or 0
    unit, subject = _ABOUT[which]

    def load(given: Path | None) -> Problem:
        data = load_uci(which, given, split)
        return Problem(SharedNoise.standardising(data.train.targets, unit), data)

    return Model(
        name=name,
        description=f"An 8-50-1 network on {subject}, from the UCI repository: standard split {split}.",
        load=load,
        build=lambda: perceptron((8, 50, 1), nn.ReLU),
        training=Training(epochs=300, learning_rate=2e-2, kl_weight=0.1, epochs_a_check=60),
        initial_std=0.01,
        prior_std=1.0,
    )
