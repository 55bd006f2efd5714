"""Arrays that were stored up to the release at c2014f8. They had gains that no circuit has, which are folded into
their conductances here, so that they give the outputs that they gave.

A weight was the sum over slices of gain x trim x (G+ - G-), less an offset, and a tunable std was noise_gain x
cell_std. Ranges and offsets were in weights times inputs. The targets were not kept, except those of copies.
"""

import hashlib
import json
import warnings
import zlib
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch

from crossbar.array_state import State, Stored, as_text, checked_devices, checked_encoding
from crossbar.cell_kinds import cell_of
from crossbar.hardware import Hardware
from crossbar.layouts.copies import Copies
from crossbar.layouts.encoding import Encoding
from crossbar.nonidealities import active_in
from crossbar.nonidealities.read_noise_errors import SlowNoise
from crossbar.program import Calibration, Program
from crossbar.programming.conductance_map import ConductanceMap, Targets, signed_sum
from crossbar.programming.drawn_weights import std_to_draw
from crossbar.programming.levels import as_shares, held_shares, on_levels
from crossbar.programming.spec import Spec, specify
from crossbar.programming.writing import at_the_edges, placed, written
from crossbar.tile import split_evenly
from devices import Shape
from devices.errors import InputError
from devices.shapes.law import Floats

BY_ROW = "conductance", "device_std", "cell_std", "cell_offset"
_OF_NO_MEANS = 1e-6  # the gain of a column that had only noise, over that noise's


def is_of_an_older_release(state: State) -> bool:
    return "store._extra_state" in state


def migrated_state(state: State, spec: Spec, looks_up: bool, is_transposed: bool) -> Stored:
    """Of a state_dict. It did not hold its card, so it takes that of `spec`, with the noise shape that it had."""
    parts = safetensors.torch.load(state["store._extra_state"].numpy().tobytes())
    blocks = [
        safetensors.torch.load(zlib.decompress(parts[k].numpy().tobytes()))
        for k in sorted(filter(str.isdigit, parts), key=int)
    ]
    maps = {
        name: torch.cat([block[name] for block in blocks], dim=-2) if name in (*BY_ROW, "trim") else values
        for name, values in blocks[0].items()
    }
    device, hardware = spec.device, spec.hardware
    if "setup" in parts:
        setup = json.loads(as_text(parts["setup"]))
        card = device.model_dump_json(exclude={"name", "description"}, exclude_none=True)
        if setup.pop("device") != hashlib.sha256(card.encode()).hexdigest():
            warnings.warn(
                "the state is of a chip with another device; deploy with that, or use load_chip", stacklevel=2
            )
        hardware = Hardware.ideal(**setup, cost=hardware.cost)
    else:  # it is from when no mapping chose these, and the default was no noise
        is_default = getattr(hardware, "output_noise", None) == Hardware().output_noise
        hardware = hardware.replace(**{"output_noise": None} if is_default else {})
    shapes = [
        shape for bank in range(len(spec.banks)) for shape in json.loads(as_text(state[f"banks.{bank}._extra_state"]))
    ]
    assert device.read_noise
    noise = device.read_noise.replace(shape=Shape(shapes[0][0], tuple(shapes[0][1])))
    return migrated(state | maps, specify(device.replace(read_noise=noise), hardware), looks_up, is_transposed)


def migrated(old: State, spec: Spec, looks_up: bool, is_transposed: bool) -> Stored:
    """`old` has the maps by their own names, beside the state of the array. `map.gain` and `map.shift` are its part
    of those that followed it."""
    like = old["readout.output_ranges"]
    size = tuple(old["conductance"].shape[2:])
    devices = checked_devices(old | {"noise_std": old[cell_of(spec).noise_name]}, "", spec, size).astype(float)
    gain = old["gain"].double().numpy()[0]
    if "noise_gain" in old:
        noise_gain = old["noise_gain"].double().numpy()
        gain = np.where(gain > 0, gain, _OF_NO_MEANS * noise_gain)
        louder = {name: values * as_shares(noise_gain, gain) for name, values in devices.maps.items()}
        devices = replace(devices, noise_std=louder["noise_std"], cell_offset=louder.get("cell_offset"))
    largest = gain * spec.span / spec.slice_gains[0]
    seed, trims, given = 0, [old["trim"].double().numpy()], [devices]
    if "copies.seed" in old:
        targets = Targets(
            *(as_shares(old[f"copies.{name}"].numpy(), largest).astype(like.numpy().dtype) for name in ("mean", "std"))
        )
        seed = int(old["copies.seed"])
        given, trims = (
            _copies_with_their_trims(Copies(targets, spec, seed, like)) if spec.hardware.age is not None else ([], [])
        )
    if any((trim != 1).any() for trim in trims):
        given = [_trimmed(each, trim, spec) for each, trim in zip(given, trims, strict=True)]
        spec = spec.with_circuit(row_resistance=None, column_resistance=None)
    if "copies.seed" not in old:
        targets = Targets.without_noise(on_levels(held_shares(given[0].conductance, spec), spec))
        if not cell_of(spec).is_always_noisy and given[0].noise_std.any():
            targets = replace(targets, std=given[0].noise_std * spec.slice_gains[0] / spec.span)
    program = _forward_program(old, spec.at_age(None), targets, torch.from_numpy(largest).to(like), looks_up)
    program, offsets = _with_its_readout(program.turned() if is_transposed else program, old)
    scores = {k: old[name] for k in range(len(spec.banks)) if (name := f"readout.memories.{k}.scores") in old}
    return Stored(
        program=program,
        calibration=replace(Calibration.none(program), offsets=offsets),
        adc_errors=old.get("readout.adc_errors"),
        is_transposed=is_transposed,
        spec=spec,
        asked=targets,
        seed=seed,
        given=tuple(each.astype(like.numpy().dtype) for each in given),
        unreached=tuple(old["unreached"].tolist()),
        key=int(old["readout.key"]),
        reads=int(old["readout.reads"]),
        scores=scores,
        turn=int(old.get("copies.turn", 0)),
    )


