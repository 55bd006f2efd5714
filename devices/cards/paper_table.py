"""A device from the figures in a paper's table, as NeuroSim takes them."""

import numpy as np

from devices.cards.device import Device
from devices.cards.pulses import MOST_PULSES, Pulses, PulseSteps, bend_of_label, neurosim_curve
from devices.cards.sections import Conductance, Curve, Programming
from devices.errors import InputError

USAGE = "ramp:STATES,ON_OFF,LABEL_UP,LABEL_DOWN,NOISE[,MAXIMUM_US]"
_USUAL_MAXIMUM = 25.0  # uS


def from_a_table(text: str) -> Device:
    """STATES pulses cross the range. NOISE is one pulse's std as a share of the range, or with % a percentage."""
    try:
        numbers = [float(each.strip().removesuffix("%")) / (100 if "%" in each else 1) for each in text.split(",")]
        states, on_off, label_up, label_down, noise, maximum = [*numbers, *[_USUAL_MAXIMUM] * (len(numbers) == 5)]
    except ValueError:
        raise InputError(f"a device from a table is {USAGE}, such as ramp:97,12.5,2.4,-4.88,3.5%") from None
    if not (np.isfinite(numbers).all() and 2 <= states <= MOST_PULSES and states.is_integer()):
        raise InputError(f"{USAGE}: STATES is a whole number from 2 to {MOST_PULSES:,}, and all must be finite")
    if on_off <= 1 or maximum <= 0 or not 0 <= noise <= 0.5:
        raise InputError(f"{USAGE}: ON_OFF is above 1, MAXIMUM_US above 0, and NOISE a share such as 0.035, or 3.5%")
    low, high = 1e-6 * maximum / on_off, 1e-6 * maximum
    std = Curve(conductance=(low,), values=(noise * (high - low),))

    def steps(label: float, direction: int) -> PulseSteps:
        """On that curve a step is a straight line in the conductance."""
        change = neurosim_curve(bend_of_label(label), np.array([0, 1]) + direction / states) - [0, 1]
        return PulseSteps(mean=Curve(conductance=(low, high), values=tuple(change * (high - low))), std=std)

    landings = low + (high - low) * neurosim_curve(bend_of_label(label_up), np.linspace(0, 1, int(states) + 1))
    scale = "" if len(numbers) == 6 else f" The maximum of {_USUAL_MAXIMUM:g} µS is assumed."
    return Device(
        name=f"ramp:{text}",
        description="A device from a table of states, on/off ratio, non-linearity labels and write noise.",
        conductance=Conductance.with_levels_at(landings, origin="published", note=f"Where the pulses up land.{scale}"),
        programming=Programming(std=std, origin="assumed", note="One pulse's noise, as verified writes leave it."),
        pulses=Pulses(up=steps(label_up, 1), down=steps(label_down, -1), origin="published"),
    )
