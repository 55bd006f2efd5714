"""Converter ranges that minimise the error.

An error counts as the energy distance counts it: a bias in full, and a change in standard deviation by half. Noise that
is larger than a step dithers the quantiser, so that its error is no bias, and a wide range costs little.
"""

import itertools
import math

import torch

_RANGES = torch.logspace(math.log10(0.05), math.log10(2.5), 161)  # as shares of the largest value
# New inputs reach further than the calibration inputs did: factors on their size, and how much each counts.
_FURTHER = {1.0: 0.85, 1.2: 0.12, 1.5: 0.025, 2.0: 0.005}
_TOP, _TYPICAL = 4096, 4096
_PARTS = 4  # of the ranges. Each part looks only at the values that its narrowest clips


def quantisation_error(step: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
    """The squared error of rounding values that have Gaussian noise of that std."""
    whole = step**2 / 12
    exponent = (2 * math.pi * noise / step.clamp_min(1e-30)).square().clamp_max(30)  # an exp that underflows is slow
    bias = whole * torch.exp(-exponent)
    return bias + ((noise**2 + whole - bias).sqrt() - noise) ** 2 / 2


def best_range(
    fit: tuple[torch.Tensor, torch.Tensor],
    held_out: tuple[torch.Tensor, torch.Tensor],
    weights: torch.Tensor,
    codes: int,
    knee: float = math.inf,
) -> torch.Tensor:
    """Each pair holds magnitudes and their noise's stds, as (reads, columns), and `weights` the columns' importance.

    `codes` is the largest code. A range that clips calibration values is taken only if it helps on the held-out ones.
    A weighted squared error beyond `knee` grows as its root, as the energy distance does for a large shift.
    """
    top = max((values + 2 * noise).max() for values, noise in (fit, held_out))
    if not top:
        return top
    ranges = _RANGES.to(top)
    fitted, checked = (
        _errors(values / top, noise / top, weights * top**2, ranges, codes, knee) for values, noise in (fit, held_out)
    )
    total = fitted * len(fit[0]) + checked * len(held_out[0])
    best, wide = total.argmin(), torch.where(ranges >= 1, total, math.inf).argmin()
    return top * ranges[best if checked[best] < checked[wide] else wide]


def _errors(
    values: torch.Tensor, noise: torch.Tensor, weights: torch.Tensor, ranges: torch.Tensor, codes: int, knee: float
) -> torch.Tensor:
    """For each range. Clipping is summed over the largest values, and estimated from a sample of the others."""
    reach, count = (values + 2 * noise).flatten(), values.numel()
    top = reach.topk(min(_TOP, count), sorted=False)
    sample = torch.randint(count, (_TYPICAL,), generator=torch.Generator().manual_seed(0))
    some = (sample if count > _TYPICAL else torch.arange(count)).to(reach.device)

    def clipping(places: torch.Tensor) -> torch.Tensor:
        sizes, order = reach[places].sort(descending=True)
        total, own = torch.zeros_like(ranges), weights[places[order] % len(weights)]
        for (factor, share), (part, some_ranges) in itertools.product(
            _FURTHER.items(), zip(total.chunk(_PARTS), ranges.chunk(_PARTS), strict=True)
        ):
            clipped = int((factor * sizes > some_ranges[0]).sum())
            squares = (factor * sizes[:clipped] - some_ranges[:, None]).relu_().square_().mul_(own[:clipped])
            if knee < math.inf:
                squares /= (squares / knee).add_(1).sqrt_().add_(1).mul_(0.5)
            part += share * squares.sum(1)
        return total

    others = clipping(some[reach[some] < top.values.min()]) / len(some)
    steps, typical = ranges[:, None] / codes, values.flatten()[some]
    if noise.any():
        rounding = quantisation_error(steps, noise.flatten()[some]) * (reach[some] > 0)
    else:  # inputs that take few values may lie on the codes of some ranges
        rounding = ((typical / steps).round() * steps - typical) ** 2
    return clipping(top.indices) / count + others + (rounding * weights[some % len(weights)]).mean(1)


def importance(variances: torch.Tensor, noise: torch.Tensor | None = None) -> torch.Tensor:
    """Weights for outputs with those variances, between those of an absolute error and of a relative one.

    `noise` is the part of each that the weights' stds give. A posterior is wide where the loss is flat, so an output
    with much of it counts little.
    """
    weights = 1 / (variances + max(float(variances.median()), float(variances.mean()) / 100) + 1e-30)
    if noise is None or not noise.any():
        return weights
    return weights * 2 / (1 + noise / noise[noise > 0].quantile(0.1))
