"""From a recipe to what an array is programmed with, and to the tile model of that."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import torch

from crossbar.cell_kinds import cell_of
from crossbar.cell_kinds.tunable import choose_ceiling
from crossbar.converters import HEADROOM, Dac
from crossbar.encoding import Encoding
from crossbar.mapping.basis import encoding_for, inputs_by_tile
from crossbar.mapping.error_feedback import MOST_ROWS, ErrorFeedback
from crossbar.mapping.gains import TileOfWeights
from crossbar.mapping.mapping_steps import Recipe
from crossbar.mapping.problem import Problem, Reads
from crossbar.mapping.ranges import input_range, with_output_ranges
from crossbar.mapping.stds import absorbed, matched_stds
from crossbar.model.tile_model import TileModel
from crossbar.model.weight_model import WeightModel
from crossbar.nonidealities.output_noise import OutputNoise
from crossbar.programming.conductance_map import Targets
from crossbar.programming.drawn_weights import ROOM
from crossbar.programming.nearest import nearest_targets
from crossbar.programming.spec import Spec
from crossbar.signal_path import by_tile
from crossbar.tiling import split_evenly
from devices.shapes.law import Floats

_PREDISTORTIONS = 2
_READS_FOR_REACH, _FEWEST_READS, _MOST_WORK = 512, 512, 5e8


@dataclass(frozen=True)
class Mapping:
    """`settings` are those of the hardware that it chose. The `targets` are of (rows, columns), with all copies, and
    each row of tiles' outputs are then multiplied by its `tile_gains`."""

    recipe: Recipe
    settings: dict[str, str | bool]
    encoding: Encoding
    targets: Targets
    tile_gains: torch.Tensor | None
    input_range: torch.Tensor

    def spec_from(self, spec: Spec) -> Spec:
        return _with_settings(spec, self.settings)

    def model(self, problem: Problem, spec: Spec, by_cause: bool = False) -> TileModel:
        """With ADC ranges for the problem's reads."""
        weights = WeightModel.of_targets(self.targets, self.spec_from(spec), problem.mean, by_cause)
        model = TileModel.of(weights, self.input_range, None, self.tile_gains, bool(self.settings["unsigned_inputs"]))
        return self.ranged(model, problem)

    def ranged(self, model: TileModel, problem: Problem) -> TileModel:
        reads = self.on_rows(enough_of(problem.fit, model))
        price = problem.price.repeat_interleave(self.encoding.column_copies)
        return with_output_ranges(model, reads, price, self.recipe.fitted_ranges, problem.variance is not None)

    def on_rows(self, reads: Reads) -> Reads:
        return Reads(self.encoding.rows(reads.x), reads.weight)


class LastFeedbacks:
    """Those of one problem's last trial. Trials that differ only in their copies have the same."""

    def __init__(self) -> None:
        self._recipe: Recipe | None = None
        self._found: list[ErrorFeedback] = []

    def of(self, recipe: Recipe, reads: Reads, blocks: list[slice]) -> list[ErrorFeedback]:
        if (basic := replace(recipe, rows=None, column_copies=1, reads=1)) != self._recipe:
            moments = (reads.second_moments(block, centred=recipe.column_gains) for block in blocks)
            self._recipe, self._found = basic, [ErrorFeedback(each, recipe.damping or 0.0) for each in moments]
        return self._found


def enough_of(reads: Reads, model: TileModel) -> Reads:
    """A large array takes fewer."""
    return reads.at_most(max(_FEWEST_READS, int(_MOST_WORK / model.weights.aimed.mean.numel())))


def mapped(problem: Problem, recipe: Recipe, last: LastFeedbacks | None = None) -> Mapping:
    encoding = encoding_for(problem, recipe)
    reads = Reads(encoding.in_basis(problem.fit.x), problem.fit.weight)
    hardware = problem.spec.hardware
    may_be_unsigned = recipe.unsigned or hardware.unsigned_inputs is True
    settings: dict[str, str | bool] = {
        "input_scaling": "fixed" if problem.looks_up else recipe.input_scaling or hardware.scaling,
        "unsigned_inputs": may_be_unsigned and bool(reads.x.min() >= 0),
    }
    mean = encoding.weights_in_basis(problem.mean)
    variance = None if problem.variance is None else problem.variance / encoding.scale[:, None] ** 2
    placing = _Placing(problem, recipe, settings, encoding, reads, variance, last or LastFeedbacks())
    mapping = placing.placed(mean)
    aim = mean
    for _ in range(_PREDISTORTIONS if recipe.predistort else 0):
        aim = mean + _known_shortfall(mapping, problem, aim)
        mapping = placing.placed(aim)
    if variance is None or not (recipe.absorb or recipe.match_variances):
        return mapping
    std = mapping.targets.std
    if recipe.absorb:
        model = mapping.model(problem, problem.new_chip)
        std = absorbed(std, model, mapping.on_rows(enough_of(problem.fit, model)))
    targets = replace(mapping.targets, std=std, ceiling=placing.ceiling(std))
    if recipe.match_variances:
        targets = replace(targets, std=matched_stds(targets, mapping.on_rows(problem.fit), placing.spec))
    return replace(mapping, targets=targets)


