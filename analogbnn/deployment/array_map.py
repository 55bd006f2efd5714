"""The map of a layer that is on a chip, and the design that it carries."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from typing import Any, Self, get_type_hints

import torch
from pydantic import TypeAdapter, field_serializer, field_validator, model_validator
from torch import nn

from analogbnn.nn.conversion.selection import Names
from analogbnn.nn.layer import WeightMap
from analogbnn.nn.network import find
from analogbnn.nn.operations.operation import Operation
from crossbar import Array, Hardware
from crossbar.array_state import State, as_tensor, as_text
from crossbar.mapping.draft import Step
from crossbar.mapping.search import StepTaken
from crossbar.mapping.steps import BY_NAME, Recipe
from crossbar.mapping.steps.inputs import Balance, InputScaling
from crossbar.mapping.steps.spares import ColumnCopies, ExtraReads, RowCopies
from crossbar.nonidealities.output_noise import output_noise
from crossbar.readout import Readout
from devices.errors import InputError
from devices.settings import Settings


class MappingOptions(Settings):
    """How a network is put on a chip, in Python, the commands and sweep files alike. `analog` holds names or patterns
    of the layers that go on arrays."""

    engine: str = "exact"
    analog: Names = None
    optimise: bool = True
    write_verify: bool = False
    distil: bool = False
    recalibrate: bool = False
    seed: int = 0

    @model_validator(mode="after")
    def _steps_of_optimising(self) -> Self:
        if (self.write_verify or self.distil) and not self.optimise:
            raise InputError("`write_verify` and `distil` are steps of the optimised mapping, which is switched off")
        return self

    def nearest_levels(self) -> Self:
        return self.replace(optimise=False, write_verify=False, distil=False, recalibrate=False)


class LayerDesign(Settings):
    """How a layer was put on its chip: the whole chip's hardware and options, and its own steps. `weights` is a sketch
    of the weights that it was mapped from, by which another network's are told; an older release kept none."""

    hardware: Hardware
    options: MappingOptions
    steps: tuple[Any, ...] = ()
    weights: tuple[float, ...] | None = None

    @property
    def recipe(self) -> Recipe:
        return Recipe(each.step for each in self.steps)

    @field_serializer("steps")
    def _as_tables(self, steps: tuple[StepTaken, ...]) -> list[dict[str, Any]]:
        return [{"name": each.name, "gain": each.gain, "energy": each.energy, **asdict(each.step)} for each in steps]

    @field_validator("steps")
    @classmethod
    def _from_tables(cls, steps: tuple[Any, ...]) -> tuple[StepTaken, ...]:
        return tuple(each if isinstance(each, StepTaken) else _step_of(each) for each in steps)


def _step_of(table: Any) -> StepTaken:
    if not isinstance(table, dict) or table.get("name") not in BY_NAME:
        raise InputError(f"a mapping has no step {table!r:.60}")
    kind: Any = BY_NAME[table["name"]]
    settings = {
        each.name: TypeAdapter(get_type_hints(kind)[each.name]).validate_python(table[each.name])
        for each in fields(kind)
    }
    return StepTaken(
        kind(**settings), *TypeAdapter(tuple[float | None, float]).validate_python((table["gain"], table["energy"]))
    )


class ArrayMap(WeightMap):
    """One array for each of an operation's groups."""

    def __init__(self, arrays: Sequence[nn.Module], design: LayerDesign, dtype: torch.dtype) -> None:
        super().__init__()
        self.arrays = nn.ModuleList(arrays)
        self.design = design
        # Models ask their first parameter for the type and the place to compute in.
        self.like = nn.Parameter(torch.zeros(1, dtype=dtype), requires_grad=False)
        self._old_record: torch.Tensor | None = None
        self.register_load_state_dict_post_hook(_take_an_older_design)

    @property
    def each_array(self) -> list[Array]:
        return [array for array in self.arrays if isinstance(array, Array)]

    def forward(self, operation: Operation, x: torch.Tensor) -> torch.Tensor:
        return operation.through(x, self._read)

    def mean_weight(self, operation: Operation) -> torch.Tensor:
        arrays: Any = self.arrays
        return torch.cat([array.mean.T if operation.transposed else array.mean for array in arrays])

    def stream_state(self) -> list[dict[str, torch.Tensor]]:
        return [readout.stream_state() for readout in find(self, Readout)]

    def rewind(self, state: list[dict[str, torch.Tensor]]) -> None:
        for readout, own in zip(find(self, Readout), state, strict=True):
            readout.rewind(own)

    def shares(self, vectors: torch.Tensor) -> Iterator[tuple[Any, torch.Tensor]]:
        """Each array, with its part of the vectors as (reads, inputs)."""
        return zip(self.arrays, vectors.flatten(0, -2).chunk(len(self.arrays), dim=1), strict=True)

    def _read(self, vectors: torch.Tensor) -> torch.Tensor:
        parts = [array(inputs) for array, inputs in self.shares(vectors)]
        y = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        return (y if vectors.is_floating_point() else y.to(self.like.dtype)).view(*vectors.shape[:-1], y.shape[1])

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}design"] = as_tensor(self.design.model_dump_json())

    def _load_from_state_dict(
        self, state: State, prefix: str, _: Any, strict: bool, missing: list[str], *more: Any
    ) -> None:
        if f"{prefix}design" in state:
            self.design = LayerDesign.model_validate_json(as_text(state.pop(f"{prefix}design")))
        elif f"{prefix}gain" in state:
            self._old_record = state.pop(f"{prefix}record", as_tensor("[]"))
            hand_down_older_constants(state, prefix, len(self.arrays))
        else:
            missing.append(f"{prefix}design")


def hand_down_older_constants(state: State, prefix: str, arrays: int) -> None:
    """Up to c2014f8 a map had a gain and a shift of its own, which are now in its arrays' programs."""
    for name in ("gain", "shift"):
        for group, part in enumerate(state.pop(prefix + name).chunk(arrays)):
            state[f"{prefix}arrays.{group}.map.{name}"] = part


def older_design(record: torch.Tensor, array: Array, hardware: Hardware) -> LayerDesign:
    """Up to c2014f8 only the names of a layer's steps were kept. Their settings show in its array."""
    encoding, scaling = array.program.encoding, array.program.spec.hardware.scaling
    settings: dict[type[Step], list[Any]] = {
        InputScaling: [scaling],
        ColumnCopies: [encoding.column_copies],
        ExtraReads: [encoding.reads],
        RowCopies: [len(encoding.sources)],
    }
    known = BY_NAME | {"row ranges": Balance}  # which also gave each input a scale of its own
    kinds = [(known[name], gain, energy) for name, gain, energy in json.loads(as_text(record)) if name in known]
    steps = [StepTaken(kind(*settings.get(kind, ())), gain, energy) for kind, gain, energy in kinds]
    names = {step.name for step in steps}
    options = MappingOptions(
        engine=array.readout.engine.name,
        optimise=bool(steps),
        write_verify="write-verify" in names,
        distil="distillation" in names,
    )
    return LayerDesign(hardware=hardware, options=options, steps=tuple(steps))


def _take_an_older_design(array_map: ArrayMap, _: object) -> None:
    if (record := array_map._old_record) is not None:  # noqa: SLF001
        array = array_map.each_array[0]
        hardware = array_map.design.hardware.replace(output_noise=output_noise(array.spec) or None)
        array_map.design, array_map._old_record = older_design(record, array, hardware), None  # noqa: SLF001
