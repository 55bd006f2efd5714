"""Programmed copies: silicon that holds several draws of a posterior. Only one is in memory, and the others follow
from the seed whenever they are read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from crossbar.programming.conductance_map import ConductanceMap, Targets
from crossbar.programming.drawn_weights import one_draw, own_variance, std_to_draw
from crossbar.programming.spec import Spec
from crossbar.silicon import Silicon
from crossbar.streams import derive


class Copies(Silicon):
    """Copy number `present` is the one in the cells, and `turn` the one that the next read takes. Numbers from `count`
    on stand for the copies of further chips; given copies come round again."""

    def __init__(
        self, asked: Targets, spec: Spec, seed: int, like: torch.Tensor, given: Sequence[ConductanceMap] = ()
    ) -> None:
        self.to_draw = std_to_draw(asked, spec.at_age(None)).astype(asked.mean.dtype)
        super().__init__(asked, spec, seed, like, given)
        self.count = spec.hardware.copies or 1
        self.turn = 0
        self.holds = list[int]()
        self.unreached[0] = int((own_variance(asked, spec) > asked.std**2).sum())

    def targets_of(self, number: int) -> tuple[Targets, int]:
        seed = derive(self.seed, "copy", number)
        return one_draw(self.asked.mean, self.to_draw, seed), seed

    def take_turn(self) -> None:
        self.select(self.next_turn())

    def next_turn(self) -> int:
        """The copy that is held, or else the next."""
        if self.holds:
            return self.holds[-1]
        number, self.turn = self.turn, (self.turn + 1) % self.count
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
        before, self.turn = self.turn, 0
        try:
            yield
        finally:
            self.turn = before


def silicon_for(
    asked: Targets, spec: Spec, seed: int, like: torch.Tensor, given: Sequence[ConductanceMap] = ()
) -> Silicon:
    return (Copies if spec.hardware.copies else Silicon)(asked, spec, seed, like, given)
