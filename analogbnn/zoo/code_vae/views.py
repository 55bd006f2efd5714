"""Data sets with several views of each digit, side by side in one row."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from analogbnn.nn.examples import Examples
from analogbnn.training.splits import Splits
from analogbnn.zoo.datasets.preparation import standardised
from analogbnn.zoo.datasets.sources import Download, Source, locate
from analogbnn.zoo.datasets.tables import read_table
from analogbnn.zoo.mnist.mnist_data import load_mnist
from devices.errors import InputError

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
