"""Each tile's conductances as plain matrices in microsiemens: the targets on the way out, and what was measured on
the way back."""

import copy
import io
import warnings
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
from torch import nn

from analogbnn.deployment.after_programming import is_calibrated_for_real, note_recalibration
from analogbnn.deployment.chip_layers import NamedArray, maps_by_label, named_arrays
from analogbnn.deployment.pulsed_map import settled
from crossbar.cell_kinds import cell_of
from crossbar.program import Calibration, Place, Program
from crossbar.programming.conductance_map import Block, ConductanceMap
from crossbar.reference import bank_of_noise_cells, target_devices
from crossbar.torch_modes import with_ordinary_tensors
from devices.errors import InputError, mistakes_in
from devices.files import as_path
from devices.reading.formats import read_tables
from devices.reading.table import Layout
from devices.shapes.law import Floats

MICRO = 1e-6
_WRONG_UNIT = 30  # times the targets, or as much less: drift and faults do far less, and the next unit is 1,000 away
_CLEARLY_BETTER = 0.4  # of a correlation
_FEWEST_CELLS = 25  # a correlation of fewer is chance
_BELOW_ZERO = 0.1  # of the range, as a noisy reading of an empty cell may be
_OVERFLOW = 1e30  # as instruments mark a reading that failed
_MOST_NAMED = 5


def planes(program: Program, devices: ConductanceMap, place: Place) -> dict[str, Floats]:
    """Views of one tile's devices, by the part of a file's name that says which."""
    spec, found = program.spec, {}
    if place.bank < spec.slices:
        found = dict(zip(("plus", "minus"), devices.conductance[place.bank], strict=False))
    if not cell_of(spec).is_always_noisy and place.bank == bank_of_noise_cells(program):
        found["noise"] = devices.noise_std
    return {name: values[place.rows, place.columns] for name, values in found.items()}


def target_files(named: NamedArray) -> Iterator[tuple[str, bytes]]:
    array = named.array
    for number in range(array.silicon.count):
        devices = target_devices(array.program, array.silicon, number)
        for name, place, _ in (each for each in named.tiles if each[2] == number):
            for plane, values in planes(array.program, devices, place).items():
                np.savetxt(text := io.BytesIO(), values / MICRO, fmt="%.12g", delimiter=",")
                yield f"{name}.{plane}.csv", text.getvalue()


@with_ordinary_tensors
def measured(chip: nn.Module, folder: str | PathLike[str]) -> nn.Module:
    """The chip on the conductances that were read back from a real one. `folder` is laid out as an export's `targets`.

    It has the digital constants of its export. Without any `.noise.csv`, the noise cells stay simulated.
    """
    maps_by_label(chip := settled(chip))
    if not (folder := as_path(folder)).is_dir():
        raise InputError(f"{folder}: there is no such folder; give one that is laid out as an export's targets/")
    paths = {path.name.lower(): path for path in folder.iterdir()}
    has_noise = any(name.endswith(".noise.csv") for name in paths)
    other = copy.deepcopy(chip)
    every = named_arrays(other)
    owners = [named for named in every if not named.array.is_transposed]
    wanted = [name for named in owners for name in _file_names(named)]
    if missing := [name for name in wanted if name.lower() not in paths and (has_noise or ".noise." not in name)]:
        more = f" and {len(missing) - _MOST_NAMED} more" * (len(missing) > _MOST_NAMED)
        raise InputError(f"{folder}: it lacks {', '.join(missing[:_MOST_NAMED])}{more}")
    if not has_noise and any(".noise." in name for name in wanted):
        warnings.warn(f"{folder} has no .noise.csv, so the noise cells stay simulated", stacklevel=3)
    silicons = {
        named.array.silicon: named.array.silicon.with_devices(
            [_read_back(named, number, paths) for number in range(named.array.silicon.count)]
        )
        for named in owners
    }
    for named, keeps_its_constants in [(each, is_calibrated_for_real(each)) for each in every]:
        array = named.array.on(silicons[named.array.silicon])
        array.readout.connection = None
        if not keeps_its_constants:
            array.load(array.program, Calibration.none(array.program))
        named.put(array)
    note_recalibration(other, again=False)  # not to these cells
    return other


