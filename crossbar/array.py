"""One weight matrix on a chip: a program, the silicon that it runs on, and their calibration."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from crossbar import calibration as calibrating
from crossbar.array_state import Stored
from crossbar.base_hardware import BaseHardware
from crossbar.cells import Cells
from crossbar.engines import engine_named
from crossbar.hardware import Hardware
from crossbar.layouts.copies import Copies, silicon_for
from crossbar.mapping.draft import mapped, widened
from crossbar.mapping.problem import MappingProblem, Reads
from crossbar.mapping.steps import SPARES
from crossbar.migration import is_of_an_older_release, migrated_state
from crossbar.model.weight_model import WeightModel
from crossbar.nonidealities import active_in
from crossbar.nonidealities.converter_errors import drawn_adc_errors
from crossbar.program import Calibration, Program
from crossbar.programming.spec import Spec, extrapolations, specify
from crossbar.readout import Readout
from crossbar.silicon import Silicon
from crossbar.streams import derive
from crossbar.tile import split_evenly
from crossbar.torch_modes import eager, keeping_precision, refuse_graph, with_ordinary_tensors, without_rounding
from devices import Device
from devices.errors import InputError, NotFiniteError

_FEW_VALUES = 1 << 14


class Array(nn.Module):
    """Maps (reads, inputs) to (reads, outputs), with fresh noise in every cell at every read. It passes no gradient,
    and computes in float32 or float64 whatever its inputs are.

    `mean` and `std` are (outputs, inputs), in weight units. `calibration` holds typical inputs, which set the
    converters' ranges; without it they are set for inputs in [-1, 1]. If the hardware has `copies`, each call reads the
    next of them.
    """

    silicon: Silicon
    readout: Readout
    is_transposed = False

    @with_ordinary_tensors
    def __init__(
        self,
        mean: torch.Tensor,
        std: torch.Tensor,
        device: Device,
        hardware: Hardware | None = None,
        seed: int = 0,
        *,
        engine: str = "exact",
        calibration: torch.Tensor | None = None,
    ) -> None:
        super().__init__()
        spec = check_setup(device, Hardware() if hardware is None else hardware, engine)
        if spec.hardware.layers:
            raise InputError("an Array is one layer, so its hardware takes no `layers`")
        mean, std = checked_weights(mean, std)
        typical = None if calibration is None else _typical(calibration, mean.shape[1], mean).cpu()
        problem = MappingProblem.of(mean.T.cpu(), std.T.cpu(), spec, typical)
        program = mapped(problem, [step for kind in SPARES if (step := kind.given(problem))])
        silicon = silicon_for(program.targets, program.spec, derive(seed, "silicon"), mean)
        self._assemble(program, silicon, derive(seed, "read noise"), engine)
        if spec.hardware.age is not None:
            older = self.aged(silicon.aged(spec))
            self.silicon, self.readout = older.silicon, older.readout

    @classmethod
    def of(cls, program: Program, silicon: Silicon, key: int, engine: str) -> Self:
        """Not yet calibrated. `key` is that of its read noise, and of its ADCs' errors."""
        array = cls.__new__(cls)
        nn.Module.__init__(array)
        array._assemble(program, silicon, key, engine)
        return array

    @classmethod
    def restored(cls, stored: Stored, engine: str, silicon: Silicon | None = None) -> Self:
        array = cls.of(stored.program, silicon or stored.silicon(), stored.key, engine)
        array._resume(stored)
        return array

    @eager
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        program = self.readout.program
        with without_rounding(program.bias):
            y = self._read(self.readout.forward, program.encoding.in_basis(_checked(x, program.inputs, program.bias)))
        return y.to(x.dtype) if x.dtype != y.dtype and x.is_floating_point() else y

    @with_ordinary_tensors
    def calibrate(self, x: torch.Tensor) -> None:
        """Set the converters' ranges from typical inputs of (reads, inputs). Later calls can only widen them."""
        self.load(widened(self.program, _typical(x, self.inputs, self.program.bias)), self.calibration)

    def fit_columns(self, reads: Reads) -> None:
        """Calibrate each column on the silicon as it is now."""
        self.load(self.program, calibrating.fitted(self, reads))

    def load(self, program: Program, calibration: Calibration) -> None:
        """Other ranges or digital constants, for the same cells."""
        self.readout.load(program, calibration, self.silicon.like)

    def on(self, silicon: Silicon) -> Self:
        """The same program, converters and calibration on other cells. Its noise goes on where this one's is."""
        other = type(self).of(self.program, silicon, int(self.readout.key), self.readout.engine.name)
        other.readout.adc_errors, other.readout.connection = self.readout.adc_errors, self.readout.connection
        other.readout.rewind(self.readout.stream_state())
        other.load(self.program, self.calibration)
        return other

    def aged(self, silicon: Silicon) -> Self:
        """On this one's silicon at another age, with the drift compensation of its hardware."""
        other = self.on(silicon)
        if (silicon.spec.drift or self.spec.drift) and silicon.spec.hardware.drift_compensation:
            other.load(self.program, calibrating.after_drift(self, other))
        return other

    @property
    def program(self) -> Program:
        return self.readout.program

    @property
    def calibration(self) -> Calibration:
        return self.readout.calibration

    @property
    def spec(self) -> Spec:
        """Of its silicon, with its age."""
        return self.silicon.spec

    @property
    def cells(self) -> list[Cells]:
        return self.silicon.cells

    @property
    def inputs(self) -> int:
        return self.program.inputs

    @property
    def outputs(self) -> int:
        return self.program.outputs

    @property
    def mean(self) -> torch.Tensor:
        """The means that the chip really holds, as (outputs, inputs). Of copies, it is the one that was read last."""
        program, reference = self.program, self.spec.reference
        raw = WeightModel.of_cells(self.cells, self.spec).total.mean + reference
        shares = raw * program.by_row(self.calibration.gains) - reference
        return program.encoding.decoded_mean(shares * program.by_row(program.full_scale)).T

    @property
    def std(self) -> torch.Tensor:
        """The standard deviations that the chip really has, as (outputs, inputs)."""
        gains = self.program.by_row(self.calibration.gains * self.program.full_scale)
        variance = WeightModel.of_cells(self.cells, self.spec).total.fresh * gains**2
        return self.program.encoding.decoded_variance(variance).sqrt().T

    @property
    def noisy(self) -> bool:
        silent = all(cells.kept(Cells.are_silent) for cells in self.silicon.cells)
        of_circuit = any(each.adds_noise for each in self.readout.non_idealities) or bool(self.readout.connection)
        return of_circuit or not silent or self.silicon.count > 1

    @property
    def correlated(self) -> bool:
        """Whether a read's noise depends on the reads before it."""
        return bool(self.readout.memories)

    def stored(self, every_copy: bool = False) -> Stored:
        return Stored.of(self.readout, self.silicon, self.is_transposed, every_copy)

    def extra_repr(self) -> str:
        return f"inputs={self.inputs}, outputs={self.outputs}, engine={self.readout.engine.name}"

    def __prepare_scriptable__(self) -> None:
        refuse_graph("torch.jit.script")

    def _assemble(self, program: Program, silicon: Silicon, key: int, engine: str) -> None:
        self.silicon = silicon
        adc_errors = drawn_adc_errors(program.output_ranges, program.column_tiles, program.spec, key)
        self.readout = Readout(program, Calibration.none(program), adc_errors, self.cells, engine_named(engine), key)

    def _resume(self, stored: Stored) -> None:
        self.readout.adc_errors = stored.adc_errors
        self.load(stored.program, stored.calibration)
        self.readout.reads.fill_(stored.reads)
        for number, engine in enumerate(self.readout.memories):
            engine.restore(stored.scores.get(number))  # type: ignore[operator]

    def _read(self, read: Callable[[list[Cells], torch.Tensor], torch.Tensor], rows: torch.Tensor) -> torch.Tensor:
        program, bias = self.readout.program, self.readout.bias
        if not len(rows):
            return program.bias.new_zeros(0, program.outputs)
        self.silicon.take_turn()
        reads, outputs = program.encoding.reads, program.encoding.outputs
        if reads == 1:
            y = outputs(read(self.cells, rows))
        else:
            parts = rows.split(max(1, len(rows) // reads))  # so that more reads take no more memory
            repeated = (read(self.cells, part.repeat_interleave(reads, dim=0)) for part in parts)
            y = torch.cat([outputs(each.unflatten(0, (-1, reads)).mean(1)) for each in repeated])
        return y if bias is None else y.add_(bias)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        super()._apply(keeping_precision(fn), recurse)
        self.load(self.program, self.calibration)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: values for name, values in self.stored().state().items()})

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, _: Any, strict: bool, missing: list[str], *more: list[str]
    ) -> None:
        """The state brings its own card, hardware and program."""
        own = {name.removeprefix(prefix): state.pop(name).cpu() for name in [*state] if name.startswith(prefix)}
        if not own:
            missing.append(f"{prefix}setup")
            return
        errors = more[-1]
        try:
            with torch.inference_mode(False):
                if is_of_an_older_release(own):
                    stored = migrated_state(own, self.spec, self.program.looks_up, self.is_transposed)
                else:
                    stored = Stored.from_state(own)
                self._take_over(stored)
        except (InputError, KeyError) as error:
            errors.append(f"{prefix[:-1] or 'the array'}: {'it lacks ' * isinstance(error, KeyError)}{error}")

    def _take_over(self, stored: Stored) -> None:
        sizes = [(each.inputs, each.outputs) for each in (stored.program, self.program)]
        if sizes[0] != sizes[1] or stored.is_transposed != self.is_transposed:
            raise InputError(f"size mismatch: the state is of {sizes[0]} inputs and outputs, and this of {sizes[1]}")
        silicon = stored.silicon(self.silicon.like)
        if not isinstance(silicon, Copies) and not isinstance(self.silicon, Copies):
            self.silicon.take_over(silicon)  # which its other direction shares
            silicon = self.silicon
        self._assemble(stored.program, silicon, stored.key, self.readout.engine.name)
        self._resume(stored)


