"""The bidirectional VAE on binarised digits."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from pydantic import Field
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.nn.latent import MOST_CELLS
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Splits
from analogbnn.zoo import digits
from analogbnn.zoo.bvae.autoencoding import Autoencoding
from analogbnn.zoo.bvae.bidirectional_vae import BidirectionalVAE
from analogbnn.zoo.mnist import load_mnist
from analogbnn.zoo.model import Model, perceptron
from analogbnn.zoo.model_options import Options
from devices.errors import InputError
from devices.settings import Settings


class Variant(Settings):
    """`large` is for a GPU: twice the width, and five times the epochs."""

    images: Literal["mnist", "digits"] = "mnist"
    layout: Literal["dense", "conv"] = "dense"
    objective: Literal["plain", "beta", "beta-tc", "iwae"] = "plain"
    beta: float = Field(default=4.0, ge=0)
    tied: bool = True
    cells: int = Field(default=1, ge=1, le=MOST_CELLS)
    large: bool = False


def make(name: str, options: Options) -> Model:
    variant = Variant.model_validate(options.settings())
    if "beta" in variant.model_fields_set and not variant.objective.startswith("beta"):
        raise InputError("beta needs objective=beta or objective=beta-tc")
    side, hidden, size, epochs = (28, 400, 20, 15) if variant.images == "mnist" else (8, 128, 8, 150)
    times = 2 if variant.large else 1

    def encoder() -> nn.Sequential:
        if variant.layout == "dense":
            return perceptron((side**2, times * hidden, size), nn.ReLU)
        return nn.Sequential(
            *(nn.Unflatten(1, (1, side, side)), nn.Conv2d(1, 16 * times, 4, 2, 1), nn.ReLU()),
            *(nn.Conv2d(16 * times, 32 * times, 4, 2, 1), nn.ReLU(), nn.Flatten()),
            nn.Linear(32 * times * (side // 4) ** 2, size),
        )

    def load(given: Path | None) -> Problem:
        mnist = variant.images == "mnist"
        data = _binarised(load_mnist(given) if mnist else digits.load(given).data, by_draws=mnist)
        return Problem(Autoencoding(objective=variant.objective, beta=variant.beta, picture=(side, side)), data)

    epochs = epochs * (5 if variant.large else 1)
    return Model(
        name=name,
        description=f"A {variant.layout} {'bidirectional' if variant.tied else 'untied'} VAE with {size} latents, on "
        f"binarised {variant.images}, with the {variant.objective} objective.",
        load=load,
        build=lambda: BidirectionalVAE(encoder(), (side**2,), tied=variant.tied, cells=variant.cells),
        training=Training(epochs=epochs, learning_rate=3e-3, kl_weight=0.03, epochs_a_check=epochs // 3),
        initial_std=0.003,
        prior_std=0.3,
    )


def _binarised(data: Splits, by_draws: bool) -> Splits:
    """MNIST by one fixed draw for each pixel, as is usual; cutting at half brightness would flatter the likelihood."""
    generator = torch.Generator().manual_seed(0)
    train, validation, test = (
        Examples(part.inputs.bernoulli(generator=generator) if by_draws else (part.inputs >= 0.5).float(), part.targets)
        for part in (data.train, data.validation, data.test)
    )
    return replace(data, train=train, validation=validation, test=test, shift=None)
