"""Converter ranges that minimise the error."""

import math
from dataclasses import replace

import torch

from crossbar.converters import Dac
from crossbar.mapping.problem import Reads, noise_loss
from crossbar.model.tile_model import TileModel
from crossbar.nonidealities.adc_quantisation import rounding_variances
from crossbar.quantisation import largest_code

_RANGES = 2.0 ** (torch.arange(-48, 17) / 12)  # as shares of the largest value
# New inputs reach further than the calibration inputs did: factors on their size, and how much each counts.
_FURTHER = torch.tensor([[1.0, 1.2, 1.5, 2.0], [0.85, 0.12, 0.025, 0.005]])
_LARGEST, _TYPICAL = 256, 1024
_OF_DITHERED = 0.05


def input_range(dac: Dac, reads: Reads, row_price: torch.Tensor, output_noise: float, fitted: bool) -> torch.Tensor:
    """For inputs that are not scaled. `output_noise` is the loss that the circuit's noise gives at a range of 1."""
    sizes = reads.x.abs()
    if not (fitted and (dac.bits or output_noise)):
        return dac.range_of(sizes)
    if not dac.bits:  # nothing clips, but a row cannot be driven harder than in full
        return sizes.max()
    return _best_range(sizes, None, reads.weight, row_price, largest_code(dac.bits), output_noise)


def with_output_ranges(model: TileModel, reads: Reads, price: torch.Tensor, fitted: bool, bayesian: bool) -> TileModel:
    """`price` is each column's. If it is not `fitted`, a range holds the largest current."""
    path = model.path
    if not (fitted and path.adc.bits):
        return model.with_widest_ranges(reads.x)
    ranges = torch.zeros_like(path.output_ranges)
    gains = path.column_gains
    divisor = gains.clamp_min(1e-30)
    for tile, inputs, currents in model.currents(reads.x):
        by_read = reads.weight if inputs.scale is None else reads.weight * inputs.scale[:, 0] ** 2
        by_read = by_read.repeat_interleave(len(currents.mean) // len(reads))
        by_column = price * (gains if path.tile_gains is None else gains * path.tile_gains[inputs.number]) ** 2
        noise = ((currents.fresh + currents.fixed).sqrt() / divisor).expand_as(currents.mean)
        reach = (currents.mean.abs() / divisor + 2 * noise) * (gains > 0)
        for columns in path.column_tiles:
            dither = noise[:, columns] if bayesian else None
            best = _best_range(reach[:, columns], dither, by_read, by_column[columns], largest_code(path.adc.bits))
            ranges[tile.bank, inputs.number, columns] = best * gains[columns]
        widest = tile.adc.reach(currents.mean, currents.fresh).amax(0)
        ranges[tile.bank, inputs.number] += widest * (gains == 0)
    return replace(model, path=replace(path, output_ranges=ranges))


def _best_range(
    sizes: torch.Tensor,
    noise: torch.Tensor | None,
    by_read: torch.Tensor,
    by_column: torch.Tensor,
    codes: int,
    at_one: float = 0.0,
) -> torch.Tensor:
    """Of magnitudes of (reads, columns), whose squared errors count by the product of the two weights.

    Clipping is summed over the largest values, and estimated from a sample of the others. `noise` holds stds that the
    values should have, which dither the rounding and hide it. `at_one` is a further loss, which goes as the range
    squared.
    """
    if not (top := sizes.max()):
        return top
    values = sizes.flatten()
    ranges = top * _RANGES.to(top)
    largest = values.topk(min(_LARGEST, len(values)), sorted=False)
    typical = torch.arange(len(values), device=values.device)
    if len(values) > _TYPICAL:
        typical = torch.randint(len(values), (_TYPICAL,), generator=torch.Generator().manual_seed(0)).to(values.device)

    def weights(places: torch.Tensor) -> torch.Tensor:
        # A few reads stand for all that may clip, so none of them counts for nothing.
        return by_read[places // len(by_column)].maximum(by_read.median()) * by_column[places % len(by_column)]

    factors, shares = _FURTHER.to(top)
    beyond = (factors[:, None, None] * largest.values - ranges[:, None]).relu_().square_()
    loss = shares @ (beyond @ weights(largest.indices))
    some = values[typical]
    each_counts = weights(typical) * len(values) / len(typical)
    loss += (some - ranges[:, None]).relu_().square_() @ (each_counts * (some < largest.values.min()))
    steps = ranges[:, None] / codes
    if noise is None:  # values that are few may lie on the codes of some ranges
        rounding = ((some / steps).round_() * steps - some).square_()
    else:
        variance = noise.flatten()[typical] ** 2
        fixed, fresh = rounding_variances(steps, variance)
        rounding = fixed + noise_loss(variance + fresh, variance) + _OF_DITHERED * fresh
    loss += rounding @ each_counts + len(sizes) * at_one * ranges**2
    return ranges[loss.nan_to_num(math.inf).argmin()]