def _typical(x: torch.Tensor, inputs: int, like: torch.Tensor) -> torch.Tensor:
    x = _checked(x, inputs, like)
    if not len(x):
        raise InputError("calibration needs at least one input")
    return x


def _checked(x: torch.Tensor, inputs: int, like: torch.Tensor) -> torch.Tensor:
    if not isinstance(x, torch.Tensor) or x.ndim != 2 or x.shape[1] != inputs or x.is_complex():
        got = f"shape {tuple(x.shape)}" if isinstance(x, torch.Tensor) else type(x).__name__
        raise InputError(f"the input must be a real tensor of shape (reads, {inputs}), not {got}")
    if x.device != like.device:
        raise InputError(f"the input is on {x.device}, and the array on {like.device}")
    if x.requires_grad or x.dtype != like.dtype:
        x = x.detach().to(like.dtype)
    if not _is_finite(x):
        raise NotFiniteError("the input holds NaN or infinite values")
    return x


def _is_finite(x: torch.Tensor) -> bool:
    if x.is_cpu and x.numel() < _FEW_VALUES:  # torch takes longer to start than numpy to finish
        return np.count_nonzero(np.isfinite(x.numpy())) == x.numel()
    return math.isfinite(x.sum()) or bool(x.isfinite().all())  # the sum is quicker, but may overflow


