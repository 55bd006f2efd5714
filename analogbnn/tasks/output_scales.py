"""The scales against which a network's outputs are judged."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn

from analogbnn.stats.output_terms import Scales
from analogbnn.tasks.task import Draws, Task


def scales_of(pairs: Iterable[Sequence[Draws]], network: nn.Module, task: Task | None, is_stochastic: bool) -> Scales:
    """From two independent sets of the network's draws for each block."""
    blocks = iter(pairs)
    first = next(blocks)
    outputs = ((one["outputs"], other["outputs"]) for one, other in itertools.chain([first], blocks))
    scales = Scales.of(outputs, _last_bit(network, first[0]["outputs"]), is_stochastic)
    return task.floored(scales, first[0]) if task else scales.in_unknown_units()


def _last_bit(network: nn.Module, outputs: np.ndarray) -> float:
    """As a share of an output's size."""
    steps = [torch.finfo(each.dtype).eps for each in network.parameters() if each.is_floating_point()]
    return max([float(np.finfo(outputs.dtype).eps), *steps])
