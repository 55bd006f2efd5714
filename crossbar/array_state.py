"""All that an array is, as named tensors: for its state_dict, and for a chip's file. docs/formats.md lists them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, ValidationError

from crossbar.base_hardware import MOST_COPIES
from crossbar.cell_kinds import cell_of
from crossbar.hardware import Hardware
from crossbar.layouts.copies import Copies, silicon_for
from crossbar.layouts.encoding import Encoding
from crossbar.program import Calibration, Program
from crossbar.programming.conductance_map import ConductanceMap, Targets
from crossbar.programming.spec import Spec, specify
from crossbar.readout import Readout
from crossbar.silicon import Silicon
from crossbar.tile import split_evenly
from devices import Device
from devices.errors import InputError, explain
from devices.settings import Settings

State = dict[str, torch.Tensor]


class _Setup(Settings):
    """What is no tensor. `hardware` is that of the silicon, with the settings that the mapping chose."""

    hardware: Hardware
    is_transposed: bool
    rotates: bool
    column_copies: int = Field(ge=1, le=MOST_COPIES)
    extra_reads: int = Field(ge=1, le=MOST_COPIES)
    unsigned: bool
    has_ranges: bool
    looks_up: bool
    is_estimate: bool
    seed: NonNegativeInt
    unreached: tuple[int, int, int]
    calibration_reads: NonNegativeInt
    calibration_age: float | None
    key: NonNegativeInt
    reads: NonNegativeInt
    turn: NonNegativeInt


@dataclass(frozen=True)
class Stored:
    """`spec`, `asked`, `seed`, `given` and `unreached` are those of `Silicon`, and so are the forward direction's.
    `scores` is the state of correlated noise, by bank."""

    program: Program
    calibration: Calibration
    adc_errors: torch.Tensor | None
    is_transposed: bool
    spec: Spec
    asked: Targets
    seed: int
    given: tuple[ConductanceMap, ...]
    unreached: tuple[int, int, int]
    key: int
    reads: int
    scores: dict[int, torch.Tensor]
    turn: int

    @classmethod
    def of(cls, readout: Readout, silicon: Silicon, is_transposed: bool, every_copy: bool) -> Self:
        """Copies that follow from their seed are left out, unless `every_copy` is wanted."""
        count = silicon.count if every_copy or silicon.given or silicon.count == 1 else 0
        like = silicon.like.new_zeros((), device="cpu")
        return cls(
            program=readout.program.to(like),
            calibration=readout.calibration.to(like),
            adc_errors=readout.adc_errors,
            is_transposed=is_transposed,
            spec=silicon.spec,
            asked=silicon.asked,
            seed=silicon.seed,
            given=tuple(map(silicon.devices, range(count))),
            unreached=tuple(silicon.unreached),  # type: ignore[arg-type]
            key=int(readout.key),
            reads=int(readout.reads),
            scores=dict(enumerate(readout.memories.buffers())),
            turn=silicon.turn if isinstance(silicon, Copies) else 0,
        )

    def silicon(self, like: torch.Tensor | None = None) -> Silicon:
        silicon = silicon_for(self.asked, self.spec, self.seed, self.program.bias if like is None else like, self.given)
        silicon.forget_what_the_seed_gives()
        silicon.unreached = [*self.unreached]
        if isinstance(silicon, Copies):
            silicon.turn = self.turn
        return silicon

    def state(self) -> State:
        program, encoding, calibration = self.program, self.program.encoding, self.calibration
        setup = _Setup(
            hardware=self.spec.hardware,  # type: ignore[arg-type]
            rotates=encoding.rotates,
            column_copies=encoding.column_copies,
            extra_reads=encoding.reads,
            calibration_reads=calibration.reads,
            calibration_age=calibration.age,
            **{name: getattr(program, name) for name in ("unsigned", "has_ranges", "looks_up", "is_estimate")},
            **{name: getattr(self, name) for name in ("is_transposed", "seed", "unreached", "key", "reads", "turn")},
        )
        targets = program.targets
        forward = Targets(targets.mean.T, targets.std.T) if self.is_transposed else targets
        parts = {
            "setup": as_tensor(setup.model_dump_json()),
            "device": as_tensor(self.spec.device.model_dump_json()),
            "program.mean": forward.mean,
            "program.std": forward.std if forward.has_noise else None,
            "program.aim": program.aim,
            **{f"program.{name}": getattr(encoding, name) for name in ("centre", "scale", "sources")},
            **{f"program.{name}": getattr(program, name) for name in _OF_A_PROGRAM},
            **{f"calibration.{name}": getattr(calibration, name) for name in ("gains", "offsets", "shift")},
            "silicon.asked": None if np.array_equal(self.asked.mean, forward.mean) else self.asked.mean,
            "silicon.adc_errors": self.adc_errors,
            **{f"silicon.{k}.{name}": each for k, own in enumerate(self.given) for name, each in own.maps.items()},
            **{f"scores.{number}": scores for number, scores in self.scores.items()},
        }
        return {name: _owned(values) for name, values in parts.items() if values is not None}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Checked, so that a damaged state is refused."""
        try:
            setup = _Setup.model_validate_json(as_text(state["setup"]))
            spec = specify(_card(as_text(state["device"])), setup.hardware)
        except (ValidationError, UnicodeError) as error:
            raise InputError(f"its settings are damaged: {explain(error)}") from None
        mean = _checked(state, "program.mean", 2)
        targets = Targets.without_noise(mean.numpy())
        if "program.std" in state:
            targets = replace(targets, std=_checked(state, "program.std", mean.shape, least=0).numpy())
        asked = targets
        if "silicon.asked" in state:
            asked = replace(targets, mean=_checked(state, "silicon.asked", mean.shape).numpy())
        program = _program(state, setup, spec.at_age(None), targets)
        tiles = program.full_scale.shape
        calibration = Calibration(
            gains=_checked(state, "calibration.gains", tiles),
            offsets=_checked(state, "calibration.offsets", tiles),
            shift=_checked(state, "calibration.shift", program.bias.shape),
            reads=setup.calibration_reads,
            age=setup.calibration_age,
        )
        has_adc_errors = "silicon.adc_errors" in state
        count = (spec.hardware.copies or 1) * ("silicon.0.conductance" in state)
        return cls(
            program=program,
            calibration=calibration,
            adc_errors=_checked(state, "silicon.adc_errors", (3, *program.output_ranges.shape))
            if has_adc_errors
            else None,
            is_transposed=setup.is_transposed,
            spec=spec,
            asked=asked,
            seed=setup.seed,
            given=tuple(checked_devices(state, f"silicon.{number}.", spec, mean.shape) for number in range(count)),
            unreached=setup.unreached,
            key=setup.key,
            reads=setup.reads,
            scores={k: state[f"scores.{k}"] for k in range(len(spec.banks)) if f"scores.{k}" in state},
            turn=setup.turn,
        )


