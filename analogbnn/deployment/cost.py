"""What one prediction takes, on the chip and in a digital Bayesian network."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.digital_cost import (
    DIGITAL_LAYERS,
    WAITING,
    digital_layer,
    multiply_adds,
    whole_chip,
    with_waiting,
)
from analogbnn.deployment.workload import Workload, workload
from analogbnn.nn.batches import Inputs
from analogbnn.nn.examples import Examples
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from crossbar import Array
from crossbar.base_hardware import BaseHardware
from crossbar.calibration import most_reads
from crossbar.mapping.steps.write_verify import READS_A_ROW, WriteVerify
from crossbar.programming.spec import Spec
from crossbar.programming.time_scales import read_spacing
from crossbar.read_cost import Item, Items, ReadCost, merged, read_cost, total
from crossbar.usage import footprint
from devices import Device

_MOST_BITS = 8  # a digital network needs no more
_SHORT_NAMES = {
    **{"cell": "cells", "word_line": "word lines", "dac": "DACs", "adc": "ADCs", "static": "amplifiers"},
    **{"clock": "clock", "sum": "sums", "gain": "gains", "digital_layer": DIGITAL_LAYERS},
}
MEASURED_OVER_MODELLED_ENERGY = 1.3  # the median over whole-tile chips, by scripts/validate_cost.py


@dataclass(frozen=True)
class Cost:
    """For one prediction with all its samples, as a mean over the inputs, in SI units. docs/cost.md has the model.

    `items` add up to `energy`, `area` and `latency`, and `digital_items` likewise for the digital chip. `once` holds
    what is not paid for each prediction. `throughput` is in predictions a second, with the layers in a pipeline.
    `read_period` is the longest time from one read to the next. A multiply-add counts as two operations, and
    `tops_per_mm2` is the peak, with every tile busy. `analog_share` is that of the layers' multiply-adds which run on
    arrays. Totals are None where a converter is off.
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
    digital_area: float = 0.0
    throughput: float | None = None
    items: Items = field(default_factory=dict)
    digital_items: Items = field(default_factory=dict)
    once: Items = field(default_factory=dict)


@dataclass(frozen=True)
class PlacedArray:
    """One array of a layer. Tied layers have the same."""

    layer: str
    array: Array
    is_verified: bool


def placed_arrays(chip: nn.Module) -> list[PlacedArray]:
    return [
        PlacedArray(layer.label, array, bool(layer.map.design.recipe.get(WriteVerify)))
        for layer in find(chip, Layer)
        if isinstance(layer.map, ArrayMap)
        for array in find(layer.map, Array)
    ]


def prediction_cost(chip: nn.Module, inputs: Inputs, samples: int) -> Cost:
    """Of a chip whose software network is not at hand, and is taken to be Bayesian."""
    return cost_of(placed_arrays(chip), workload(chip, Examples(inputs)), samples)


def cost_of(placed: list[PlacedArray], work: Workload, samples: int) -> Cost:
    reads: dict[Array, float] = defaultdict(float)
    for each in placed:
        reads[each.array] += samples * work.layers[each.layer].reads
    costs = {array: read_cost(footprint(array), array.spec.hardware) for array in reads}
    spec = placed[0].array.spec
    constants, analog = spec.hardware.cost, {each.layer for each in placed}
    spacing = wait_between_reads(spec.device, spec.hardware, work)
    by_layer = {
        label: _of_layer([e.array for e in placed if e.layer == label], costs, samples * work.layers[label].reads)
        for label in dict.fromkeys(each.layer for each in placed)
    }
    areas = merged(*({name: Item(area=item.area) for name, item in cost.items.items()} for cost in costs.values()))
    pulses = max(reads[array] * cost.pulses / (array.spec.hardware.copies or 1) for array, cost in costs.items())
    waiting = pulses * spacing if pulses > 1 else 0.0  # one read needs no independent noise
    own = merged(*by_layer.values(), areas)
    items = with_waiting(whole_chip(own, analog, work, samples, constants), waiting)
    beside_the_arrays = total(items).time - total(own).time - items[WAITING].time + own["input preparation"].time
    slowest = max(waiting, beside_the_arrays, *(total(each).time for each in by_layer.values()))

    bits = {each.layer: _digital_bits(each.array.spec) for each in placed}
    passes = samples if work.is_stochastic else 1
    in_digital = merged(*(digital_layer(work.layers[label], passes, constants, bits[label]) for label in by_layer))
    digital = whole_chip(in_digital, analog, work, passes, constants)

    macs = {label: samples * layer.reads * layer.macs for label, layer in work.layers.items()}
    off = [name for name in ("dac", "adc") if not all(getattr(a.spec.hardware, f"{name}_bits") for a in costs)]
    energy, area = (None, None) if off else (total(items).energy, total(items).area)
    peak_rate = sum(
        _operations_a_read(array) / max(total(cost.items).time, cost.pulses * spacing) for array, cost in costs.items()
    )
    counts = "tile_reads", "dac_conversions", "adc_conversions", "gain_operations"
    return Cost(
        samples=samples,
        cells=sum(footprint(array).cells for array in costs),
        tiles=sum(cost.tiles for cost in costs.values()),
        **{name: round(sum(reads[array] * getattr(cost, name) for array, cost in costs.items())) for name in counts},
        **{f"{short}_energy": None if short in off else items[name].energy for short, name in _SHORT_NAMES.items()},  # type: ignore[arg-type]
        **{f"{short}_area": items[_SHORT_NAMES[short]].area for short in ("cell", "dac", "adc", "sum")},  # type: ignore[arg-type]
        energy=energy,
        area=area,
        latency=total(items).time,
        read_period=max(spacing, *(cost.read_time for cost in costs.values())),
        throughput=1 / slowest if slowest else None,
        tops_per_watt=2 * sum(macs.values()) / energy / 1e12 if energy else None,
        tops_per_mm2=peak_rate / 1e12 / (area * 1e6) if area else None,
        digital_input_bits=max(inputs for inputs, _ in bits.values()),
        digital_weight_bits=max(weights for _, weights in bits.values()),
        digital_macs=round(passes * sum(map(multiply_adds, work.layers.values()))),
        digital_random_numbers=round(passes * sum(e.reads * e.outputs * e.bayesian for e in work.layers.values())),
        digital_energy=total(digital).energy,
        digital_latency=total(digital).time,
        digital_area=total(digital).area,
        digital_layer_macs=round(samples * sum(multiply_adds(e) for k, e in work.layers.items() if k not in analog)),
        analog_share=sum(macs[label] for label in by_layer) / (sum(macs.values()) + samples * work.unseen_macs or 1.0),
        items=items,
        digital_items=digital,
        once=_once({each.array: each.is_verified for each in placed}, costs),
    )


