"""CoDE-VAE on digits that come in several views."""

from pathlib import Path
from typing import Literal

from pydantic import Field
from torch import nn

from analogbnn.nn.latent import MOST_CELLS
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from analogbnn.zoo.code_vae.consensus import CodeVAE
from analogbnn.zoo.code_vae.multimodal import Multimodal
from analogbnn.zoo.code_vae.views import MFEAT, SIDE, load_mfeat, load_mnist_views
from analogbnn.zoo.model import Model, perceptron
from analogbnn.zoo.model_options import Options
from devices.errors import InputError
from devices.settings import Settings

_LATENTS = 16


class Variant(Settings):
    """With `views`, the data is that many generated views of MNIST, in place of mfeat. `present` is as `0+3`."""

    views: int | None = Field(default=None, ge=2, le=5)
    fusion: Literal["consensus", "product", "mixture"] = "consensus"
    rho: float = 0.2
    entropy_weight: float = Field(default=1000.0, ge=0)
    present: str | None = Field(default=None, pattern=r"^\d(\+\d)*$")
    cells: int = Field(default=1, ge=1, le=MOST_CELLS)
    large: bool = False


def make(name: str, options: Options) -> Model:
    variant = Variant.model_validate(options.settings())
    if "rho" in variant.model_fields_set and variant.fusion != "consensus":
        raise InputError(f"the {variant.fusion} of experts has no rho")
    widths = [SIDE**2] * variant.views if variant.views else [width for width, _ in MFEAT.values()]
    hidden = 512 if variant.large else 64
    epochs = (8 if variant.views else 40) * (10 if variant.large else 1)
    present = None if variant.present is None else tuple(map(int, variant.present.split("+")))
    if present and max(present) >= len(widths):
        raise InputError(f"present counts the modalities from 0 to {len(widths) - 1}, so there is no {max(present)}")

    def build() -> nn.Module:
        encoders = [perceptron((width, hidden, 2 * _LATENTS), nn.ReLU) for width in widths]
        decoders = [perceptron((_LATENTS, hidden, width), nn.ReLU) for width in widths]
        return CodeVAE(
            encoders, decoders, widths, _LATENTS, rho=variant.rho, fusion=variant.fusion, cells=variant.cells
        )

    def load(given: Path | None) -> Problem:
        data = load_mnist_views(given, variant.views) if variant.views else load_mfeat(given)
        return Problem(Multimodal(entropy_weight=variant.entropy_weight, present=present), data)

    subject = (
        f"{variant.views} generated views of MNIST" if variant.views else "the six views of UCI's Multiple Features"
    )
    fusion = (
        f"consensus of experts at rho = {variant.rho:g}"
        if variant.fusion == "consensus"
        else f"{variant.fusion} of experts"
    )
    return Model(
        name=name,
        description=f"A VAE with {_LATENTS} latents and the {fusion}, on {subject}.",
        load=load,
        build=build,
        training=Training(epochs=epochs, learning_rate=1e-2, kl_weight=0.03, epochs_a_check=epochs),
        initial_std=0.003,
        prior_std=0.3,
    )
