"""Distillation: learning a chip's rounding, ranges and digital parameters against the software network's own outputs.

It needs no labels. The student is the tile model of the programmed chip, and the teacher is the software network. Both
draw the same Gaussian noise, so their outputs differ by the chip's errors alone.
"""

import copy
import itertools
from dataclasses import replace

import torch
from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.calibration import calibration_batches
from analogbnn.deployment.deployment_plan import DeploymentPlan, TiedLayers
from analogbnn.deployment.sensitivity import output_weights
from analogbnn.deployment.software_read import SoftwareRead
from analogbnn.nn.batches import Inputs, beside
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.examples import Data
from analogbnn.nn.layer import Layer
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.network import find
from analogbnn.nn.outputs import output_of
from analogbnn.nn.randomness import sampling
from analogbnn.progress import Progress
from crossbar import Array
from crossbar.encoding import Encoding
from crossbar.mapping.sharing import StepTaken
from crossbar.model.tile_model import TileModel, drawn
from crossbar.nonidealities.nonideality import Timing
from crossbar.programming.conductance_map import Targets
from crossbar.quantisation import straight_through
from crossbar.streams import derive
from crossbar.tile import Moments

_HELD_OUT_ONE_IN, _BATCH, _STEPS_A_CHECK = 8, 32, 50
# Each phase's steps, and Adam's rate for the rounding, in levels. The second phase makes up for the first's last flips.
_PHASES = ((200, 0.01), (300, 0.0))
_RATES = {"gain": 1e-3, "shift": 1e-3, "dac": 3e-3, "adc": 3e-3}


class _Teacher(SoftwareRead):
    def read(self, vectors: torch.Tensor) -> torch.Tensor:
        y = drawn(self.moments(vectors.flatten(0, -2)))
        return y.view(*vectors.shape[:-1], y.shape[1])


class _Student(_Teacher):
    """Its parameters are changes to a programmed array, and start at 0. It rounds anew only if it has the `targets`,
    and the devices would take them exactly."""

    def __init__(self, layer: Layer, array_map: ArrayMap, targets: Targets | None) -> None:
        super().__init__(layer)
        (array,) = array_map.each_array
        self.model = TileModel.of_array(array)
        self.encoding = array.encoding or Encoding.plain(array.inputs, self.mean).to(self.mean.device)
        self.old_gain, self.old_shift = array_map.gain.detach().clone(), array_map.shift.clone()
        is_exact = not any(each.timing is Timing.CHIP and not each.within_adc for each in self.model.non_idealities)
        self.targets = targets if is_exact and array.spec.steps else None
        self.rounding = nn.Parameter(torch.zeros_like(array.cells[0].mean))
        self.gain, self.shift = (nn.Parameter(self.mean.new_zeros(array.outputs)) for _ in range(2))
        self.dac = nn.Parameter(self.mean.new_zeros(()))
        self.adc = nn.Parameter(self.mean.new_zeros(len(self.model.path.row_tiles), 1))
        self.output_size: torch.Tensor | None = None

    def moments(self, x: torch.Tensor) -> Moments:
        weights = self.model.weights
        if self.targets:
            top, *others = weights.banks
            weights = replace(weights, banks=[top._replace(mean=top.mean + self.moved()), *others])
        path = replace(self.model.path, input_range=self.input_range(), output_ranges=self.output_ranges())
        y = self.encoding.output_moments(TileModel(weights, path)(self.encoding.rows(x.to(self.mean))))
        if self.output_size is None:
            self.output_size = y.mean.detach().square().mean(0).sqrt()
        y = y.times(self.old_gain * self.gain.exp())
        return y._replace(mean=y.mean + self.new_shift())

    def moved(self) -> torch.Tensor:
        """By whole levels, within the range."""
        assert self.targets
        steps = self.model.path.spec.steps or 1
        level = torch.from_numpy(self.targets.largest).to(self.rounding) / steps
        codes = (torch.from_numpy(self.targets.mean).to(self.rounding) / level.clamp_min(1e-30)).round()
        wanted = (codes + self.rounding).clamp(-steps, steps)
        return (straight_through(wanted, wanted.round()) - codes) * level

    def new_shift(self) -> torch.Tensor:
        return self.old_shift + (0 if self.output_size is None else self.shift * self.output_size)

    def input_range(self) -> torch.Tensor:
        path = self.model.path
        is_learned = path.spec.hardware.scaling == "fixed" and not path.dac.set_by_hand
        return path.input_range * (self.dac * is_learned).exp()

    def output_ranges(self) -> torch.Tensor:
        return self.model.path.output_ranges * (self.adc * (not self.model.path.adc.set_by_hand)).exp()

    @torch.no_grad()
    def install(self, array_map: ArrayMap, seed: int, engine: str) -> None:
        (array,) = array_map.each_array
        learned = {"input_range": self.input_range(), "output_ranges": self.output_ranges()}
        state = array.readout.state_dict() | learned
        if self.targets:
            targets = replace(self.targets, mean=self.targets.mean + self.moved().cpu().numpy())
            new = Array.from_targets(targets, array.spec, seed, engine, self.rounding.dtype).to(self.rounding.device)
            new.encoding = array.encoding
            array = array_map.arrays[0] = new
        array.readout.load_state_dict(state)
        array_map.gain.copy_(self.old_gain * self.gain.exp())
        array_map.shift.copy_(self.new_shift())
        array_map.steps = [*array_map.steps, StepTaken("distillation", None, 0.0)]


