"""An array whose weights move by pulses. It is read as any other array is, from both sides."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from crossbar.array import Array
from crossbar.cell_kinds import cell_of
from crossbar.converters import largest_code
from crossbar.layouts.other_reads import Transposed
from crossbar.mapping.draft import mapped
from crossbar.mapping.problem import MappingProblem
from crossbar.nonidealities.nonideality import NonIdeality
from crossbar.nonidealities.output_noise import output_noise
from crossbar.program import Program
from crossbar.programming.conductance_map import Block, ConductanceMap, Targets
from crossbar.programming.spec import Spec
from crossbar.pulsed.pulse_kernels import QUANTILES, PulsedCells, by_coincidence, by_count, scaled_differences
from crossbar.silicon import Silicon
from crossbar.streams import derive
from devices.errors import InputError

MOST_SLOTS = 31  # of a pulse train
_NODES = 129
_REFERENCE = 0.25, 0.75  # the shares of the range between which a reference cell is set
_ADC_RANGE = 10.0  # in currents of one cell, as in aihwkit's presets; a small tile needs at most half its rows
_KEYS_A_REFRESH = 64  # of the read noise's stds, which follow the conductances. Each write takes a key


class PulsedArray(nn.Module):
    """Each weight is a cell that is pulsed, less a reference cell at the card's symmetry point. `shares` and
    `reference` are their places in the range, as (inputs, outputs), and `scale` is the weight of one whole range.

    Each read is scaled by its largest input, since no calibration can know the inputs to come. `step` is the nominal
    one, as a share of the range. `counts` holds the random keys taken, the pulses, and the reads in each direction.
    """

    shares: torch.Tensor
    reference: torch.Tensor
    gains: torch.Tensor
    counts: torch.Tensor
    key: torch.Tensor

    def __init__(self, weights: torch.Tensor, scale: float, spec: Spec, seed: int, engine: str) -> None:
        super().__init__()
        pulses, card = spec.device.pulses, spec.device.conductance
        if not (pulses and pulses.up and pulses.down and card):
            raise InputError(
                f"the card {spec.device.name!r} does not say what pulses up and down do; fit ramps with "
                "`kind=pulse-ramp`, or take enode, or a paper's figures as ramp:97,12.5,2.4,-4.88,3.5%"
            )
        self.spec, self.scale, self.seed, self.engine = spec, scale, seed, engine
        span = card.maximum - card.minimum
        places = np.linspace(card.minimum, card.maximum, _NODES)
        curves = pulses.up.mean, pulses.down.mean, pulses.up.std, pulses.down.std
        self.response = np.array([each(places) / span for each in curves], np.float32)
        scores = np.array([way.shape.ppf((np.arange(QUANTILES) + 0.5) / QUANTILES) for way in (pulses.up, pulses.down)])
        self.scores = ((scores - scores.mean(1, keepdims=True)) / scores.std(1, keepdims=True)).astype(np.float32)
        self.step = 1 / pulses.states(card.minimum, card.maximum)
        self.spread = pulses.spread or 0.0
        balance = pulses.symmetry_point(card.minimum, card.maximum) or card.minimum
        self._program_first(
            weights.detach().float().cpu(), float(np.clip((balance - card.minimum) / span, *_REFERENCE))
        )
        self._arrays = self._both_ways()  # in a tuple, so that they are no part of the network's state
        kinds = self._arrays[0].readout.non_idealities
        self._has_wires = any(type(each).on_stored is not NonIdeality.on_stored for each in kinds)
        self._refreshed_in = 0
        self.register_load_state_dict_post_hook(PulsedArray._after_loading)

    @property
    def weights(self) -> torch.Tensor:
        return self.weights_into(torch.empty_like(self.shares))

    def weights_into(self, out: torch.Tensor) -> torch.Tensor:
        scaled_differences(out.numpy(), self.shares.numpy(), self.reference.numpy(), np.float32(self.scale))
        return out

    @property
    def arrays(self) -> tuple[Array, Transposed]:
        return self._arrays

    def like(self, purpose: str) -> "PulsedArray":
        """Another of this size and card, which holds zeros, and whose range stands for weights from -1 to 1."""
        return PulsedArray(torch.zeros_like(self.shares), 2.0, self.spec, derive(self.seed, purpose), self.engine)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.counts.numpy()[2] += len(x)
        return self._arrays[0].forward(x)

    def backward(self, d: torch.Tensor) -> torch.Tensor:
        self.counts.numpy()[3] += len(d)
        return self._arrays[1].forward(d)

    def read_rows(self, rows: torch.Tensor) -> torch.Tensor:
        """Their weights, each by one noisy read."""
        return self(nn.functional.one_hot(rows, len(self.shares)).float())

    def read_back(self, reads: int) -> torch.Tensor:
        """All weights, each as the mean of that many reads of its row. Their noise is drawn at once, as a Gaussian."""
        array = self._arrays[0]
        self.counts.numpy()[2] += reads * len(self.shares)
        bits = array.program.adc.bits
        step = float(array.program.output_ranges.max()) / self.spec.cell_current / largest_code(bits) if bits else 0.0
        fresh = array.cells[0].variance() / self.spec.span**2 + output_noise(self.spec) ** 2
        shares = array.cells[0].mean / self.spec.span + (fresh / reads).sqrt() * self.randn()
        if step and output_noise(self.spec) < step / 3:  # too little noise to dither the ADC
            shares = (shares / step).round() * step
        elif step:
            shares += step / (12 * reads) ** 0.5 * self.randn()
        return shares * self.scale

    def generator(self) -> torch.Generator:
        """Of this array's next key."""
        return torch.Generator().manual_seed(self._next_key())

    def randn(self) -> torch.Tensor:
        return torch.randn(self.shares.shape, generator=self.generator())

    def add_products(self, x: torch.Tensor, d: torch.Tensor, rate: float, slots: int = MOST_SLOTS) -> None:
        """By pulse trains, which on average add rate x^T d to the weights of cells with the nominal step."""
        vectors = (np.ascontiguousarray(each.numpy(), np.float32) for each in (x, d))
        in_pulses = rate / (self.step * self.scale)
        self._written(by_coincidence(self._cells(), *vectors, in_pulses, slots, self._next_key()))

    def add_pulses(self, counts: torch.Tensor, rows: torch.Tensor | None = None) -> None:
        """Whole numbers of them, which are negative for down; to those rows, or to all."""
        rows = torch.arange(len(counts)) if rows is None else rows
        self._written(by_count(self._cells(), rows.numpy(), counts.contiguous().numpy(), self._next_key()))

    def settled(self) -> Array:
        """An ordinary array of the cells as they are now. Its targets are the weights that they hold."""
        program = replace(self._arrays[0].program, targets=self._targets())
        silicon = Silicon(program.targets, self.spec, derive(self.seed, "silicon"), program.bias, [self._devices()])
        return Array.of(program, silicon, int(self._arrays[0].readout.key), self.engine)

    def get_extra_state(self) -> torch.Tensor:
        """Where the read noise has got to, and the scale."""
        return torch.tensor([*(int(each.readout.reads) for each in self._arrays), self.scale], dtype=torch.float64)

    def set_extra_state(self, state: torch.Tensor) -> None:
        self._loaded = state.tolist()

    def _after_loading(self, _: object) -> None:
        *reads, self.scale = self._loaded
        self.seed = int(self.key)
        self._refreshed_in = int(self.counts[0]) // _KEYS_A_REFRESH
        self._arrays = self._both_ways()
        for array, count in zip(self._arrays, reads, strict=True):
            array.readout.reads.fill_(count)

    def _program_first(self, weights: torch.Tensor, balance: float) -> None:
        """Both cells are written with verification, which leaves half a step, and at most the card's own error."""
        generator = torch.Generator().manual_seed(derive(self.seed, "first writes"))

        def written(shares: torch.Tensor) -> torch.Tensor:
            off_target = self.step * (torch.rand(shares.shape, generator=generator) - 0.5)
            if errors := self.spec.programming:
                std = torch.from_numpy(errors.std(self.spec.low + self.spec.span * shares.numpy())) / self.spec.span
                off_target += std.float() * torch.randn(shares.shape, generator=generator)
            return (shares + off_target).clamp(0, 1).contiguous()

        self.register_buffer("reference", written(torch.full_like(weights, balance)))
        self.register_buffer("shares", written(self.reference + weights / self.scale))
        log_gains = self.spread * torch.randn(weights.shape, generator=generator) - self.spread**2 / 2
        self.register_buffer("gains", log_gains.exp())
        self.register_buffer("counts", torch.zeros(4, dtype=torch.int64))
        self.register_buffer("key", torch.tensor(self.seed))

    def _both_ways(self) -> tuple[Array, Transposed]:
        program = mapped(MappingProblem.of(self.weights, torch.zeros_like(self.shares), self.spec))
        program = replace(program, targets=self._targets(), full_scale=torch.full_like(program.full_scale, self.scale))
        silicon = Silicon(program.targets, self.spec, derive(self.seed, "silicon"), program.bias, [self._devices()])
        array = Array.of(_with_its_bound(program), silicon, derive(self.seed, "read noise"), self.engine)
        backwards = _with_its_bound(program.turned())
        return array, Transposed.of(backwards, silicon, derive(self.seed, "transposed"), self.engine)

    def _targets(self) -> Targets:
        return Targets.without_noise((self.shares - self.reference).numpy())

    def _devices(self) -> ConductanceMap:
        conductance = self.spec.low + self.spec.span * torch.stack([self.shares, self.reference])[None].double().numpy()
        devices = ConductanceMap(conductance, np.zeros(self.shares.shape))
        return cell_of(self.spec).with_read_noise(Block(devices, conductance, 0, len(self.shares))).devices

    def _cells(self) -> PulsedCells:
        tensors = self.shares, self.reference, self.gains, self._arrays[0].cells[0].mean
        return PulsedCells(*(each.numpy() for each in tensors), np.float32(self.spec.span), self.response, self.scores)  # type: ignore[call-arg, arg-type]

    def _next_key(self) -> int:
        counts = self.counts.numpy()
        counts[0] += 1
        return derive(self.seed, "pulses", int(counts[0]))

    def _written(self, pulses: int) -> None:
        counts = self.counts.numpy()
        counts[1] += pulses
        silicon, stds = self._arrays[0].silicon, self.spec.device_std
        period = int(counts[0]) // _KEYS_A_REFRESH
        follows = stds is not None and len(stds.values) > 1 and period != self._refreshed_in
        self._refreshed_in = period
        if self._has_wires or follows:
            silicon.write(self._devices())
        elif pulses:
            silicon.cells[0].mean_has_changed()

    def _apply(self, fn: Any, recurse: bool = True) -> "PulsedArray":
        if not fn(torch.zeros(1)).is_cpu:
            raise InputError("pulses are simulated on the processor, so this network cannot move to another device")
        return self  # its cells stay in single precision


def _with_its_bound(program: Program) -> Program:
    bound = min(program.row_tiles[0].stop / 2, _ADC_RANGE) * program.spec.cell_current
    return replace(program, output_ranges=torch.full_like(program.output_ranges, bound), has_ranges=True)
