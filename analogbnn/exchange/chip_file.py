"""A chip as HDF5 conductance maps, one for each tile. docs/formats.md gives the layout."""

import io
import itertools
import re
import warnings
from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal

import h5py
import numpy as np
import torch
from pydantic import Field
from torch import nn

from analogbnn.deployment.chip_layers import maps_by_label
from analogbnn.deployment.deployment_plan import TiedLayers, array_maps
from analogbnn.exchange.checked_hdf5 import check_heaps, fixed, text_of, write_dataset
from analogbnn.exchange.plan import Plan, of_version_1
from analogbnn.nn.held_weights import with_turns
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from analogbnn.nn.randomness import forked_torch_generator
from analogbnn.zoo import MODELS
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.model_options import Options
from crossbar import Array, Hardware, Transposed
from crossbar.array import check_setup
from crossbar.base_hardware import MOST_COPIES, BaseHardware
from crossbar.cell_kinds import cell_of
from crossbar.encoding import Encoding
from crossbar.programming.conductance_map import BY_ROW, ConductanceMap
from crossbar.programming.spec import Spec, specify
from crossbar.programming.store import own_settings
from crossbar.tiling import split_evenly
from crossbar.torch_modes import at_least_single, with_ordinary_tensors
from devices import Device
from devices.errors import InputError, explain
from devices.files import as_path, write_whole
from devices.settings import Settings

_FORMAT, _VERSION = "analogbnn-chip", 4
_LONGEST_RECORD = 1 << 16
_NAMES_IN_FILES = {"LowRankLayer": "Cascade"}


_OF_A_MAPPING = re.compile(r"\.(tile_gains|tile_offsets|record)$")  # in the state of some chips only


class Layout(Settings):
    """An array's size with its copies, and the settings that its mapping chose."""

    rows: int = Field(ge=1)
    columns: int = Field(ge=1)
    input_scaling: Literal["fixed", "per-read", "per-tile"]
    unsigned_inputs: bool


def save_chip(chip: nn.Module, path: str | PathLike[str]) -> None:
    """Write a deployed network."""
    write_whole({as_path(path): chip_file(chip)})


def chip_file(chip: nn.Module, model: str = "", settings: Sequence[str] = ()) -> bytes:
    """From a built-in `model`'s name and its `settings`, as `set` takes them, `load_chip` can build it by itself."""
    maps = maps_by_label(chip)
    first = find(chip, Array)[0]
    # In memory, because HDF5 does not recover from a write that fails.
    with h5py.File(content := io.BytesIO(), "w", libver="v110") as file:
        file.attrs.update(format=fixed(_FORMAT), version=_VERSION, engine=fixed(first.readout.engine.name))
        file.attrs.update(model=fixed(model), settings=fixed(",".join(settings)))
        parts: dict[str, Settings] = {
            "device": first.spec.device,
            "hardware": next(iter(maps.values())).hardware,
            "plan": Plan.of(chip),
        }
        texts = {name: part.model_dump_json() for name, part in parts.items()} | {"structure": _structure(chip)}
        for name, text in texts.items():
            write_dataset(file, name, fixed(text)[None])
        for number, (label, array_map) in enumerate(maps.items()):
            for group, array in enumerate(find(array_map, Array)):
                place = file.create_group(f"layers/{number}/{group}")
                if not isinstance(array, Transposed):
                    _write_array(place, array)
            file[f"layers/{number}"].attrs["label"] = fixed(label)
        for name, value in _digital_state(chip).items():
            write_dataset(file, f"state/{name}", at_least_single(value).cpu().numpy())
    return content.getvalue()


@with_ordinary_tensors
def load_chip(path: str | PathLike[str], model: nn.Module | None = None) -> nn.Module:
    """The chip in a file, which goes on reading where it stopped.

    `model` is the ordinary network that it was made from, of which only the structure is used. A built-in model needs
    none. The cells are worked out from the maps, so a map that has been edited takes effect.
    """
    if not isinstance(model, nn.Module | None):
        raise InputError(f"model must be an instance of torch.nn.Module, not {model!r:.80}")
    if as_path(path).is_dir():
        raise InputError(f"{path}: it is a folder; give the chip's file, which export calls chip.h5")
    try:
        check_heaps(as_path(path))
        with h5py.File(as_path(path), "r") as file:
            return _read_chip(file, model)
    except (OSError, KeyError, RuntimeError, TypeError) as error:  # h5py raises each of them for damage
        raise InputError(f"{path}: it is missing, damaged or no chip file ({error})") from None
    except ValueError as error:  # a damaged text or shape may raise one anywhere
        raise InputError(f"{path}: {explain(error)}") from None


