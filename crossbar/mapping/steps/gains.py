"""Each column's full scale in each tile: large enough to clip little, and small enough to stand above the errors."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numba
import numpy as np
import torch

from crossbar.cell_kinds import cell_of
from crossbar.compiling import kernel, launch, threads_for
from crossbar.converters import HEADROOM, largest_code
from crossbar.mapping.draft import Draft, Step
from crossbar.mapping.problem import OF_A_VARYING_STD, MappingProblem, noise_loss
from crossbar.model.weight_model import WeightModel
from crossbar.nonidealities import active_in
from crossbar.nonidealities.output_noise import output_noise
from crossbar.program import by_tile
from crossbar.programming.conductance_map import Targets
from crossbar.programming.drawn_weights import ROOM
from crossbar.programming.levels import on_levels
from crossbar.programming.spec import Spec
from crossbar.tile import split_evenly

_SHARES = 512  # steps from -1 to 1
_WEIGHTS_IN_ALL_TRIALS, _FEWEST_TRIALS, _MOST_TRIALS = 200_000, 7, 48
_ADC_RANGES, _READS_FOR_REACH = 12, 512
_OF_CLIPPED_DRAWS = 0.5  # most of them reach less far
_OF_ABSORBED_NOISE = 0.05  # it follows the inputs otherwise than a weight's own noise does


class ColumnGains(Step):
    """Each column of each tile takes the full scale of least error. That may clip a few means, or give up some of their
    range for louder stds."""

    name, costs_energy = "column gains", False

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        return [] if problem.only_noise else [cls()]

    def full_scale(self, draft: Draft) -> torch.Tensor:
        spec, encoding, variance, counts = draft.spec, draft.encoding, draft.variance, draft.rows_an_input
        left = torch.cat([each.power for _, each in draft.error_feedback]) if draft.error_feedback else draft.power
        furthest = draft.mean
        if spec.hardware.copies and variance is not None:
            furthest = furthest + ROOM * (variance * counts[:, None] * encoding.column_copies).sqrt().copysign(furthest)
        # An intrinsic cell's noise follows its gain, and may be far less than is wanted.
        has_its_wanted_noise = bool(spec.hardware.copies) or not cell_of(spec).is_always_noisy
        some, gains = draft.reads.at_most(_READS_FOR_REACH), []
        for inputs in by_tile(some.x, spec.hardware.scaling, draft.inputs_by_tile):
            rows = inputs.rows
            full_power = 1.0 if inputs.scale is None else float(some.mean_of(inputs.scale**2) / some.weight.mean())
            reach = (inputs.x @ draft.mean[rows]).abs().amax(0)
            if variance is not None and has_its_wanted_noise:  # a dead channel has nothing else
                reach = reach.maximum(HEADROOM * (inputs.x.square() @ variance[rows]).amax(0).sqrt())
            tile = TileOfWeights(
                spec=spec,
                mean=furthest[rows],
                variance=None if variance is None else variance[rows],
                copies=counts[rows],
                column_copies=encoding.column_copies,
                reads=encoding.reads,
                power=draft.power[rows],
                rounding_power=left[rows].to(draft.power).minimum(draft.power[rows]),
                full_power=full_power * float(draft.input_range) ** 2,
                reach=reach / draft.input_range,
                sensitivity=draft.problem.sensitivity,
                coherence=draft.problem.coherence,
            )
            gains.append(tile.best_gains())
        stacked = torch.stack(gains)
        return stacked.amax(0).expand_as(stacked) if draft.problem.is_two_way else stacked


class ByShare(NamedTuple):
    """For means at each share of a full scale of 1: the least and the most read variance, and the mean squared error
    that is fixed for a chip at each."""

    least: torch.Tensor
    most: torch.Tensor
    error_at_least: torch.Tensor
    error_at_most: torch.Tensor


@lru_cache(maxsize=16)
def by_share(spec: Spec) -> ByShare:
    """From the tile model, for a cell alone."""
    spec = spec.with_circuit(copies=None)
    kinds = [each for each in active_in(spec) if not each.needs_whole_tiles]
    cell = cell_of(spec)
    shares = np.linspace(-1, 1, _SHARES + 1)[:, None]
    least, most = cell.variance_range(shares)
    quiet, loud = (
        WeightModel.of(Targets(shares, np.sqrt(each)), spec, kinds, torch.zeros(()))
        for each in (least, most if cell.is_always_noisy else least)
    )
    aimed = torch.from_numpy(on_levels(shares, spec)).float()
    errors = (((each.total.mean - aimed) * 1e6).round().div(1e6) ** 2 + each.total.fixed for each in (quiet, loud))
    loudest = torch.maximum(loud.total.fresh, torch.from_numpy(most).float())
    return ByShare(*(each[:, 0] for each in (quiet.total.fresh, loudest, *errors)))


def places_of(share: torch.Tensor) -> torch.Tensor:
    """In the tables of `ByShare`."""
    return share.mul(_SHARES / 2).add_(_SHARES / 2 + 0.5).long()


@dataclass(frozen=True)
class TileOfWeights:
    """One row of tiles, before its inputs and outputs are copied.

    `mean` and `variance` are (inputs, outputs). For each input, `copies` counts its rows, `power` is its mean square,
    and `rounding_power` what error feedback leaves of that. `full_power` is the mean square of what a full input stands
    for, and `reach` the largest output, over the full input.
    """

    spec: Spec
    mean: torch.Tensor
    variance: torch.Tensor | None
    copies: torch.Tensor
    column_copies: int
    reads: int
    power: torch.Tensor
    rounding_power: torch.Tensor
    full_power: float
    reach: torch.Tensor
    sensitivity: torch.Tensor
    coherence: float

    def best_gains(self) -> torch.Tensor:
        """A tile's columns share one ADC range in current. So each range is tried, with every column's best gain within
        it."""
        gains = self._trials().contiguous()
        if self.spec.hardware.copies:
            fixed, least, most = (torch.stack(same) for same in zip(*map(self._of_copies, gains), strict=True))
        else:
            fixed, least, most = self._of_cells(gains)
            fixed = fixed + self._of_stds_above_the_ceiling(gains) / self.coherence
        bits = self.spec.hardware.adc_bits
        noise = output_noise(self.spec) ** 2 / (self.column_copies * self.reads)
        limit = self.spec.hardware.columns and max(1, self.spec.hardware.columns // self.column_copies)
        best = []
        for tile in split_evenly(len(self.sensitivity), limit):
            needs = self.reach[tile] / gains[:, tile]
            lowest, highest = needs[-1].max().clamp_min(1e-30), needs.max().clamp_min(1e-30)
            ranges = (lowest * (highest / lowest) ** torch.linspace(0, 1, _ADC_RANGES))[:, None, None] * 1.0001
            rounding = (ranges / largest_code(bits)) ** 2 / 12 if bits else torch.zeros_like(ranges)
            circuit = (
                (noise + rounding / (self.column_copies * self.reads if noise else 1))
                * self.full_power
                * gains[:, tile] ** 2
            )
            totals = self.coherence * fixed[:, tile] + self._of_noise(circuit, least[:, tile], most[:, tile], tile)
            losses, chosen = torch.where(needs <= ranges, totals, torch.inf).min(1)
            best.append(chosen[(losses * self.sensitivity[tile]).sum(1).argmin()])
        return gains.gather(0, torch.cat(best)[None])[0]

    @property
    def _wanted(self) -> torch.Tensor | None:
        return None if self.variance is None else self.power @ self.variance

    def _of_noise(self, circuit: torch.Tensor, least: torch.Tensor, most: torch.Tensor, columns: slice) -> torch.Tensor:
        """The circuit's noise may stand for the weights' own."""
        if (wanted := self._wanted) is None:
            return circuit + least
        variance = wanted[columns].maximum(circuit + least).minimum(circuit + most)
        return noise_loss(variance, wanted[columns]) + _OF_ABSORBED_NOISE * circuit

    def _of_cells(self, gains: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For each trial and output: the fixed squared error, and the least and the most read variance."""
        table = torch.stack(by_share(self.spec), dim=1).to(gains)
        is_exact = not (by_share(self.spec).error_at_least.any() or by_share(self.spec).least.any())
        steps = (self.spec.steps or 0) * self.column_copies
        by_row = (
            self.copies,
            self.copies * steps,
            (self.power * self.rounding_power).sqrt() * self.copies**2,
            self.rounding_power / max(steps, 1) ** 2,
            self.power * self.copies / self.column_copies,
        )
        fixed = torch.zeros_like(gains)
        sums = gains.new_zeros(*gains.shape, table.shape[1])
        arrays = fixed, sums, self.mean, gains, torch.stack(by_row, dim=1), table[: 0 if is_exact else None]
        threads = threads_for(len(gains) * self.mean.numel())
        launch(_sum_over_rows, threads, *(each.to(gains).contiguous().numpy() for each in arrays))
        squares = gains**2
        if is_exact:
            most = by_share(self.spec).most[0] * by_row[-1].sum() * squares / self.reads
            return fixed * squares, torch.zeros_like(gains), most
        found = ByShare(*sums.unbind(2))
        least = found.least * squares / self.reads
        if (wanted := self._wanted) is None:
            return (fixed + found.error_at_least) * squares, least, least
        most = found.most * squares / self.reads
        raised = ((wanted - least) / (most - least).clamp_min(1e-30)).clamp(0, 1)
        return (fixed + torch.lerp(found.error_at_least, found.error_at_most, raised)) * squares, least, most

    @property
    def _gains_for_stds(self) -> torch.Tensor | None:
        """For each weight, the least under which its std is within a tunable cell's ceiling."""
        ceiling = cell_of(self.spec).ceiling
        if self.variance is None or not self.spec.noise_range or self.spec.hardware.copies or np.isinf(ceiling):
            return None
        return (self.variance * (self.column_copies * self.reads) / self.copies[:, None]).sqrt() / ceiling

    def _of_stds_above_the_ceiling(self, gains: torch.Tensor) -> torch.Tensor | float:
        """Other cells can make up an output's mean variance, but not how that follows the inputs."""
        if (needed := self._gains_for_stds) is None:
            return 0.0
        by_row = self.power * self.copies * cell_of(self.spec).ceiling ** 2 / (self.column_copies * self.reads)
        return OF_A_VARYING_STD * torch.stack([by_row @ (needed - gain).relu_().square_() for gain in gains])

    def _of_copies(self, gain: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Likewise, where `mean` is as far as the draws reach. Only what is clipped of them is a fixed error."""
        wanted = self.mean / (self.copies[:, None] * gain)
        share = wanted.clamp(-1, 1)
        table = by_share(self.spec)
        places = places_of(share)
        own = (table.least + table.error_at_least).to(gain)[places]
        own = own + (1 / (12 * self.spec.steps**2) if self.spec.steps else 0.0)
        least = (self.power * self.copies / self.column_copies) @ own * gain**2
        clipped = _OF_CLIPPED_DRAWS * (self.power * self.copies**2) @ (wanted - share).square() * gain**2
        return clipped + _OF_ABSORBED_NOISE * least / self.coherence, least, torch.full_like(least, torch.inf)

    def _trials(self) -> torch.Tensor:
        """(trials, outputs). They run from clipping the largest means, up to what the ADC or the noise may ask for."""
        shares = self.mean / self.copies[:, None]
        # A dead channel's means are nearly 0 beside its noise, for which no ADC range would do at so small a gain.
        top = shares.abs().amax(0).maximum(self.reach / self.copies.sum())
        if (needed := self._gains_for_stds) is not None:
            top = top.maximum(needed.amax(0))
        high = 1.25 * top
        if self.spec.hardware.adc_bits and top.any():
            modest = (self.reach / top)[top > 0].quantile(0.25).clamp_min(1e-30)
            high = high.maximum((self.reach / modest).minimum(4 * top.max()))
        is_always_noisy = cell_of(self.spec).is_always_noisy and not self.spec.hardware.copies
        if (wanted := self._wanted) is not None and is_always_noisy:
            loudest = by_share(self.spec).most.max() * (self.power @ self.copies) / (self.column_copies * self.reads)
            high = high.maximum(1.25 * (wanted / loudest).sqrt()) if loudest else high
        low = torch.where(
            top > 0, (2 * shares.square().mean(0).sqrt()).clamp(0.2 * top, 0.7 * top), high / 8
        ).clamp_min(1e-15)
        near = torch.where(top > 0, top, low).clamp_min(low)
        # Most lie up to the largest mean, which is among them, however far the others go.
        count = min(max(_WEIGHTS_IN_ALL_TRIALS // self.mean.numel(), _FEWEST_TRIALS), _MOST_TRIALS)
        beyond = count // 3
        clipping = low * (near / low) ** torch.linspace(0, 1, count - beyond)[:, None]
        return torch.cat(
            [clipping, near * (high.maximum(near) / near) ** (torch.linspace(0, 1, beyond + 1)[1:, None] ** 2)]
        )


@kernel
def _sum_over_rows(
    fixed: np.ndarray, sums: np.ndarray, mean: np.ndarray, gains: np.ndarray, by_row: np.ndarray, table: np.ndarray
) -> None:
    """For each trial and column, `fixed` gets the clipped and the rounded part of each mean's share of its full scale,
    squared, and `sums` gets the `table`'s row for that share. `by_row` has each input's copies, its steps from 0 to the
    full scale, and the weights of those three."""
    one = mean.dtype.type(1)
    half = mean.dtype.type(_SHARES / 2)
    for trial in numba.prange(len(gains)):
        own, gain, totals = fixed[trial], gains[trial], sums[trial]
        places = np.empty(len(own), np.uint32)
        for row in range(len(mean)):
            copies, steps, of_clipped, of_rounded, of_table = by_row[row]
            means = mean[row]
            for column in range(len(own)):
                wanted = means[column] / (copies * gain[column])
                share = min(max(wanted, -one), one)
                clipped = wanted - share
                rounded = share * steps - np.rint(share * steps)
                own[column] += of_clipped * clipped * clipped + of_rounded * rounded * rounded
                places[column] = min(np.uint32(np.int32(np.rint(share * half + half))), np.uint32(_SHARES))
            for column in range(len(own) if len(table) else 0):
                for figure in range(4):
                    totals[column, figure] += of_table * table[places[column], figure]
