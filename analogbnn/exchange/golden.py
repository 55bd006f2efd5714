"""A chip with no error but its converters' and its levels', by the reference read: as ONNX, and as golden vectors.

Those are what each tile gets and gives, with how far a good chip may be from that.
"""

import contextlib
import io
import logging
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.chip_layers import NamedArray
from analogbnn.nn.batches import Inputs, call, tensors_in
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.examples import Examples
from analogbnn.nn.layer import Layer, StandIn
from analogbnn.nn.network import swapped
from analogbnn.nn.operations.convolutions import Im2Col
from analogbnn.nn.randomness import sampling
from crossbar import Array
from crossbar.connection import as_codes
from crossbar.layouts.encoding import Encoding
from crossbar.model.tile_model import TileModel
from crossbar.program import Calibration, Place, Program
from crossbar.programming.conductance_map import ConductanceMap
from crossbar.reference import AnalogTiles, dac_top, run, target_devices

_OPSET = 18
MOST_READS = 64  # of each array
STDS = 5.0  # in a tolerance: a Gaussian passes it once in 1.7 million conversions
_DOUBLE = torch.zeros((), dtype=torch.float64)


class ErrorFreeArray:
    """In that tensor's type. Of programmed copies, it is the one with that number."""

    def __init__(self, array: Array, like: torch.Tensor, copy: int = 0) -> None:
        self.program = array.program.to(like)
        self.targets = target_devices(self.program, array.silicon, copy)
        self.tiles = AnalogTiles.error_free(self.program, self.targets)
        self.calibration = Calibration.none(self.program)
        self.table = _table(self.program, self.targets) if self.program.looks_up else None
        if self.table is None:
            self(like.new_zeros(1, self.program.inputs))  # what it works out once is then no part of a trace

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if self.table is not None:
            return nn.functional.embedding(x[:, 0], self.table)
        return run(self.program, self.calibration, x.to(self.program.bias.dtype), self.tiles)


class ErrorFreeLayer(StandIn):
    """It does a layer's work in operators that hold for any number of inputs. A digital layer has no `arrays`, and
    uses its mean."""

    def __init__(self, layer: Layer, arrays: Sequence[Callable[[torch.Tensor], torch.Tensor]]) -> None:
        super().__init__()
        self.stand_for(layer.origin, layer.constants)
        self.operation, self.arrays = layer.operation, arrays
        self.weight = nn.Parameter(layer.mean_weight().detach().cpu(), requires_grad=False)
        self.bias = layer.bias
        if layer.random_bias is not None:
            self.bias = nn.Parameter(layer.random_bias.mean_weight(layer.operation).detach().flatten())

    def forward(self, input: torch.Tensor, output_size: Sequence[int] | None = None) -> torch.Tensor:
        x = input  # torch's name for it, which callers may use
        operation = self.operation if output_size is None else self.operation.sized(x, output_size)
        if not self.arrays:
            y = operation.native(x, self.weight)
        elif isinstance(operation, Im2Col):
            size = math.prod(operation.kernel)
            taps = torch.eye(size, dtype=x.dtype).repeat(operation.channels, 1).view(-1, 1, *operation.kernel)
            axis = -len(operation.kernel) - 1
            patches = replace(operation, groups=operation.channels).native(x, taps).movedim(axis, -1)
            y = self._read(patches).movedim(-1, axis).contiguous()
        else:
            y = operation.assemble(x, self._read(next(operation.vectors(x))))
        return y if self.bias is None else operation.add_bias(y, self.bias)

    def _read(self, vectors: torch.Tensor) -> torch.Tensor:
        parts = vectors.flatten(0, -2).chunk(len(self.arrays), dim=1)
        y = torch.cat([array(part) for array, part in zip(self.arrays, parts, strict=True)], dim=1)
        return y.to(self.weight.dtype).reshape(*vectors.shape[:-1], y.shape[1])


def error_free(chip: nn.Module, read_of: Callable[[Array], Callable[[torch.Tensor], torch.Tensor]]) -> nn.Module:
    """A copy on the processor, in which `read_of` gives what stands for each of the chip's arrays."""
    reads = {
        layer.label: [*map(read_of, layer.map.each_array)]
        for layer in chip.modules()
        if isinstance(layer, Layer) and isinstance(layer.map, ArrayMap)
    }

    def swap(module: nn.Module, _: str) -> nn.Module | None:
        return ErrorFreeLayer(module, reads.get(module.label, [])) if isinstance(module, Layer) else None

    return swapped(copied(chip), swap).cpu().eval()