def check_setup(device: Device, hardware: BaseHardware, engine: str) -> Spec:
    if not isinstance(device, Device):
        raise InputError(f"device must come from devices.load(), not be a {type(device).__name__}")
    if not isinstance(hardware, Hardware):
        raise InputError(f"hardware must be a crossbar.Hardware, not a {type(hardware).__name__}")
    spec = specify(device, hardware)
    for variant in hardware.variants:
        engine_named(engine).check(specify(device, variant))
        check_tiles(specify(device, variant), 1, 1)
    for message in extrapolations(spec):
        warnings.warn(message, stacklevel=3)
    return spec


def checked_weights(mean: torch.Tensor, std: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    try:
        mean, std = torch.as_tensor(mean).detach(), torch.as_tensor(std).detach()
    except (RuntimeError, TypeError):
        raise InputError("mean and std must be tensors of numbers") from None
    if mean.ndim != 2 or not mean.numel():
        raise InputError(f"mean must have shape (outputs, inputs), with at least one of each, not {tuple(mean.shape)}")
    if std.ndim and std.shape != mean.shape:
        raise InputError(f"std has shape {tuple(std.shape)}, and mean has {tuple(mean.shape)}; they must match")
    dtype = torch.float64 if mean.dtype == torch.float64 else torch.float32
    mean, std = mean.to(dtype), std.to(dtype).expand_as(mean)
    for name, values in (("mean", mean), ("std", std)):
        if not torch.stack(torch.aminmax(values)).isfinite().all():
            raise InputError(f"{name} holds NaN or infinite values")
    if std.min() < 0:
        raise InputError("std holds negative values")
    return mean, std


def check_tiles(spec: Spec, inputs: int, outputs: int) -> None:
    """Refuse now a matrix that programming would refuse for its size."""
    size = split_evenly(inputs, spec.hardware.rows)[0].stop, split_evenly(outputs, spec.hardware.columns)[0].stop
    for each in active_in(spec):
        each.check(spec, size)
