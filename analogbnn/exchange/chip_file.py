"""A chip as HDF5 conductance maps, one for each tile. docs/formats.md gives the layout."""

import io
import itertools
import json
import warnings
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

import h5py
import numpy as np
import torch
from torch import nn

from analogbnn.deployment.array_map import ArrayMap, LayerDesign, hand_down_older_constants, older_design
from analogbnn.deployment.chip_layers import is_connected, maps_by_label, setup_of
from analogbnn.deployment.deployment_plan import TiedLayers, tied_layers_of
from analogbnn.deployment.pulsed_map import settled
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
from crossbar.array_state import State, Stored, as_tensor, as_text
from crossbar.base_hardware import MOST_COPIES
from crossbar.cell_kinds import cell_of
from crossbar.layouts.other_reads import LookUp
from crossbar.migration import migrated
from crossbar.programming.spec import specify
from crossbar.torch_modes import at_least_single, with_ordinary_tensors
from devices import Device
from devices.errors import InputError, explain, mistakes_in
from devices.files import as_path, write_whole
from devices.settings import Settings

_FORMAT, _VERSION = "analogbnn-chip", 5
_NAMES_IN_FILES = {"LowRankLayer": "Cascade"}
_TEXTS = "setup", "design"
_OF_THE_CELLS = "program.mean", "program.std", "silicon.asked"  # which a transposed read takes from its source
_LONGEST_TEXT = 1 << 22


def save_chip(chip: nn.Module, path: str | PathLike[str]) -> None:
    """Write a deployed network."""
    if is_connected(chip):
        raise InputError("a connected chip's tiles are real, and no file holds them; `export` keeps its calibration")
    write_whole({as_path(path): chip_file(chip)})


def chip_file(chip: nn.Module, model: str = "", settings: Sequence[str] = ()) -> bytes:
    """From a built-in `model`'s name and its `settings`, as `set` takes them, `load_chip` can build it by itself."""
    maps = maps_by_label(chip := settled(chip))
    device, hardware = setup_of(chip)
    # In memory, because HDF5 does not recover from a write that fails.
    with h5py.File(content := io.BytesIO(), "w", libver="v110") as file:
        file.attrs.update(
            format=fixed(_FORMAT), version=_VERSION, engine=fixed(find(chip, Array)[0].readout.engine.name)
        )
        file.attrs.update(model=fixed(model), settings=fixed(",".join(settings)))
        parts: dict[str, Settings] = {"device": device, "hardware": hardware, "plan": Plan.of(chip)}
        texts = {name: part.model_dump_json() for name, part in parts.items()} | {"structure": _structure(chip)}
        for name, text in texts.items():
            write_dataset(file, name, fixed(text)[None])
        for number, (label, array_map) in enumerate(maps.items()):
            for group, array in enumerate(array_map.each_array):
                _write_array(file.create_group(f"layers/{number}/{group}"), array)
            write_dataset(file[f"layers/{number}"], "design", fixed(array_map.design.model_dump_json())[None])
            file[f"layers/{number}"].attrs["label"] = fixed(label)
        file.create_group("state")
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


def _digital_state(chip: nn.Module) -> State:
    """All but the maps on arrays, and the priors, which the plan has."""
    maps = {layer: layer.map for layer in find(chip, Layer) if isinstance(layer.map, ArrayMap)}
    try:
        for layer in maps:
            layer.map = nn.Module()  # type: ignore[assignment]
        return {name: value for name, value in chip.state_dict().items() if not name.endswith(".prior_std")}
    finally:
        for layer, array_map in maps.items():
            layer.map = array_map


def _structure(chip: nn.Module) -> str:
    """The kinds of the model's own modules, by which one with other activations is told."""
    ours = {part for layer in find(chip, Layer) for part in layer.map.modules()}
    names = (type(module).__name__ for module in chip.modules() if module not in ours and not isinstance(module, Layer))
    return " ".join(_NAMES_IN_FILES.get(name, name) for name in names)


