"""An array's devices as they came out: from a seed, or as they were measured or written."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import nn

from crossbar.cells import Cells
from crossbar.nonidealities import active_in
from crossbar.nonidealities.drift import Drift
from crossbar.programming.conductance_map import Block, ConductanceMap, Targets
from crossbar.programming.spec import Spec
from crossbar.programming.writing import banks_of, blocks, placed, written
from crossbar.torch_modes import with_ordinary_tensors
from devices.errors import InputError


class Silicon(nn.Module):
    """`spec` has its age. `asked` is what programming asked for: the program's targets, unless write-verify changed
    them. The devices follow from those and the `seed`, unless they are `given`. Only the cells that a read sees are
    kept in memory, in `banks`; an array's two directions share them.

    `unreached` counts the stds below the floor and above the ceiling, and the conductances that were clipped at 0.
    """

    count = 1  # of sets of devices
    present = 0

    def __init__(
        self, asked: Targets, spec: Spec, seed: int, like: torch.Tensor, given: Sequence[ConductanceMap] = ()
    ) -> None:
        super().__init__()
        self.asked, self.spec, self.seed, self.given = asked, spec, seed, tuple(given)
        self.banks = nn.ModuleList()
        self.unreached = self._fill(like.dtype)
        self.to(like.device)

    @property
    def cells(self) -> list[Cells]:
        return [*self.banks._modules.values()]  # type: ignore[list-item]

    @property
    def like(self) -> torch.Tensor:
        """A tensor of its type, in its place."""
        return self.cells[0].like

    def devices(self, number: int = 0) -> ConductanceMap:
        """Before any IR drop."""
        return ConductanceMap.joined([block.devices for _, block in self._blocks(number, self.like.dtype)])

    def targets_of(self, number: int) -> tuple[Targets, int]:
        """What that set of devices is programmed with, and its seed."""
        return self.asked, self.seed

    def take_turn(self) -> None:
        """Before a read."""

    def select(self, number: int) -> None:
        """Put that set of devices in the cells."""
        if number != self.present:
            self.present = number
            self._fill(self.like.dtype)

    def free_the_cells(self) -> None:
        """Of one bank, where its reads take only what they have kept of it."""
        (cells,) = self.cells
        cells.free(partial(_only_bank, self.asked, self.spec, self.seed, self.like, self.given))

    def forget_what_the_seed_gives(self) -> None:
        """Given devices that are the seed's own take no memory."""
        given, self.given = self.given, ()
        for number, devices in enumerate(given):
            for rows, block in self._blocks(number, self.like.dtype):
                drawn, stored = block.devices.maps, devices.of_rows(rows).maps
                if drawn.keys() != stored.keys() or not all(np.array_equal(drawn[k], stored[k]) for k in drawn):
                    self.given = given
                    return

    def write(self, devices: ConductanceMap) -> None:
        """Both directions then read those."""
        self.given = (devices,)
        self._fill(self.like.dtype)

    def with_devices(self, given: Sequence[ConductanceMap], spec: Spec | None = None) -> Self:
        return type(self)(self.asked, spec or self.spec, self.seed, self.like, given)

    def aged(self, spec: Spec) -> Self:
        """Each device keeps its own drift for life. Given devices change by what that does between the two ages."""
        return self.with_devices([self._drifted(number, spec) for number in range(len(self.given))], spec)

    def take_over(self, other: Self) -> None:
        """In place, so that whatever reads these cells reads the other's."""
        vars(self).update({name: copy.copy(value) for name, value in vars(other).items() if name[0] != "_"})
        self.banks = other.banks

    def _drifted(self, number: int, spec: Spec) -> ConductanceMap:
        devices = self.given[number].astype(float)
        targets, seed = self.targets_of(number)
        block = Block(devices, placed(targets, spec).target, 0, len(targets.mean))
        before, after = (written(block, [Drift()], each, seed).devices.maps for each in (self.spec, spec))
        factors = {name: np.divide(after[name], was, np.ones_like(was), where=was != 0) for name, was in before.items()}
        return ConductanceMap(**{name: values * factors[name] for name, values in devices.maps.items()})

    def _blocks(self, number: int, dtype: torch.dtype) -> Iterator[tuple[slice, Block]]:
        """Rounded to that type, so that stored maps give the very same cells again."""
        kind = np.float64 if dtype == torch.float64 else np.float32
        targets, seed = self.targets_of(number)
        for rows in blocks(targets.mean.shape, self.spec):
            if self.given:
                devices = self.given[number % len(self.given)].of_rows(rows)
                block = Block(devices, devices.conductance, rows.start, len(targets.mean))
            else:
                block = written(placed(targets, self.spec, rows), active_in(self.spec), self.spec, seed)
            yield rows, block.with_devices(**block.devices.astype(kind).maps)

    def _fill(self, dtype: torch.dtype) -> list[int]:
        counts = np.zeros(3, int)
        for rows, block in self._blocks(self.present, dtype):
            counts += block.below_floor, block.above_ceiling, block.clipped_at_zero
            if not all(np.isfinite(each.max()) for each in block.devices.maps.values()):
                raise InputError(
                    f"the figures of the card {self.spec.device.name!r} or of the hardware are too extreme to compute "
                    "with; conductances are in siemens, and an age is in seconds"
                )
            parts = banks_of(block.devices.astype(float), self.spec, dtype)
            if not self.banks:
                self.banks.extend(part.blank(*self.asked.mean.shape) for part in parts)
            for cells, part in zip(self.cells, parts, strict=True):
                cells.write(rows, part)
        return counts.tolist()


@with_ordinary_tensors
def _only_bank(asked: Targets, spec: Spec, seed: int, like: torch.Tensor, given: Sequence[ConductanceMap]) -> Cells:
    return Silicon(asked, spec, seed, like, given).cells[0]
