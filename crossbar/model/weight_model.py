"""From wanted weights to the moments of those that a chip will have."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from crossbar.array import Array
from crossbar.cell_kinds import cell_of
from crossbar.nonidealities import active_in
from crossbar.nonidealities.mean_levels import MeanLevels
from crossbar.programming.banks import banks_of
from crossbar.programming.conductance_map import Block, Targets
from crossbar.programming.drawn_weights import moments_of_draws, without_noise
from crossbar.programming.spec import Spec
from crossbar.programming.steps import placed
from crossbar.quantisation import straight_through
from crossbar.tile import Moments
from crossbar.tiling import split_evenly
from devices.shapes.law import Floats

_WITHIN_A_LEVEL = 1.15  # a std that is further than this factor from its aim is out of range


@dataclass(frozen=True)
class WeightModel:
    """Each of the `banks` has the moments of its weights, as (rows, columns), and is bit-`serial` or not.

    `aimed` is all banks' sum, less the `offset`, with the means on their levels and before any error. `stages` holds
    that sum after each non-ideality in turn, if they were asked for. `units` is as for `SignalPath`, and `totals` as
    for `ConductanceMap`.
    """

    spec: Spec
    banks: list[Moments]
    serial: list[bool]
    units: torch.Tensor
    offset: torch.Tensor
    aimed: Moments
    stages: list[tuple[str, Moments]]
    totals: Floats

    @property
    def total(self) -> Moments:
        return _summed(self.banks, self.offset)

    @classmethod
    def of_targets(cls, targets: Targets, spec: Spec, like: torch.Tensor, by_cause: bool = False) -> "WeightModel":
        """In the type and the place of `like`. To bound the working memory, it takes a column of tiles at a time."""
        tiles = split_evenly(targets.mean.shape[1], spec.hardware.columns)
        of_tile = cls._over_copies if spec.hardware.copies else cls._of_tile
        first, *rest = parts = [of_tile(targets.of_columns(tile), spec, like, by_cause) for tile in tiles]
        if not rest:
            return first
        return replace(
            first,
            banks=[_side_by_side(same) for same in zip(*(part.banks for part in parts), strict=True)],
            units=torch.cat([part.units for part in parts], dim=1),
            offset=torch.cat([part.offset for part in parts]),
            aimed=_side_by_side([part.aimed for part in parts]),
            stages=[
                (name, _side_by_side([part.stages[k][1] for part in parts])) for k, (name, _) in enumerate(first.stages)
            ],
            totals=np.sum([part.totals for part in parts], axis=0),
        )

    @classmethod
    def of_array(cls, array: Array) -> "WeightModel":
        """Of one chip, whose errors are known; or over its copies."""
        readout = array.readout
        if array.copies is not None:
            return cls.of_targets(array.copies.targets, readout.spec, readout.offset)
        banks = [
            Moments(cells.mean, cells.mean.new_zeros(()).expand_as(cells.mean), cells.variance())
            for cells in array.cells
        ]
        serial = [cells.serial for cells in array.cells]
        return cls(
            readout.spec,
            banks,
            serial,
            readout.units,
            readout.offset,
            _summed(banks, readout.offset),
            [],
            array.store.totals,
        )

    @classmethod
    def _of_tile(cls, targets: Targets, spec: Spec, like: torch.Tensor, by_cause: bool) -> "WeightModel":
        block = cell_of(spec).with_read_noise(placed(targets, slice(0, len(targets.mean)), spec))
        offset = torch.from_numpy(block.devices.offset).to(like)
        totals = block.devices.totals
        banks, serial = _moments_of(block, spec, like)
        aimed = _summed(banks, offset)
        stages, is_stale = [], False
        for each in active_in(spec):
            if (changed := each.expected_devices(block, spec)) is block:
                continue
            block, is_stale = changed, True
            if by_cause:
                stages.append((each.name, _summed(_moments_of(block, spec, like)[0], offset)))
        if is_stale:
            banks, _ = _moments_of(block, spec, like)
        units = torch.from_numpy(block.devices.gain * spec.span).to(like)
        return cls(spec, banks, serial, torch.cat([units, units[:1]])[: len(banks)], offset, aimed, stages, totals)

    @classmethod
    def _over_copies(cls, targets: Targets, spec: Spec, like: torch.Tensor, by_cause: bool) -> "WeightModel":
        """All that is fixed for one copy is fresh at the next sample. The devices' errors are taken at one std of the
        draws on either side of their mean."""
        mean, variance = moments_of_draws(targets, spec)
        std = np.sqrt(variance.clip(0))
        below, above = (
            cls._of_tile(without_noise(mean + side * std, targets.largest), spec, like, by_cause) for side in (-1, 1)
        )
        centre, spread = (torch.from_numpy(each).to(like) for each in (mean, std))

        def joined(low: Moments, high: Moments, has_the_draw: bool = True) -> Moments:
            middle, fresh = (low.mean + high.mean) / 2, (low.fixed + low.fresh + high.fixed + high.fresh) / 2
            if has_the_draw:
                middle = middle + centre - (below.aimed.mean + above.aimed.mean) / 2
                fresh = fresh + (spread + (high.mean - above.aimed.mean - low.mean + below.aimed.mean) / 2) ** 2
            return Moments(middle, torch.zeros_like(fresh), fresh)

        top = joined(below.total, above.total)
        others = [joined(*pair, has_the_draw=False) for pair in zip(below.banks[1:], above.banks[1:], strict=True)]
        top = functools.reduce(Moments.less, others, top._replace(mean=top.mean + below.offset))
        stages = zip(below.stages, above.stages, strict=True)
        return replace(
            below,
            banks=[top, *others],
            aimed=joined(below.aimed, above.aimed),
            stages=[(name, joined(low, high)) for (name, low), (_, high) in stages],
            totals=(below.totals + above.totals) / 2,
        )

    @classmethod
    def of(
        cls, mean: torch.Tensor, std: torch.Tensor, largest: torch.Tensor, ceiling: torch.Tensor, spec: Spec
    ) -> "WeightModel":
        """With gradients for all four, which are those of `Targets`, by the straight-through estimator.

        Errors are in proportion to the full scale. So is a mean or a std at the end of its range, which no longer
        follows its own parameter.
        """
        found = cls.of_targets(
            Targets(*(each.detach().double().cpu().numpy() for each in (mean, std, largest, ceiling))), spec, mean
        )
        scale = largest.clamp_min(1e-30)
        noise_scale = cell_of(spec).noise_scale(largest, ceiling).clamp_min(1e-30)
        of_scale, of_noise_scale = scale / scale.detach(), noise_scale / noise_scale.detach()  # both are 1
        share = (mean / scale).clamp(-1, 1)
        noise_share = std / noise_scale
        reached = found.aimed.fresh.sqrt()
        is_free = (reached <= _WITHIN_A_LEVEL * std) & (std <= _WITHIN_A_LEVEL * reached)
        relative_noise = straight_through(noise_share * is_free, reached / noise_scale.detach()) * noise_scale
        on_variance = torch.where(reached > 0, relative_noise / reached.clamp_min(1e-30), of_noise_scale) ** 2

        def with_gradients(moments: Moments, is_top: bool) -> Moments:
            moved = (share - share.detach()) * scale if is_top else 0.0
            return Moments(moments.mean * of_scale + moved, moments.fixed * of_scale**2, moments.fresh * on_variance)

        return replace(
            found,
            banks=[with_gradients(bank, number == 0) for number, bank in enumerate(found.banks)],
            units=found.units * of_scale,
            offset=found.offset * of_scale,
            aimed=with_gradients(found.aimed, is_top=True),
        )

    def of_columns(self, columns: slice) -> "WeightModel":
        banks = [Moments(*(each[:, columns] for each in bank)) for bank in self.banks]
        aimed = Moments(*(each[:, columns] for each in self.aimed))
        return replace(
            self, banks=banks, units=self.units[:, columns], offset=self.offset[columns], aimed=aimed, stages=[]
        )

    def parts(self, wanted: Moments) -> dict[str, Moments]:
        """What each non-ideality adds, on the way from the `wanted` weights to the total."""
        on_levels = wanted._replace(mean=self.aimed.mean)
        stages = [(MeanLevels.name, on_levels), (cell_of(self.spec).limit, self.aimed), *self.stages]
        return differences(wanted, stages)


def differences(start: Moments, stages: list[tuple[str, Moments]]) -> dict[str, Moments]:
    """What each stage adds to the one before it. Stages of one name are summed."""
    parts: dict[str, Moments] = {}
    for name, after in stages:
        part = after.less(start)
        start = after
        parts[name] = parts[name].plus(part) if name in parts else part
    return parts


def _moments_of(block: Block, spec: Spec, like: torch.Tensor) -> tuple[list[Moments], list[bool]]:
    devices = block.devices
    cells = banks_of(replace(devices, cell_offset=None), devices.conductance, spec, like.dtype)
    gain = devices.weight_gains(split_evenly(devices.conductance.shape[2], spec.hardware.rows))
    fixed = np.zeros((len(cells), *gain.shape[1:]))
    fixed[: len(gain)] = np.broadcast_to(block.variance, devices.conductance.shape).sum(1) * gain**2
    if devices.cell_offset is not None:
        fixed[0] += devices.of_noise_cells(devices.cell_offset) ** 2
    banks = [
        Moments(bank.mean.to(like), torch.from_numpy(own).to(like), bank.variance().to(like))
        for bank, own in zip(cells, fixed, strict=True)
    ]
    return banks, [bank.serial for bank in cells]


def _summed(banks: list[Moments], offset: torch.Tensor) -> Moments:
    total = functools.reduce(Moments.plus, banks)
    return total._replace(mean=total.mean - offset)


def _side_by_side(parts: Sequence[Moments]) -> Moments:
    return Moments(*(torch.cat(same, dim=1) for same in zip(*parts, strict=True)))
