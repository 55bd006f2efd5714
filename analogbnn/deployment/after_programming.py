"""What happens to a chip once it is programmed: it ages, is recalibrated, or is driven for real. Each gives a new
chip, and leaves the given one as it is."""

import copy
import math

import torch
from torch import nn

from analogbnn.deployment.chip_layers import NamedArray, is_connected, maps_by_label, named_arrays, setup_of
from analogbnn.deployment.defaults import calibration_size
from analogbnn.deployment.pulsed_map import settled
from analogbnn.nn.batches import Inputs, beside, call
from analogbnn.nn.examples import Examples, first_example, in_batches
from analogbnn.nn.loaders import as_data
from analogbnn.nn.network import evaluating, find
from analogbnn.nn.randomness import sampling
from crossbar import Array
from crossbar.array import check_setup
from crossbar.connection import ReadRealTile, RealTiles, has_tile
from crossbar.mapping.problem import Reads
from crossbar.mapping.search import StepTaken
from crossbar.mapping.steps.means import Compensation
from crossbar.program import Calibration
from crossbar.torch_modes import with_ordinary_tensors
from devices.errors import InputError

_PASSES = 2  # in the second, each layer gets its inputs from layers that are calibrated
_MOST_READS, _FEWEST_READS, _VALUES_AN_ARRAY = 4096, 512, 2_000_000


@with_ordinary_tensors
def aged(chip: nn.Module, seconds: float, temperature: float | None = None) -> nn.Module:
    """The same silicon that long after it was programmed, at that temperature in degrees Celsius. Its columns stay
    calibrated as they were; the hardware's own drift compensation goes on working."""
    chip = settled(chip)
    device, hardware = setup_of(chip)
    hardware = hardware.replace(age=seconds, temperature=hardware.temperature if temperature is None else temperature)
    arrays = find(chip, Array)
    if is_connected(chip):
        raise InputError("a connected chip's tiles are real, and age by themselves")
    if hardware.age is None or hardware.age < max(array.calibration.age or 0.0 for array in arrays):
        raise InputError("`seconds` counts from programming, and must not be before the chip's last calibration")
    check_setup(device, hardware, arrays[0].readout.engine.name)
    other = copy.deepcopy(chip)
    silicons = {array.silicon: array.program.spec for array in find(other, Array) if not array.is_transposed}
    older = {each: each.aged(spec.at_age(hardware.age, hardware.temperature)) for each, spec in silicons.items()}
    for named in named_arrays(other):
        named.put(named.array.aged(older[named.array.silicon]))
    for array_map in maps_by_label(other).values():
        array_map.design = array_map.design.replace(hardware=hardware)
    note_recalibration(other, again=False)
    return other


@with_ordinary_tensors
def recalibrated(chip: nn.Module, calibration: Inputs) -> nn.Module:
    """With each column's gain and offset fitted again, from the chip's own noisy reads of those typical inputs."""
    maps_by_label(chip := settled(chip))
    typical = as_data(chip, calibration, name="calibration")
    size = calibration_size(first_example(typical).inputs, from_the_test_set=False)
    batches = [*in_batches(typical.sample(size, 0))]
    other = copy.deepcopy(chip)
    for _ in range(_PASSES):
        for array, x in _inputs_of_each_array(other, batches).items():
            array.fit_columns(Reads.alike(x))
    if all(array.calibration.age is None for array in find(other, Array)):
        raise InputError("`calibration` gives no array the 8 reads that a fit needs; pass more inputs")
    note_recalibration(other, again=True)
    return other


@with_ordinary_tensors
def connected(chip: nn.Module, read: ReadRealTile) -> nn.Module:
    """With real tiles: `read(tile_name, dac_codes)` takes a numpy array of (reads, rows), and gives the ADC codes as
    (reads, columns). Each tile is asked once, with zeros. It stays simulated if `read` gives None for it, or raises a
    KeyError of its name."""
    if not callable(read):
        raise InputError(f"`read` must be a function of (tile_name, dac_codes), not a {type(read).__name__}")
    maps_by_label(chip := settled(chip))
    other = copy.deepcopy(chip)
    for named in named_arrays(other):
        array = named.array
        real = [each for each in named.tiles if has_tile(read, *each[:2], array.program.dac.bits)]
        if not real:
            continue
        names = {(*place[:3], number): name for name, place, number in real}
        # A function is not copied with the chip, where an object that holds a port would be.
        array.readout.connection = RealTiles(array.program, array.silicon, names, lambda *given: read(*given))
        if not is_calibrated_for_real(named):  # what was fitted to simulated cells is not true of these
            calibration = array.calibration
            gains, offsets = calibration.gains.clone(), calibration.offsets.clone()
            for _, place, _ in real:
                gains[place.down, place.columns], offsets[place.down, place.columns] = 1.0, 0.0
            array.load(array.program, Calibration(gains, offsets, torch.zeros_like(calibration.shift)))
    if not is_connected(other):
        example = named_arrays(other)[0].tiles[0][0]
        raise InputError(f"`read` has none of this chip's tiles; they are named as in its export, such as {example}")
    return other


def is_calibrated_for_real(named: NamedArray) -> bool:
    """Whether its constants belong with the program. Those of a seed's silicon are true of no real chip."""
    return bool(named.array.silicon.given) or named.array_map.design.options.recalibrate


def _inputs_of_each_array(chip: nn.Module, batches: list[Examples]) -> dict[Array, torch.Tensor]:
    kept: dict[Array, torch.Tensor] = {}
    keys: dict[Array, torch.Tensor] = {}
    generator = torch.Generator().manual_seed(0)

    def keep(array: Array, given: tuple[torch.Tensor]) -> None:
        """Those with the largest random keys are a uniform sample."""
        x = torch.cat([kept.get(array, given[0][:0]), given[0]])
        key = torch.cat([keys.get(array, torch.zeros(0)), torch.rand(len(given[0]), generator=generator)])
        most = min(max(math.ceil(_VALUES_AN_ARRAY / array.inputs), _FEWEST_READS), _MOST_READS)
        keys[array], chosen = key.topk(min(most, len(key)))
        kept[array] = x[chosen]

    hooks = [array.register_forward_pre_hook(keep) for array in find(chip, Array)]  # type: ignore[arg-type]
    with evaluating(chip), sampling(chip, 0):
        for batch in batches:
            call(chip, beside(chip, batch.inputs, copy=True))
    for hook in hooks:
        hook.remove()
    one_hot = nn.functional.one_hot
    return {array: one_hot(x[:, 0], array.inputs).float() if array.program.looks_up else x for array, x in kept.items()}


def note_recalibration(chip: nn.Module, again: bool) -> None:
    """In its design, so that further chips of it are treated alike."""
    for array_map in maps_by_label(chip).values():
        design = array_map.design
        steps = [
            each._replace(step=Compensation(again)) if isinstance(each.step, Compensation) else each
            for each in design.steps
        ]
        if again and not design.recipe.get(Compensation):
            steps.append(StepTaken(Compensation(again)))
        array_map.design = design.replace(steps=tuple(steps), options=design.options.replace(recalibrate=again))
