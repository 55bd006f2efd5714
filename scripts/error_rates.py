"""How often the verdicts err: python scripts/error_rates.py [--runs N] [itself | margin | needed | seeds ...]

Prints the rates that docs/validation.md sums up. Every run has its own weights, inputs and seed.
"""

import argparse
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy import optimize, stats
from torch import nn

import analogbnn
import devices
from analogbnn.comparing.rounds import Rounds
from analogbnn.comparing.verdicts import Comparison
from analogbnn.deployment.defaults import prediction_samples
from analogbnn.nn.examples import Examples
from analogbnn.progress import silent
from analogbnn.stats.tally import over_seeds
from analogbnn.studies.grids.stress import SKEW_OVER_SEEDS
from analogbnn.tasks.monte_carlo import is_stochastic
from analogbnn.tasks.task import Task

Pair = tuple[nn.Module, nn.Module, Task | None]
OVERSAMPLED = "in rounds, oversampled"
SIZES = [(10, 2), (10, 8), (10, 100), (30, 400), (250, 2), (250, 8), (250, 100), (250, None), (250, OVERSAMPLED)]


class Function(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x)


def perceptron(outputs: int, *last: nn.Module) -> nn.Module:
    return analogbnn.to_bayesian(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, outputs), *last), std=0.03)


NETWORKS: dict[str, Callable[[], tuple[nn.Module, Task | None]]] = {
    "one output": lambda: (perceptron(1), None),
    "40 outputs, rectified": lambda: (perceptron(40, nn.ReLU()), None),
    "classifier": lambda: (perceptron(5), analogbnn.Classification()),
    "regression": lambda: (perceptron(2), analogbnn.Regression()),
    "Student-t(3)": lambda: (analogbnn.to_bayesian(nn.Linear(8, 3), noise=devices.load("student-t:3")), None),
    "two values": lambda: (Function(lambda x: (torch.rand(len(x), 3) < 0.3).float()), None),
}


def judged(pair: Pair, inputs: int, samples: int | str | None, seed: int) -> Comparison:
    reference, other, task = pair
    examples = Examples(torch.randn(inputs, 8, generator=torch.Generator().manual_seed(seed)))
    size = prediction_samples(None, is_stochastic(reference, task, examples))
    is_oversampled = samples == OVERSAMPLED
    settings = None if isinstance(samples, str) else samples, size, task, seed, silent
    return Rounds(reference, examples, *settings, yardstick=False, is_oversampled=is_oversampled).judge(other, "")[1]


def shift_for(distance: float) -> float:
    """Between two Gaussians of std 1."""
    return optimize.brentq(
        lambda s: 8**0.5 * (stats.foldnorm.mean(s / 2**0.5) - stats.halfnorm.mean()) - distance, 0, 1
    )


def gaussians(outputs: int, times: float) -> Pair:
    """Their true distance is that many times the margin, as for all that follow."""
    shift = shift_for(0.005 * times)
    return (
        Function(lambda x: torch.randn(len(x), outputs)),
        Function(lambda x: torch.randn(len(x), outputs) + shift),
        None,
    )


def regressions(epistemic: float, other: float, times: float) -> Pair:
    """Both predictive distributions are Gaussian, of std 1, with those shares of it from the weights."""

    def network(share: float, shift: float) -> nn.Module:
        raw = np.log(np.expm1((1 - share**2) ** 0.5 - 1e-3))
        return Function(lambda x: torch.stack([shift + share * torch.randn(len(x)), torch.full((len(x),), raw)], 1))

    return network(epistemic, 0.0), network(other, shift_for(0.005 * times)), analogbnn.Regression()


def classifiers(classes: int, concentration: float | None, other: float | None, times: float) -> Pair:
    """Probabilities from Dirichlet distributions, whose means are known. None is a network with no noise."""

    def network(strength: float | None, moved: float) -> nn.Module:
        mean = 1 / classes + 2 * moved / classes * (-1) ** torch.arange(classes)
        if strength is None:
            return Function(lambda x: mean.log().expand(len(x), -1))
        return Function(lambda x: torch.distributions.Dirichlet(strength * mean).sample((len(x),)).log())

    return network(concentration, 0.0), network(other, 0.01 * times), analogbnn.Classification()


def deciders(noise: float, times: float) -> Pair:
    """The second changes its decision on a known share of the inputs, and each is sure of every decision."""

    def network(share: float) -> nn.Module:
        def logits(x: torch.Tensor) -> torch.Tensor:
            is_second = x[:, 0] > stats.norm.isf(share)
            return 5.0 * torch.stack([~is_second, is_second], 1) + noise * torch.randn(len(x), 2)

        return Function(logits)

    return network(0.0), network(0.03 * times), analogbnn.Classification()


