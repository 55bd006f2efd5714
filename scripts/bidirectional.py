"""The figures of docs/results.md, and more.

python scripts/bidirectional.py compare [--seeds N] [KEY=VALUE...]   tied against untied, in software and on mtj
python scripts/bidirectional.py shapes [KEY=VALUE...]                generation against the latent's cells
"""

import argparse
import copy
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import analogbnn
import devices
from analogbnn.analyses.size import parameter_count
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.deployment.cost import prediction_cost
from analogbnn.display.charts import png
from analogbnn.display.content import Picture
from analogbnn.nn.randomness import sampling
from analogbnn.stats.tally import spread
from analogbnn.tasks.monte_carlo import draw
from analogbnn.training.splits import Problem
from analogbnn.zoo.bvae.autoencoding import mosaic
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.trained_models import trained
from crossbar import Hardware

MARKS = {"equivalent": "", "inconclusive": " ?", "different": " ≠"}
SAMPLES, SCORED, PROBED = 100, 1000, 5000
SHAPES, CELLS = (
    ("gaussian", "mtj", "uniform", "two-level:0.5", "student-t:3", "lognormal:1", "two-level:0.05"),
    (1, 4, 16, 64),
)


def network_of(settings: list[str], seed: int = 0) -> tuple[Any, Problem]:
    model = find_model("bvae", Options(set=tuple(settings)))
    problem = model.load(None)
    return trained(model, problem, model.training.replace(seed=seed)).network, problem


def figures(network: nn.Module, problem: Problem, seed: int) -> list[float]:
    task = problem.task
    test, train = problem.data.test.sample(SCORED, 0), problem.data.train.sample(PROBED, 0)
    draws = draw(network, test.inputs, SAMPLES, task, seed)
    scores = task.scores(task.statistics(draws, test.targets.numpy()))
    probe = LogisticRegression(max_iter=1000).fit(
        draw(network, train.inputs, 1, task, seed)["code"][:, 0], train.targets
    )
    return [scores["nll"], scores["reconstruction_error"], probe.score(draws["code"][:, 0], test.targets)]


def compare(settings: list[str], seeds: int, ties: list[str]) -> None:
    for tied in ties:
        rows: dict[str, list[list[float]]] = {"software": [], "`mtj`": []}
        for seed in range(seeds):
            network, problem = network_of([*settings, f"tied={tied}"], seed)
            chip = Testbench(Subject.of_problem(network, problem), Sampling(seed=seed)).program(
                devices.load("mtj"), Hardware()
            )
            for found, each in zip(rows.values(), (network, chip), strict=True):
                found.append(figures(each, problem, seed))
        sizes = f"{parameter_count(network):,} | {prediction_cost(chip, problem.data.test.inputs[:1], 1).cells:,}"
        for place, found in rows.items():
            cells = [
                f"{np.mean(values):.{digits}f}"
                + (f" ± {spread(values).high - np.mean(values):.{digits}f}" if seeds > 1 else "")
                for values, digits in zip(zip(*found, strict=True), (1, 4, 3), strict=True)
            ]
            label = f"{' '.join(settings)} | {'tied' if tied == 'true' else 'untied'} | {place}"
            print(f"| {label} | {sizes} | {' | '.join(cells)} |", flush=True)


class Generator(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network.generate(len(x))


def shapes(settings: list[str], picture: Path) -> None:
    """Only the latent is on arrays. Every sample has the same distribution, so the 20 inputs are repeats."""
    network, rows = network_of(settings)[0], []
    for name in SHAPES:
        cells = []
        for count in CELLS:
            variant = copy.deepcopy(network)
            variant.latent = analogbnn.Latent(network.latent.size, count)
            chip = analogbnn.deploy(variant, devices.load(name), Hardware.ideal(), layers="latent")
            found = analogbnn.compare(Generator(network), Generator(chip), torch.zeros(20, 5), 250).outputs
            cells.append(f"{found.distance:.4f}{MARKS[found.verdict]}")
            if count == 1:
                with sampling(chip, 0):
                    rows.append(Generator(chip)(torch.zeros(14)).sigmoid())
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    side = round(rows[0].shape[1] ** 0.5)
    picture.write_bytes(
        png(Picture("One cell a latent; a row for each shape", mosaic(torch.stack(rows).unflatten(2, (side, side)))))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=("compare", "shapes"))
    parser.add_argument("settings", nargs="*", help="as for --set")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--tied-only", action="store_true")
    parser.add_argument("--picture", type=Path, default=Path("latent-shapes.png"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.table == "shapes":
        shapes(arguments.settings, arguments.picture)
    else:
        compare(arguments.settings, arguments.seeds, ["true"] if arguments.tied_only else ["true", "false"])
