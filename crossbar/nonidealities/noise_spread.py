"""Each std is multiplied by exp(s z - s^2), for z ~ N(0, 1). That leaves the mean variance as it was."""

import numpy as np

from crossbar.nonidealities.nonideality import NonIdeality, Quantity, Setup, Timing, ladder
from crossbar.programming.conductance_map import Block
from crossbar.programming.per_device import draw_per_device
from crossbar.programming.spec import Spec
from devices import Shape


class NoiseSpread(NonIdeality):
    name = "noise spread"
    term = "device-to-device variation"
    remedy = "a device with less device-to-device variation"
    timing = Timing.CHIP
    shared_off = {"noise_spread": None}
    card_off = {"read_noise.spread": None}
    quantity = Quantity("device-to-device spread", "std of ln(noise std)", ladder(0.01, 2.56), 0.3)
    is_modelled = False

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.spread)

    def on_devices(self, block: Block, spec: Spec, key: int) -> Block:
        assert spec.spread
        std = block.devices.noise_std
        factor = np.exp(spec.spread * draw_per_device(Shape("gaussian"), block, std, key) - spec.spread**2)
        return block.with_devices(noise_std=std * factor)

    def amount(self, spec: Spec) -> float | None:
        return spec.spread

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        return setup.with_hardware(noise_spread=amount)