AT_THE_MARGIN: dict[str, list[Callable[[float], Pair]]] = {
    "outputs": [lambda times: gaussians(1, times), lambda times: gaussians(10, times)],
    "predictive": [
        lambda times: regressions(0.9, 0.9, times),
        lambda times: regressions(0.7, 0.0, times),
        lambda times: classifiers(2, 2000, 2000, times),
        lambda times: classifiers(10, 5, None, times),
        lambda times: classifiers(4, None, 100, times),
    ],
    "decisions": [lambda times: deciders(0.0, times), lambda times: deciders(0.5, times)],
}


def share(count: int, runs: int) -> str:
    return f"{count / runs:.1%}"


def itself(runs: int) -> Iterator[list[object]]:
    yield [
        "Inputs",
        "Samples",
        "Runs",
        "`different` at any level",
        *(f"`equivalent`: {each}" for each in ("outputs", "predictive", "decisions")),
    ]
    for inputs, samples in SIZES:
        verdicts, different = Counter[tuple[str, str]](), 0
        for seed, make in enumerate([*NETWORKS.values()] * runs):
            torch.manual_seed(seed)
            network, task = make()
            levels = judged((network, network, task), inputs, samples, seed).levels
            verdicts.update((level, each.verdict) for level, each in levels.items())
            different += any(each.verdict == "different" for each in levels.values())
        total = runs * len(NETWORKS)
        passed = [
            share(verdicts[level, "equivalent"], sum(n for (name, _), n in verdicts.items() if name == level))
            for level in ("outputs", "predictive", "decisions")
        ]
        yield [inputs, samples or "in rounds", total, share(different, total), *passed]


def margin(runs: int) -> Iterator[list[object]]:
    columns = [*itertools.product(AT_THE_MARGIN, (1, 2))]
    yield ["Inputs", "Samples", *(f"{level}, at {times} x the margin" for level, times in columns)]
    for inputs, samples in SIZES:
        cells = []
        for level, times in columns:
            passed = [
                sum(
                    judged(make(times), inputs, samples, seed).levels[level].verdict == "equivalent"
                    for seed in range(runs)
                )
                for make in AT_THE_MARGIN[level]
            ]
            cells.append(f"{share(sum(passed), runs * len(passed))} ({share(max(passed), runs)})")
        yield [inputs, samples or "in rounds", *cells]


def needed(runs: int) -> Iterator[list[object]]:
    yield ["True distance over the margin", "Inconclusive runs", "Median samples asked for", "Decided with those"]
    for times in (0, 3):
        asked, decided = [], 0
        for seed, (outputs, samples) in enumerate([(1, 5), (3, 10), (1, 20)] * runs):
            pair = gaussians(outputs, times)
            if count := judged(pair, 100, samples, seed).outputs.samples_needed:
                asked.append(count)
                decided += judged(pair, 100, min(count, 5000), seed + 1).outputs.verdict != "inconclusive"
        yield [times, len(asked), int(np.median(asked)), share(decided, len(asked))]


def seeds(runs: int) -> Iterator[list[object]]:
    """Each seed's true distance comes from a distribution of mean 1, and is measured with an error."""
    rng, counts, trials = np.random.default_rng(0), (2, 3, 5, 10), 20 * runs
    spreads = {
        "none": stats.norm(1, 1e-9),
        "Gaussian": stats.norm(1, 0.3),
        "lognormal, sigma 0.7": stats.lognorm(0.7, scale=np.exp(-0.245)),
    }
    yield ["Variation between seeds", *(f"{count} seeds" for count in counts)]
    for name, spread in spreads.items():
        cells = []
        for count in counts:
            values = spread.rvs((trials, count), rng) + rng.normal(0, 0.1, (trials, count))
            intervals = (over_seeds(each, [0.1] * count, SKEW_OVER_SEEDS) for each in values)
            cells.append(share(sum(low < 1 < high for low, high in intervals), trials))
        yield [name, *cells]


PARTS = {part.__name__: part for part in (itself, margin, needed, seeds)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, default=100, help="for each network and size")
    arguments = parser.parse_args()
    if strange := {*arguments.parts} - {*PARTS}:
        parser.error(f"unknown part {strange.pop()!r}")
    warnings.simplefilter("ignore")
    for chosen in arguments.parts or PARTS:
        for number, row in enumerate(PARTS[chosen](arguments.runs)):
            print(f"| {' | '.join(map(str, row))} |", flush=True)
            if not number:
                print("|---" * len(row) + "|")
        print()