_OF_A_PROGRAM = "full_scale", "bias", "input_range", "output_ranges"


def as_tensor(text: str) -> torch.Tensor:
    """So that a state dict stays a dict of tensors."""
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def as_text(values: torch.Tensor) -> str:
    return values.cpu().numpy().tobytes().decode()


def checked_devices(state: State, prefix: str, spec: Spec, size: tuple[int, ...]) -> ConductanceMap:
    planes = (spec.slices, 1 + spec.has_pairs, *size)
    has_offset = f"{prefix}cell_offset" in state
    return ConductanceMap(
        _checked(state, f"{prefix}conductance", planes, least=0).numpy(),
        _checked(state, f"{prefix}noise_std", planes if cell_of(spec).is_always_noisy else size, least=0).numpy(),
        _checked(state, f"{prefix}cell_offset", size).numpy() if has_offset else None,
    )


def checked_encoding(state: State, prefix: str, size: tuple[int, int], *counts: int) -> Encoding:
    """`counts` are whether it rotates, its column copies and its reads."""
    scale = _checked(state, f"{prefix}scale", 1)
    sources = _checked(state, f"{prefix}sources", size[:1])
    is_in_order = torch.equal(sources.unique_consecutive(), torch.arange(len(scale)))
    if not is_in_order or not 1 <= min(counts[1:]) <= max(counts[1:]) <= MOST_COPIES or size[1] % counts[1]:
        raise InputError("its encoding is damaged")
    return Encoding(_checked(state, f"{prefix}centre", scale.shape), scale, sources, bool(counts[0]), *counts[1:])


def _program(state: State, setup: _Setup, spec: Spec, targets: Targets) -> Program:
    if setup.is_transposed:
        spec = spec.with_circuit(rows=spec.hardware.columns, columns=spec.hardware.rows, column_scaling=False)
        targets = Targets(targets.mean.T, targets.std.T)
    rows, columns = targets.mean.shape
    encoding = checked_encoding(
        state, "program.", (rows, columns), setup.rotates, setup.column_copies, setup.extra_reads
    )
    tiles = len(split_evenly(rows, spec.hardware.rows)), columns
    return Program(
        spec=spec,
        encoding=encoding,
        targets=targets,
        full_scale=_checked(state, "program.full_scale", tiles),
        bias=_checked(state, "program.bias", (columns // setup.column_copies,)),
        input_range=_checked(state, "program.input_range", (), least=1e-45),
        output_ranges=_checked(state, "program.output_ranges", (len(spec.banks), *tiles), least=0),
        aim=_checked(state, "program.aim", (rows, columns)).numpy() if "program.aim" in state else None,
        **setup.model_dump(include={"unsigned", "has_ranges", "looks_up", "is_estimate"}),
    )


def _checked(state: State, name: str, shape: tuple[int, ...] | int, least: float = -np.inf) -> torch.Tensor:
    """Of that shape, or with that many axes."""
    values = state[name]
    if not values.numel() or (values.ndim if isinstance(shape, int) else values.shape) != shape:
        raise InputError(f"{name} has shape {tuple(values.shape)}, which does not fit the rest")
    if not values.isfinite().all():
        raise InputError(f"{name} holds NaN or infinite values")
    if values.min() < least:
        raise InputError(f"{name} holds {'negative' if values.min() < 0 else 'zero'} values")
    return values.detach().clone()


def _owned(values: np.ndarray | torch.Tensor) -> torch.Tensor:
    return (
        torch.as_tensor(np.array(values, order="C"))
        if isinstance(values, np.ndarray)
        else values.cpu().contiguous().clone()
    )


@lru_cache(maxsize=4)
def _card(text: str) -> Device:
    return Device.model_validate_json(text)