def _digital_state(chip: nn.Module) -> dict[str, torch.Tensor]:
    """All but the devices and the cells that follow from them, and the priors, which the plan has."""
    arrays = [name for name, module in chip.named_modules(remove_duplicate=False) if isinstance(module, Array)]
    analog = tuple(
        f"{name}.{part}"
        for name in arrays
        for part in ("store.", "banks.", "encoding.", "readout.offset", "readout.units")
    )
    return {
        name: value
        for name, value in chip.state_dict().items()
        if not (name.startswith(analog) or name.endswith(".prior_std"))
    }


def _structure(chip: nn.Module) -> str:
    """The kinds of the model's own modules, by which one with other activations is told."""
    ours = {part for layer in find(chip, Layer) for part in layer.map.modules()}
    names = (type(module).__name__ for module in chip.modules() if module not in ours and not isinstance(module, Layer))
    return " ".join(_NAMES_IN_FILES.get(name, name) for name in names)


def _tiles(rows: int, columns: int, hardware: BaseHardware) -> dict[str, tuple[slice, slice]]:
    parts = enumerate(split_evenly(rows, hardware.rows)), enumerate(split_evenly(columns, hardware.columns))
    return {f"tiles/{i}_{j}": (down, across) for (i, down), (j, across) in itertools.product(*parts)}


def _write_array(group: Any, array: Array) -> None:
    stored = {name: values.numpy() for name, values in array.store.unpacked().items()}
    rows, columns = array.size
    layout = Layout.among(own_settings(array.spec.hardware) | {"rows": rows, "columns": columns})
    write_dataset(group, "layout", fixed(layout.model_dump_json())[None])
    _write_tiles(group, {name: stored[name] for name in stored.keys() & BY_ROW}, array)
    for number in range(1, array.spec.hardware.copies or 1):
        _write_tiles(group.create_group(f"copies/{number}"), {"conductance": _of_copy(array, number)}, array)
    for name in stored.keys() - BY_ROW:
        write_dataset(group, name, stored[name])
    for name, values in (array.encoding.state_dict() if array.encoding else {}).items():
        write_dataset(group, f"encoding/{name}", values.cpu().numpy())


def _write_tiles(group: Any, maps: dict[str, np.ndarray], array: Array) -> None:
    for tile, (down, across) in _tiles(*array.size, array.spec.hardware).items():
        group.create_group(tile).attrs.update(first_row=down.start, first_column=across.start)
        for name, values in maps.items():
            write_dataset(group[tile], name, values[..., down, across]).attrs["unit"] = fixed("S")


def _of_copy(array: Array, number: int) -> np.ndarray:
    assert array.copies is not None
    parts = [block.devices.conductance for block in array.copies.programmed(number, array.spec)]
    return np.concatenate(parts, axis=2, dtype=np.float32)


def _check_copies(group: Any, array: Array) -> None:
    """They are drawn again from their seed, so the maps must be those draws. A few may round to another level."""
    for number in range(array.spec.hardware.copies or 0):
        place = group[f"copies/{number}"] if number else group
        drawn = _of_copy(array, number)
        for tile, (down, across) in _tiles(*array.size, array.spec.hardware).items():
            wanted = drawn[..., down, across]
            differs = np.abs(_read(place[tile]["conductance"], wanted.shape) - wanted) > 1e-3 * array.spec.span
            if differs.sum() > 2 + 1e-3 * differs.size:
                raise InputError(f"{place[tile].name} is not the copy that its seed gives; copies cannot be edited")
    if array.copies is not None:
        array.copies.present.zero_()


def _read(dataset: Any, shape: tuple[int, ...], may_be_infinite: bool = False) -> np.ndarray:
    if dataset.shape != shape:
        raise InputError(
            f"{dataset.name} has shape {dataset.shape}, where the model needs {shape}; is it the right model?"
        )
    values = np.asarray(dataset[()])
    if (np.isnan(values) if may_be_infinite else ~np.isfinite(values)).any():
        raise InputError(f"{dataset.name} holds NaN or infinite values")
    return values


