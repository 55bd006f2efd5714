"""Age from a face, by a pretrained ResNet-18 that is fine-tuned, and then given a Laplace posterior.

The network has timm's names, and its weights resnet18.a1_in1k (Wightman, Touvron and Jegou 2021; Apache 2.0).
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from scipy import special
from torch import nn

from analogbnn.nn.examples import Data, Examples
from analogbnn.nn.outputs import output_of
from analogbnn.tasks.monte_carlo import draw_blocks, in_blocks
from analogbnn.tasks.regression import Regression
from analogbnn.tasks.task import Task
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from analogbnn.zoo.datasets.sources import Download, Source, locate
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.utkface import load_utkface

_WEIGHTS = Download(
    "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors",
    "sha256:80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
_SOURCE = Source("resnet18", "It is timm's, under Apache 2.0, and takes 47 MB.", {"model.safetensors": _WEIGHTS})
_SIZE, _EXAMPLES_FOR_NOISE = 96, 1000
_TYPICAL_ERROR, _WEIGHT_OF_THE_NOISE = 5.0, 0.1  # the first in years
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, width // 2), width), Block(width, width)) for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def imagenet_weights() -> dict[str, torch.Tensor]:
    return safetensors.torch.load_file(locate(_SOURCE, None) / "model.safetensors")


class _AgeResNet(ResNet18):
    def __init__(self) -> None:
        super().__init__()
        self.load_state_dict(imagenet_weights())
        self.fc = nn.Linear(self.fc.in_features, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mean, std = (self.bn1.weight.new_tensor(each)[:, None, None] for each in (_IMAGENET_MEAN, _IMAGENET_STD))
        return super().forward((x.contiguous(memory_format=torch.channels_last) / 255 - mean) / std)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Age(Regression):
    """A large network learns the noise of its training set, which is too small. One factor on it is fitted so that
    the central 90% intervals hold 90% of held-out targets."""

    factor: float = 1.0

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        """The mean learns from the absolute error, which is its score, and the noise from the likelihood about it."""
        mean, noise = self._gaussian(output_of(network, batch.inputs))
        errors = batch.targets - mean
        of_noise = (errors.detach() / noise).square() / 2 + noise.log()
        return (errors.abs() / _TYPICAL_ERROR + _WEIGHT_OF_THE_NOISE * of_noise).sum(1)

    def fitted(self, network: nn.Module, held_out: Data) -> Task:
        plain = replace(self, factor=1.0)
        some = held_out.sample(_EXAMPLES_FOR_NOISE, 0)
        scores = [
            np.abs(draws["mean"].mean(1) - block.targets.numpy()) / draws["noise"].mean(1)
            for block, draws in draw_blocks(network, in_blocks(some, network, plain, 2), 2, plain, 0)
        ]
        return replace(self, factor=float(np.quantile(np.concatenate(scores), 0.9) / special.ndtri(0.95)))

    def _gaussian(self, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, noise = super()._gaussian(outputs)
        return mean, self.factor * noise


def _load(given: Path | None) -> Problem:
    return Problem(_Age(shift=33.0, scale=20.0, unit="age (years)"), load_utkface(given, _SIZE))


def make(name: str, options: Options) -> Model:
    return Model(
        name=name,
        description="timm's pretrained ResNet-18, fine-tuned on UTKFace (Zhang, Song and Qi, CVPR 2017) at 96 x 96 "
        "pixels. One factor on its noise levels is fitted on validation data.",
        load=_load,
        build=_AgeResNet,
        training=Training(epochs=10, batch_size=64, learning_rate=3e-3, kl_weight=0.03, mixed_precision=True),
        initial_std=0.001,
        prior_std=0.1,
        pretrained=True,
        posterior="laplace",
        sampling={"engine": "auto", "inputs": 100, "samples": 32},
    )