class _Placing:
    """Places means that are in the encoding's basis, as `reads` and `variance` are."""

    def __init__(
        self,
        problem: Problem,
        recipe: Recipe,
        settings: dict[str, str | bool],
        encoding: Encoding,
        reads: Reads,
        variance: torch.Tensor | None,
        last: LastFeedbacks,
    ) -> None:
        self.problem, self.recipe, self.settings = problem, recipe, settings
        self.encoding, self.reads, self.variance = encoding, reads, variance
        self.spec = _with_settings(problem.new_chip, settings)
        self.tiles = inputs_by_tile(encoding, self.spec.hardware.rows)
        self.copies = encoding.sources.bincount().to(reads.x)
        self.power = reads.mean_of(reads.x.square())
        self.blocks = split_evenly(len(self.copies), MOST_ROWS) if recipe.damping else []
        self.feedbacks = last.of(recipe, reads, self.blocks)

    def placed(self, mean: torch.Tensor) -> Mapping:
        full_input = self._input_range(mean)
        gains = self._gains(mean, full_input)
        by_input = torch.cat(
            [own.expand(tile.stop - tile.start, -1) for own, tile in zip(gains, self.tiles, strict=True)]
        )
        largest = gains.amax(0)
        relative = by_input / largest.clamp_min(1e-30) + (largest == 0)
        copies = self.encoding.column_copies
        on_rows = self._rounded(mean, by_input) / relative[self.encoding.sources].repeat_interleave(copies, dim=1)
        std = np.broadcast_to(np.zeros(()), on_rows.shape)
        if self.variance is not None:
            std = self.encoding.spread(self.variance / relative**2 * copies * self.encoding.reads).sqrt().numpy()
        targets = Targets(on_rows.numpy(), std, largest.repeat_interleave(copies).double().numpy(), self.ceiling(std))
        tile_gains = relative[[tile.start for tile in self.tiles]].repeat_interleave(copies, dim=1)
        return Mapping(
            self.recipe,
            self.settings,
            self.encoding,
            targets,
            None if (tile_gains == 1).all() else tile_gains,
            full_input,
        )

    def ceiling(self, std: Floats) -> Floats:
        if self.variance is None or self.spec.hardware.copies:
            return np.zeros(std.shape[1])
        return choose_ceiling(
            std, _with_settings(self.spec, {"column_scaling": True}) if self.recipe.column_gains else self.spec
        )

    def _input_range(self, mean: torch.Tensor) -> torch.Tensor:
        hardware, price = self.spec.hardware, self.problem.price
        if hardware.scaling != "fixed" or self.problem.looks_up:
            return mean.new_ones(())
        shares = (mean / self.copies[:, None]).abs()
        full_scales = sum(float(shares[tile].amax(0).square() @ price) for tile in self.tiles)
        noise = (OutputNoise.of(hardware).output_noise or 0.0) ** 2 / (self.recipe.column_copies * self.recipe.reads)
        if self.variance is not None:  # most of it is absorbed
            noise /= 4
        dac = Dac(hardware, bool(self.settings["unsigned_inputs"]))
        return input_range(dac, self.reads, mean.square() @ price, noise * full_scales, self.recipe.fitted_ranges)

    def _gains(self, mean: torch.Tensor, full_input: torch.Tensor) -> torch.Tensor:
        """(rows of tiles, outputs)"""
        if not self.recipe.column_gains:
            averaged = self.recipe.column_copies * self.recipe.reads
            variance = torch.zeros_like(mean) if self.variance is None else self.variance * averaged
            nearest = nearest_targets(
                (mean / self.copies[:, None]).numpy(), (variance / self.copies[:, None]).sqrt().numpy(), self.spec
            )
            return torch.from_numpy(nearest.largest).to(mean).expand(len(self.tiles), -1)
        rounding_power = torch.cat([each.power for each in self.feedbacks]).to(mean) if self.feedbacks else self.power
        # An intrinsic cell's noise follows its gain, and may be far less than is wanted.
        has_its_wanted_noise = bool(self.spec.hardware.copies) or not cell_of(self.spec).is_always_noisy
        furthest, found = mean, []
        if self.spec.hardware.copies and self.variance is not None:
            furthest = mean + ROOM * (self.variance * self.copies[:, None] * self.recipe.column_copies).sqrt().copysign(
                mean
            )
        for inputs in by_tile(self.reads.x, self.spec.hardware.scaling, self.tiles):
            rows = inputs.rows
            full_power = 1.0 if inputs.scale is None else float(self.reads.mean_of(inputs.scale**2))
            x = inputs.x[:_READS_FOR_REACH]
            reach = (x @ mean[rows]).abs().amax(0)
            if self.variance is not None and has_its_wanted_noise:  # a dead channel has nothing else
                reach = reach.maximum(HEADROOM * (x.square() @ self.variance[rows]).amax(0).sqrt())
            tile = TileOfWeights(
                spec=self.spec,
                mean=furthest[rows],
                variance=None if self.variance is None else self.variance[rows],
                copies=self.copies[rows],
                column_copies=self.recipe.column_copies,
                reads=self.recipe.reads,
                power=self.power[rows],
                rounding_power=rounding_power[rows].minimum(self.power[rows]),
                full_power=full_power * float(full_input) ** 2,
                reach=reach / full_input.clamp_min(1e-30),
                price=self.problem.price,
                coherence=self.problem.coherence,
            )
            found.append(tile.best_gains())
        gains = torch.stack(found)
        return gains.amax(0).expand_as(gains) if self.problem.is_two_way else gains

    def _rounded(self, mean: torch.Tensor, gains: torch.Tensor) -> torch.Tensor:
        """(rows, columns). The copies of a weight take neighbouring levels, so that their sum has finer steps."""
        encoding, steps = self.encoding, self.spec.steps
        spans = gains * self.copies[:, None]
        is_repeated = mean.numel() < len(encoding.sources) * len(mean[0]) * encoding.column_copies
        if not steps or not (self.feedbacks or (is_repeated and not self.spec.hardware.copies)):  # a draw is rounded
            return encoding.spread(mean.clamp(-spans, spans))
        step = (gains.double() / (steps * encoding.column_copies)).clamp_min(1e-300)

        def nearest(first: int, row: int, wanted: Floats) -> Floats:
            limit, size = limits[first + row], sizes[first + row]
            return np.rint(np.minimum(np.maximum(wanted, -limit), limit) / size) * size

        limits, sizes = spans.numpy(), step.numpy()
        if self.feedbacks:
            parts = zip(self.blocks, self.feedbacks, strict=True)
            mean = torch.cat([each.round(mean[rows].float(), partial(nearest, rows.start)) for rows, each in parts]).to(
                mean
            )
        codes = (mean.clamp(-spans, spans) / step).round_()
        if not is_repeated:
            return codes.mul_(gains).div_(steps).to(mean)
        codes = codes[encoding.sources, :, None]
        devices = self.copies[encoding.sources, None, None] * encoding.column_copies
        row_numbers = torch.arange(len(encoding.sources)) - torch.searchsorted(encoding.sources, encoding.sources)
        numbers = row_numbers[:, None, None] * encoding.column_copies + torch.arange(encoding.column_copies)
        each = (codes.abs() + numbers).div_(devices).floor_().mul_(codes.sign())
        return each.mul_(gains[encoding.sources, :, None]).div_(steps).flatten(1).to(mean)


def _known_shortfall(mapping: Mapping, problem: Problem, aim: torch.Tensor) -> torch.Tensor:
    """What the tile model says that the devices will lack of their `aim`, beyond a gain for each column of a tile."""
    weights = WeightModel.of_targets(mapping.targets, mapping.spec_from(problem.new_chip), aim)
    aimed = weights.aimed.mean
    expected = weights.total.mean
    lacking = []
    for number, rows in enumerate(split_evenly(len(aimed), problem.spec.hardware.rows)):
        gain = (aimed[rows] * expected[rows]).sum(0) / aimed[rows].square().sum(0).clamp_min(1e-30)
        part = aimed[rows] - expected[rows] / (gain.clamp_min(0.05) if mapping.recipe.column_gains else 1)
        lacking.append(part if mapping.tile_gains is None else part * mapping.tile_gains[number])
    return mapping.encoding.gathered(torch.cat(lacking))


def _with_settings(spec: Spec, settings: dict[str, str | bool]) -> Spec:
    return _replaced(spec, tuple(settings.items()))


@lru_cache(maxsize=64)
def _replaced(spec: Spec, settings: tuple[tuple[str, str | bool], ...]) -> Spec:
    return replace(spec, hardware=spec.hardware.replace(**dict(settings)))
