"""G = max(0, target + bias(target) + sigma(target) e). A write failure has an error of its own instead."""

from typing import ClassVar

import numpy as np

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


class ProgrammingError(NonIdeality):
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
