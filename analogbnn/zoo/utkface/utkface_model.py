"""Age from a face, by a small convolutional network."""

import itertools
from pathlib import Path

import torch
from torch import nn

from analogbnn.tasks.regression import Regression
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.utkface.utkface_data import SIZE, load_utkface

_CHANNELS = (3, 16, 32, 64, 64)


class _Pixels(nn.Module):
    """Bytes to [-1, 1], in the memory order that convolutions are quickest on."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.contiguous(memory_format=torch.channels_last) / 127.5 - 1


def _build() -> nn.Module:
    network = nn.Sequential()
    network.add_module("pixels", _Pixels())
    for k, (inputs, outputs) in enumerate(itertools.pairwise(_CHANNELS), start=1):
        network.add_module(f"conv{k}", nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False))
        network.add_module(f"norm{k}", nn.BatchNorm2d(outputs))
        network.add_module(f"relu{k}", nn.ReLU())
    network.add_module("flatten", nn.Flatten())
    network.add_module("hidden", nn.Linear(_CHANNELS[-1] * (SIZE // 16) ** 2, 128))
    network.add_module("relu", nn.ReLU())
    network.add_module("head", nn.Linear(128, 2))
    return network


def _load(given: Path | None) -> Problem:
    return Problem(Regression(shift=33.0, scale=20.0, unit="age (years)"), load_utkface(given))


def make(name: str, options: Options) -> Model:
    return Model(
        name=name,
        description="Four convolutions and two dense layers on UTKFace (Zhang, Song and Qi, CVPR 2017) at "
        "48 x 48 pixels.",
        load=_load,
        build=_build,
        training=Training(epochs=14, optimiser="muon", learning_rate=0.012, kl_weight=0.03, epochs_a_check=7),
        initial_std=0.01,
        prior_std=0.1,
        tuned=True,
    )
