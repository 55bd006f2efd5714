"""Noise that is slower than a prediction is a fixed error: slow_noise x the read noise's std x N(0, 1)."""

from crossbar.cell_kinds import cell_of
from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.programming.conductance_map import Block
from crossbar.programming.per_device import draw_per_device
from crossbar.programming.spec import Spec
from devices import Shape


class SlowNoise(NonIdeality):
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
