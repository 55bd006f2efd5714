"""What one prediction takes, on the chip and in a digital Bayesian network."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.workload import LayerWork, Workload, workload
from analogbnn.nn.batches import Inputs
from analogbnn.nn.examples import Examples
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from crossbar import Array, Hardware
from crossbar.base_hardware import BaseHardware
from crossbar.circuits import digital_energy, digital_mac_energy
from crossbar.constants import Constants
from crossbar.programming.spec import Spec
from crossbar.programming.time_scales import read_spacing
from crossbar.read_cost import AREAS, ENERGIES, read_cost
from crossbar.usage import footprint, usage

_MOST_BITS = 8  # a digital network needs no more
MEASURED_OVER_MODELLED_ENERGY = 1.4  # the median over whole-tile chips, by scripts/validate_cost.py


@dataclass(frozen=True)
class Cost:
    """For one prediction with all its samples, as a mean over the inputs, in SI units. It follows `Hardware.cost`.

    Layers run one after another, and a layer's tiles, groups and programmed copies at once. An array's reads are at
    least the read interval apart, or else the wait for independent noise, and all arrays wait at the same time.
    `read_period` is the longest time from one read to the next. A digital Bayesian network uses the local
    reparameterisation: two multiply-adds for each weight, and one random number for each output, at the chip's node and
    precision. Biases, activations and moving data between layers are left out on both sides. `gain_operations` are the
    chip's digital multiply-adds for column gains, shifts and per-read scaling. A multiply-add on the chip counts as two
    operations, and `tops_per_mm2` is the peak, with every tile busy. Layers that stay digital take
    `digital_layer_macs`, and their energy and time are in the chip's totals. `analog_share` is that of the network's
    multiply-adds which run on arrays. Totals are None where a converter is off.
    """

    samples: int
    cells: int
    tiles: int
    tile_reads: int
    dac_conversions: int
    adc_conversions: int
    cell_energy: float
    dac_energy: float | None
    adc_energy: float | None
    energy: float | None
    read_period: float
    latency: float
    digital_macs: int
    digital_random_numbers: int
    digital_energy: float
    digital_latency: float
    gain_operations: int = 0
    gain_energy: float = 0.0
    sum_energy: float = 0.0
    cell_area: float = 0.0
    dac_area: float = 0.0
    adc_area: float = 0.0
    sum_area: float = 0.0
    area: float | None = None
    tops_per_watt: float | None = None
    tops_per_mm2: float | None = None
    measured_over_modelled_energy: float = MEASURED_OVER_MODELLED_ENERGY  # the median over published chips
    digital_layer_macs: int = 0
    digital_layer_energy: float = 0.0
    analog_share: float = 1.0
    word_line_energy: float = 0.0
    static_energy: float = 0.0
    clock_energy: float = 0.0
    digital_input_bits: float = 8
    digital_weight_bits: float = 8


@dataclass(frozen=True)
class PlacedArray:
    """One array of a layer. Tied layers have the same."""

    layer: str
    array: Array


class DigitalWork(NamedTuple):
    macs: float
    random_numbers: float
    energy: float
    time: float


def placed_arrays(chip: nn.Module) -> list[PlacedArray]:
    return [
        PlacedArray(layer.label, array)
        for layer in find(chip, Layer)
        if isinstance(layer.map, ArrayMap)
        for array in find(layer.map, Array)
    ]


def prediction_cost(chip: nn.Module, inputs: Inputs, samples: int) -> Cost:
    """Of a chip whose software network is not at hand, and is taken to be Bayesian."""
    return cost_of(placed_arrays(chip), workload(chip, Examples(inputs)), samples)


def digital_work(
    layers: Iterable[LayerWork], samples: int, constants: Constants, bits: tuple[float, float] = (8, 8)
) -> DigitalWork:
    """`bits` are those of an input and of a weight."""
    macs = random_numbers = 0.0
    for layer in layers:
        macs += samples * layer.reads * layer.macs * (2 if layer.bayesian and not layer.looks_up else 1)
        random_numbers += samples * layer.reads * layer.outputs * layer.bayesian
    energy = macs * digital_mac_energy(constants, *bits)
    energy += random_numbers * digital_energy("digital_random_energy", constants)
    return DigitalWork(macs, random_numbers, energy, macs * constants.digital_mac_time)


def cost_of(placed: list[PlacedArray], work: Workload, samples: int, hardware: Hardware | None = None) -> Cost:
    """With other `hardware`, that of the same cells behind its tiles and converters."""
    reads: dict[Array, float] = defaultdict(float)
    first_uses: dict[Array, PlacedArray] = {}
    for each in placed:
        reads[each.array] += samples * work.layers[each.layer].reads
        first_uses.setdefault(each.array, each)
    uses = [*first_uses.values()]
    settings = [_behind(use, hardware) for use in uses]
    costs = {use.array: read_cost(footprint(use.array), own) for use, own in zip(uses, settings, strict=True)}
    constants = settings[0].cost
    spacing = read_spacing(uses[0].array.spec.device, settings[0])

    waiting = peak_rate = 0.0
    busy: dict[str, float] = defaultdict(float)
    for use in uses:
        array = use.array
        cost = costs[array]
        copies = array.spec.hardware.copies or 1  # they are read at once
        pulses = reads[array] * cost.pulses / copies
        busy[use.layer] = max(busy[use.layer], pulses * cost.read_time)
        if pulses > 1:  # one read needs no independent noise
            waiting = max(waiting, pulses * spacing)
        macs = array.outputs * (1 if work.layers[use.layer].looks_up else array.inputs)
        peak_rate += 2 * copies * macs / (cost.pulses * max(cost.read_time, spacing, 1e-15))

    def total(name: str) -> float:
        return sum(reads[array] * getattr(cost, name) for array, cost in costs.items())

    on_arrays = {each.layer for each in placed}
    macs_by_layer = {label: samples * layer.reads * layer.macs for label, layer in work.layers.items()}
    all_macs = sum(macs_by_layer.values())
    beside_arrays = digital_work(
        (each for label, each in work.layers.items() if label not in on_arrays), samples, constants
    )
    bits = (
        min(max(own.dac_bits or _MOST_BITS for own in settings), _MOST_BITS),
        max(weight_bits(array.spec) for array in costs),
    )
    digital = digital_work(work.layers.values(), samples if work.is_stochastic else 1, constants, bits)

    energies = {
        f"{part}_energy": sum(reads[array] * cost.energies[part] for array, cost in costs.items()) for part in ENERGIES
    }
    energies["digital_layer_energy"] = beside_arrays.energy
    areas = {f"{part}_area": sum(cost.areas[part] for cost in costs.values()) for part in AREAS}
    off = [name for name in ("dac", "adc") if not all(getattr(own, f"{name}_bits") for own in settings)]
    energy = None if off else sum(energies.values())
    area = None if off else sum(areas.values())
    return Cost(
        samples=samples,
        cells=sum(usage(array).cells for array in costs),
        tiles=sum(cost.tiles for cost in costs.values()),
        **{
            name: round(total(name)) for name in ("tile_reads", "dac_conversions", "adc_conversions", "gain_operations")
        },
        **energies | areas | {f"{name}_energy": None for name in off},  # type: ignore[arg-type]
        energy=energy,
        area=area,
        read_period=max(spacing, *(cost.read_time for cost in costs.values())),
        latency=max(sum(busy.values()) + beside_arrays.time, waiting),
        tops_per_watt=2 * all_macs / energy / 1e12 if energy else None,
        tops_per_mm2=peak_rate / 1e12 / (area * 1e6) if area else None,
        digital_input_bits=bits[0],
        digital_weight_bits=bits[1],
        digital_macs=round(digital.macs),
        digital_random_numbers=round(digital.random_numbers),
        digital_energy=digital.energy,
        digital_latency=digital.time,
        digital_layer_macs=round(beside_arrays.macs),
        analog_share=sum(macs for label, macs in macs_by_layer.items() if label in on_arrays)
        / (all_macs + samples * work.unseen_macs or 1.0),
    )


def weight_bits(spec: Spec) -> int:
    """The digital precision that is as good as the cells': by their levels, or by their error over a chip's range."""
    values = [2**_MOST_BITS, *([2 * spec.steps + 1] if spec.steps else [])]
    if spec.fixed_error:
        values.append(2 * spec.span / (12 * np.mean(spec.fixed_error(spec.conductances) ** 2) + 1e-60) ** 0.5)
    return max(2, round(math.log2(min(values))))


def _behind(use: PlacedArray, hardware: Hardware | None) -> BaseHardware:
    """An array keeps the input scaling that its mapping chose, unless the other hardware names one."""
    if hardware is None:
        return use.array.spec.hardware
    own = hardware.for_layer(use.layer)
    return own.replace(input_scaling=use.array.spec.hardware.scaling) if own.input_scaling == "auto" else own
