"""Golden vectors: what each tile gets and gives on an error-free chip, and how far a good chip may be from that."""

import io
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from analogbnn.deployment.tile_names import NamedArray
from analogbnn.exchange.error_free import ErrorFreeArray, error_free
from analogbnn.nn.batches import call
from analogbnn.nn.examples import Examples
from analogbnn.nn.randomness import sampling
from crossbar import Array
from crossbar.connection import as_codes
from crossbar.model.tile_model import TileModel
from crossbar.program import Place
from crossbar.reference import dac_top, run

MOST_READS = 64  # of each array
STDS = 5.0  # in a tolerance: a Gaussian passes it once in 1.7 million conversions
_DOUBLE = torch.zeros((), dtype=torch.float64)


def golden_file(chip: nn.Module, arrays: list[NamedArray], examples: Examples) -> bytes:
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