def distil(
    software: nn.Module,
    plan: DeploymentPlan,
    maps: dict[TiedLayers, ArrayMap],
    targets: dict[TiedLayers, Targets],
    typical: Data,
    progress: Progress,
) -> None:
    """Change the maps, if that helps on held-out inputs.

    Embeddings, grouped convolutions and arrays that are read in both directions stay as they are.
    """
    students = {tied: _Student(tied.first, maps[tied], targets.get(tied)) for tied in maps if _can_learn(tied, maps)}
    teacher, student = (copied(software, share_weights=True).eval() for _ in range(2))
    for network, make in ((teacher, lambda tied: _Teacher(tied.first)), (student, students.__getitem__)):
        twins = dict(zip(find(software, Layer), find(network, Layer), strict=True))
        for tied in students:
            for layer in tied.layers:
                twins[layer].map = make(tied)
    batches = [*calibration_batches(typical, min(_BATCH, max(1, len(typical) // _HELD_OUT_ONE_IN)))]
    if not students or len(batches) < 2:
        return
    weights = output_weights(software, None, typical)
    if _learn(teacher, student, [*students.values()], batches, weights, plan.options.seed, progress):
        for tied, each in students.items():
            each.install(maps[tied], plan.seed(tied, 0), plan.options.engine)


def _can_learn(tied: TiedLayers, maps: dict[TiedLayers, ArrayMap]) -> bool:
    both_ways = tied.source or any(each.source is tied for each in maps)
    return len(maps[tied].arrays) == 1 and not (both_ways or tied.looks_up or posterior_of(tied.first).fixed)


def _learn(
    teacher: nn.Module,
    student: nn.Module,
    parts: list[_Student],
    batches: list[Inputs],
    weights: torch.Tensor,
    seed: int,
    progress: Progress,
) -> bool:
    """Leaves the parameters that did best on the held-out batches, and says whether they beat the start."""
    held_out = batches[::_HELD_OUT_ONE_IN]
    fit = [each for k, each in enumerate(batches) if k % _HELD_OUT_ONE_IN]

    def outputs(network: nn.Module, batch: Inputs, key: int, gradients: bool = False) -> torch.Tensor:
        with sampling(network, key), torch.set_grad_enabled(gradients):
            return output_of(network, beside(network, batch, copy=True)).float()

    def loss(batch: Inputs, key: int, gradients: bool = False) -> torch.Tensor:
        ours, wanted = outputs(student, batch, key, gradients), outputs(teacher, batch, key)
        squares = torch.where(ours == wanted, 0, ours - wanted).square()  # masks are infinite on both sides
        own = weights if squares.shape[1] == len(weights) else weights.median()
        # As the energy distance does, it grows as the square of a small error, and in proportion to a large one.
        return (1 + squares * own.to(squares)).sqrt().mean() - 1

    def checked() -> tuple[float, list[dict]]:
        total = sum(float(loss(batch, derive(seed, "held out", k))) for k, batch in enumerate(held_out))
        return total, [copy.deepcopy(part.state_dict()) for part in parts]

    start = best = checked()
    done = 0
    stream = itertools.cycle(fit)
    for steps, rate_of_rounding in _PHASES:
        rates = _RATES | {"rounding": rate_of_rounding}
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
