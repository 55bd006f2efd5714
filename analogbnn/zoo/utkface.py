"""Age from a face, by a small convolutional network. UTKFace has aligned faces, with the age in each file's name."""

import hashlib
import io
import itertools
import re
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from analogbnn.nn.examples import Examples
from analogbnn.tasks.regression import Regression
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Shift, Splits
from analogbnn.zoo.datasets.preparation import split_by_tenths
from analogbnn.zoo.datasets.sources import Download, Member, Source, decoded, locate, members
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from devices.errors import InputError

SIZE = 48
MAX_IMAGES = 200_000
_SIZES_A_SHIFT = 24
_UPSIDE_DOWN = Shift("test faces upside down", lambda images, _: images.flip(2))
SOURCE = Source(
    "utkface",
    "UTKFace (Zhang, Song and Qi, CVPR 2017) is for non-commercial research only. This is a mirror, of 107 MB.",
    {
        "UTKFace.tar.gz": Download(
            "https://huggingface.co/datasets/py97/UTKFace-Cropped/resolve/"
            "e80f21fb21fa3631380c3cb634b79be3ac2f4cba/UTKFace.tar.gz",
            "sha256:2c0655397b498e81b82d685ee74bee8c2e4364a5897caf3afec6ea48929024a7",
        )
    },
)
_CHANNELS = (3, 16, 32, 64, 64)


def load_utkface(given: Path | None, size: int = SIZE) -> Splits:
    """Images as bytes of (3, size, size), and ages in years."""
    found = decoded(locate(SOURCE, given), f"utkface-{size}", partial(_decode, size=size))
    data = split_by_tenths(Examples(found["images"], found["ages"]), found["tenths"])
    return replace(data, augment=_flip_and_shift, shift=_UPSIDE_DOWN)


def _decode(root: Path, size: int) -> dict[str, torch.Tensor]:
    """Some copies hold a name several times, so the first of each is kept. Some images have several names, so the
    split follows a hash of the file's content."""
    faces: dict[str, tuple[np.ndarray, float, int]] = {}
    unnamed: list[str] = []
    for member in members(root, lambda name: name.lower().endswith((".jpg", ".jpeg", ".png")) and name not in faces):
        if age := re.match(r"(\d{1,3})_", member.name):
            tenth = int.from_bytes(hashlib.sha256(member.content).digest()[:8]) % 10
            faces[member.name] = _pixels(member, size), float(age[1]), tenth
        else:
            unnamed.append(member.place)
        if len(faces) + len(unnamed) > MAX_IMAGES:
            raise InputError(f"{root}: it holds more than the limit of {MAX_IMAGES:,} images")
    if not faces:
        raise InputError(f"{root}: no UTKFace images found; their names start with the age, as in 25_0_1_2017.jpg")
    if unnamed:
        warnings.warn(f"skipped {len(unnamed)} images with no age, such as {unnamed[0]}", stacklevel=2)
    images, ages, tenths = zip(*(faces[name] for name in sorted(faces)), strict=True)
    return {
        "images": torch.from_numpy(np.stack(images)),
        "ages": torch.tensor(ages)[:, None],
        "tenths": torch.tensor(tenths),
    }


def _pixels(member: Member, size: int) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(member.content), formats=("JPEG", "PNG")) as image:
            image.draft("RGB", (size, size))
            return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC)).transpose(2, 0, 1)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise InputError(f"{member.place}: the image is corrupt; replace or remove it") from None


def _flip_and_shift(images: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    flipped = torch.rand(len(images), 1, 1, 1, generator=generator) < 0.5
    size = images.shape[-1]
    most = size // _SIZES_A_SHIFT
    top, left = (most + torch.randint(-most, most + 1, (2,), generator=generator)).tolist()
    padded = functional.pad(torch.where(flipped, images.flip(3), images), [most] * 4, "replicate")
    return padded[:, :, top : top + size, left : left + size]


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
        training=Training(epochs=20, optimiser="muon", learning_rate=5e-3, kl_weight=0.03, epochs_a_check=5),
        initial_std=0.01,
        prior_std=0.1,
        tuned=True,
    )
