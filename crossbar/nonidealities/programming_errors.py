"""The ways in which a device misses its target: few levels, an error in writing, and being stuck."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from crossbar.nonidealities.nonideality import NonIdeality, Quantity, Setup, Timing, ladder
from crossbar.programming.conductance_map import Block
from crossbar.programming.per_device import (
    draw_per_device,
    rectified_moments,
    uniform_per_device,
    with_a_share_at,
    with_conductance,
    with_expected_error,
)
from crossbar.programming.spec import Spec
from crossbar.streams import derive
from devices.cards.sections import Programming, WriteFailures
from devices.errors import InputError


class MeanLevels(NonIdeality):
    """A device has few levels. A mean is rounded when its cell is placed, in programming/levels.py."""

    name = "mean levels"
    term = "quantisation of the means"
    remedy = "bit slicing (slices = 2) in `hardware`, or a device with more levels"
    timing = Timing.DESIGN
    shared_off = {"levels": None, "slices": None}
    card_off = {"conductance.levels": None}
    quantity = Quantity("levels", "levels", tuple(dict.fromkeys(map(round, ladder(4096, 2)))), 16)
    seen_by_training = True

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.levels)

    def eased(self, spec: Spec) -> dict[str, Any]:
        return {"slices": spec.slices + 1} if spec.steps and (spec.levels or 0) ** (spec.slices + 1) <= 2**24 else {}

    def amount(self, spec: Spec) -> float | None:
        return spec.levels

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        return setup.with_hardware(levels=round(amount))


class ProgrammingError(NonIdeality):
    """G = max(0, target + bias(target) + sigma(target) e). A write failure has an error of its own instead."""

    name = "programming error"
    term = "programming error"
    remedy = "more accurate programming"
    timing = Timing.CHIP
    shared_off = {"programming_error": None}
    card_off = {"programming": None}
    quantity: ClassVar[Quantity] = Quantity("programming error", "of the range", ladder(1e-5, 0.3), 0.005)
    shows_on_writing = True

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.programming)

    def has_known_bias(self, spec: Spec) -> bool:
        return bool(spec.programming and spec.programming.bias)

    def on_devices(self, block: Block, spec: Spec, key: int) -> Block:
        assert spec.programming
        model, target = spec.programming, block.target
        error = model.std(target) * draw_per_device(model.shape, block, target, key)
        if model.bias:
            error += model.bias(target)
        if failures := model.failures:
            failed = uniform_per_device(block, target, derive(key, "failed")) < failures.rate
            scores = draw_per_device(failures.shape, block, target, derive(key, "failures"))
            error = np.where(failed, failures.error_at(target) + failures.std * scores, error)
        return with_conductance(block, target + error)

    def expected_devices(self, block: Block, spec: Spec) -> Block:
        assert spec.programming
        model, target = spec.programming, block.target
        block = with_expected_error(block, model.shape, model.bias(target) if model.bias else 0.0, model.std(target))
        if not (failures := model.failures):
            return block
        mean, variance = rectified_moments(failures.shape, target + failures.error_at(target), np.array(failures.std))
        return with_a_share_at(block, failures.rate, mean, variance)

    def share_of_devices(self, spec: Spec) -> float:
        """1 / the errors' kurtosis, as for one that hits only that share."""
        assert spec.programming
        if not (failures := spec.programming.failures):
            return 1.0
        square = ((self.amount(spec) or 0.0) * spec.span) ** 2
        fourth = failures.rate * float(np.mean(failures.squared_error_at(spec.conductances) ** 2))
        return min(square**2 / (fourth + 1e-300), 1.0)

    def amount(self, spec: Spec) -> float | None:
        """Its root mean square over the conductance range, with bias and write failures, as a share of that range."""
        if not (errors := spec.programming):
            return None
        targets = spec.conductances
        square = np.mean(errors.std(targets) ** 2 + (errors.bias(targets) ** 2 if errors.bias else 0))
        if failures := errors.failures:
            square += failures.rate * (failures.squared_error_at(targets).mean() - square)
        return float(np.sqrt(square) / spec.span)

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        """The card's own errors, made larger or smaller; or else Gaussian ones."""
        errors = Programming.model_validate({"std": amount * spec.span})
        if spec.programming and (own := self.amount(spec)):
            factor = amount / own
            failures = spec.programming.failures
            errors = spec.programming.replace(
                std=spec.programming.std.times(factor),
                bias=spec.programming.bias and spec.programming.bias.times(factor),
                failures=failures and _scaled(failures, factor),
            )
        return Setup(setup.device.replace(programming=errors), setup.hardware.replace(programming_error=None))


def _scaled(failures: WriteFailures, factor: float) -> WriteFailures:
    """Where they land at one conductance, only their rate can change."""
    if failures.relative:
        return failures.replace(mean=factor * failures.mean, std=factor * failures.std)
    return failures.replace(rate=min(factor**2 * failures.rate, 0.5))


class StuckAtFaults(NonIdeality):
    """G = G_min with probability stuck_low, and G_max with probability stuck_high."""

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
