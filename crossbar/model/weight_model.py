"""From targets to the moments of the weights that a chip will have."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from crossbar.cell_kinds import cell_of
from crossbar.cells import Cells
from crossbar.nonidealities import NonIdeality
from crossbar.programming.conductance_map import Targets
from crossbar.programming.drawn_weights import moments_of_draws
from crossbar.programming.levels import on_levels
from crossbar.programming.spec import Spec
from crossbar.programming.writing import placed
from crossbar.tile import Moments, split_evenly

_TABULATED = 2048  # steps from 0 to the full scale


@dataclass(frozen=True)
class WeightModel:
    """Each of the `banks` has the moments of its conductances, as (rows, columns), in shares of their range."""

    spec: Spec
    banks: list[Moments]

    @functools.cached_property
    def total(self) -> Moments:
        """In shares of the full scale."""
        if len(self.banks) == 1 and self.spec.has_pairs:
            return self.banks[0]
        weighted = (moments.times(bank.gain) for moments, bank in zip(self.banks, self.spec.banks, strict=True))
        total = functools.reduce(Moments.plus, weighted)
        return total._replace(mean=total.mean - self.spec.reference)

    @classmethod
    def of(cls, targets: Targets, spec: Spec, kinds: Sequence[NonIdeality], like: torch.Tensor) -> "WeightModel":
        """With those non-idealities, in the type and the place of `like`. To bound the working memory, it takes a
        column of tiles at a time."""
        is_by_share = not (targets.has_noise or spec.slices > 1 or any(each.needs_whole_tiles for each in kinds))
        if is_by_share and not spec.hardware.copies:
            return cls(spec, _from_the_table(targets, spec, tuple(kinds), like))
        of_tile = _over_copies if spec.hardware.copies else _of_tile
        tiles = split_evenly(targets.mean.shape[1], spec.hardware.columns)
        parts = [of_tile(targets[:, tile], spec, kinds, like) for tile in tiles]
        return cls(spec, [_side_by_side(same) for same in zip(*parts, strict=True)] if len(parts) > 1 else parts[0])

    @classmethod
    def of_cells(cls, banks: Sequence[Cells], spec: Spec) -> "WeightModel":
        """Of one chip, whose errors are then a bias. It is for judging a chip, and never for mapping one."""
        moments = (Moments(cells.mean, torch.zeros_like(cells.mean), cells.variance()) for cells in banks)
        return cls(spec, [each.times(1 / spec.span) for each in moments])

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "WeightModel":
        """With each of its matrices cut or turned."""
        return replace(self, banks=[Moments(*map(change, bank)) for bank in self.banks])


def _of_tile(targets: Targets, spec: Spec, kinds: Sequence[NonIdeality], like: torch.Tensor) -> list[Moments]:
    block = cell_of(spec).with_read_noise(placed(targets, spec))
    for each in kinds:
        block = each.expected_devices(block, spec)
    devices = block.devices
    banks = cell_of(spec).banks(
        replace(devices, cell_offset=None), devices.conductance, np.ones((1, 1, 1, 1)), torch.float64
    )
    fixed = np.zeros((len(banks), *targets.mean.shape))
    fixed[: spec.slices] = np.broadcast_to(block.variance, devices.conductance.shape).sum(1)
    if devices.cell_offset is not None:
        fixed[0] += devices.cell_offset**2
    moments = (
        Moments(cells.mean, torch.from_numpy(own), cells.variance()) for cells, own in zip(banks, fixed, strict=True)
    )
    return [Moments(*(part.to(like) for part in each.times(1 / spec.span))) for each in moments]


def _from_the_table(targets: Targets, spec: Spec, kinds: tuple[NonIdeality, ...], like: torch.Tensor) -> list[Moments]:
    """Without stds, a cell's errors follow from its share alone."""
    steps, table = _by_share(spec, kinds)
    share = torch.from_numpy(on_levels(targets.mean, spec)).to(like)
    places = (share * steps).round_().add_(steps).int()

    def looked_up(values: torch.Tensor) -> torch.Tensor:
        return values.to(like)[places] if values.any() else like.new_zeros(()).expand_as(share)

    top, *others = (Moments(*map(looked_up, bank)) for bank in table)
    return [top._replace(mean=top.mean + share / spec.banks[0].gain), *others]


@functools.lru_cache(maxsize=64)
def _by_share(spec: Spec, kinds: tuple[NonIdeality, ...]) -> tuple[int, list[Moments]]:
    """The top bank's mean is less its share."""
    steps = min(spec.steps or _TABULATED, _TABULATED)
    shares = on_levels(np.linspace(-1, 1, 2 * steps + 1)[:, None], spec)
    with torch.inference_mode(False):
        banks = _of_tile(Targets.without_noise(shares), spec, kinds, torch.zeros((), dtype=torch.float64))
        top, *others = (Moments(*(each[:, 0] for each in bank)) for bank in banks)
        error = top.mean - torch.from_numpy(shares[:, 0]) / spec.banks[0].gain
        return steps, [top._replace(mean=error * (error.abs() > 1e-12)), *others]


def _over_copies(targets: Targets, spec: Spec, kinds: Sequence[NonIdeality], like: torch.Tensor) -> list[Moments]:
    """All that is fixed for one copy is fresh at the next sample. The devices' errors are taken at one std of the
    draws on either side of their mean."""
    mean, variance = moments_of_draws(targets, spec)
    std = np.sqrt(variance.clip(0))
    aims = [on_levels(mean + side * std, spec) for side in (-1, 1)]
    below, above = (WeightModel(spec, _of_tile(Targets.without_noise(aim), spec, kinds, like)) for aim in aims)

    def joined(low: Moments, high: Moments) -> Moments:
        fresh = (low.fixed + low.fresh + high.fixed + high.fresh) / 2
        return Moments((low.mean + high.mean) / 2, torch.zeros_like(fresh), fresh)

    centre, spread, *aimed = (torch.from_numpy(each).to(like) for each in (mean, std, *aims))
    of_draw = spread + (above.total.mean - aimed[1] - below.total.mean + aimed[0]) / 2
    draw = Moments(centre - (aimed[0] + aimed[1]) / 2, torch.zeros_like(centre), of_draw**2)
    top, *others = map(joined, below.banks, above.banks)
    return [top.plus(draw.times(1 / spec.banks[0].gain)), *others]


def _side_by_side(parts: Sequence[Moments]) -> Moments:
    return Moments(*(torch.cat(same, dim=1) for same in zip(*parts, strict=True)))