def _file_names(named: NamedArray) -> list[str]:
    program = named.array.program
    devices = target_devices(program, named.array.silicon, 0)
    return [f"{name}.{plane}.csv" for name, place, _ in named.tiles for plane in planes(program, devices, place)]


def _read_back(named: NamedArray, number: int, paths: dict[str, Path]) -> ConductanceMap:
    array = named.array
    targets, devices = target_devices(array.program, array.silicon, number), array.silicon.devices(number)
    for name, place, _ in (each for each in named.tiles if each[2] == number):
        aims = planes(array.program, targets, place)
        for plane, values in planes(array.program, devices, place).items():
            if path := paths.get(f"{name}.{plane}.csv".lower()):
                with mistakes_in(str(path)):
                    values[...] = _checked(_matrix(path, values.shape), plane, aims, array.spec.span)
    return cell_of(array.spec).with_read_noise(Block(devices, targets.conductance, 0, array.program.size[0])).devices


def _matrix(path: Path, size: tuple[int, ...]) -> Floats:
    """In siemens, without any row or column that only counts or names the others."""
    # With one number on each line, a comma can only be a decimal mark.
    has_commas = size[1] == 1 and b"," in (content := path.read_bytes()) and b"." not in content
    if not (tables := read_tables(path, Layout(decimal="," if has_commas else None))):
        raise InputError("it holds no table of numbers")
    table = tables[0]
    is_used = ~np.isnan(table.values) if table.codes is None else ~np.isnan(table.values) | (table.codes >= 0)
    rows, columns = np.flatnonzero(is_used.any(1)), np.flatnonzero(is_used.any(0))
    if len(rows) == size[0] + 1 and _are_labels(table.values[rows[0], columns[-size[1] :]]):
        rows = rows[1:]
    if len(columns) == size[1] + 1 and _are_labels(table.values[rows, columns[0]]):
        columns = columns[1:]
    values = table.values[np.ix_(rows, columns)]
    if len(gaps := np.argwhere(~(np.abs(values) < _OVERFLOW))):
        raise InputError(f"{table.place(rows[gaps[0, 0]])} has no finite number in column {columns[gaps[0, 1]] + 1}")
    if table.codes is not None and (table.codes[np.ix_(rows, columns)] >= 0).any():
        raise InputError("its cells have units; write plain numbers, in µS")
    return values * MICRO


def _are_labels(values: Floats) -> bool:
    return bool(np.isnan(values).all() or any(np.array_equal(values, np.arange(len(values)) + k) for k in (0, 1)))


def _checked(values: Floats, plane: str, aims: dict[str, Floats], span: float) -> Floats:
    aim = aims[plane]
    if values.shape != aim.shape:
        cause = "it is transposed" if values.T.shape == aim.shape else "leave out any header or index"
        raise InputError(
            f"it has {values.shape[0]} rows of {values.shape[1]} numbers, and the tile has {aim.shape[0]} rows of "
            f"{aim.shape[1]} columns; {cause}"
        )
    size = np.abs(values).mean()
    if size > _WRONG_UNIT * (aim.mean() or span) or 0 < size < aim.mean() / _WRONG_UNIT:
        raise InputError(
            f"its numbers are about {size / MICRO:.3g}, and its targets about {aim.mean() / MICRO:.3g}; the unit must "
            "be µS"
        )
    if values.min() < -_BELOW_ZERO * span:
        raise InputError(f"it holds {values.min() / MICRO:.3g}, and no conductance is negative")
    other = {"plus": "minus", "minus": "plus"}.get(plane, "")
    mistakes = {
        "it is transposed: each line must be one row of the tile": aim.T,
        f"it fits the targets of .{other}.csv, so the two are swapped": aims.get(other),
        "its rows are in reverse order": aim[::-1],
        "its columns are in reverse order": aim[:, ::-1],
        "it falls where its targets rise, as resistances do; the unit must be µS": -aim,
    }
    for cause, instead in mistakes.items():
        if instead is None or instead.shape != aim.shape or aim.size < _FEWEST_CELLS:
            continue
        if _correlation(values, instead) > max(_correlation(values, aim), 0.0) + _CLEARLY_BETTER + 2 / aim.size**0.5:
            raise InputError(cause)
    return values.clip(0)


def _correlation(first: Floats, second: Floats) -> float:
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
