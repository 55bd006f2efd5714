"""A model of the zoo: its data, its ordinary network and its training."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from analogbnn.comparing.sampling_options import Sampling
from analogbnn.nn.conversion.factorisation import Rank
from analogbnn.nn.conversion.selection import Choices
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from devices.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Model:
    """`load` takes the user's path to the data; `build` makes the ordinary network that becomes Bayesian.

    A `pretrained` one builds a network whose weights count. `layers`, `rank` and `start` are those of
    `to_bayesian`. With a `posterior` (laplace, none or a file of stds), any training is of the ordinary network.
    `sampling` holds the model's own defaults for how long a study samples.
    """

    name: str
    description: str
    load: Callable[[Path | None], Problem]
    build: Callable[[], nn.Module]
    training: Training
    initial_std: float
    prior_std: float
    tuned: bool = False  # its KL weight was chosen on validation data
    pretrained: bool = False
    layers: Choices = None
    rank: Rank | None = None
    start: str = "fresh"
    posterior: str | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)
    caution: str | None = None  # for every report

    def training_with(self, given: Mapping[str, Any]) -> Training:
        """Its seed is the run's, unless there is a `training_seed`."""
        chosen = {name: given[name] for name in ("epochs", "kl_weight") if given.get(name) is not None}
        seed = given.get("seed", 0) if given.get("training_seed") is None else given["training_seed"]
        return self.training.replace(**chosen, seed=seed)

    def sampling_with(self, given: Mapping[str, Any]) -> Sampling:
        """What is not given, or is None, takes the model's own default."""
        return Sampling.among({**self.sampling, **{name: value for name, value in given.items() if value is not None}})


def refuse_data(name: str, given: Path | None) -> None:
    if given is not None:
        raise InputError(f"the model {name!r} brings its own data; leave out `data`")


def perceptron(widths: Sequence[int], activation: Callable[[], nn.Module]) -> nn.Sequential:
    """Dense layers named hidden1, hidden2, ... and head."""
    network = nn.Sequential()
    for k, (inputs, outputs) in enumerate(itertools.pairwise(widths[:-1]), start=1):
        network.add_module(f"hidden{k}", nn.Linear(inputs, outputs))
        network.add_module(f"activation{k}", activation())
    network.add_module("head", nn.Linear(widths[-2], widths[-1]))
    return network
