"""An array's programmed copies. Only one is in memory: the others follow from the seed whenever they are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from crossbar.programming.conductance_map import Block, Targets
from crossbar.programming.drawn_weights import one_draw, std_to_draw
from crossbar.programming.spec import Spec
from crossbar.programming.steps import program
from crossbar.streams import derive


class Copies(nn.Module):
    """`mean`, `std` and `largest` are those of `Targets`. Copy number `present` is the one in the array's cells, and
    `turn` the one that the next call reads. Numbers from `count` on stand for the copies of further chips."""

    mean: torch.Tensor
    std: torch.Tensor
    largest: torch.Tensor
    seed: torch.Tensor
    present: torch.Tensor
    turn: torch.Tensor

    def __init__(self, targets: Targets, count: int, seed: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.count = count
        self.holds = list[int]()
        for name in ("mean", "std", "largest"):
            self.register_buffer(name, torch.tensor(np.ascontiguousarray(getattr(targets, name)), dtype=dtype))
        for name, value in {"seed": seed, "present": 0, "turn": 0}.items():
            self.register_buffer(name, torch.tensor(value))
        self._to_draw: np.ndarray | None = None

    @property
    def targets(self) -> Targets:
        mean, std, largest = (each.cpu().numpy() for each in (self.mean, self.std, self.largest))
        return Targets(mean, std, largest.astype(float), np.zeros(len(largest)))

    def programmed(self, number: int, spec: Spec) -> Iterator[Block]:
        targets = self.targets
        seed = derive(int(self.seed), "copy", number)
        if self._to_draw is None:
            self._to_draw = std_to_draw(targets, spec).astype(targets.mean.dtype)
        return program(one_draw(targets.mean, self._to_draw, targets.largest, seed), spec, seed)

    def take_turn(self) -> int:
        """The copy that is held, or else the next."""
        if self.holds:
            return self.holds[-1]
        number = int(self.turn)
        self.turn.fill_((number + 1) % self.count)
        return number

    @contextmanager
    def held(self, number: int) -> Iterator[None]:
        self.holds.append(number)
        try:
            yield
        finally:
            self.holds.pop()

    @contextmanager
    def from_the_first(self) -> Iterator[None]:
        """Afterwards the turns go on where they were."""
        before = int(self.turn)
        self.turn.zero_()
        try:
            yield
        finally:
            self.turn.fill_(before)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        self._to_draw = None
        super()._load_from_state_dict(state, prefix, *more)
