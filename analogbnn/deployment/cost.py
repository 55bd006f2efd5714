"""What one prediction takes, on the chip and in a digital Bayesian network."""

from dataclasses import dataclass

from torch import nn

from analogbnn.deployment.chip_layers import arrays_by_label, maps_by_label
from analogbnn.nn.batches import Inputs, beside, call
from analogbnn.nn.conversion.convert import as_layers
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from analogbnn.nn.randomness import draws_noise, sampling
from crossbar import Array, Hardware
from crossbar.circuits import digital_energy
from crossbar.programming.time_scales import read_spacing
from crossbar.read_cost import read_cost
from crossbar.usage import usage

MEASURED_OVER_MODELLED_ENERGY = 0.71  # the median of scripts/validate_cost.py


@dataclass(frozen=True)
class Cost:
    """For one input and all its samples, in SI units. The counts are exact; the rest follows `Hardware.cost`.

    Layers run one after another, and a layer's tiles and groups at once. An array's reads are at least the read
    interval apart, or else the wait for independent noise, and all arrays wait at the same time. `read_period` is the
    longest time from one read to the next. A digital Bayesian network uses the local reparameterisation: two
    multiply-adds for each weight, and one random number for each output. Biases, activations and moving data between
    layers are left out on both sides. `gain_operations` are the chip's digital multiply-adds for column gains, shifts
    and per-read scaling. A multiply-add on the chip counts as two operations, and `tops_per_mm2` is the peak, with
    every tile busy. Totals are None where a converter is off.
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


def reads_of(chip: nn.Module, one_input: Inputs) -> dict[Array, int]:
    """How often each array is read for one sample."""
    before = {array: array.readout.reads_made for array in arrays_by_label(chip).values()}
    with sampling(chip, 0):
        call(chip, beside(chip, one_input, copy=True))
    return {array: array.readout.reads_made - earlier for array, earlier in before.items()}


@dataclass(frozen=True)
class Workload:
    """An array's reads for one sample. `own_gains` says whether its layer has a digital gain or shift, and
    `bayesian` whether it draws its weights in software."""

    layer: str
    array: Array
    reads: int
    own_gains: bool
    bayesian: bool


def workloads(chip: nn.Module, one_input: Inputs, software: nn.Module | None = None) -> list[Workload]:
    """Without the `software` network that the chip was made from, every layer counts as Bayesian."""
    reads, maps = reads_of(chip, one_input), maps_by_label(chip)
    drawing = (
        maps if software is None else {each.label for each in find(as_layers(software), Layer) if draws_noise(each)}
    )
    return [
        Workload(
            label, array, reads[array], bool((array_map.gain != 1).any() or array_map.shift.any()), label in drawing
        )
        for label, array_map in maps.items()
        for array in find(array_map, Array)
    ]


def prediction_cost(chip: nn.Module, one_input: Inputs, samples: int, software: nn.Module | None = None) -> Cost:
    return cost_of(workloads(chip, one_input, software), samples)


def cost_of(loads: list[Workload], samples: int, hardware: Hardware | None = None) -> Cost:
    """With other `hardware`, that of the same cells behind its tiles and converters."""
    settings = [hardware.for_layer(load.layer) if hardware else load.array.spec.hardware for load in loads]
    costs = [read_cost(load.array, own) for load, own in zip(loads, settings, strict=True)]
    reads = [samples * load.reads for load in loads]
    constants, spacing = settings[0].cost, read_spacing(loads[0].array.spec.device, settings[0])
    analog_macs = digital_macs = gains = 0
    busy, waiting, peak_rate = dict[str, float](), 0.0, 0.0
    for load, cost, count in zip(loads, costs, reads, strict=True):
        array, looks_up = load.array, bool(load.array.readout.rows_looked_up)
        macs = array.outputs * (1 if looks_up else array.inputs)
        analog_macs += count * macs
        digital_macs += count * macs * (2 if load.bayesian and not looks_up else 1)
        # A column's gain and the gain after it are one multiplication.
        gains += count * (cost.gain_operations + array.outputs * (load.own_gains and not array.readout.column_gains))
        busy[load.layer] = max(busy.get(load.layer, 0.0), count * cost.pulses * cost.read_time)
        waiting = max(waiting, count * cost.pulses * spacing)
        peak_rate += 2 * macs / (cost.pulses * max(cost.read_time, spacing, 1e-15))

    def total(name: str) -> float:
        return sum(count * getattr(cost, name) for count, cost in zip(reads, costs, strict=True))

    parts, mac_energy = ("cell", "dac", "adc", "sum"), digital_energy("digital_mac_energy", constants)
    energies = {f"{part}_energy": total(f"{part}_energy") for part in parts} | {"gain_energy": gains * mac_energy}
    areas = {f"{part}_area": sum(getattr(cost, f"{part}_area") for cost in costs) for part in parts}
    off = [name for name in ("dac", "adc") if not all(getattr(own, f"{name}_bits") for own in settings)]
    energy, area = (None, None) if off else (sum(energies.values()), sum(areas.values()))
    random_numbers = sum(count * load.array.outputs for count, load in zip(reads, loads, strict=True) if load.bayesian)
    return Cost(
        samples=samples,
        cells=sum(usage(load.array).cells for load in loads),
        tiles=sum(cost.tiles for cost in costs),
        **{name: int(total(name)) for name in ("tile_reads", "dac_conversions", "adc_conversions")},
        **energies | areas | {f"{name}_energy": None for name in off},  # type: ignore[arg-type]
        energy=energy,
        area=area,
        read_period=max(spacing, *(cost.read_time for cost in costs)),
        latency=max(sum(busy.values()), waiting),
        tops_per_watt=2 * analog_macs / energy / 1e12 if energy else None,
        tops_per_mm2=peak_rate / 1e12 / (area * 1e6) if area else None,
        gain_operations=gains,
        digital_macs=digital_macs,
        digital_random_numbers=random_numbers,
        digital_energy=digital_macs * mac_energy + random_numbers * digital_energy("digital_random_energy", constants),
        digital_latency=digital_macs * constants.digital_mac_time,
    )
