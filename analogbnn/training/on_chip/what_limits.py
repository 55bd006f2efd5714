"""A device with one of its flaws switched off."""

from collections.abc import Callable

from crossbar import Hardware
from devices import Device
from devices.cards.pulses import PulseSteps
from devices.cards.sections import Curve

_FINER = 10  # times the states


def without_each_flaw(device: Device, hardware: Hardware) -> dict[str, tuple[Device, Hardware]]:
    """Those that it has."""
    pulses, reach = device.pulses, device.conductance
    assert pulses and pulses.up and pulses.down and reach
    up, down = pulses.up, pulses.down
    step = (reach.maximum - reach.minimum) / pulses.states(reach.minimum, reach.maximum)

    def with_steps(change: Callable[[PulseSteps, int], PulseSteps]) -> Device:
        return device.replace(pulses=pulses.replace(up=change(up, 1), down=change(down, -1)))

    cards = {
        "asymmetry": with_steps(lambda own, sign: own.replace(mean=Curve(conductance=(0.0,), values=(sign * step,)))),
        # The noise of crossing the range stays the same, so that this is no test of the noise.
        "few states": with_steps(
            lambda own, _: own.replace(mean=own.mean.times(1 / _FINER), std=own.std.times(_FINER**-0.5))
        ),
        "write noise": with_steps(lambda own, _: own.replace(std=own.std.times(0))),
        "spread": device.replace(pulses=pulses.replace(spread=None)) if pulses.spread else device,
    }
    found = {flaw: (card, hardware) for flaw, card in cards.items() if card != device}
    quiet = hardware.replace(output_noise=None, dac_bits=None, adc_bits=None)
    return found | ({"the circuit's noise": (device, quiet)} if quiet != hardware else {})
