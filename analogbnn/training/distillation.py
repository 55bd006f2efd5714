"""Distillation: learning a chip's rounding, ranges and digital parameters against the software network's own outputs.

It needs no labels. The student is the chip, made differentiable; the teacher is the software network. Both draw the
same Gaussian noise, so their outputs differ by the chip's errors alone.
"""

import copy
import itertools
import math
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.calibration import calibration_batches
from analogbnn.deployment.site import Site, Unit, units_of
from analogbnn.nn.batches import Inputs, beside
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.examples import Data
from analogbnn.nn.layer import Layer, WeightMap
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.network import find
from analogbnn.nn.operations.operation import Operation
from analogbnn.nn.outputs import output_of
from analogbnn.nn.randomness import sampling
from analogbnn.progress import Progress
from analogbnn.training.reachable import straight_through
from crossbar import Array
from crossbar.mapping.nearest import held_means
from crossbar.mapping.ranges import importance
from crossbar.programming.conductance_map import Targets
from crossbar.programming.levels import quantised_share
from crossbar.streams import derive

_HELD_OUT_ONE_IN, _BATCH, _STEPS_A_CHECK = 8, 32, 50
# Each phase's steps, and Adam's rate for the rounding, in levels. The second phase makes up for the first's last flips.
_PHASES = ((200, 0.01), (300, 0.0))
_RATE_OF_GAINS, _RATE_OF_RANGES = 1e-3, 3e-3


