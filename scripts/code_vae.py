"""The figures of docs/results.md, and more.

python scripts/code_vae.py rho                               validation NLL against rho
python scripts/code_vae.py score [--seeds N] [KEY=VALUE...]  by the number of modalities, in software and on mtj
"""

import argparse
import itertools
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import devices
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.nn.examples import Examples
from analogbnn.nn.randomness import sampling
from analogbnn.stats.tally import spread
from analogbnn.tasks.monte_carlo import draw
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.trained_models import trained
from crossbar import Hardware

SAMPLES, SUBSETS, SCORED, PROBED = 20, 6, 200, 1000


def network_of(settings: list[str], seed: int = 0) -> tuple[Any, Any]:
    model = find_model("code-vae", Options(set=tuple(settings)))
    problem = model.load(None)
    return trained(model, problem, model.training.replace(seed=seed)).network, problem


def subsets_of(count: int, size: int) -> list[tuple[int, ...]]:
    """The same six, at most, for every network."""
    every = [*itertools.combinations(range(count), size)]
    return [every[k] for k in np.random.RandomState(0).permutation(len(every))[:SUBSETS]]


def nll(network: Any, task: Any, examples: Examples) -> tuple[float, dict[str, np.ndarray]]:
    draws = draw(network, examples.inputs, SAMPLES, task, 0)
    return task.statistics(draws, None)["nll"].mean(), draws


def figures(network: Any, problem: Any, judges: list[Any], present: tuple[int, ...]) -> list[float]:
    """Coherence is how often a classifier of real data finds the right digit in the generated missing views, or in all
    views if none is missing."""
    test, train, task = problem.data.test[:SCORED], problem.data.train[:PROBED], replace(problem.task, present=present)
    value, draws = nll(network, task, test)
    views = np.split(draws["outputs"][:, 0], np.cumsum(network.widths)[:-1], axis=1)
    judged = [k for k in range(len(views)) if k not in present] or present
    probe = LogisticRegression(max_iter=300).fit(draw(network, train.inputs, 1, task, 0)["code"][:, 0], train.targets)
    coherence = np.mean([judges[k].score(views[k], test.targets) for k in judged])
    return [coherence, value, probe.score(draws["code"][:, 0], test.targets)]


def error_correlation(network: Any, test: Examples) -> float:
    """Between two experts' means, each less its mean over the digit's class; averaged over pairs and latents."""
    with sampling(network, 0):
        errors = network.experts(test.inputs)[0]
    for label in test.targets.unique():
        errors[test.targets == label] -= errors[test.targets == label].mean(0)
    pairs = np.triu_indices(errors.shape[1], 1)
    return float(np.mean([np.corrcoef(each)[pairs] for each in errors.permute(2, 1, 0).numpy()]))


def shown(values: np.ndarray, digits: int) -> str:
    reach = f" ± {spread([*values]).high - values.mean():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{reach}"


def score(settings: list[str], seeds: int, sizes: list[int] | None) -> None:
    found, correlations = [], []
    for seed in range(seeds):
        network, problem = network_of(settings, seed)
        train, count = problem.data.train[:2000], len(network.widths)
        judges = [
            LogisticRegression(max_iter=300).fit(view, train.targets) for view in train.inputs.split(network.widths, 1)
        ]
        sides, sizes = (
            (
                network,
                Testbench(Subject.of_problem(network, problem), Sampling(seed=seed)).program(
                    devices.load("mtj"), Hardware()
                ),
            ),
            sizes or [*range(1, count + 1)],
        )
        found.append(
            [
                [np.mean([figures(side, problem, judges, s) for s in subsets_of(count, n)], 0) for side in sides]
                for n in sizes
            ]
        )
        correlations.append([error_correlation(side, problem.data.test) for side in sides])
    for size, row in zip(sizes or (), np.transpose(found, (1, 3, 2, 0)), strict=True):
        cells = [shown(side, digits) for figure, digits in zip(row, (2, 0, 2), strict=True) for side in figure]
        print(f"| {' '.join(settings)} | {size} | {' | '.join(cells)} |")
    print(
        "error correlation, in software and on mtj:",
        *(shown(side, 2) for side in np.transpose(correlations)),
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=("rho", "score"))
    parser.add_argument("settings", nargs="*", help="as for --set")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--sizes", type=int, nargs="+", help="numbers of modalities; by default all")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.table == "score":
        score(arguments.settings, arguments.seeds, arguments.sizes)
    for rho in (0, 0.2, 0.4, 0.6, 0.8) if arguments.table == "rho" else ():
        vae, its = network_of([*arguments.settings, f"rho={rho}"])
        every = [each for size in range(1, len(vae.widths) + 1) for each in subsets_of(len(vae.widths), size)]
        values = [nll(vae, replace(its.task, present=each), its.data.validation)[0] for each in every]
        print(rho, f"{np.mean(values):.1f}", flush=True)