def _read_array(group: Any, like: torch.Tensor, spec: Spec, engine: str) -> Array:
    columns, rows = like.shape
    if "layout" in group:  # from version 4
        layout = Layout.model_validate_json(text_of(group["layout"][()]))
        if (
            max(layout.rows / rows, layout.columns / columns) > MOST_COPIES
            or layout.rows < rows
            or layout.columns % columns
        ):
            raise InputError(f"{group.name} does not fit a layer of {rows} x {columns}; is it the right model?")
        rows, columns = layout.rows, layout.columns
        own = layout.model_dump(exclude={"rows", "columns"}) | ({} if "copies" in group else {"copies": None})
        spec = specify(spec.device, spec.hardware.replace(**own))
    slices = spec.slices
    planes = (slices, 2 if spec.hardware.mapping == "differential" else 1)
    of_noise = cell_of(spec).stored_maps(planes)
    maps = {"conductance": planes} | {name: lead for name, lead in of_noise.items() if name in BY_ROW}
    found = {name: np.empty((*lead, rows, columns)) for name, lead in maps.items()}
    for (tile, (down, across)), name in itertools.product(_tiles(rows, columns, spec.hardware).items(), maps):
        part = found[name][..., down, across]
        part[...] = _read(group[tile][name], part.shape)
        if name != "cell_offset" and (part < 0).any():
            raise InputError(f"{group[tile][name].name} holds negative values")
    row_tiles = len(split_evenly(rows, spec.hardware.rows))
    leads: dict[str, tuple[int, ...]] = {"gain": (slices,), "offset": (), "trim": (slices, row_tiles)}
    leads |= {name: lead for name, lead in of_noise.items() if name not in BY_ROW}
    found |= {name: _read(group[name], (*lead, columns)).astype(float) for name, lead in leads.items()}
    dtype = torch.float64 if like.dtype == torch.float64 else torch.float32
    array = Array.from_conductances(ConductanceMap(**found), spec, engine, dtype)
    if "encoding" in group:
        parts = {
            name: torch.from_numpy(_read(each, each.shape))
            for name, each in group["encoding"].items()
            if each.size <= rows + 3
        }
        array.encoding = Encoding.of_state(parts, "")
        if len(array.encoding.sources) != rows:
            raise InputError(f"{group.name}/encoding is damaged")
    if (array.outputs, array.inputs) != like.shape:
        raise InputError(f"{group.name} does not fit a layer of {tuple(like.T.shape)}; is it the right model?")
    return array


def _read_chip(file: Any, model: nn.Module | None) -> nn.Module:
    def attribute(name: str) -> str:
        return text_of(file.attrs[name])

    def text(name: str) -> str:
        return text_of(file[name][()])

    if attribute("format") != _FORMAT or not 1 <= file.attrs["version"] <= _VERSION:
        raise InputError(
            f"it is {attribute('format')} version {attribute('version')}, not {_FORMAT} version 1 to {_VERSION}"
        )
    if model is None:
        if attribute("model") not in MODELS:  # any other name would be code to import
            raise InputError("it is not of a built-in model; pass the network that it was made from")
        settings = attribute("settings") if "settings" in file.attrs else ""
        with forked_torch_generator(0):
            model = find_model(attribute("model"), Options(set=(settings,) if settings else None)).build()
    device, hardware = Device.model_validate_json(text("device")), Hardware.model_validate_json(text("hardware"))
    engine = attribute("engine")
    with warnings.catch_warnings(action="ignore"):  # they were given when the chip was made
        check_setup(device, hardware, engine)
        chip, analog = (
            Plan.model_validate_json(text("plan")).apply(model) if file.attrs["version"] > 1 else of_version_1(model)
        )

    def stored(tied: TiedLayers) -> list[Array]:
        spec = specify(device, hardware.for_layer(tied.first.label))
        matrices = tied.first.operation.matrices(tied.first.mean_weight())
        return [
            _read_array(file[f"layers/{tied.number}/{group}"], each, spec, engine)
            for group, each in enumerate(matrices)
        ]

    maps = array_maps(analog, stored, hardware)
    for layer, array_map in maps.items():
        layer.map = array_map
    if text("structure") != _structure(chip):
        raise InputError("it was made from a model with other layers; is it the right model?")
    blank = _digital_state(chip)
    shapes = {name: tuple(values.shape) for name, values in blank.items()}
    infinite = {
        name for name, values in blank.items() if values.isinf().any()
    }  # a mask, or the logarithm of a std of 0
    for name in filter(_OF_A_MAPPING.search, file["state"]):
        owner = name.rpartition(".")[0]
        if name.endswith(".record") and f"{owner}.gain" in shapes:
            shapes[name] = (min(file["state"][name].size, _LONGEST_RECORD),)
        elif f"{owner}.output_ranges" in shapes:
            shapes[name] = shapes[f"{owner}.output_ranges"][1:]
    if strange := sorted(shapes.keys() ^ file["state"].keys()):
        raise InputError(f"only one of the file and the model has {strange[0]}; is it the right model?")
    state = {
        name: torch.from_numpy(_read(file["state"][name], shape, name in infinite)) for name, shape in shapes.items()
    }
    chip.load_state_dict(state, strict=False)
    for number, array_map in enumerate(maps_by_label(chip).values()):
        for group, array in enumerate(array_map.each_array):
            _check_copies(file[f"layers/{number}/{group}"], array)
    return with_turns(chip).eval()
