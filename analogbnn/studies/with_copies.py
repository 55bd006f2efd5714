"""Whether programmed copies would keep the uncertainty that a chip's read noise loses."""

import warnings
from dataclasses import dataclass

from analogbnn.studies.comparison import Reference
from analogbnn.studies.testbench import Testbench
from crossbar import Hardware
from devices import Device
from devices.errors import InputError

USUAL_COPIES = 32
KEPT = 0.8, 1.25  # the shares of the epistemic uncertainty that count as kept


@dataclass(frozen=True)
class WithCopies:
    """Of the same circuit, mapped anew, and simulated with one sample from each copy."""

    copies: int
    uncertainty_kept: float
    distance: float
    energy: float | None
    area: float | None

    @property
    def keeps_it(self) -> bool:
        return KEPT[0] <= self.uncertainty_kept <= KEPT[1]


def in_copies(hardware: Hardware, count: int) -> Hardware:
    """Without the settings that only a chip which samples by its read noise has."""
    layers = {name: {k: v for k, v in own.items() if k != "reads"} for name, own in hardware.layers.items()}
    of_read_noise = {"reads": "auto", "read_interval": None, "cost": hardware.cost.replace(samples=None)}
    return hardware.replace(copies=count, layers=layers, **of_read_noise)


def with_copies(bench: Testbench, device: Device, hardware: Hardware) -> WithCopies | None:
    """None for a network or a chip that can take no copies."""
    hardware = in_copies(hardware, USUAL_COPIES)
    bench, options = bench.for_hardware(hardware), bench.sampling.replace(distil=False, write_verify=False)
    try:
        with warnings.catch_warnings(action="ignore"):
            chip = bench.program(device, hardware, options=options)
    except InputError:
        return None
    settings = USUAL_COPIES, 1, bench.task, options.seed, bench.progress
    found = Reference(bench.reference, bench.examples, *settings, yardstick=False).judge(chip, "chip with copies")[1]
    cost = bench.cost(chip)
    return WithCopies(USUAL_COPIES, found.uncertainty_kept or 0.0, found.outputs.distance, cost.energy, cost.area)