def _write_array(group: Any, array: Array) -> None:
    """Its state, with the devices cut into their tiles."""
    state = array.stored(every_copy=not array.is_transposed).state()
    program = array.program
    for name, values in state.items():
        section, *number, key = name.split(".") if "." in name else ("", name)
        if name == "setup":
            write_dataset(group, name, fixed(as_text(values))[None])
        elif name == "device" or (array.is_transposed and (number or name in _OF_THE_CELLS)):
            continue
        elif section == "silicon" and number:
            copy = group if number == ["0"] else group.require_group(f"copies/{number[0]}")
            key = cell_of(array.spec).noise_name if key == "noise_std" else key
            for (i, down), (j, across) in itertools.product(
                enumerate(program.row_tiles), enumerate(program.column_tiles)
            ):
                tile = copy.require_group(f"tiles/{i}_{j}")
                tile.attrs.update(first_row=down.start, first_column=across.start)
                write_dataset(tile, key, values[..., down, across].numpy()).attrs["unit"] = fixed("S")
        else:
            write_dataset(group, name.replace(".", "/"), values.numpy())


def _members(group: Any) -> dict[str, Any]:
    """A damaged one raises an error here, where h5py's `items` and `get` would give None for it."""
    return {name: group[name] for name in group}


def _read(dataset: Any, most: int) -> torch.Tensor:
    if dataset.size > most:
        raise InputError(f"{dataset.name} has shape {dataset.shape}, which is too large; is it the right model?")
    return torch.from_numpy(np.asarray(dataset[()]))


