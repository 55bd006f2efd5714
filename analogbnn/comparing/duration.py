"""About how long a study will take, from the time of one pass of the ordinary network."""

import time

import torch
from torch import nn

from analogbnn.comparing.rounds import USUAL_SAMPLES
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.nn.batches import beside, call
from analogbnn.nn.examples import Examples, in_batches
from analogbnn.nn.randomness import sampling
from analogbnn.tasks.monte_carlo import with_quick_products
from crossbar.cell_kinds import cell_of
from crossbar.nonidealities import active_in
from crossbar.programming.spec import Spec

# In passes of the ordinary network. An optimised chip has up to twice the cells, and a convolution's reads cost a chip
# more than a dense layer's.
_EXACT_CHIP = 15.0
_NOISY_CHIP = 2.3
_QUIET_CHIP = 1.1
_NOISY_SOFTWARE = 2.0
_OPTIMISED = 2.0
_CONVOLUTIONS = 2.5
_CALIBRATING = 1.5
_SENSITIVITY = 4.0
_LAPLACE = 40.0
_CHECKS = 6  # passes over the compared inputs, to count the reads and to see what varies
_LONGEST_SENSITIVITY = 60.0  # seconds; a larger network is given fewer reads
# In seconds for each weight.
_TO_PROGRAM = 0.3e-6
_TO_OPTIMISE = 1.7e-6  # on one thread


def seconds_an_example(network: nn.Module, examples: Examples) -> float:
    middle = next(in_batches(examples[len(examples) // 2 :][:8], values=1 << 21))
    with sampling(network, 0), with_quick_products(network):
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
    spec: Spec,
    has_side_chips: bool = True,
) -> float:
    """`laplace` counts its examples."""
    inputs = min(settings.inputs, len(test))
    for_distances = (settings.samples or USUAL_SAMPLES) * inputs
    sampled = prediction_samples * len(test) + for_distances
    has_noisy_cells = bayesian or cell_of(spec).is_always_noisy
    varies = has_noisy_cells or any(each.adds_noise for each in active_in(spec))

    weights = sum(map(torch.numel, network.parameters()))
    of_convolutions = sum(each.numel() for each in network.parameters() if each.ndim > 2)
    slower = 1 + (_CONVOLUTIONS - 1) * of_convolutions / weights
    of_a_read = (_EXACT_CHIP if settings.engine == "exact" else _NOISY_CHIP) if has_noisy_cells else _QUIET_CHIP
    plain_chip = slower * of_a_read * (sampled if varies else len(test) + inputs)

    software = _NOISY_SOFTWARE * (sampled + for_distances + _LAPLACE * laplace) if bayesian else len(test)
    ideal_chip = plain_chip if bayesian else inputs
    chips = has_side_chips * ideal_chip + (has_side_chips or not settings.optimise) * plain_chip
    passes = software + chips + _CALIBRATING * calibration + _CHECKS * inputs
    an_example = seconds_an_example(network, test)
    seconds = passes * an_example + 2 * _TO_PROGRAM * weights
    if not settings.optimise:
        return seconds
    sensitivity = min(_SENSITIVITY * calibration * an_example, _LONGEST_SENSITIVITY)
    optimising = _TO_OPTIMISE * weights / min(torch.get_num_threads(), 2)
    return seconds + _OPTIMISED * plain_chip * an_example + sensitivity + optimising
