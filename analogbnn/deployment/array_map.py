"""The map of a layer that is on a chip."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from analogbnn.nn.layer import WeightMap
from analogbnn.nn.network import find
from analogbnn.nn.operations.operation import Lookup, Operation
from crossbar import Array, Hardware
from crossbar.mapping.sharing import StepTaken
from crossbar.nonidealities.output_noise import OutputNoise
from crossbar.readout import Readout


class ArrayMap(WeightMap):
    """One array for each of an operation's groups, then a digital gain and shift for each output.

    `hardware` is the whole chip's. `record` holds the `steps` that its mapping kept, as JSON.
    """

    shift: torch.Tensor
    record: torch.Tensor | None

    def __init__(self, arrays: Sequence[Array], hardware: Hardware, dtype: torch.dtype) -> None:
        super().__init__()
        self.arrays = nn.ModuleList(arrays)
        self.hardware = hardware
        outputs = len(arrays) * arrays[0].outputs
        # A parameter, because models ask their first parameter for the type and the place to compute in.
        self.gain = nn.Parameter(torch.ones(outputs, dtype=dtype), requires_grad=False)
        self.register_buffer("shift", torch.zeros(outputs, dtype=dtype))
        self.register_buffer("record", None)
        self.register_load_state_dict_post_hook(_take_the_stored_noise)

    @property
    def each_array(self) -> list[Array]:
        return [array for array in self.arrays if isinstance(array, Array)]

    @property
    def steps(self) -> list[StepTaken]:
        return [] if self.record is None else [StepTaken(*each) for each in json.loads(bytes(self.record.tolist()))]

    @steps.setter
    def steps(self, steps: list[StepTaken]) -> None:
        self.record = torch.tensor([*json.dumps(steps).encode()], dtype=torch.uint8) if steps else None

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        self.record = state[f"{prefix}record"].clone() if f"{prefix}record" in state else None
        super()._load_from_state_dict(state, prefix, *more)

    def forward(self, operation: Operation, x: torch.Tensor) -> torch.Tensor:
        return operation.through(x, self._look_up if isinstance(operation, Lookup) else self._read)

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

    def _look_up(self, rows: torch.Tensor) -> torch.Tensor:
        ((array, _),) = self.shares(rows)
        return array.look_up(rows[:, 0]).to(self.gain.dtype)

    def _read(self, vectors: torch.Tensor) -> torch.Tensor:
        parts = [array(inputs) for array, inputs in self.shares(vectors)]
        y = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        return y.mul_(self.gain).add_(self.shift).view(*vectors.shape[:-1], y.shape[1])


def _take_the_stored_noise(array_map: ArrayMap, _: object) -> None:
    for array in array_map.each_array[:1]:
        noise = OutputNoise.of(array.spec.hardware).output_noise
        array_map.hardware = array_map.hardware.replace(output_noise=noise)