class _Tiles(WeightMap):
    """An array's product, tile by tile. As it stands it is the teacher: the wanted weights, and no converters."""

    def __init__(self, mean: torch.Tensor, variance: torch.Tensor, tiles: list[slice]) -> None:
        super().__init__()
        self.mean, self.variance, self.tiles = mean, variance, tiles

    def forward(self, operation: Operation, x: torch.Tensor) -> torch.Tensor:
        return operation.through(x, lambda v: self.read(v.flatten(0, -2).float()).view(*v.shape[:-1], -1).to(x.dtype))

    def read(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack(self.tile_outputs(x, self.mean)).sum(0)

    def tile_outputs(self, x: torch.Tensor, mean: torch.Tensor) -> list[torch.Tensor]:
        stds = ((x[:, rows].detach().square() @ self.variance[rows]).sqrt() for rows in self.tiles)
        return [
            x[:, rows] @ mean[rows] + std * torch.randn_like(std) for rows, std in zip(self.tiles, stds, strict=True)
        ]

    def mean_weight(self, operation: Operation) -> torch.Tensor:
        return self.mean if operation.transposed else self.mean.T

    def stream_state(self) -> None:
        """Its noise is from torch's generator."""

    def rewind(self, state: None) -> None:
        return


class _Student(_Tiles):
    """Its parameters are changes to a programmed array, and start at 0."""

    def __init__(self, array_map: ArrayMap, targets: Targets, variance: torch.Tensor, rounds: bool) -> None:
        array: Any = array_map.arrays[0]
        aim = torch.from_numpy(held_means(targets, array.spec)).to(variance)
        super().__init__(aim, variance, array.readout.row_tiles)
        self.fixed: Any = array_map, array.readout, targets  # in a tuple, so that they are no submodules
        self.level = torch.from_numpy(targets.largest).to(aim) / (array.spec.steps or math.inf) * rounds
        self.spec, self.output_size = array.spec, (aim.square().sum(0).sqrt() * array.readout.input_range / 10).float()
        self.rounding = nn.Parameter(torch.zeros_like(aim))
        self.gain, self.shift = (nn.Parameter(aim.new_zeros(aim.shape[1])) for _ in range(2))
        self.dac, self.adc = nn.Parameter(aim.new_zeros(())), nn.Parameter(aim.new_zeros(len(self.tiles), 1))

    def read(self, x: torch.Tensor) -> torch.Tensor:
        array_map, readout, _ = self.fixed
        x, scale = readout.scaled(x)
        x = _converted(x.relu() if readout.dac.unsigned else x, readout.dac, self.input_range())
        parts = self.tile_outputs(x, self.rounded())
        if len(readout.output_ranges) == 1 and not readout.offset.any():  # otherwise the ADCs see other sums
            parts = [
                _converted(part, readout.adc, bound) for part, bound in zip(parts, self.output_ranges()[0], strict=True)
            ]
        y = torch.stack(parts).sum(0) * (1 if scale is None else scale)
        return y * array_map.gain * self.gain.exp() + array_map.shift + self.shift * self.output_size

    def rounded(self) -> torch.Tensor:
        moved, largest = self.mean + self.rounding * self.level, self.fixed[2].largest
        on_levels = quantised_share(moved.detach().cpu().numpy(), largest, self.spec) * largest
        return straight_through(moved, torch.from_numpy(on_levels).to(moved))

    def input_range(self) -> torch.Tensor:
        readout = self.fixed[1]
        learned = readout.hardware.input_scaling == "fixed" and not readout.dac.set_by_hand
        return readout.input_range * (self.dac * learned).exp()

    def output_ranges(self) -> torch.Tensor:
        readout = self.fixed[1]
        return readout.output_ranges * (self.adc * (not readout.adc.set_by_hand)).exp()


def distil(
    software: nn.Module, site: Site, maps: dict[Layer, ArrayMap], typical: Data, progress: Progress
) -> dict[Layer, ArrayMap]:
    """The maps after distillation, or as they were if it does not help on held-out inputs.

    Embeddings, grouped convolutions and arrays that are read in both directions stay as they are.
    """
    every = units_of(site.layers)
    units = [unit for unit in every if _can_learn(unit, maps[unit.first], every)]
    teacher, student = (copied(software, share_weights=True).eval() for _ in range(2))
    twins = dict(zip(find(software, Layer), zip(find(teacher, Layer), find(student, Layer), strict=True), strict=True))
    students = {}
    for unit in units:
        array_map = maps[unit.first]
        mean, std = (
            torch.tensor(each, dtype=torch.float32, device=array_map.gain.device) for each in unit.weights()[0]
        )
        students[unit] = _Student(
            array_map, array_map.targets[0], std.square(), rounds="write-verify" not in array_map.steps
        )
        for layer in unit.layers:
            twins[layer][0].map, twins[layer][1].map = _Tiles(mean, std.square(), students[unit].tiles), students[unit]
    batches = [*calibration_batches(typical, min(_BATCH, max(1, len(typical) // _HELD_OUT_ONE_IN)))]
    if (
        not units
        or len(batches) < 2
        or not _learn(teacher, student, [*students.values()], batches, site.options.seed, progress)
    ):
        return maps
    return maps | {
        layer: new for unit in units for new in [_programmed(unit, students[unit], site)] for layer in unit.layers
    }


def _can_learn(unit: Unit, array_map: ArrayMap, every: list[Unit]) -> bool:
    both_ways = unit.source or any(each.source is unit for each in every)
    return len(array_map.targets) == 1 and not (both_ways or unit.looks_up or posterior_of(unit.first).fixed)


def _learn(
    teacher: nn.Module, student: nn.Module, parts: list[_Student], batches: list[Inputs], seed: int, progress: Progress
) -> bool:
    """Leaves the parameters that did best on the held-out batches, and says whether they beat the start."""
    held_out, fit = batches[::_HELD_OUT_ONE_IN], [each for k, each in enumerate(batches) if k % _HELD_OUT_ONE_IN]

    def outputs(network: nn.Module, batch: Inputs, key: int, gradients: bool = False) -> torch.Tensor:
        with sampling(network, key), torch.set_grad_enabled(gradients):
            values = output_of(network, beside(network, batch, copy=True)).float()
        return values.masked_fill(values <= -1e4, 0)  # masked logits

    first, second = (outputs(teacher, fit[0], derive(seed, "scale", k)) for k in range(2))
    noise = (first - second).square().mean(0) / 2
    weights = importance(noise if noise.any() else first.var(0, correction=0))

    def loss(batch: Inputs, key: int, gradients: bool = False) -> torch.Tensor:
        squares = (outputs(student, batch, key, gradients) - outputs(teacher, batch, key)).square()
        # As the energy distance does, it grows as the square of a small error, and in proportion to a large one.
        return (1 + squares * (weights if squares.shape[1] == len(weights) else weights.mean())).sqrt().mean() - 1

    def checked() -> tuple[float, list[dict]]:
        total = sum(float(loss(batch, derive(seed, "held out", k))) for k, batch in enumerate(held_out))
        return total, [copy.deepcopy(part.state_dict()) for part in parts]

    start = best = checked()
    done, stream = 0, itertools.cycle(fit)
    for steps, rate_of_rounding in _PHASES:
        rates = {
            "rounding": rate_of_rounding,
            "gain": _RATE_OF_GAINS,
            "shift": _RATE_OF_GAINS,
            "dac": _RATE_OF_RANGES,
            "adc": _RATE_OF_RANGES,
        }
        optimiser = torch.optim.Adam(
            [{"params": [getattr(part, name) for part in parts], "lr": rate} for name, rate in rates.items()]
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for step in range(1, steps + 1):
            optimiser.zero_grad()
            with torch.enable_grad():
                loss(next(stream), derive(seed, "step", done := done + 1), gradients=True).backward()
            optimiser.step()
            schedule.step()
            progress("Distilling", done, sum(count for count, _ in _PHASES))
            if step % _STEPS_A_CHECK == 0:
                best = min(best, checked(), key=lambda each: each[0])
        for part, state in zip(parts, best[1], strict=True):
            part.load_state_dict(state)
    return best[0] < start[0]


def _converted(values: torch.Tensor, converter: Any, bound: torch.Tensor) -> torch.Tensor:
    """With gradients for the values and the range (learned step size quantisation, arXiv 1902.08153)."""
    if converter.bits is None:
        return values
    step, top = converter.step(bound).clamp_min(1e-30), 2 ** (converter.bits - 1) - 1
    codes = (values / step).clamp(-top, top)
    return straight_through(codes, codes.round()) * step


@torch.no_grad()
def _programmed(unit: Unit, student: _Student, site: Site) -> ArrayMap:
    old, readout, targets = student.fixed
    if student.level.any():
        targets = replace(targets, mean=student.rounded().double().cpu().numpy())
    array: Array = site.programmed(unit, [targets])[0]
    array.readout.load_state_dict(
        readout.state_dict() | {"input_range": student.input_range(), "output_ranges": student.output_ranges()}
    )
    array.unreached[:2] = old.arrays[0].unreached[:2]
    new = unit.map_of([array], site.hardware)
    new.gain.copy_(old.gain * student.gain.exp())
    new.shift.copy_(old.shift + student.shift * student.output_size)
    new.steps = (*old.steps, "distillation")
    return new