def onnx_file(chip: nn.Module, inputs: Inputs) -> bytes:
    """The first axis of each input may have any size. `inputs` hold two examples or more."""
    like = torch.zeros((), dtype=torch.float32)
    network = error_free(chip, lambda array: ErrorFreeArray(array, like))
    keywords = dict(inputs) if isinstance(inputs, Mapping) else {}
    given = () if keywords else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    shapes: Any = torch.export.ShapesCollection()
    for tensor in tensors_in(inputs):
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    with torch.no_grad(), _quietly():
        traced = torch.export.export(network, given, keywords, dynamic_shapes=shapes, strict=False)
        model = torch.onnx.export(traced, opset_version=_OPSET, dynamo=True, optimize=False, verbose=False)
    assert model is not None
    return _without_notes(model.model_proto).SerializeToString()


def _without_notes(model: Any) -> Any:
    """They hold stack traces, and so the paths of the machine that made it."""
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        del part.metadata_props[:]
    return model


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs each library that it does without, and prints the graph so far when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _table(program: Program, targets: ConductanceMap) -> torch.Tensor:
    """What a look-up gives for each of its rows, one row of tiles at a time."""
    parts = []
    for number, rows in enumerate(program.row_tiles):
        one_hot = torch.eye(rows.stop - rows.start, dtype=program.bias.dtype)
        plain = Encoding.plain(len(one_hot), one_hot)
        own = replace(
            program,
            encoding=replace(program.encoding, centre=plain.centre, scale=plain.scale, sources=plain.sources),
            targets=program.targets[rows],
            full_scale=program.full_scale[number : number + 1],
            output_ranges=program.output_ranges[:, number : number + 1],
        )
        tiles = AnalogTiles.error_free(own, replace(targets, conductance=targets.conductance[..., rows, :]))
        parts.append(run(own, Calibration.none(own), one_hot, tiles))
    return torch.cat(parts)


def golden_file(chip: nn.Module, arrays: list[NamedArray], examples: Examples) -> bytes:
    """Golden vectors: what each tile gets and gives on an error-free chip, and how far a good chip may be from that."""
    seen: dict[Array, list[torch.Tensor]] = defaultdict(list)

    def recording(array: Array) -> Callable[[torch.Tensor], torch.Tensor]:
        read = ErrorFreeArray(array, _DOUBLE)

        def record(x: torch.Tensor) -> torch.Tensor:
            seen[array].append(_some_of(x))
            return read(x)

        return record

    network = error_free(chip, recording)
    with sampling(network, 0):
        for part in torch.arange(len(examples)).split(8):
            call(network, examples[part].inputs)
    found: dict[str, Any] = {}
    for named in (each for each in arrays if each.array in seen):
        for copy in range(named.array.silicon.count):
            found |= _of_array(named, _some_of(torch.cat(seen[named.array])), copy)
    np.savez_compressed(content := io.BytesIO(), allow_pickle=False, **found)
    return content.getvalue()


def _some_of(x: torch.Tensor) -> torch.Tensor:
    return x[torch.linspace(0, len(x) - 1, min(len(x), MOST_READS), dtype=torch.float64).round().long()]


def _of_array(named: NamedArray, x: torch.Tensor, copy: int) -> dict[str, np.ndarray]:
    array = ErrorFreeArray(named.array, _DOUBLE, copy)
    program = array.program
    x = x if program.looks_up else x.double()
    pulses: dict[tuple[int, int, int], list[torch.Tensor]] = defaultdict(list)

    def read_tile(place: Place, codes: torch.Tensor) -> torch.Tensor:
        pulses[place[:3]].append(codes)
        return array.tiles(place, codes)

    vectors = nn.functional.one_hot(x[:, 0], program.inputs).double() if program.looks_up else x
    y = run(program, array.calibration, vectors, read_tile)
    of_copy = f"_k{copy}" if program.spec.hardware.copies else ""
    found = {f"{named.name}.inputs": x.numpy(), f"{named.name}{of_copy}.outputs": y.numpy()}
    drawn = replace(program, targets=named.array.silicon.targets_of(copy)[0]) if of_copy else program
    model = TileModel.of(drawn)
    for place in program.places:
        own = pulses[place[:3]]
        codes = torch.cat(own[: len(own) // program.encoding.reads])
        expected, step = array.tiles(place, codes), program.adc_steps[place[:3]] or 1.0
        current = model.conversions(place.bank, place.down, codes / dac_top(program, place.bank))
        mean, variance = current.mean[:, place.columns], (current.fixed + current.fresh)[:, place.columns]
        tolerance = (mean / step - expected).abs() + STDS * variance.sqrt() / step
        name = named.tile_name(*place[:3], copy)
        found[f"{name}.dac"] = as_codes(codes, program.dac.bits)
        found[f"{name}.adc"] = as_codes(expected, program.adc.bits)
        found[f"{name}.tolerance"] = as_codes(tolerance.ceil() if program.adc.bits else tolerance, program.adc.bits)
    return found
