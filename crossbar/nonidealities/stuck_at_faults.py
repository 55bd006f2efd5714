"""G = G_min with probability stuck_low, and G_max with probability stuck_high."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from crossbar.nonidealities.nonideality import NonIdeality, Quantity, Setup, Timing, ladder
from crossbar.programming.conductance_map import Block
from crossbar.programming.per_device import uniform_per_device, with_a_share_at, with_conductance
from crossbar.programming.spec import Spec
from devices.errors import InputError


class StuckAtFaults(NonIdeality):
    stuck_low: float | None = Field(default=None, ge=0, le=1)
    stuck_high: float | None = Field(default=None, ge=0, le=1)

    name = "stuck devices"
    term = "stuck-at faults"
    remedy = "fewer stuck-at faults"
    timing = Timing.CHIP
    quantity = Quantity("stuck-at rate", "of the devices", ladder(1e-7, 0.2, ratio=2), 1e-4)
    shows_on_writing = True

    @model_validator(mode="after")
    def _are_shares(self) -> Self:
        if self._rate > 1:
            raise InputError("stuck_low and stuck_high are shares of the devices, and add up to more than 1")
        return self

    @property
    def _rate(self) -> float:
        return (self.stuck_low or 0) + (self.stuck_high or 0)

    def is_active(self, spec: Spec) -> bool:
        return self._rate > 0

    def on_devices(self, block: Block, spec: Spec, key: int) -> Block:
        uniform = uniform_per_device(block, block.target, key)
        is_low, is_high = uniform < (self.stuck_low or 0), uniform >= 1 - (self.stuck_high or 0)
        conductance = np.where(is_low, spec.low, np.where(is_high, spec.high, block.devices.conductance))
        return replace(with_conductance(block, conductance), stuck=is_low | is_high)

    def expected_devices(self, block: Block, spec: Spec) -> Block:
        high = (self.stuck_high or 0) / self._rate
        stuck = self._rate, spec.low + high * spec.span, high * (1 - high) * spec.span**2
        return replace(with_a_share_at(block, *stuck), stuck_share=stuck)

    def share_of_devices(self, spec: Spec) -> float:
        return self._rate

    def amount(self, spec: Spec) -> float | None:
        return None if self.stuck_low is None and self.stuck_high is None else self._rate

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        return setup.with_hardware(stuck_low=amount / 2, stuck_high=amount / 2)
