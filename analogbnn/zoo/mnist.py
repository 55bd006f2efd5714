"""The wide network of the low-rank paper (arXiv 2602.00387), on MNIST."""

import gzip
import io
import math
import re
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.tasks.classification import Classification
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Splits
from analogbnn.zoo.datasets.preparation import TURNED
from analogbnn.zoo.datasets.sources import MAX_MEMBER_BYTES, Download, Source, locate, one_file
from analogbnn.zoo.model import Model, perceptron
from analogbnn.zoo.model_options import Options
from devices.errors import InputError

SOURCE = Source(
    "mnist",
    "MNIST is by LeCun, Cortes and Burges. It takes 12 MB.",
    {
        f"{name}-ubyte.gz": Download(f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}-ubyte.gz", f"md5:{md5}")
        for name, md5 in {
            "train-images-idx3": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1": "ec29112dd5afa0611ce80d1b7f02629c",
        }.items()
    },
)


def load_mnist(given: Path | None) -> Splits:
    """Images as 784 values in [0, 1]. The last twelfth of the training file, 5,000 images, is for validation."""
    root = locate(SOURCE, given)
    train, test = (_examples(root, part) for part in ("train", "t10k"))
    cut = len(train) - len(train) // 12
    return Splits(train[:cut], train[cut:], test, shift=TURNED)


def _examples(root: Path, part: str) -> Examples:
    images, labels = _idx(root, f"{part}-images", (28, 28)), _idx(root, f"{part}-labels", ())
    if len(images) != len(labels) or labels.max(initial=0) > 9:
        raise InputError(f"{root}: the {part} labels are not one digit for each of the {len(images):,} images")
    return Examples(torch.tensor(images).flatten(1) / 255, torch.tensor(labels).long())


def _idx(root: Path, stem: str, each: tuple[int, ...]) -> np.ndarray:
    member = one_file(root, lambda name: bool(re.fullmatch(rf"{stem}.idx\d-ubyte(\.gz)?", name)), f"the {stem} file")
    try:
        zipped = member.name.lower().endswith(".gz")
        content = gzip.GzipFile(fileobj=io.BytesIO(member.content)).read(MAX_MEMBER_BYTES) if zipped else member.content
        magic, count, *sizes = np.frombuffer(content, ">u4", 2 + len(each)).tolist()
        values = np.frombuffer(content, np.uint8, offset=8 + 4 * len(each))
    except (OSError, EOFError, ValueError, zlib.error):
        raise InputError(f"{member.place}: it is damaged; replace it") from None
    if (magic, tuple(sizes), len(values)) != (0x801 + len(each), each, count * math.prod(each)):
        raise InputError(f"{member.place}: it is cut short, or is no IDX file of MNIST's sizes; replace it")
    return values.reshape(count, *each)


def make(name: str, options: Options) -> Model:
    return Model(
        name=name,
        description="A 784-1200-1200-10 network on MNIST (LeCun, Cortes and Burges).",
        load=lambda given: Problem(Classification(), load_mnist(given)),
        build=lambda: perceptron((784, 1200, 1200, 10), nn.ReLU),
        training=Training(epochs=10, batch_size=256, learning_rate=3e-3, kl_weight=0.01, epochs_a_check=5),
        initial_std=0.005,
        prior_std=0.1,
    )
