"""Whether BARNN's state-dependent alpha beats a constant one: python scripts/barnn.py lorenz | smiles

It first chooses the KL's weight on validation data. Figures are means with 95% intervals over seeds.
"""

import argparse
import warnings
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.nn.network import find
from analogbnn.nn.randomness import forked_torch_generator, sampling
from analogbnn.stats.tally import spread
from analogbnn.tasks.monte_carlo import draw
from analogbnn.training.hardware_aware import Trained
from analogbnn.training.loop import maximise_elbo
from analogbnn.training.splits import Problem
from analogbnn.zoo.barnn.forecast_models import NextState
from analogbnn.zoo.barnn.molecules import END
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.trained_models import trained
from crossbar import Hardware

MEMBERS = 30
KL_WEIGHTS = {"lorenz": (1, 1e-2, 1e-4, 1e-6, 0), "smiles": (1, 1e-4, 1e-6, 0)}


class Dropping(nn.GELU):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return nn.functional.dropout(super().forward(input), 0.04, training=True)  # the variance of k = 0.2


def with_dropout(problem: Problem, seed: int) -> nn.Module:
    with forked_torch_generator(seed):
        network = NextState(Dropping)
    maximise_elbo(network, *problem, find_model("lorenz").training.replace(seed=seed))
    return network


def barnn(name: str, seed: int, *settings: str, **training: int) -> Trained:
    model = find_model(name, Options(set=settings))
    return trained(model, model.load(None), model.training.replace(seed=seed, **training))


def on_chip(network: nn.Module, problem: Problem, seed: int) -> nn.Module:
    typical = problem.data.train.sample(1024, seed)
    return analogbnn.deploy(network, devices.load("mtj"), Hardware(), typical, seed, engine="auto", optimise=True)


def scores(network: nn.Module, task: Any, problem: Problem, samples: int) -> dict[str, float]:
    test = problem.data.test
    return task.scores(task.statistics(draw(network, test.inputs, samples, task, 0), test.targets.numpy()))


def variation_of_alpha(network: Any, states: torch.Tensor) -> float:
    """The std of ln alpha over states, in the mean over layers."""
    with torch.no_grad():
        return float(find(network, analogbnn.Barnn)[0].alphas(states).log().std(0).mean())


def row(label: str, runs: Any) -> str:
    found = map(spread, np.transpose(runs).tolist())
    cells = (f"{each.mean:.3f}" + (f" ± {each.high - each.mean:.3f}" if len(runs) > 1 else "") for each in found)
    return f"| {label} | {' | '.join(cells)} |"


def choose_kl_weight(name: str, seeds: range, states: torch.Tensor, **training: int) -> Generator[str, None, float]:
    """Yields the table, and returns the weight of least validation NLL."""
    yield "| KL weight | Validation NLL | Std of ln alpha |"
    nll = {}
    for weight in KL_WEIGHTS[name]:
        runs = [barnn(name, seed, f"kl={weight}", **training) for seed in seeds]
        found = [(each.history[-1].validation["nll"], variation_of_alpha(each.network, states)) for each in runs]
        nll[weight] = np.mean(found, axis=0)[0]
        yield row(f"{weight:g}", found)
    return min(nll, key=nll.__getitem__)


def lorenz(seeds: range) -> Iterator[str]:
    problem = find_model("lorenz").load(None)
    climate = float(problem.data.test.targets.flatten(0, 1).var(0).mean().sqrt())
    best = yield from choose_kl_weight("lorenz", seeds, problem.data.train.inputs)
    methods = {
        f"state-dependent alpha, KL weight {best:g}": [barnn("lorenz", seed, f"kl={best}").network for seed in seeds],
        "constant alpha": [barnn("lorenz", seed, "alpha=constant").network for seed in seeds],
        "MC dropout": [with_dropout(problem, seed) for seed in seeds],
    }
    yield "| Method | Skill | NLL | 90% coverage |"
    for label, networks in methods.items():
        tasks = [problem.task.fitted(network, problem.data.validation) for network in networks]
        sides = {label: networks}
        if label != "MC dropout":
            sides["on `mtj`"] = [on_chip(network, problem, seed) for seed, network in enumerate(networks)]
        for name, side in sides.items():
            found = [scores(network, task, problem, MEMBERS) for network, task in zip(side, tasks, strict=True)]
            yield row(name, [(1 - each["rmse"] / climate, each["nll"], each["coverage_90"]) for each in found])


def smiles(seeds: range) -> Iterator[str]:
    """The KL's weight is chosen after a training of one epoch. At 0, alpha is free to vary."""
    problem: Any = find_model("smiles").load(None)
    tokens = problem.data.validation.inputs[problem.data.validation.inputs != END]
    best = yield from choose_kl_weight("smiles", seeds, tokens, epochs=1)

    def figures(network: nn.Module, seed: int) -> list[float]:
        with sampling(network, seed):
            written = problem.task.generation(network, None)
        nll = scores(network, problem.task, problem, 2)["nll"]
        return [nll, written["validity"], written["ring_closure_errors"], variation_of_alpha(network, tokens)]

    yield "| Method | NLL for each token | Valid | With a ring left open | Std of ln alpha |"
    methods = {f"state-dependent alpha, KL weight {weight:g}": f"kl={weight}" for weight in (best, 0)}
    for label, setting in (methods | {"constant alpha": "alpha=constant"}).items():
        networks = [barnn("smiles", seed, setting).network for seed in seeds]
        yield row(label, [figures(network, seed) for seed, network in enumerate(networks)])
        yield row("on `mtj`", [figures(on_chip(network, problem, k), k) for k, network in enumerate(networks)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["lorenz", "smiles"])
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for line in {"lorenz": lorenz, "smiles": smiles}[given.model](range(given.seeds)):
        print(line, flush=True)
