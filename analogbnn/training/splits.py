"""A data set in memory, and the task that it is for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from analogbnn.nn.batches import Inputs
from analogbnn.nn.examples import Examples
from analogbnn.tasks.task import Task
from devices.errors import InputError


@dataclass(frozen=True)
class Shift:
    """Makes inputs unlike those of training, from test inputs and a generator. `description` says what they are."""

    description: str
    apply: Callable[[Inputs, torch.Generator], Inputs]


@dataclass(frozen=True)
class Splits:
    """`augment` varies a batch of training inputs, using the generator that it is given.

    With `lengths`, one for each training example, a batch holds examples of about one length, to save padding.
    """

    train: Examples
    validation: Examples
    test: Examples
    augment: Callable[[torch.Tensor, torch.Generator], torch.Tensor] | None = None
    shift: Shift | None = None
    lengths: torch.Tensor | None = None

    def __post_init__(self) -> None:
        sizes = len(self.train), len(self.validation), len(self.test)
        if min(sizes) < 2:
            raise InputError("too few examples: {} to train on, {} to validate and {} to test".format(*sizes))


class Problem(NamedTuple):
    task: Task
    data: Splits
