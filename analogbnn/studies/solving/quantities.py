"""The quantities of a specification sheet, and the otherwise ideal device that each is put on."""

import numpy as np

from crossbar import Hardware
from crossbar.constants import Constants
from crossbar.mapping.steps import SPARES
from crossbar.nonidealities import NON_IDEALITIES, NonIdeality, Setup
from crossbar.nonidealities.nonideality import Quantity
from crossbar.programming.spec import Spec
from crossbar.programming.wires import MAX_SIDE
from devices import Device
from devices.cards.sections import Conductance, ReadNoise

ROOM_TEMPERATURE = 25.0
QUANTITIES: dict[str, Quantity] = {kind.quantity.name: kind.quantity for kind in NON_IDEALITIES if kind.quantity}


def varied_by(name: str, spec: Spec) -> NonIdeality:
    """The non-ideality of that quantity."""
    return next(kind for kind in NON_IDEALITIES if kind.quantity == QUANTITIES[name]).of(spec.hardware)


def ideal_setup(spec: Spec) -> Setup:
    """The card's noise shape and conductance range on the hardware's tiles, with no copies and no other
    non-ideality."""
    card = Device(
        name=spec.device.name,
        read_noise=ReadNoise(shape=spec.shape),
        conductance=Conductance(minimum=spec.low, maximum=spec.high),
    )
    own = spec.hardware
    tiles = {name: min(getattr(own, name) or np.inf, MAX_SIDE) for name in ("rows", "columns")}
    kept = {name: getattr(own, name) for name in ("drift_compensation", "energy_allowance", "input_scaling", "tiles")}
    no_copies = {step.setting: 1 for step in SPARES}
    cost = Constants(samples=own.cost.samples)
    return Setup(card, Hardware.ideal(device_limits=True, cost=cost, **kept, **tiles, **no_copies))


def with_amounts(amounts: dict[str, float], spec: Spec) -> Setup:
    """The ideal setup, with those amounts of quantities."""
    setup = ideal_setup(spec)
    for name, amount in amounts.items():
        setup = varied_by(name, spec).with_amount(amount, setup, spec)
    return setup


def at_the_working_temperature(device: Device, hardware: Hardware) -> Hardware:
    """A card's retention may be measured in an oven. Where it can be converted, the chip works in a room."""
    can_convert = device.drift and device.drift.activation_energy
    return hardware.replace(temperature=ROOM_TEMPERATURE) if can_convert and hardware.temperature is None else hardware
