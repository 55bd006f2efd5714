"""Distillation: learning a chip's rounding, ranges and digital parameters against the software network's own outputs.

It needs no labels. The student is the tile model of the programs, and the teacher is the software network. Both draw
the same Gaussian noise, so their outputs differ by the chip's errors alone.
"""

import copy
import itertools
from dataclasses import replace

import torch
from torch import nn

from analogbnn.deployment.chip_programming import LayerPrograms, Programs
from analogbnn.deployment.deployment_plan import TiedLayers
from analogbnn.deployment.sensitivity import output_weights
from analogbnn.deployment.watcher import SoftwareRead, with_maps
from analogbnn.nn.batches import Inputs, beside
from analogbnn.nn.examples import Data, in_batches
from analogbnn.nn.layer import Layer
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.outputs import output_of
from analogbnn.nn.randomness import sampling
from analogbnn.progress import Progress
from crossbar.converters import straight_through
from crossbar.mapping.search import StepTaken
from crossbar.mapping.steps.means import Distillation
from crossbar.model.tile_model import TileModel, drawn
from crossbar.nonidealities import active_in
from crossbar.program import Program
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
    """Its parameters are changes to a program, and start at 0. What calibration will take out is left out."""

    def __init__(self, layer: Layer, own: LayerPrograms) -> None:
        super().__init__(layer)
        program = own.programs[0].to(self.mean)
        is_calibrated = any(each.step.fits_columns(program.spec) for each in own.steps)
        model = TileModel.of(
            program, [each for each in active_in(program.spec) if not (is_calibrated and each.is_measurable)]
        )
        self.model = replace(model, gains=model.column_gains()) if is_calibrated else model
        self.shares = torch.from_numpy(program.targets.mean).to(self.mean)
        self.rounding = nn.Parameter(torch.zeros_like(self.shares))
        self.gain, self.shift = (nn.Parameter(self.mean.new_zeros(program.outputs)) for _ in range(2))
        self.dac = nn.Parameter(self.mean.new_zeros(()))
        self.adc = nn.Parameter(self.mean.new_zeros(len(program.row_tiles), 1))
        self.output_size: torch.Tensor | float = 0.0

    def moments(self, x: torch.Tensor) -> Moments:
        weights, spec = self.model.weights, self.model.program.spec
        top, *others = weights.banks
        top = top._replace(mean=top.mean + self.moved() / spec.banks[0].gain)
        y = replace(self.model, program=self.changed(), weights=replace(weights, banks=[top, *others])).outputs(
            x.to(self.mean)
        )
        if isinstance(self.output_size, float):
            self.output_size = y.mean.detach().square().mean(0).sqrt()
        return y

    def moved(self) -> torch.Tensor:
        """By whole levels, within the range."""
        if not (steps := self.model.program.spec.steps):
            return torch.zeros_like(self.shares)
        wanted = (self.shares * steps + self.rounding).clamp(-steps, steps)
        return straight_through(wanted, wanted.round()) / steps - self.shares

    def changed(self) -> Program:
        """But for its targets. An ADC keeps its range in the weights' units when the DAC's changes."""
        program = self.model.program
        is_learned = program.spec.hardware.scaling == "fixed" and not program.dac.set_by_hand
        of_dac = (self.dac * is_learned).exp()
        return replace(
            program,
            full_scale=program.full_scale * self.gain.exp().repeat_interleave(program.encoding.column_copies),
            bias=program.bias + self.shift * self.output_size,
            input_range=program.input_range * of_dac,
            output_ranges=program.output_ranges * (self.adc * (not program.adc.set_by_hand)).exp() / of_dac,
        )

    @torch.no_grad()
    def learned(self) -> Program:
        program, moved = self.changed().to(self.mean.cpu()), self.moved().cpu().numpy()
        targets = replace(program.targets, mean=program.targets.mean + moved)
        return replace(program, targets=targets, aim=None if program.aim is None else program.aim + moved)


def distilled(software: nn.Module, programs: Programs, typical: Data, progress: Progress) -> Programs:
    """The same programs, unless that helps on held-out inputs.

    Embeddings, grouped convolutions and arrays that are read in both directions stay as they are.
    """
    students = {tied: _Student(tied.first, own) for tied, own in programs.items() if _can_learn(tied, programs)}
    teacher = with_maps(software, {layer: _Teacher(tied.first) for tied in students for layer in tied.layers}).eval()
    student = with_maps(software, {layer: each for tied, each in students.items() for layer in tied.layers}).eval()
    batches = [each.inputs for each in in_batches(typical, min(_BATCH, max(1, len(typical) // _HELD_OUT_ONE_IN)))]
    if not students or len(batches) < 2:
        return programs
    if not _learn(teacher, student, [*students.values()], batches, output_weights(software, None, typical), progress):
        return programs
    step = StepTaken(Distillation())
    return programs | {
        tied: LayerPrograms([each.learned()], (*programs[tied].steps, step)) for tied, each in students.items()
    }


def _can_learn(tied: TiedLayers, programs: Programs) -> bool:
    both_ways = tied.source or any(each.source is tied for each in programs)
    return len(programs[tied].programs) == 1 and not (both_ways or tied.looks_up or posterior_of(tied.first).fixed)


def _learn(
    teacher: nn.Module,
    student: nn.Module,
    parts: list[_Student],
    batches: list[Inputs],
    weights: torch.Tensor,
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
        total = sum(float(loss(batch, derive(k, "held out"))) for k, batch in enumerate(held_out))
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
                loss(next(stream), derive(done := done + 1, "step"), gradients=True).backward()
            optimiser.step()
            schedule.step()
            progress("Distilling", done, sum(count for count, _ in _PHASES))
            if step % _STEPS_A_CHECK == 0:
                best = min(best, checked(), key=lambda each: each[0])
        for part, state in zip(parts, best[1], strict=True):
            part.load_state_dict(state)
    return best[0] < start[0]
