"""About how long a study will take, from the time of one pass of the ordinary network."""

import time

import torch
from torch import nn

from analogbnn.nn.batches import beside, call
from analogbnn.nn.examples import Examples
from analogbnn.nn.randomness import sampling
from analogbnn.studies.rounds import ROUNDS, USUAL_SAMPLES
from analogbnn.studies.testbench import Sampling

# In passes of the ordinary network. A convolution's reads cost a chip more than a dense layer's.
_NOISY_CHIP, _QUIET_CHIP, _NOISY_SOFTWARE, _CONVOLUTIONS = {"exact": 15.0}, 1.1, 2.0, 2.5
# In seconds: for each weight, and for all the passes that an optimised mapping may make.
_IDEAL_CHIP, _TO_PROGRAM, _TO_OPTIMISE, _LONGEST_COLLECTING = 5e-7, 1e-6, 4e-6, 150.0
_FOR_THE_CAUSES = 3  # runs with converters bypassed


def seconds_an_example(network: nn.Module, examples: Examples) -> float:
    middle = examples[len(examples) // 2 :][:8]
    with sampling(network, 0):
        times = []
        for _ in range(2):
            start = time.perf_counter()
            call(network, beside(network, middle.inputs, copy=True))
            times.append(time.perf_counter() - start)
    return min(times) / len(middle)


def study_seconds(
    network: nn.Module,
    test: Examples,
    calibration: int,
    settings: Sampling,
    prediction_samples: int,
    laplace: int,
    bayesian: bool,
    noisy: bool,
) -> float:
    """`laplace` counts its examples. `noisy` says whether the device has read noise even where a weight has no std."""
    inputs = min(settings.inputs, len(test))
    layers = [each for each in network.modules() if _has_a_matrix(each)]
    slower = _CONVOLUTIONS if any(each.get_parameter("weight").ndim > 2 for each in layers) else 1.0
    for_distances = (settings.samples or USUAL_SAMPLES) * inputs
    once, sampled = len(test) + 2 * inputs, prediction_samples * len(test) + for_distances
    quiet, loud = slower * _QUIET_CHIP, slower * _NOISY_CHIP.get(settings.engine, 1.5)
    passes = (
        _NOISY_SOFTWARE * (sampled + for_distances + 40 * laplace) + loud * sampled if bayesian else (1 + quiet) * once
    )
    if bayesian or noisy:
        passes += loud * (sampled + _FOR_THE_CAUSES * ROUNDS[0] * inputs)
    else:
        passes += quiet * (once + _FOR_THE_CAUSES * 2 * inputs)
    a_pass = seconds_an_example(network, test)
    weights = sum(map(torch.numel, network.parameters()))
    mapping = min(len(layers) * calibration * a_pass, _LONGEST_COLLECTING) * (1 + bayesian) + weights * _TO_OPTIMISE
    return (passes + calibration) * a_pass + weights * (_IDEAL_CHIP + _TO_PROGRAM) + settings.optimise * mapping


def _has_a_matrix(module: nn.Module) -> bool:
    return any(name == "weight" and each.ndim > 1 for name, each in module.named_parameters(recurse=False))
