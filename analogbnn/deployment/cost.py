"""What one prediction takes, on the chip and in a digital Bayesian network."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.workload import LayerWork, Workload, workload
from analogbnn.nn.batches import Inputs
from analogbnn.nn.examples import Examples
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from crossbar import Array, Hardware
from crossbar.circuits import digital_energy
from crossbar.constants import Constants
from crossbar.programming.time_scales import read_spacing
from crossbar.read_cost import read_cost
from crossbar.usage import usage

MEASURED_OVER_MODELLED_ENERGY = 0.71  # the median of scripts/validate_cost.py


@dataclass(frozen=True)
class Cost:
    """For one prediction with all its samples, as a mean over the inputs, in SI units. It follows `Hardware.cost`.

    Layers run one after another, and a layer's tiles and groups at once. An array's reads are at least the read
    interval apart, or else the wait for independent noise, and all arrays wait at the same time. `read_period` is the
    longest time from one read to the next. A digital Bayesian network uses the local reparameterisation: two
    multiply-adds for each weight, and one random number for each output. Biases, activations and moving data between
    layers are left out on both sides. `gain_operations` are the chip's digital multiply-adds for column gains, shifts
    and per-read scaling. A multiply-add on the chip counts as two operations, and `tops_per_mm2` is the peak, with
    every tile busy. Layers that stay digital take `digital_layer_macs`, and their energy and time are in the chip's
    totals. `analog_share` is that of the network's multiply-adds which run on arrays. Totals are None where a converter
    is off.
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


@dataclass(frozen=True)
class PlacedArray:
    """One array of a layer. Tied layers have the same. `own_gains` says whether a digital gain or shift follows it."""

    layer: str
    array: Array
    own_gains: bool


class DigitalWork(NamedTuple):
    macs: float
    random_numbers: float
    energy: float
    time: float


def placed_arrays(chip: nn.Module) -> list[PlacedArray]:
    return [
        PlacedArray(layer.label, array, bool((layer.map.gain != 1).any() or layer.map.shift.any()))
        for layer in find(chip, Layer)
        if isinstance(layer.map, ArrayMap)
        for array in find(layer.map, Array)
    ]


def prediction_cost(chip: nn.Module, inputs: Inputs, samples: int) -> Cost:
    """Of a chip whose software network is not at hand, and is taken to be Bayesian."""
    return cost_of(placed_arrays(chip), workload(chip, Examples(inputs)), samples)


def digital_work(layers: Iterable[LayerWork], samples: int, constants: Constants) -> DigitalWork:
    macs = random_numbers = 0.0
    for layer in layers:
        macs += samples * layer.reads * layer.macs * (2 if layer.bayesian and not layer.looks_up else 1)
        random_numbers += samples * layer.reads * layer.outputs * layer.bayesian
    energy = macs * digital_energy("digital_mac_energy", constants)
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
    settings = [hardware.for_layer(use.layer) if hardware else use.array.spec.hardware for use in uses]
    costs = {
        use.array: read_cost(use.array, own, work.layers[use.layer].looks_up)
        for use, own in zip(uses, settings, strict=True)
    }
    constants = settings[0].cost
    spacing = read_spacing(uses[0].array.spec.device, settings[0])

    gains = waiting = peak_rate = 0.0
    busy: dict[str, float] = defaultdict(float)
    for use in uses:
        array = use.array
        cost = costs[array]
        # A column's gain and the gain after it are one multiplication.
        further_gains = array.outputs * (use.own_gains and not array.readout.column_gains)
        gains += reads[array] * (cost.gain_operations + further_gains)
        busy[use.layer] = max(busy[use.layer], reads[array] * cost.pulses * cost.read_time)
        waiting = max(waiting, reads[array] * cost.pulses * spacing)
        macs = array.outputs * (1 if work.layers[use.layer].looks_up else array.inputs)
        peak_rate += 2 * macs / (cost.pulses * max(cost.read_time, spacing, 1e-15))

    def total(name: str) -> float:
        return sum(reads[array] * getattr(cost, name) for array, cost in costs.items())

    on_arrays = {each.layer for each in placed}
    macs_by_layer = {label: samples * layer.reads * layer.macs for label, layer in work.layers.items()}
    all_macs = sum(macs_by_layer.values())
    beside_arrays = digital_work(
        (each for label, each in work.layers.items() if label not in on_arrays), samples, constants
    )
    digital = digital_work(work.layers.values(), samples if work.is_stochastic else 1, constants)

    parts = "cell", "dac", "adc", "sum"
    energies = {f"{part}_energy": total(f"{part}_energy") for part in parts}
    energies["gain_energy"] = gains * digital_energy("digital_mac_energy", constants)
    energies["digital_layer_energy"] = beside_arrays.energy
    areas = {f"{part}_area": sum(getattr(cost, f"{part}_area") for cost in costs.values()) for part in parts}
    off = [name for name in ("dac", "adc") if not all(getattr(own, f"{name}_bits") for own in settings)]
    energy = None if off else sum(energies.values())
    area = None if off else sum(areas.values())
    return Cost(
        samples=samples,
        cells=sum(usage(array).cells for array in costs),
        tiles=sum(cost.tiles for cost in costs.values()),
        **{name: round(total(name)) for name in ("tile_reads", "dac_conversions", "adc_conversions")},
        **energies | areas | {f"{name}_energy": None for name in off},  # type: ignore[arg-type]
        energy=energy,
        area=area,
        read_period=max(spacing, *(cost.read_time for cost in costs.values())),
        latency=max(sum(busy.values()) + beside_arrays.time, waiting),
        tops_per_watt=2 * all_macs / energy / 1e12 if energy else None,
        tops_per_mm2=peak_rate / 1e12 / (area * 1e6) if area else None,
        gain_operations=round(gains),
        digital_macs=round(digital.macs),
        digital_random_numbers=round(digital.random_numbers),
        digital_energy=digital.energy,
        digital_latency=digital.time,
        digital_layer_macs=round(beside_arrays.macs),
        analog_share=sum(macs for label, macs in macs_by_layer.items() if label in on_arrays) / (all_macs or 1.0),
    )
