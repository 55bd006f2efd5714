"""The ADC rounds and clips each tile's currents."""

import math
from typing import Any, NamedTuple

import torch

from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.programming.spec import Spec
from crossbar.tile import Moments, Tile

_FURTHEST = 6  # in standard deviations, that a Gaussian is taken to reach


class AdcQuantisation(NonIdeality):
    name = "ADC"
    term = "ADC quantisation"
    remedy = "more adc_bits or smaller tiles in `hardware`"
    timing = Timing.READ
    shared_off = {"adc_bits": None}
    needs_ranges = True
    seen_by_training = True
    within_adc = True

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.hardware.adc_bits)

    def eased(self, spec: Spec) -> dict[str, Any]:
        return {"adc_bits": min((spec.hardware.adc_bits or 0) + 2, 24)}

    def on_currents(self, y: torch.Tensor, tile: Tile) -> torch.Tensor:
        return tile.adc.convert(y, tile.output_range)

    def expected_currents(self, y: Moments, tile: Tile) -> Moments:
        """Clipping is that of a Gaussian. Rounding is taken to fall anywhere within a step, unless the value is 0."""
        bound = tile.output_range
        variance = y.fixed + y.fresh
        std = (variance + (1e-6 * bound) ** 2 + 1e-30).sqrt()
        near = (y.mean.abs() > bound - _FURTHEST * std).nonzero(as_tuple=True)  # few values may clip
        value, limit, spread = (each.expand_as(y.mean)[near] for each in (y.mean, bound, std))
        above, below = (_tail((side * value - limit) / spread) for side in (1, -1))
        mean = y.mean.index_put(near, value - spread * (above.excess - below.excess))
        within = torch.ones_like(mean).index_put_(near, 1 - above.share - below.share)
        fixed, fresh = rounding_variances(tile.adc.step(bound), y.fresh)
        if not (varies := variance > 0).all():
            fixed, fresh = (each * (varies | (y.mean != 0)) for each in (fixed, fresh))
        return Moments(mean, within * (y.fixed + fixed), within * (y.fresh + fresh))


def rounding_variances(step: torch.Tensor, noise_variance: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The parts of step^2 / 12 that are fixed for a value, and fresh at each read. Noise dithers the quantiser: it
    damps harmonic k of the sawtooth, which has 6 / (pi k)^2 of its power, by exp(-(2 pi k noise / step)^2)."""
    whole = step**2 / 12
    exponent = ((2 * math.pi) ** 2 * noise_variance / (step**2).clamp_min(1e-36)).clamp_max(20)  # underflow is slow
    first = 6 / math.pi**2
    fixed = whole * (
        first * torch.exp(-exponent)
        + (1 - first) * torch.exp(-(4 * exponent).clamp_max(20)) / (1 + (exponent + 1e-12).sqrt())
    )
    return fixed, whole - fixed


class _Tail(NamedTuple):
    """P(z + e > 0), and E[max(z + e, 0)]."""

    share: torch.Tensor
    excess: torch.Tensor


def _tail(z: torch.Tensor) -> _Tail:
    near = z.clamp(-_FURTHEST, _FURTHEST)
    share = torch.special.ndtr(near)
    return _Tail(share, near * share + torch.exp(-(near**2) / 2) / math.sqrt(2 * math.pi) + (z - _FURTHEST).relu())
