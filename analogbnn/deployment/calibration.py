"""Calibration: each array's ranges, from the inputs that its layer gets in the software network."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import torch
from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.nn.batches import (
    Inputs,
    beside,
    call,
    count,
    in_order_of_length,
    split,
    tokens_an_example,
    values_an_example,
    without_padding,
)
from analogbnn.nn.examples import Data
from analogbnn.nn.layer import Layer
from analogbnn.nn.operations.operation import Dense
from analogbnn.nn.randomness import sampling
from analogbnn.progress import Progress
from crossbar import Array
from crossbar.streams import derive

_BATCH, _VALUES_A_BATCH = 64, 1 << 18
_TOKENS_A_BATCH = 1024  # a language model gives a vocabulary of logits for each


def calibration_batches(typical: Data, most: int = _BATCH) -> Iterator[Inputs]:
    for part in typical.parts():
        size = min(most, _BATCH, _VALUES_A_BATCH // max(1, values_an_example(part.inputs)))
        size = min(size, _TOKENS_A_BATCH // tokens_an_example(part.inputs))
        yield from split(in_order_of_length(part.inputs), max(1, size))


def calibrate(network: nn.Module, maps: dict[Layer, ArrayMap], typical: Data, seed: int, progress: Progress) -> None:
    """Set the converters' ranges to hold all these inputs, but for their padding."""
    kept: dict[Array, list[torch.Tensor]] = defaultdict(list)  # a percentile is of all the reads at once
    generator = torch.Generator().manual_seed(0)
    done = 0

    def show(array_map: ArrayMap, _: nn.Module, arguments: tuple) -> None:
        operation, x = arguments
        if not x.is_floating_point():
            return  # indices need no calibration
        for vectors in operation.vectors(without_padding(x, batch) if isinstance(operation, Dense) else x):
            for array, reads in array_map.shares(vectors):
                if len(reads) and array.spec.hardware.range_percentile:
                    chosen = torch.randperm(len(reads), generator=generator)[: _VALUES_A_BATCH // reads.shape[1] + 1]
                    kept[array].append(reads[chosen])
                elif len(reads):
                    array.calibrate(reads)

    with sampling(network, derive(seed, "calibration")), ExitStack() as hooks:
        for layer, array_map in maps.items():
            hooks.enter_context(layer.map.register_forward_pre_hook(partial(show, array_map)))
        for batch in calibration_batches(typical):
            call(network, beside(network, batch, copy=True))
            progress("Setting the converters' ranges", done := done + count(batch), len(typical))
    for array, reads in kept.items():
        array.calibrate(torch.cat(reads))