def wait_between_reads(device: Device, hardware: BaseHardware, work: Workload) -> float:
    """A deterministic network needs no independent noise."""
    return read_spacing(device, hardware) if work.is_stochastic else hardware.read_interval or 0.0


def _of_layer(arrays: list[Array], costs: dict[Array, ReadCost], reads: float) -> Items:
    """With no area. Its groups and its programmed copies are read at once, but they share one host."""
    slowest = max(arrays, key=lambda array: total(costs[array].items).time)
    items = merged(*(costs[array].items for array in arrays))
    at_once = slowest.spec.hardware.copies or 1
    times = {name: item.time / at_once for name, item in costs[slowest].items.items()}
    times["input preparation"] = items["input preparation"].time
    return {name: Item(item.energy, 0.0, times[name]).used(reads) for name, item in items.items()}


def _operations_a_read(array: Array) -> int:
    return 2 * (array.spec.hardware.copies or 1) * array.outputs * (1 if array.program.looks_up else array.inputs)


def _once(is_verified: dict[Array, bool], costs: dict[Array, ReadCost]) -> Items:
    """All tiles are written at once, and arrays are calibrated in turn."""
    parts, longest = [], {"programming": 0.0, "write-verify": 0.0}
    for array, cost in costs.items():
        constants, program, one_read = array.spec.hardware.cost, array.program, replace(total(cost.items), area=0.0)
        rows = 0 if array.is_transposed else program.row_tiles[0].stop
        verifying = READS_A_ROW * rows * is_verified[array]
        times = {"programming": rows * constants.write_time, "write-verify": verifying * one_read.time}
        longest = {name: max(longest[name], time) for name, time in times.items()}
        waiting = cost.pulses * read_spacing(array.spec.device, array.spec.hardware)  # for independent noise
        calibrating = replace(one_read, time=max(one_read.time, waiting))
        parts.append(
            {
                "programming": Item(footprint(array).cells * constants.write_energy),
                "write-verify": Item(verifying * one_read.energy),
                "calibration": calibrating.used(array.calibration.reads),
                "each recalibration": calibrating.used(most_reads(program)),
            }
        )
    return merged(*parts, {name: Item(time=time) for name, time in longest.items()})


def _digital_bits(spec: Spec) -> tuple[int, int]:
    """Of a layer's inputs and of its weights."""
    return min(spec.hardware.dac_bits or _MOST_BITS, _MOST_BITS), weight_bits(spec)


def weight_bits(spec: Spec) -> int:
    """The digital precision that is as good as the cells': by their levels, or by their error over a chip's range."""
    values = [2**_MOST_BITS, *([2 * (spec.steps or spec.levels - 1) + 1] if spec.levels else [])]
    if spec.fixed_error:
        values.append(2 * spec.span / (12 * np.mean(spec.fixed_error(spec.conductances) ** 2) + 1e-60) ** 0.5)
    return max(2, round(math.log2(min(values))))
