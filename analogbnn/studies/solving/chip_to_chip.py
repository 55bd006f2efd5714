"""How far a chip's loss may lie above the mean over chips.

A fixed error's loss is taken to follow a gamma law. It varies by few degrees of freedom if the network's outputs can
err in only a few ways, and more still if the error is that of a few devices.
"""

import itertools

import numpy as np
import torch
from scipy import stats

from analogbnn.deployment.optimisation import Design
from analogbnn.deployment.sensitivity import output_weights
from analogbnn.deployment.software_read import SoftwareRead
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from analogbnn.studies.testbench import Testbench
from analogbnn.tasks.monte_carlo import draw
from crossbar.mapping.attribution import devices_that_matter

_DRAWS, _INPUTS, _ERROR = 8, 48, 1e-3  # the last is a share of a column's largest weight


def degrees_of_freedom(bench: Testbench) -> float:
    """(tr K)^2 / tr K^2, where K is the covariance of the outputs' errors, over all inputs and outputs, that small
    independent errors of the weights give. For two draws a and b, E[a.a] = tr K and E[(a.b)^2] = tr K^2."""
    mapper, seed = bench.mapper, bench.seed("degrees of freedom")
    network = copied(mapper.software, share_weights=True)
    twins = dict(zip(find(mapper.software, Layer), find(network, Layer), strict=True))
    reads = {layer: SoftwareRead(layer) for layer in mapper.layers}
    for layer, read in reads.items():
        read.variance, twins[layer].map = None, read
    means = {read: read.mean for read in reads.values()}
    inputs = next(bench.examples.parts())[:_INPUTS].inputs
    generator = torch.Generator().manual_seed(seed)

    def outputs(error: float) -> np.ndarray:
        for read, mean in means.items():
            normal = torch.randn(mean.shape, generator=generator).to(mean)
            read.mean = normal.mul_(error * mean.abs().amax(1, keepdim=True)).add_(mean)
        return draw(network, inputs, 1, bench.task, seed)["outputs"][:, 0].astype(float)

    exact, weights = outputs(0.0), output_weights(mapper.software, bench.task, bench.examples).numpy()
    scale = np.sqrt(weights if weights.shape == exact.shape[1:] else np.median(weights))
    errors = [np.nan_to_num((outputs(_ERROR) - exact) * scale).ravel() for _ in range(_DRAWS)]
    overlap = np.mean([(a @ b) ** 2 for a, b in itertools.combinations(errors, 2)])
    return max(float(np.mean([each @ each for each in errors]) ** 2 / overlap), 1.0) if overlap else 1.0


def weights_that_matter(design: Design) -> dict[str, float]:
    """Of each layer."""
    return {
        tied.first.label: each.count * devices_that_matter(each.problem, each.best.recipe)
        for tied, each in design.candidates.items()
    }


def loss_within(
    share_of_chips: float, losses: dict[str, float], weights: dict[str, float], share_of_devices: float, freedom: float
) -> float:
    """That many chips have at most this loss. `losses` are each layer's mean."""
    if not (mean := sum(losses.values())):
        return 0.0
    unevenness = sum((loss / mean) ** 2 / weights[label] for label, loss in losses.items())
    relative_variance = 2 / freedom + 2 * unevenness * (1 / share_of_devices - 1)
    return max(mean, float(stats.gamma.ppf(share_of_chips, 1 / relative_variance, scale=mean * relative_variance)))
