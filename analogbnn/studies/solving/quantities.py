"""The quantities of a specification sheet, and the otherwise ideal device that each is put on."""

import numpy as np

from crossbar import Hardware
from crossbar.constants import Constants
from crossbar.nonidealities import NON_IDEALITIES, NonIdeality, Setup
from crossbar.nonidealities.nonideality import Quantity
from crossbar.programming.spec import Spec
from crossbar.programming.wires import MAX_SIDE
from devices import Device
from devices.cards.sections import Conductance, ReadNoise

QUANTITIES: dict[str, Quantity] = {kind.quantity.name: kind.quantity for kind in NON_IDEALITIES if kind.quantity}


def varied_by(name: str, spec: Spec) -> NonIdeality:
    """The non-ideality of that quantity."""
    return next(kind for kind in NON_IDEALITIES if kind.quantity == QUANTITIES[name]).of(spec.hardware)


def ideal_setup(spec: Spec) -> Setup:
    """The card's noise shape and conductance range on the hardware's tiles, and no other non-ideality."""
    card = Device(
        name=spec.device.name,
        read_noise=ReadNoise(shape=spec.shape),
        conductance=Conductance(minimum=spec.low, maximum=spec.high),
    )
    own = spec.hardware
    tiles = {name: min(getattr(own, name) or np.inf, MAX_SIDE) for name in ("rows", "columns")}
    kept = {"drift_compensation": own.drift_compensation, "energy_allowance": own.energy_allowance}
    return Setup(card, Hardware.ideal(device_limits=True, cost=Constants(samples=own.cost.samples), **kept, **tiles))
