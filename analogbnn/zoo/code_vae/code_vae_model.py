"""CoDE-VAE on digits that come in several views."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

from analogbnn.nn.examples import Examples
from analogbnn.nn.latent import MOST_CELLS
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Splits
from analogbnn.zoo.code_vae.consensus import CodeVAE
from analogbnn.zoo.code_vae.multimodal import Multimodal
from analogbnn.zoo.datasets.preparation import read_table, standardised
from analogbnn.zoo.datasets.sources import Download, Source, locate
from analogbnn.zoo.mnist import load_mnist
from analogbnn.zoo.model import Model, perceptron
from analogbnn.zoo.model_options import Options
from devices.errors import InputError
from devices.settings import Settings

SIDE = 14
# Each view's width, and its file's checksum.
MFEAT = {
    "fou": (76, "b517f89501eff177b4daf897d8f7e8eb6a5b0e5671f740e57cc1d768f6b969b3"),
    "fac": (216, "fc9f88143a423f7cf9df6ce9a2afcdde23c1d4e3202e436e17447c09945da1ca"),
    "kar": (64, "685544902516d302e92f84736cec34cb7268169b1f0dbba706dbd46dc76426df"),
    "pix": (240, "4aabd68ecf903736cabcaa1c8e4b32e62384c827ced972e540ac2580d1bd26bd"),
    "zer": (47, "9d89df4f793790fc318e0a598eaa06cea0fd5f22734731e1c3e53fda0c108ea9"),
    "mor": (6, "44c5c8cc7a06b3540947729c55f95dabd8bfc4eb422ccfecad625e769c2a99e8"),
}
_ADDRESS = (
    "https://raw.githubusercontent.com/mvlearn/mvlearn/003dccea563926fca5d957f5bbf39c1494acfe94/"
    "mvlearn/datasets/UCImultifeature/mfeat-{}.csv"
)
_DIGITS = 2000
_LATENTS = 16


def load_mfeat(given: Path | None) -> Splits:
    """1,400 digits to train on, 200 to validate and 400 to test, by a fixed shuffle."""
    files = {f"mfeat-{name}.csv": Download(_ADDRESS.format(name), f"sha256:{each[1]}") for name, each in MFEAT.items()}
    root = locate(Source("mfeat", "It is Multiple Features, by Duin, from the UCI repository.", files), given)
    views = []
    for name, (width, _) in zip(files, MFEAT.values(), strict=True):
        values = read_table(root / name).values
        views.append(values[-_DIGITS:])  # the header is a row of numbers too
        whole = len(values) <= _DIGITS + 1 and views[-1].shape == (_DIGITS, width + 1) and np.isfinite(values).all()
        if not whole or not np.array_equal(views[-1][:, -1], np.arange(_DIGITS) // 200):
            raise InputError(
                f"{root / name}: it does not hold {_DIGITS} rows of {width} numbers and a label, sorted by label"
            )
    order = np.random.RandomState(0).permutation(_DIGITS)
    examples = Examples(torch.tensor(np.hstack([view[:, :-1] for view in views])[order]), torch.tensor(order // 200))
    return standardised(Splits(examples[600:], examples[400:600], examples[:400]))


def load_mnist_views(given: Path | None, count: int) -> Splits:
    """Generated: each view is another writer's digit of the same class, at 14 x 14, over stripes of that view's own."""
    data = load_mnist(given)
    generator = torch.Generator().manual_seed(0)

    def views(part: Examples, size: int) -> Examples:
        labels = part.targets[:size]
        by_class = part.targets.argsort(stable=True)
        sizes = part.targets.bincount()
        places = torch.arange(SIDE) * 0.8
        found = []
        for angle in torch.arange(count) * torch.pi / 5:
            within = (torch.rand(len(labels), generator=generator) * sizes[labels]).long()
            images = functional.avg_pool2d(
                part.inputs[by_class[(sizes.cumsum(0) - sizes)[labels] + within]].view(-1, 28, 28), 2
            )
            phase = 2 * torch.pi * torch.rand(len(labels), 1, 1, generator=generator)
            stripes = (places * angle.cos() + places[:, None] * angle.sin() + phase).sin()
            found.append((images + 0.1 * stripes - 0.13).flatten(1) / 0.27)
        return Examples(torch.cat(found, dim=1), labels)

    return Splits(views(data.train, 6000), views(data.validation, 500), views(data.test, 1000))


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
