"""About how long a study will take, from the time of one pass of the ordinary network."""

import time

import torch
from torch import nn

from analogbnn.nn.batches import beside, call
from analogbnn.nn.examples import Examples
from analogbnn.nn.randomness import sampling
from analogbnn.studies.rounds import USUAL_SAMPLES
from analogbnn.studies.testbench import Sampling

# In passes of the ordinary network. An optimised chip has up to twice the cells, and a convolution's reads cost a chip
# more than a dense layer's.
_EXACT_CHIP = 15.0
_NOISY_CHIP = 2.5
_QUIET_CHIP = 1.1
_NOISY_SOFTWARE = 2.0
_OPTIMISED = 2.0
_CONVOLUTIONS = 2.5
_SENSITIVITY = 4.0
_LAPLACE = 40.0
# In seconds for each weight.
_TO_PROGRAM = 1e-6
_TO_OPTIMISE = 4e-6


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
    for_distances = (settings.samples or USUAL_SAMPLES) * inputs
    once = len(test) + 2 * inputs
    sampled = prediction_samples * len(test) + for_distances

    weights = sum(map(torch.numel, network.parameters()))
    of_convolutions = sum(each.numel() for each in network.parameters() if each.ndim > 2)
    slower = 1 + (_CONVOLUTIONS - 1) * of_convolutions / weights
    quiet_chip = slower * _QUIET_CHIP * once
    noisy_chip = slower * (_EXACT_CHIP if settings.engine == "exact" else _NOISY_CHIP) * sampled

    software = _NOISY_SOFTWARE * (sampled + for_distances + _LAPLACE * laplace) if bayesian else once
    ideal_chip = noisy_chip if bayesian else quiet_chip
    plain_chip = noisy_chip if bayesian or noisy else quiet_chip
    passes = software + ideal_chip + plain_chip + calibration
    seconds_a_weight = 1.5 * _TO_PROGRAM  # the ideal chip takes half
    if settings.optimise:
        passes += _OPTIMISED * plain_chip + _SENSITIVITY * calibration
        seconds_a_weight += _TO_OPTIMISE + _TO_PROGRAM
    return passes * seconds_an_example(network, test) + weights * seconds_a_weight
