"""Draws on a data set of which a second network reads some examples."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from analogbnn.nn.examples import Data, Examples, Stream
from analogbnn.tasks.task import Draws

Drawn = Iterator[tuple[Examples, Draws]]


class Twin(NamedTuple):
    """`reads` says of each example whether this network takes it."""

    network: nn.Module
    reads: torch.Tensor


def shared_with(twin: Twin, blocks: Data, by_first: Callable[[Data], Drawn], by_twin: Callable[[Data], Drawn]) -> Drawn:
    """Each block with its draws, in the examples' own order."""
    shares = [(reads, draw(_share(blocks, reads))) for reads, draw in ((~twin.reads, by_first), (twin.reads, by_twin))]
    start = 0
    for block in blocks.parts():
        merged = Draws()
        for reads, drawn in shares:
            if (own := reads[start : start + len(block)].numpy()).any():
                for name, values in next(drawn)[1].items():
                    merged.setdefault(name, np.empty((len(block), *values.shape[1:]), values.dtype))[own] = values
        start += len(block)
        yield block, merged


def _share(blocks: Data, reads: torch.Tensor) -> Stream:
    def parts(seed: int) -> Iterator[Examples]:
        start = 0
        for block in blocks.parts(seed):
            if len(own := reads[start : start + len(block)].nonzero()[:, 0]):
                yield block[own]
            start += len(block)

    return Stream(parts, int(reads.sum()))
