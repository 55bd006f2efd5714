"""Low rank against full rank, in software and on the realistic mtj chip: python scripts/low_rank.py MODEL RANK

Prints the figures of docs/results.md, and more. With several seeds, each figure has its 95% interval.
"""

import argparse
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

import devices
from analogbnn.analyses.size import parameter_count
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.nn.examples import Examples
from analogbnn.nn.randomness import forked_torch_generator
from analogbnn.stats.tally import spread
from analogbnn.tasks.monte_carlo import draw
from analogbnn.tasks.scoring import USUAL_PREDICTION_SAMPLES, auroc
from analogbnn.tasks.task import Statistics
from analogbnn.training.loop import maximise_elbo
from analogbnn.training.splits import Problem
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.trained_models import trained
from crossbar import Hardware

_SHOWN = ("accuracy", "mae", "nll", "calibration_error", "accuracy_at_80", "mae_at_80")


def figures(members: Sequence[nn.Module], problem: Problem, seed: int) -> list[float]:
    """The members share out the samples."""
    task, data = problem
    assert data.shift
    test = data.test.sample(1000, 0)
    shifted = Examples(data.shift.apply(test.inputs, torch.Generator().manual_seed(0)), test.targets)

    def statistics(examples: Examples) -> Statistics:
        each = [
            draw(member, examples.inputs, USUAL_PREDICTION_SAMPLES // len(members), task, seed) for member in members
        ]
        draws = {name: np.concatenate([one[name] for one in each], axis=1) for name in each[0]}
        return task.statistics(draws, examples.targets.numpy())

    usual = statistics(data.test)
    scores = task.scores(usual)
    return [
        *(scores[name] for name in _SHOWN if name in scores),
        auroc(task.uncertainty(usual), task.uncertainty(statistics(shifted))),
    ]


def deterministic(model: Model, problem: Problem, seed: int) -> nn.Module:
    with forked_torch_generator(seed):
        network = model.build()
    maximise_elbo(network, *problem, model.training.replace(seed=seed, kl_weight=0))
    return network


def print_rows(label: str, runs: list[list[nn.Module]], problem: Problem) -> None:
    """`runs` holds the members of one predictor for each seed."""
    for place in ("software", "`mtj`"):
        found = []
        for seed, members in enumerate(runs):
            benches = [Testbench(Subject.of_problem(member, problem), Sampling(seed=seed)) for member in members]
            chips = (bench.program(devices.load("mtj"), Hardware(), k) for k, bench in enumerate(benches))
            found.append(figures(members if place == "software" else [*chips], problem, seed))
        cells = [
            f"{each.mean:.3f} ± {each.high - each.mean:.3f}" if len(runs) > 1 else f"{values[0]:.3f}"
            for values in zip(*found, strict=True)
            for each in [spread(values)]
        ]
        print(f"| {label} | {place} | {sum(map(parameter_count, runs[0])):,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rank")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--ensemble", action="store_true", help="also five deterministic networks")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    full, low = (find_model(arguments.model, Options(rank=rank)) for rank in (None, arguments.rank))
    problem = full.load(None)
    for name, model in (("full rank", full), (f"rank {arguments.rank}", low)):
        networks = [
            [trained(model, problem, model.training.replace(seed=seed)).network] for seed in range(arguments.seeds)
        ]
        print_rows(f"`{model.name}`, {name}", networks, problem)
    if arguments.ensemble:
        print_rows(
            f"`{full.name}`, ensemble of 5", [[deterministic(full, problem, seed) for seed in range(5)]], problem
        )