def _forward_program(old: State, spec: Spec, targets: Targets, largest: torch.Tensor, looks_up: bool) -> Program:
    rows, columns = targets.mean.shape
    encoding = Encoding.plain(rows, largest)
    if "encoding.scale" in old:
        encoding = checked_encoding(old, "encoding.", (rows, columns), *old["encoding.counts"].tolist())
    full_scale = largest.expand(len(split_evenly(rows, spec.hardware.rows)), -1)
    bias, ranges = (
        largest.new_zeros(columns // encoding.column_copies),
        largest.new_zeros(len(spec.banks), *full_scale.shape),
    )
    is_estimate = "copies.seed" not in old
    return Program(
        spec,
        encoding,
        targets,
        full_scale,
        bias,
        largest.new_ones(()),
        ranges,
        looks_up=looks_up,
        is_estimate=is_estimate,
    )


def _with_its_readout(program: Program, old: State) -> tuple[Program, torch.Tensor]:
    """And the calibration's offsets."""
    spec, ranges = program.spec, old["readout.output_ranges"]
    if ranges.shape != program.output_ranges.shape:
        raise InputError("its ranges do not fit its tiles")
    input_range = old["readout.input_range"] if old["readout.input_range"] > 0 else program.input_range
    amperes = (spec.cell_current / program.full_scale).nan_to_num(0, 0)  # for a weight times a full input
    by_bank = [1 / (bank.gain * (1 if bank.serial else float(input_range))) for bank in spec.banks]
    ranges = ranges * amperes * ranges.new_tensor(by_bank)[:, None, None]
    gains = old.get("readout.tile_gains", 1.0) * old.get("map.gain", torch.ones_like(program.bias)).repeat_interleave(
        program.encoding.column_copies
    )
    new = replace(
        program,
        full_scale=program.full_scale * gains,
        bias=old.get("map.shift", program.bias).to(program.bias),
        input_range=input_range,
        output_ranges=ranges,
        unsigned=bool(old.get("readout.unsigned", False)),
        has_ranges=bool(old["readout.calibrated"]),
    )
    return new, old.get("readout.tile_offsets", 0.0) * amperes / input_range


def _trimmed(devices: ConductanceMap, trim: Floats, spec: Spec) -> ConductanceMap:
    """The trim came after the wires, so their drop is folded in too."""
    sizes = [rows.stop - rows.start for rows in split_evenly(devices.conductance.shape[2], spec.hardware.rows)]
    by_device = np.repeat(trim, sizes, axis=1)[:, None]
    effective, passed = at_the_edges(devices, spec)
    on_noise = passed * by_device if cell_of(spec).is_always_noisy else passed[0].mean(0)
    offset = None if devices.cell_offset is None else devices.cell_offset * on_noise
    return ConductanceMap(effective * by_device, devices.noise_std * on_noise, offset)


def _copies_with_their_trims(copies: Copies) -> tuple[list[ConductanceMap], list[Floats]]:
    """A tile's trim was the sum of its weights' magnitudes when it was new, over that sum after the drift. The
    draws were narrowed by the errors of their age."""
    spec, trims = copies.spec, []
    copies.to_draw = std_to_draw(copies.asked, spec).astype(copies.asked.mean.dtype)
    rows, columns = copies.asked.mean.shape
    for targets, seed in map(copies.targets_of, range(copies.count)):
        sums = []
        for age in (spec.at_age(None), spec):
            kinds = [each for each in active_in(age) if not isinstance(each, SlowNoise)]
            sizes = np.abs(signed_sum(written(placed(targets, age), kinds, age, seed).devices.conductance))
            sizes = np.add.reduceat(sizes, [tile.start for tile in split_evenly(rows, spec.hardware.rows)], axis=1)
            tiles = [sizes[..., tile] for tile in split_evenly(columns, spec.hardware.columns)]
            sums.append(np.concatenate([tile * 0 + tile.sum(-1, keepdims=True) for tile in tiles], axis=-1))
        has_trim = (np.min(sums, axis=0) > 0) & spec.hardware.drift_compensation
        trims.append(np.divide(sums[0], sums[1], out=np.ones_like(sums[0]), where=has_trim))
    return [copies.devices(number).astype(float) for number in range(copies.count)], trims
