"""One weight matrix on a chip."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from crossbar.base_hardware import BaseHardware
from crossbar.cells import Cells, Plane
from crossbar.copies import Copies
from crossbar.encoding import Encoding
from crossbar.engines import engine_named
from crossbar.engines.draws import GAUSSIAN
from crossbar.hardware import Hardware
from crossbar.nonidealities import active_in
from crossbar.programming.banks import banks
from crossbar.programming.conductance_map import ConductanceMap, Targets
from crossbar.programming.drawn_weights import own_variance, without_noise
from crossbar.programming.nearest import nearest_targets
from crossbar.programming.spec import Spec, extrapolations, specify
from crossbar.programming.steps import blocks, program
from crossbar.programming.store import Store
from crossbar.readout import Readout
from crossbar.streams import derive
from crossbar.tiling import split_evenly
from crossbar.torch_modes import eager, keeping_precision, refuse_graph, with_ordinary_tensors, without_rounding
from devices import Device
from devices.errors import InputError

_FEW_VALUES = 1 << 14


class Array(nn.Module):
    """Maps (reads, inputs) to (reads, outputs), with fresh noise in every cell at every read. It passes no gradient,
    and computes in float32 or float64 whatever its inputs are.

    `mean` and `std` are (outputs, inputs), in weight units. `calibration` holds typical inputs, which set the
    converters' ranges; without it they are set for inputs in [-1, 1]. If the hardware has `copies`, each call reads the
    next of them.
    """

    spec: Spec
    readout: Readout
    unreached: torch.Tensor
    encoding: Encoding | None  # an optimised mapping may give it one
    copies: Copies | None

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
        targets = nearest_targets(mean.T.cpu().numpy(), std.T.cpu().numpy(), spec)
        self._program(targets, spec, seed, engine, Store(mean.dtype, spec))
        self.to(mean.device)
        if calibration is not None:
            self.calibrate(calibration)

    @classmethod
    def from_targets(
        cls, targets: Targets, spec: Spec, seed: int, engine: str, dtype: torch.dtype, keeps_devices: bool = True
    ) -> "Array":
        """An array that is programmed with a mapping's targets."""
        array = cls.__new__(cls)
        nn.Module.__init__(array)
        array._program(targets, spec, seed, engine, Store(dtype, spec, keeps_devices))
        return array

    @classmethod
    def from_conductances(cls, devices: ConductanceMap, spec: Spec, engine: str, dtype: torch.dtype) -> "Array":
        """An array of stored conductances. Its ranges and its stream are then loaded from a state dict."""
        array = cls.__new__(cls)
        rows, columns = devices.conductance.shape[2:]
        nn.Module.__init__(array)
        parts = (devices.part(*block) for block in blocks(rows, columns, spec))
        array._install(parts, (rows, columns), spec, engine, 0, Store(dtype, spec))
        array._with_blank_copies()
        return array

    @eager
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        readout = self.readout
        with without_rounding(readout.offset):
            inputs = self.row_inputs(x)
            y = self._read(readout.forward, inputs) if inputs.numel() else inputs.new_zeros(0, self.outputs)
        return y.to(x.dtype) if x.dtype != y.dtype and x.is_floating_point() else y

    def look_up(self, rows: torch.Tensor) -> torch.Tensor:
        """(reads,) of row numbers to (reads, outputs): each read drives that row alone, as an embedding does."""
        return self._read(self.readout.look_up, rows) if len(rows) else self.readout.offset.new_zeros(0, self.outputs)

    def calibrate(self, x: torch.Tensor) -> None:
        """Set the converters' ranges from typical inputs of (reads, inputs). Later calls can only widen them."""
        with without_rounding(self.readout.offset):
            inputs = self.row_inputs(x)
            if not len(inputs):
                raise InputError("calibration needs at least one input")
            self.readout.observe(self._cells_of_any_copy(), inputs)

    def calibrate_look_up(self) -> None:
        """Set the ADCs' ranges for `look_up`, whichever row it reads."""
        self.readout.observe_rows(self._cells_of_any_copy())

    def read_copy(self, number: int) -> None:
        """Put that copy's weights in the cells."""
        assert self.copies is not None
        if number != self.copies.present:
            extents = blocks(*self.size, self.spec)
            for (rows, _), block in zip(extents, self.copies.programmed(number, self.spec), strict=True):
                for whole, part in zip(self.cells, banks(block.devices, self.spec, self.store.dtype), strict=True):
                    whole.write(rows, part)
            self.copies.present.fill_(number)

    @property
    def mean(self) -> torch.Tensor:
        """The means that the chip really holds, as (outputs, inputs). Of copies, it is the one that was read last."""
        mean = (
            torch.stack([cells.mean for cells in self.cells]).sum(0) - self.readout.offset
        ) * self.readout.path.row_gains
        return (self.encoding.decoded_mean(mean) if self.encoding else mean).T

    @property
    def std(self) -> torch.Tensor:
        """The standard deviations that the chip really has, as (outputs, inputs)."""
        variance = torch.stack([cells.variance() for cells in self.cells]).sum(0) * self.readout.path.row_gains**2
        return (self.encoding.decoded_variance(variance) if self.encoding else variance).sqrt().T

    def extra_repr(self) -> str:
        return f"inputs={self.inputs}, outputs={self.outputs}, engine={self.readout.engine.name}"

    @property
    def inputs(self) -> int:
        return len(self.encoding.scale) if self.encoding else self.size[0]

    @property
    def outputs(self) -> int:
        return self.size[1] // (self.encoding.column_copies if self.encoding else 1)

    @property
    def size(self) -> tuple[int, int]:
        """Its rows and columns of cells, with any copies."""
        readout = self.readout
        return readout.row_tiles[-1].stop, readout.column_tiles[-1].stop

    @property
    def noisy(self) -> bool:
        silent = all(cells.kept(Cells.are_silent, slice(None)) for cells in self.cells)
        return any(each.adds_noise for each in self.readout.non_idealities) or not silent or self.copies is not None

    @property
    def correlated(self) -> bool:
        """Whether a read's noise depends on the reads before it."""
        return any(engine.correlated for engine in self.readout.engines)

    @property
    def cells(self) -> list[Cells]:
        """Each bank: the cells whose currents are converted together."""
        return [*self.banks]  # type: ignore[list-item]

    def __prepare_scriptable__(self) -> None:
        refuse_graph("torch.jit.script")

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Array":
        return super()._apply(keeping_precision(fn), recurse)

    def _read(self, read: Callable[[list[Cells], torch.Tensor], torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
        if self.copies is not None:
            self.read_copy(self.copies.take_turn())
        if self.encoding is None:
            return read(self.cells, inputs)
        if self.encoding.reads == 1:
            return self.encoding.outputs(read(self.cells, inputs))
        parts = inputs.split(max(1, len(inputs) // self.encoding.reads))  # so that more reads take no more memory
        each = (read(self.cells, part.repeat_interleave(self.encoding.reads, dim=0)) for part in parts)
        return torch.cat([self.encoding.outputs(y.unflatten(0, (-1, self.encoding.reads)).mean(1)) for y in each])

    def _cells_of_any_copy(self) -> list[Cells]:
        """To set ranges by: the other copies lie around this one."""
        top, *others = self.cells
        if self.copies is None:
            return [top, *others]
        return [Cells(top.mean, [Plane((top.variance() + self.copies.std**2).sqrt(), GAUSSIAN)], top.serial), *others]

    def _with_blank_copies(self) -> None:
        if count := self.spec.hardware.copies:
            blank = without_noise(np.zeros(self.size), np.zeros(self.size[1]))
            self.copies = Copies(blank, count, 0, self.store.dtype).to(self.readout.offset.device)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        """The state brings the layout that its mapping chose, and the noise that it was stored with."""
        wanted = self.inputs, self.outputs
        is_encoded = f"{prefix}encoding.scale" in state
        if (mean := state.get(f"{prefix}banks.0.mean")) is not None and f"{prefix}store._extra_state" in state:
            encoding = Encoding.of_state(state, f"{prefix}encoding.") if is_encoded else None
            stored = (len(encoding.scale), mean.shape[1] // encoding.column_copies) if encoding else mean.shape
            if stored == wanted:  # otherwise torch reports the sizes
                self._lay_out(mean.shape, self.store.adopt(state[f"{prefix}store._extra_state"], self.readout.hardware))
                self.encoding = encoding and encoding.to(self.readout.offset.device)
        super()._load_from_state_dict(state, prefix, *more)

    def _lay_out(self, size: Sequence[int], settings: dict[str, Any]) -> None:
        """With blank cells, if anything differs."""
        if tuple(size) == self.size and not settings:
            return
        old = self.readout
        self.spec = replace(self.spec, hardware=self.spec.hardware.replace(**settings))
        self.banks = nn.ModuleList(cells.blank(*size) for cells in self.cells)
        spec = replace(old.spec, hardware=old.hardware.replace(**settings))
        offset = old.offset.new_zeros(size[1])
        units = old.units.new_ones(len(old.units), size[1])
        self.readout = Readout(self.cells, offset, units, spec, old.engine, 0).to(offset.device)
        self._with_blank_copies()

    def _program(self, targets: Targets, spec: Spec, seed: int, engine: str, store: Store) -> None:
        unreached = torch.zeros(3, dtype=torch.int64)
        count = spec.hardware.copies
        copies = Copies(targets, count, derive(seed, "copies"), store.dtype) if count else None

        def programmed() -> Iterator[ConductanceMap]:
            for block in program(targets, spec, seed) if copies is None else copies.programmed(0, spec):
                unreached.add_(torch.tensor([block.below_floor, block.above_ceiling, block.clipped_at_zero]))
                yield block.devices

        self._install(programmed(), targets.mean.shape, spec, engine, derive(seed, "read noise"), store)
        self.unreached += unreached
        self.copies = copies
        if copies is not None:
            self.unreached[0] = int((own_variance(targets, spec) > targets.std**2).sum())

    def _install(
        self,
        parts: Iterable[ConductanceMap],
        size: Sequence[int],
        spec: Spec,
        engine: str,
        key: int,
        store: Store,
    ) -> None:
        """`parts` holds the conductances of each of the blocks."""
        self.spec = spec
        self.store, dtype = store, store.dtype
        self.banks = nn.ModuleList()
        self.encoding = self.copies = None
        tile = -1
        for (rows, tiles), part in zip(blocks(size[0], size[1], spec), parts, strict=True):
            stored = self.store.add(part, starts_a_tile=tiles.start != tile)
            tile = tiles.start
            found = banks(stored, spec, dtype)
            if not self.banks:
                self.banks.extend(cells.blank(*size) for cells in found)
            for whole, cells in zip(self.cells, found, strict=True):
                whole.write(rows, cells)
        units = torch.from_numpy(stored.gain * spec.span).to(dtype)
        units = torch.cat([units, units[:1]])[: len(self.banks)]
        self.readout = Readout(
            self.cells, torch.from_numpy(stored.offset).to(dtype), units, spec, engine_named(engine), key
        )
        if not self.readout.output_ranges.isfinite().all():
            raise InputError(
                f"the figures of the card {spec.device.name!r} or of the hardware are too extreme to compute with; "
                "conductances are in siemens, and an age is in seconds"
            )
        self.register_buffer("unreached", torch.zeros(3, dtype=torch.int64))

    def row_inputs(self, x: torch.Tensor) -> torch.Tensor:
        """x, checked, as it reaches the DAC."""
        inputs = self.inputs
        like = self.readout.offset
        if not isinstance(x, torch.Tensor) or x.ndim != 2 or x.shape[1] != inputs or x.is_complex():
            got = f"shape {tuple(x.shape)}" if isinstance(x, torch.Tensor) else type(x).__name__
            raise InputError(f"the input must be a real tensor of shape (reads, {inputs}), not {got}")
        if x.device != like.device:
            raise InputError(f"the input is on {x.device}, and the array on {like.device}")
        if x.requires_grad or x.dtype != like.dtype:
            x = x.detach().to(like.dtype)
        if not _is_finite(x):
            raise InputError("the input holds NaN or infinite values")
        return self.encoding.rows(x) if self.encoding else x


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
