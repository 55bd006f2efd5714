"""A posterior as programmed copies: each copy's weights are one draw, of which the device's own errors are a part.

weight = level(mean + s N(0, 1)) + error,   with s^2 = max(0, std^2 - the error's variance), less the rounding's.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from crossbar.cell_kinds import cell_of
from crossbar.engines.draws import GAUSSIAN, draws
from crossbar.nonidealities import active_in
from crossbar.nonidealities.programming_errors import ProgrammingError
from crossbar.nonidealities.read_noise_errors import SlowNoise
from crossbar.programming.conductance_map import Targets
from crossbar.programming.levels import held_variances
from crossbar.programming.per_device import rectified_moments
from crossbar.programming.spec import Spec
from crossbar.programming.writing import placed
from devices.shapes.law import Floats

ROOM = 2.5  # stds beyond its mean that the conductance range holds of a weight
_SHARES = np.linspace(-1, 1, 513)
_DITHERED, _NEIGHBOURS = 0.45, 2  # a std in levels, above which rounding adds 1/12 and no bias


def own_variance(targets: Targets, spec: Spec) -> Floats:
    """What the devices scatter by from copy to copy and from read to read, at one std on either side of the mean."""
    table = _own_variance_by_share(spec)
    shares = ((targets.mean + side * targets.std).clip(-1, 1) for side in (-1, 1))
    below, above = (table[((share + 1) * (len(table) // 2) + 0.5).astype(np.intp)] for share in shares)
    return (below + above) / 2


def std_to_draw(targets: Targets, spec: Spec) -> Floats:
    """Over means anywhere between two levels, a draw of s levels scatters by s^2 + 1/12 once it is rounded, or by
    s / sqrt(pi) if it is narrow."""
    variance = (targets.std.astype(float) ** 2 - own_variance(targets, spec)).clip(0)
    if not spec.steps:
        return np.sqrt(variance)
    in_levels = variance * spec.steps**2
    drawn = np.where(in_levels < 0.16, math.sqrt(math.pi) * in_levels, np.sqrt((in_levels - 1 / 12).clip(0)))
    return drawn / spec.steps


def one_draw(mean: Floats, std: Floats, key: int) -> Targets:
    """Of the `std_to_draw`."""
    return Targets.without_noise(mean + std * draws(GAUSSIAN, len(mean), mean.shape[1], key).numpy())


def moments_of_draws(targets: Targets, spec: Spec) -> tuple[Floats, Floats]:
    """The mean and the variance of what the copies aim at, within the range and on its levels."""
    room, variance = rectified_moments(GAUSSIAN, 1 - np.abs(targets.mean), std_to_draw(targets, spec))
    share = np.where(targets.mean < 0, -1, 1) * (1 - room)
    if not spec.steps:
        return share, variance
    codes, variance = _rounded(share * spec.steps, np.sqrt(variance) * spec.steps)
    return codes / spec.steps, variance / spec.steps**2


def _rounded(mean: Floats, std: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance of a Gaussian that is rounded to whole numbers."""
    nearest = np.rint(mean)
    first = np.zeros_like(mean)
    second = np.zeros_like(mean)
    for step in range(1, _NEIGHBOURS + 1):
        up, down = (special.ndtr((side * (mean - nearest) - step + 0.5) / std.clip(1e-9)) for side in (1, -1))
        first, second = first + up - down, second + (2 * step - 1) * (up + down)
    is_dithered = std > _DITHERED
    return np.where(is_dithered, mean, nearest + first), np.where(is_dithered, std**2 + 1 / 12, second - first**2)


@lru_cache(maxsize=16)
def _own_variance_by_share(spec: Spec) -> Floats:
    cell = cell_of(spec)
    block = cell.with_read_noise(placed(Targets.without_noise(_SHARES[:, None]), spec))
    for each in active_in(spec):
        block = each.expected_devices(block, spec) if isinstance(each, ProgrammingError | SlowNoise) else block
    variance = np.broadcast_to(block.variance, block.target.shape)
    if cell.is_always_noisy:
        variance = variance + block.devices.noise_std**2
    return held_variances(variance, spec)[:, 0]
