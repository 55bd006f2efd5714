"""What the digital parts of a chip take. The analog chip and its digital rival are both priced by these."""

from collections.abc import Collection

from analogbnn.deployment.workload import LayerWork, Workload
from crossbar import circuits
from crossbar.circuits import Constants
from crossbar.read_cost import VALUE_BITS, Item, Items, merged, on_the_host, total

DIGITAL_LAYERS, WAITING = "digital layers", "waiting"
_ON_THE_HOST = (
    "input preparation",
    "biases",
    "activations",
    "normalisation",
    "attention",
    "multiply-adds",
    DIGITAL_LAYERS,
)


def multiply_adds(layer: LayerWork) -> float:
    """In one sample. By the local reparameterisation, a Bayesian weight takes two."""
    return layer.reads * layer.macs * (2 if layer.bayesian and not layer.looks_up else 1)


def digital_layer(layer: LayerWork, samples: int, constants: Constants, bits: tuple[float, float] = (8, 8)) -> Items:
    """`bits` are those of an input and of a weight. Each weight is fetched once for all its reads and samples."""
    macs, reads = samples * multiply_adds(layer), samples * layer.reads
    held = layer.weights * (1 + layer.bayesian)
    fetched = min(held, reads * layer.macs * (1 + layer.bayesian))
    buffer, link = circuits.buffer(constants), circuits.link(constants)
    values = reads * (layer.inputs + layer.outputs)
    random_numbers = reads * layer.outputs * layer.bayesian
    return {
        "multiply-adds": Item(
            macs * circuits.digital_mac_energy(constants, *bits), 0.0, macs * constants.digital_mac_time
        ),
        "random numbers": Item(random_numbers * circuits.digital_energy("digital_random_energy", constants)),
        "fetching weights": Item(
            fetched * bits[1] * buffer.energy, held * bits[1] * buffer.area, fetched * constants.digital_mac_time
        ),
        "data movement": Item(values * VALUE_BITS * link.energy, 0.0, values * constants.digital_mac_time),
    }


def whole_chip(own: Items, analog: Collection[str], work: Workload, samples: int, constants: Constants) -> Items:
    """`own` are the items of the layers that are `analog`, on either chip. To those it adds what both have alike."""
    others = (digital_layer(each, samples, constants) for label, each in work.layers.items() if label not in analog)
    layers = work.layers.values()
    values = samples * sum(each.reads * (each.inputs + each.outputs) for each in layers)
    largest = max(each.reads * each.outputs + each.inputs for each in layers)  # two such are held: in and out
    buffer = circuits.buffer(constants)
    items = own | {
        "biases": on_the_host(constants, additions=samples * sum(e.reads * e.outputs * e.has_bias for e in layers)),
        **{kind: on_the_host(constants, samples * count) for kind, count in work.between.items()},
        "buffers": Item(
            values * VALUE_BITS * buffer.energy,
            2 * largest * VALUE_BITS * buffer.area,
            values * constants.digital_mac_time,
        ),
        DIGITAL_LAYERS: total(merged(*others)),
    }
    return _with_the_hosts_area(items, constants)


def with_waiting(items: Items, least_time: float) -> Items:
    """The rest of the chip's work is done while its arrays wait."""
    return items | {WAITING: Item(time=max(least_time - total(items).time, 0.0))}


def _with_the_hosts_area(items: Items, constants: Constants) -> Items:
    """It has as many multipliers as its speed takes, and each item gets its share of their time."""
    times = {name: items[name].time for name in _ON_THE_HOST if name in items}
    if not (whole := sum(times.values())):
        return items
    area = circuits.CYCLE / constants.digital_mac_time * circuits.multiplier_area(VALUE_BITS, constants)
    return merged(items, {name: Item(area=area * time / whole) for name, time in times.items()})
