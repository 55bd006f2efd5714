"""The converters round and clip, and the ADCs differ.

An ADC gives v (1 + gain error) + LSB (offset + INL x bow), where bow = 2.6 u (1 - u^2) of u = v / range.

The three are drawn and stored together. Each setting is a standard deviation between ADCs, and the columns that share
an ADC share its errors.
"""

import math
from typing import Any, NamedTuple

import torch
from pydantic import Field

from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.programming.spec import Spec
from crossbar.streams import derive
from crossbar.tile import Moments, Tile

_FURTHEST = 6  # in standard deviations, that a Gaussian is taken to reach
_SETTINGS = "adc_offset", "adc_gain_error", "adc_nonlinearity"


class DacQuantisation(NonIdeality):
    """The DAC rounds and clips each input."""

    name = "DAC"
    term = "DAC quantisation"
    remedy = "more dac_bits in `hardware`"
    timing = Timing.READ
    shared_off = {"dac_bits": None, "bit_serial": False}
    needs_ranges = True
    seen_by_training = True

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.hardware.dac_bits)

    def eased(self, spec: Spec) -> dict[str, Any]:
        return {"dac_bits": min((spec.hardware.dac_bits or 0) + 2, 24)}

    def on_inputs(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        return tile.dac.convert(x, tile.input_range)

    def expected_inputs(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        return tile.dac.rounded(x, tile.input_range)


class AdcQuantisation(NonIdeality):
    """The ADC rounds and clips each tile's currents."""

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


class _AdcError(NonIdeality):
    timing = Timing.CHIP
    within_adc = True
    in_aihwkit = False

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.hardware.adc_bits) and any(dict(self).values())


def drawn_adc_errors(ranges: torch.Tensor, column_tiles: list[slice], spec: Spec, key: int) -> torch.Tensor | None:
    """(offset, gain error and non-linearity, banks, rows of tiles, columns), for ADCs of those `ranges`."""
    stds = [getattr(spec.hardware, name) or 0.0 for name in _SETTINGS]
    if not (spec.hardware.adc_bits and any(stds)):
        return None
    generator = torch.Generator().manual_seed(derive(key, "ADC errors"))
    normal = torch.randn(len(stds), *ranges.shape, generator=generator, dtype=torch.float64)
    shared = spec.hardware.cost.columns_per_adc
    first = [tile.start + torch.arange(tile.stop - tile.start) // shared * shared for tile in column_tiles]
    return (normal[..., torch.cat(first)] * normal.new_tensor(stds).view(-1, 1, 1, 1)).to(ranges)


class AdcGainError(_AdcError):
    adc_gain_error: float | None = Field(default=None, ge=0, le=0.3)

    name = "ADC gain error"
    term = "ADC gain error"
    remedy = "ADCs whose gains match better"
    is_measurable = True

    def on_currents(self, y: torch.Tensor, tile: Tile) -> torch.Tensor:
        return y * (1 + _drawn("adc_gain_error", tile))

    def expected_currents(self, y: Moments, tile: Tile) -> Moments:
        variance = (self.adc_gain_error or 0.0) ** 2
        return Moments(y.mean, y.fixed + (y.mean**2 + y.fixed) * variance, y.fresh * (1 + variance))


class AdcNonlinearity(_AdcError):
    adc_nonlinearity: float | None = Field(default=None, ge=0, le=1e6)  # at the bow's peak, in LSB

    name = "ADC non-linearity"
    term = "ADC integral non-linearity"
    remedy = "ADCs that are more linear"

    def on_currents(self, y: torch.Tensor, tile: Tile) -> torch.Tensor:
        return y + _drawn("adc_nonlinearity", tile) * _bow(y / (1 + _drawn("adc_gain_error", tile)), tile)

    def expected_currents(self, y: Moments, tile: Tile) -> Moments:
        return y._replace(fixed=y.fixed + ((self.adc_nonlinearity or 0.0) * _bow(y.mean, tile)) ** 2)


class AdcOffset(_AdcError):
    adc_offset: float | None = Field(default=None, ge=0, le=1e6)  # in LSB

    name = "ADC offset"
    term = "ADC offset"
    remedy = "ADCs with smaller offsets"
    is_measurable = True

    def on_currents(self, y: torch.Tensor, tile: Tile) -> torch.Tensor:
        return y + _drawn("adc_offset", tile) * tile.adc.step(tile.output_range)

    def expected_currents(self, y: Moments, tile: Tile) -> Moments:
        return y._replace(fixed=y.fixed + ((self.adc_offset or 0.0) * tile.adc.step(tile.output_range)) ** 2)


def _drawn(setting: str, tile: Tile) -> torch.Tensor:
    assert tile.adc_errors is not None
    return tile.adc_errors[_SETTINGS.index(setting), tile.bank, tile.number]


def _bow(y: torch.Tensor, tile: Tile) -> torch.Tensor:
    """It peaks at one LSB."""
    u = (y / tile.output_range.clamp_min(1e-30)).clamp(-1, 1)
    return tile.adc.step(tile.output_range) * 6.75**0.5 * u * (1 - u**2)
