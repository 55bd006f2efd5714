"""All that it takes to program and check a real chip. docs/real-chip.md has the files."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from analogbnn.deployment.after_programming import is_calibrated_for_real
from analogbnn.deployment.chip_layers import NamedArray, named_arrays, setup_of
from analogbnn.deployment.pulsed_map import settled
from analogbnn.exchange.chip_file import chip_file
from analogbnn.exchange.conductance_files import planes, target_files
from analogbnn.exchange.golden import MOST_READS, golden_file, onnx_file
from analogbnn.nn.batches import Inputs
from analogbnn.nn.layer import Layer
from analogbnn.nn.loaders import as_data
from analogbnn.nn.network import find
from analogbnn.report.export_page import Export
from analogbnn.report.result_folder import EXPORTED, REPORT, check_destination, write_report
from crossbar.converters import largest_code
from crossbar.layouts.encoding import rotation_blocks
from crossbar.program import Calibration
from crossbar.reference import dac_top, target_devices
from crossbar.torch_modes import with_ordinary_tensors
from devices.files import as_path

_OPERATIONS = {"Dense": "dense", "Lookup": "look-up", "Im2Col": "convolution", "Col2Im": "transposed convolution"}


def export(chip: nn.Module, folder: str | PathLike[str], x: Inputs) -> Path:
    """Write a chip's targets, its converters' settings and digital operations, golden vectors for the inputs `x`, the
    error-free network as ONNX, and a report. Returns the report's path."""
    check_destination(as_path(folder), [*REPORT, *EXPORTED])
    found = exported(chip, x)
    for caution in found.cautions:
        warnings.warn(caution, stacklevel=2)
    return write_report(found, folder)


@with_ordinary_tensors
def exported(chip: nn.Module, x: Inputs, model: str = "", settings: Sequence[str] = ()) -> Export:
    """`model` and `settings` are as for `chip_file`."""
    arrays = named_arrays(chip := settled(chip))
    examples = next(as_data(chip, x).sample(MOST_READS, 0).parts())
    device = setup_of(chip).device
    program = {
        "format": "analogbnn-program",
        "version": 1,
        "device": device.name,
        "layers": [
            _of_layer(layer, arrays) for layer in find(chip, Layer) if any(a.array_map is layer.map for a in arrays)
        ],
        "arrays": [*map(_of_array, arrays)],
    }
    files: dict[str, bytes | None] = {
        "golden.npz": golden_file(chip, arrays, examples),
        "program.json": json.dumps(program, allow_nan=False).encode(),
        "chip.h5": chip_file(chip, model, settings),
    }
    for named in (each for each in arrays if not each.array.is_transposed):
        files |= {f"targets/{name}": content for name, content in target_files(named)}
    cautions = []
    try:
        files["chip.onnx"] = onnx_file(chip, examples[torch.arange(3) % len(examples)].inputs)
    except Exception as error:
        files["chip.onnx"] = None
        cause = next(iter(str(error).strip().splitlines()), "")[:200]
        cautions.append(f"The network cannot be traced, so there is no chip.onnx ({type(error).__name__}: {cause}).")
    if any(each.array.program.is_estimate for each in arrays):
        cautions.append(
            "An earlier release stored this chip without its targets, so these are inferred from its conductances; "
            "deploy it anew for exact ones."
        )
    return Export(model or type(chip).__name__, device, arrays, program, files, cautions)


def _of_layer(layer: Layer, arrays: list[NamedArray]) -> dict[str, Any]:
    operation: Any = layer.operation
    return {
        "label": layer.label,
        "operation": _OPERATIONS.get(type(operation).__name__, type(operation).__name__),
        "settings": asdict(operation),
        "arrays": [each.name for each in arrays if each.array_map is layer.map],
        "bias": None if layer.bias is None else layer.bias.flatten().tolist(),
    }


def _of_array(named: NamedArray) -> dict[str, Any]:
    array = named.array
    program = array.program.to(torch.zeros((), dtype=torch.float64))
    spec, encoding = program.spec, program.encoding
    is_own = is_calibrated_for_real(named)
    calibration = array.calibration if is_own else Calibration.none(program)
    top = largest_code(program.dac.bits) if program.dac.bits and not program.looks_up else None
    return {
        "name": named.name,
        "inputs": program.inputs,
        "outputs": program.outputs,
        "looks_up": program.looks_up,
        "copies": spec.hardware.copies,
        "steps": [each.name for each in named.array_map.design.steps],
        "centre": encoding.centre.tolist(),
        "scale": encoding.scale.tolist(),
        "rotation_blocks": rotation_blocks(program.inputs) if encoding.rotates else [],
        "sources": encoding.sources.tolist(),
        "input_scaling": spec.hardware.scaling,
        "input_range": float(program.input_range),
        "dac": {"least_code": top and (0 if program.unsigned else -top), "largest_code": top},
        "reads": encoding.reads,
        "cell_current": spec.cell_current,
        "reference": spec.reference,
        "full_scale": program.full_scale.tolist(),
        "column_copies": encoding.column_copies,
        "bias": program.bias.tolist(),
        "calibration": {
            "is_fitted": is_own and calibration.age is not None,
            "is_needed": any(step.fits_columns(spec) for step in named.array_map.design.recipe),
            "gains": calibration.gains.tolist(),
            "offsets": calibration.offsets.tolist(),
            "shift": calibration.shift.tolist(),
        },
        "tiles": _tiles_of(named),
    }


def _tiles_of(named: NamedArray) -> list[dict[str, Any]]:
    program = named.array.program.to(torch.zeros((), dtype=torch.float64))
    devices, tiles = target_devices(program, named.array.silicon, 0), []
    for name, place, copy in named.tiles:
        bank = program.spec.banks[place.bank]
        cells = named.source.tile_name(place.bank, place.across, place.down, copy) if named.source else name
        is_serial = bank.serial and not program.looks_up
        tiles.append(
            {
                "name": name,
                "copy": copy,
                "down": place.down,
                "rows": [place.rows.start, place.rows.stop],
                "columns": [place.columns.start, place.columns.stop],
                "files": {plane: f"targets/{cells}.{plane}.csv" for plane in planes(program, devices, place)},
                "transposed": named.array.is_transposed,
                "serial_bits": program.dac.bits - 1 if is_serial and program.dac.bits else None,
                "volts_a_code": program.spec.voltage / dac_top(program, place.bank),
                "amperes_a_code": program.adc_steps[place[:3]],
                "largest_adc_code": program.adc.bits and largest_code(program.adc.bits),
                "gain": bank.gain,
            }
        )
    return tiles
