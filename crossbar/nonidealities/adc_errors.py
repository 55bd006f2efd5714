"""How ADCs differ: v (1 + gain error) + LSB (offset + INL x bow), where bow = 2.6 u (1 - u^2) of u = v / range.

The three are drawn and stored together. Each setting is a standard deviation between ADCs, and the columns that share
an ADC share its errors.
"""

import torch
from pydantic import Field

from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.programming.spec import Spec
from crossbar.streams import derive
from crossbar.tile import Moments, Tile

_SETTINGS = "adc_offset", "adc_gain_error", "adc_nonlinearity"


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
