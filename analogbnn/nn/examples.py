"""Examples with their targets: in memory, or as a stream of batches that is read again for each pass."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from analogbnn.nn import batches
from analogbnn.nn.batches import Inputs


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    targets: Any = None  # a tensor, or None without labels

    def __len__(self) -> int:
        return batches.count(self.inputs)

    def __getitem__(self, index: torch.Tensor | slice) -> "Examples":
        return Examples(batches.take(self.inputs, index), None if self.targets is None else self.targets[index])

    def parts(self, seed: int = 0) -> Iterator["Examples"]:
        yield self

    def sample(self, count: int, seed: int, skip: int = 0) -> "Examples":
        """At most `count` examples, without repeats, and none of the `skip` that this seed would choose first."""
        return self[sampled_places(len(self), count, seed, skip)]


@dataclass(frozen=True)
class Stream:
    """`read(seed)` gives the batches, the same ones for the same seed. They may differ in shape."""

    read: Callable[[int], Iterable[Examples]]
    length: int | None = None  # if it is known without a pass

    def __len__(self) -> int:
        return sum(self.sizes) if self.length is None else self.length

    @cached_property
    def sizes(self) -> list[int]:
        return [len(part) for part in self.parts()]

    def parts(self, seed: int = 0) -> Iterator[Examples]:
        return iter(self.read(seed))

    def sample(self, count: int, seed: int, skip: int = 0) -> "Data":
        """The examples that `Examples.sample` would choose, in memory."""
        chosen = sampled_places(len(self), count, seed, skip)
        kept, start = [], 0
        for part in self.parts():
            if len(here := chosen[(start <= chosen) & (chosen < start + len(part))]):
                kept.append(part[here.sort().values - start])
            start += len(part)
        if (inputs := batches.joined([part.inputs for part in kept])) is None:
            return Stream(lambda _: kept)
        targets = batches.joined([part.targets for part in kept])
        return Examples(inputs, targets)[chosen.argsort().argsort()]


Data = Examples | Stream


def first_example(data: Data) -> Examples:
    return next(data.parts())[:1]


def in_batches(data: Data, most: int = 64, tokens: int = 512, values: int = 1 << 18) -> Iterator[Examples]:
    """In order of length, so with little padding."""
    for part in data.parts():
        size = batches.batch_size(part.inputs, most, tokens, values)
        order = batches.by_length(part.inputs)
        yield from (part[places] for places in order.split(size))


def all_targets(data: Data) -> torch.Tensor:
    """Sequences that differ in length are joined end to end."""
    parts = [part.targets for part in data.parts()]
    whole = batches.joined(parts)
    return torch.cat([part.flatten() for part in parts]) if whole is None else whole


def fingerprint(*sets: Data) -> str:
    digest = hashlib.sha256()
    for part in (part for data in sets for part in data.parts()):
        for values in batches.tensors_in((part.inputs, part.targets)):
            digest.update(values.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def sampled_places(size: int, count: int, seed: int, skip: int = 0) -> torch.Tensor:
    return torch.randperm(size, generator=torch.Generator().manual_seed(seed))[skip : skip + count]
