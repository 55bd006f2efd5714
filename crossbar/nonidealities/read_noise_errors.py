"""The ways in which a cell's read noise is not the fresh Gaussian, of the wanted std, that a weight needs."""

from typing import ClassVar

import numpy as np

from crossbar.cell_kinds import cell_of
from crossbar.nonidealities.nonideality import NonIdeality, Quantity, Setup, Timing, ladder
from crossbar.programming.conductance_map import Block
from crossbar.programming.per_device import draw_per_device
from crossbar.programming.spec import Spec
from devices import Shape


class NoiseShape(NonIdeality):
    """Read noise that is not Gaussian. The engines draw it."""

    name = "noise shape"
    term = "the shape of the noise"
    remedy = "a device whose noise is nearer a Gaussian, since no circuit removes the effect of its shape"
    timing = Timing.READ
    card_off = {"read_noise.shape": Shape("gaussian")}
    is_modelled = False

    def is_active(self, spec: Spec) -> bool:
        return spec.shape.family != "gaussian"


class NoiseLevels(NonIdeality):
    """A tunable noise cell has a floor, a ceiling and few levels. A std is rounded when its cell is placed."""

    name = "noise range and levels"
    term = "noise range and levels"
    remedy = "a noise cell with a wider range or more levels"
    timing = Timing.DESIGN
    shared_off = {"noise_ratio": None, "noise_ceiling": None}
    card_off = {"noise_range": None}
    quantity: ClassVar[Quantity] = Quantity("noise range", "largest std over smallest", ladder(1024, 1), 8)
    limits_stds = True
    seen_by_training = True

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.noise_range)

    def amount(self, spec: Spec) -> float | None:
        return cell_of(spec).noise_ratio

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        return setup.with_hardware(noise_ratio=amount)


class TiedNoise(NonIdeality):
    """An intrinsic device's std is sigma(G), at the programmed conductance and not at the target."""

    name = "reachable stds"
    term = "read noise tied to conductance"
    remedy = "a device whose noise can be set apart from its conductance"
    timing = Timing.DESIGN
    card_off = {"kind": "tunable"}
    of_the_card = True
    limits_stds = True
    seen_by_training = True

    def is_active(self, spec: Spec) -> bool:
        return cell_of(spec).limit == self.name

    def on_devices(self, block: Block, spec: Spec, key: int) -> Block:
        return cell_of(spec).with_read_noise(block)

    def expected_devices(self, block: Block, spec: Spec) -> Block:
        return cell_of(spec).with_read_noise(block)


class NoiseSpread(NonIdeality):
    """Each std is multiplied by exp(s z - s^2), for z ~ N(0, 1). That leaves the mean variance as it was."""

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


class SlowNoise(NonIdeality):
    """Noise that is slower than a prediction is a fixed error: slow_noise x the read noise's std x N(0, 1)."""

    name = "slow noise"
    term = "slow noise"
    remedy = "a device with less 1/f and telegraph noise, or a longer prediction_time in `hardware`"
    timing = Timing.CHIP
    shared_off = {"slow_noise": False}
    of_the_card = True

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.slow_noise)

    def on_devices(self, block: Block, spec: Spec, key: int) -> Block:
        std = block.devices.noise_std
        error = spec.slow_noise * std * draw_per_device(Shape("gaussian"), block, std, key)
        return cell_of(spec).with_fixed_noise(block, error, expected=False)

    def expected_devices(self, block: Block, spec: Spec) -> Block:
        return cell_of(spec).with_fixed_noise(block, spec.slow_noise * block.devices.noise_std, expected=True)


class ReadCorrelation(NonIdeality):
    """Reads that follow each other faster than the noise changes. engines/exact.py draws them."""

    name = "correlated reads"
    term = "correlated reads"
    remedy = "a longer read_interval in `hardware`, or a device with faster noise"
    timing = Timing.READ
    shared_off = {"read_interval": None}
    is_modelled = False
    in_aihwkit = False

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.memory)
