"""What each step of the mapping earns: python scripts/ablation.py

It prints the table of docs/results.md: the distance on held-out inputs with all the steps that apply and no spares, and
then the factor on it without each step, or with each further one. Each is the mean over three chips.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import analogbnn
import devices
from analogbnn.deployment.array_map import MappingOptions
from analogbnn.deployment.mapper import Mapper
from analogbnn.deployment.network_check import NetworkCheck
from analogbnn.nn.examples import Examples
from crossbar import Hardware
from crossbar.mapping.search import Candidate
from crossbar.mapping.steps import FITTED, Recipe

WIRES = Hardware(row_resistance=2.0, column_resistance=2.0, rows=64, columns=64)


class Transformer(nn.Module):
    """Each of an image's lines is a token."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.places, self.head = nn.Linear(8, 64), nn.Parameter(torch.randn(8, 64)), nn.Linear(64, 10)
        self.blocks = nn.Sequential(*(nn.TransformerEncoderLayer(64, 4, 128, 0, batch_first=True) for _ in range(2)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.embed(x.view(-1, 8, 8)) + self.places).mean(1))


def convolutional() -> nn.Module:
    sizes = (1, 16), (16, 32), (32, 32)
    blocks = [part for size in sizes for part in (nn.Conv2d(*size, 3), nn.BatchNorm2d(size[1]), nn.ReLU())]
    return nn.Sequential(nn.Unflatten(1, (1, 8, 8)), *blocks, nn.Flatten(), nn.Linear(128, 10))


def trained(model: nn.Module, x: torch.Tensor, y: torch.Tensor, epochs: int) -> nn.Module:
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3)
    for batch in (batch for _ in range(epochs) for batch in torch.randperm(len(x)).split(64)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()
    return model.eval()


def column(network: nn.Module, card: str, hardware: Hardware, x: torch.Tensor, chips: int) -> dict[str, str]:
    task, device = analogbnn.Classification(), devices.load(card)
    mapper, options = Mapper(network, None, Examples(x[:1000]), task), MappingOptions(engine="gaussian")
    check, searched = NetworkCheck(mapper.software, task, Examples(x[1400:])), mapper.design(device, hardware, options)

    def distance(recipe_of: Callable[[Candidate], Recipe], **more: bool) -> float:
        design = searched.with_recipes(recipe_of)
        each = (mapper.program(device, hardware, options.replace(seed=seed, **more), design) for seed in range(chips))
        return float(np.mean([check.distances(chip).mean() for chip in each]))

    whole = distance(lambda each: each.fixed_recipe)
    factors = {"no step": distance(lambda each: Recipe())}
    for kind in (kind for kind in FITTED if any(each.fixed_recipe.get(kind) for each in searched.candidates.values())):
        factors[f"without {kind.name}"] = distance(lambda each, kind=kind: each.fixed_recipe.less(kind))  # type: ignore[misc]
    factors["with `--write-verify`"] = distance(lambda each: each.fixed_recipe, write_verify=True)
    factors["with `--distil`"] = distance(lambda each: each.fixed_recipe, distil=True)
    factors["the search, with its spares"] = distance(lambda each: each.recipe)
    return {"distance with all steps": f"{whole:.2g}"} | {name: f"{each / whole:.2f}" for name, each in factors.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--chips", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    images, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels))
    x, y = torch.tensor(images / 16).float()[order], torch.tensor(labels)[order]
    cnn, transformer = (trained(model, x[:1400], y[:1400], given.epochs) for model in (convolutional(), Transformer()))
    cases = {
        "CNN on `pcm`": (cnn, "pcm", Hardware()),
        "CNN on `mtj`, with 2 Ω wires": (cnn, "mtj", WIRES),
        "Transformer on `pcm`": (transformer, "pcm", Hardware()),
        "Bayesian CNN on `mtj`": (analogbnn.to_bayesian(cnn, relative_std=0.1), "mtj", Hardware()),
    }
    columns = [column(*case, x, given.chips) for case in cases.values()]
    print(f"| | {' | '.join(cases)} |\n|{'---|' * (len(cases) + 1)}")
    for name in sorted(
        dict.fromkeys(name for each in columns for name in each), key=lambda name: name.startswith(("with ", "the"))
    ):
        print(f"| {name} | {' | '.join(each.get(name, '') for each in columns)} |")