def _datasets(group: Any, most: int, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """By dotted name, but for the tiles and the copies."""
    for name, part in _members(group).items():
        if isinstance(part, h5py.Group) and name not in ("tiles", "copies"):
            yield from _datasets(part, most, f"{prefix}{name}.")
        elif isinstance(part, h5py.Dataset):
            is_text = name in (*_TEXTS, "layout")
            yield prefix + name, as_tensor(text_of(part[()])) if is_text else _read(part, most)


def _joined_tiles(group: Any, most: int) -> State:
    """Each map, of the whole array."""
    tiles = {tuple(map(int, name.split("_"))): tile for name, tile in _members(group["tiles"]).items()}
    down, across = (range(1 + max(places)) for places in zip(*tiles, strict=True))
    most //= len(tiles) // 4 + 1
    return {
        name: torch.cat([torch.cat([_read(tiles[i, j][name], most) for j in across], dim=-1) for i in down], dim=-2)
        for name in tiles[0, 0]
    }


def _state_of(group: Any, most: int) -> State:
    """Of version 5."""
    state = dict(_datasets(group, most))
    copies = {"0": group} if "tiles" in group else {}
    if "copies" in group:
        copies |= _members(group["copies"])
    for number, copy in copies.items():
        maps = _joined_tiles(copy, most).items()
        state |= {f"silicon.{number}.{'noise_std' if name.endswith('_std') else name}": values for name, values in maps}
    return state


class _Reader:
    """Of an open file. `digital` is its state, from which the arrays of the older versions take their part."""

    def __init__(self, file: Any, chip: nn.Module, device: Device, hardware: Hardware) -> None:
        self.file, self.device, self.hardware = file, device, hardware
        self.engine, self.is_older = text_of(file.attrs["engine"]), file.attrs["version"] < _VERSION
        self.names = {
            layer: f"{name}.map.".lstrip(".") for name, layer in chip.named_modules() if isinstance(layer, Layer)
        }
        largest = max(map(torch.numel, chip.state_dict().values()))
        most = max(_LONGEST_TEXT, MOST_COPIES * largest)
        self.digital = {name: _read(part, most) for name, part in _members(file["state"]).items()}

    def map_of(self, tied: TiedLayers, source: ArrayMap | None) -> ArrayMap:
        prefix = self.names[tied.first]
        matrices = tied.first.operation.matrices(tied.first.mean_weight())
        if self.is_older:
            hand_down_older_constants(self.digital, prefix, len(matrices))
        arrays = []
        for group, matrix in enumerate(matrices):
            with mistakes_in(f"layer {tied.first.label!r}"):
                stored = self._older(tied, group) if self.is_older else self._stored(tied, group)
            if (stored.program.outputs, stored.program.inputs) != matrix.shape or stored.is_transposed != bool(source):
                raise InputError(f"its layer {tied.first.label!r} has another size; is it the right model?")
            kind = Transposed if source else LookUp if tied.looks_up else Array
            like = matrix.new_zeros(
                (), dtype=torch.float64 if matrix.dtype == torch.float64 else torch.float32, device="cpu"
            )
            arrays.append(
                kind.restored(stored, self.engine, source.each_array[group].silicon if source else stored.silicon(like))
            )
        if self.is_older:
            design = older_design(self.digital.get(f"{prefix}record", as_tensor("[]")), arrays[0], self.hardware)
        else:
            design = LayerDesign.model_validate_json(text_of(self.file[f"layers/{tied.number}/design"][()]))
        return tied.map_of(arrays, design)

    def _most(self, tied: TiedLayers) -> int:
        """The values that one of its datasets may have: 16 slices of pairs, with all the spares there can be."""
        return 32 * MOST_COPIES**2 * tied.first.size.numel()

    def _stored(self, tied: TiedLayers, group: int) -> Stored:
        state = _state_of(self.file[f"layers/{tied.number}/{group}"], self._most(tied))
        if tied.source:
            forward = _state_of(self.file[f"layers/{tied.source.number}/{group}"], self._most(tied))
            state |= {name: forward[name] for name in _OF_THE_CELLS if name in forward}
        return Stored.from_state(state | {"device": as_tensor(self.device.model_dump_json())})

    def _older(self, tied: TiedLayers, group: int) -> Stored:
        owner = tied.source or tied
        place, prefix = self.file[f"layers/{owner.number}/{group}"], f"{self.names[tied.first]}arrays.{group}."
        old = dict(_datasets(place, self._most(tied))) | _joined_tiles(place, self._most(tied))
        old |= {name.removeprefix(prefix): values for name, values in self.digital.items() if name.startswith(prefix)}
        hardware = self.hardware.for_layer(owner.first.label)
        layout = json.loads(as_text(old["layout"])) if "layout" in old else {}
        own = {name: layout[name] for name in layout.keys() & {"input_scaling", "unsigned_inputs"}}
        hardware = hardware.replace(**own, copies=hardware.copies if "copies" in place else None)
        return migrated(old, specify(self.device, hardware), tied.looks_up, bool(tied.source))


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
    if text("structure") != _structure(chip):
        raise InputError("it was made from a model with other layers; is it the right model?")
    reader, maps = _Reader(file, chip, device, hardware), dict[TiedLayers, ArrayMap]()
    for tied in tied_layers_of(analog):
        maps[tied] = reader.map_of(tied, maps[tied.source] if tied.source else None)
    for tied, array_map in maps.items():
        for layer in tied.layers:
            layer.map = array_map
    on_arrays = tuple(
        f"{name}.".lstrip(".")
        for name, each in chip.named_modules(remove_duplicate=False)
        if isinstance(each, ArrayMap)
    )
    state = {name: values for name, values in reader.digital.items() if not name.startswith(on_arrays)}
    blank = _digital_state(chip)
    if strange := sorted(blank.keys() ^ state.keys()):
        raise InputError(f"only one of the file and the model has {strange[0]}; is it the right model?")
    for name, values in state.items():
        if values.shape != blank[name].shape:
            raise InputError(
                f"{name} has shape {tuple(values.shape)}, where the model needs {tuple(blank[name].shape)}; "
                "is it the right model?"
            )
        if values.isnan().any() or (values.isinf().any() and not blank[name].isinf().any()):  # as a mask is
            raise InputError(f"{name} holds NaN or infinite values")
    chip.load_state_dict(state, strict=False)
    return with_turns(chip).eval()
