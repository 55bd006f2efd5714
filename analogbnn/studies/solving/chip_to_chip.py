"""How far a chip's loss may lie above the mean over chips.

A fixed error's loss is a chi-square of few degrees of freedom if the network's outputs can err in only a few ways. If
the error is that of a few devices, it also depends on how many a chip has, and where.
"""

import itertools
from typing import NamedTuple

import numpy as np
import torch

from analogbnn.comparing.testbench import Testbench
from analogbnn.deployment.design import Design
from analogbnn.deployment.sensitivity import output_weights
from analogbnn.deployment.watcher import SoftwareRead, with_maps
from analogbnn.studies.solving.limits import varied_by
from analogbnn.tasks.monte_carlo import draw
from crossbar.mapping.attribution import importance
from crossbar.nonidealities import Setup
from crossbar.nonidealities.nonideality import Timing
from crossbar.programming.spec import specify

_DRAWS, _INPUTS, _ERROR = 8, 48, 1e-3  # the last is a share of a column's largest weight
_CHIPS, _COSTS, _MANY = 8000, 20_000, 50


def degrees_of_freedom(bench: Testbench) -> float:
    """(tr K)^2 / tr K^2, where K is the covariance of the outputs' errors, over all inputs and outputs, that small
    independent errors of the weights give. For two draws a and b, E[a.a] = tr K and E[(a.b)^2] = tr K^2."""
    mapper = bench.mapper
    seed = bench.seed("degrees of freedom")
    reads = {layer: SoftwareRead(layer) for layer in mapper.layers}
    network = with_maps(mapper.software, reads)
    for read in reads.values():
        read.variance = None
    means = {read: read.mean for read in reads.values()}
    inputs = next(bench.examples.parts())[:_INPUTS].inputs
    generator = torch.Generator().manual_seed(seed)

    def outputs(error: float) -> np.ndarray:
        for read, mean in means.items():
            normal = torch.randn(mean.shape, generator=generator).to(mean)
            read.mean = normal.mul_(error * mean.abs().amax(1, keepdim=True)).add_(mean)
        return draw(network, inputs, 1, bench.task, seed)["outputs"][:, 0].astype(float)

    exact = outputs(0.0)
    weights = output_weights(mapper.software, bench.task, bench.examples).numpy()
    scale = np.sqrt(weights if weights.shape == exact.shape[1:] else np.median(weights))
    errors = [np.nan_to_num((outputs(_ERROR) - exact) * scale).ravel() for _ in range(_DRAWS)]
    overlap = np.mean([(a @ b) ** 2 for a, b in itertools.combinations(errors, 2)])
    return max(float(np.mean([each @ each for each in errors]) ** 2 / overlap), 1.0) if overlap else 1.0


class Devices(NamedTuple):
    """The `number` of a layer's devices, and a sample of what a fault in one costs, over the mean."""

    number: int
    costs: np.ndarray


def devices_of(design: Design) -> dict[str, Devices]:
    rng = np.random.default_rng(0)
    found = {}
    for tied, each in design.candidates.items():
        problem, recipe = each.problem, each.recipe
        of_rows, of_columns = importance(problem, recipe)
        by_row, by_column = (rng.choice(values.numpy(), _COSTS) for values in (of_rows, of_columns))
        costs = by_row * by_column * rng.exponential(size=_COSTS)  # a fault's size follows the weight that it hits
        rows = problem.all_inputs if problem.looks_up else len(of_rows)
        weights = round(each.count * rows * problem.all_outputs * len(of_columns) / len(problem.sensitivity))
        found[tied.first.label] = Devices(2 * weights, costs / costs.mean() if costs.any() else np.ones(1))
    return found


class ChipToChip:
    """The loss that a `share_of_chips` of one design stay within."""

    def __init__(self, bench: Testbench, design: Design, share_of_chips: float) -> None:
        self.share_of_chips = share_of_chips
        self.devices = devices_of(design)
        self.freedom = degrees_of_freedom(bench)

    def loss(self, name: str, setup: Setup, losses: dict[str, float]) -> float:
        """`losses` are each layer's mean, from the quantity of that `name`."""
        spec = specify(*setup)
        kind = varied_by(name, spec)
        if kind.timing is not Timing.CHIP:
            return sum(losses.values())
        return loss_within(self.share_of_chips, losses, self.devices, kind.share_of_devices(spec), self.freedom)


def loss_within(
    share_of_chips: float,
    losses: dict[str, float],
    devices: dict[str, Devices],
    share_of_devices: float,
    freedom: float,
) -> float:
    """That many chips have at most this loss. `losses` are each layer's mean."""
    rng = np.random.default_rng(0)
    totals = np.zeros(_CHIPS)
    for label, mean in losses.items():
        count, costs = devices[label]
        if (expected := share_of_devices * count) > _MANY:
            relative_variance = max(np.mean(costs**2) * (1 - share_of_devices) / expected, 1e-12)
            totals += mean * rng.gamma(1 / relative_variance, relative_variance, _CHIPS)
        else:
            chips = np.repeat(np.arange(_CHIPS), rng.poisson(expected, _CHIPS))
            totals += mean / expected * np.bincount(chips, rng.choice(costs, len(chips)), _CHIPS)
    return float(np.quantile(totals * rng.chisquare(freedom, _CHIPS) / freedom, share_of_chips))
