"""The nearest-level mapping, and what a device holds of any targets. Hardware-aware training calls both."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from crossbar.programming import intrinsic, levels, tunable
from crossbar.programming.conductance_map import Targets
from crossbar.programming.spec import Spec
from devices.shapes.law import Floats

_SHARES = np.linspace(-1, 1, 513)[:, None]


class Held(NamedTuple):
    """`error` is the std of a mean's programming error. `clipped` marks the stds outside the device's range."""

    mean: Floats
    std: Floats
    error: Floats
    clipped: np.ndarray


def nearest_targets(mean: Floats, std: Floats, spec: Spec) -> Targets:
    """Of (rows, columns). The largest mean takes the whole range, unless an intrinsic device needs a smaller share."""
    largest = intrinsic.choose_largest(mean, std, spec) if spec.device_std else levels.largest_of(mean, spec)
    largest, ceiling = np.broadcast_to(largest, mean.shape[1]).astype(float), tunable.choose_ceiling(std, spec)
    if spec.hardware.column_scaling and not spec.device_std:
        # Scaling up a column of vanishing means would scale up its noise, and with it the whole tile's ADC range.
        largest = np.where(largest <= largest.max() / 1000, np.maximum(largest, ceiling), largest)
    return Targets(mean, std, largest, ceiling)


def held_means(targets: Targets, spec: Spec) -> Floats:
    """Those of `held`, in a fraction of its memory."""
    return levels.quantised_share(targets.mean, targets.largest, spec) * targets.largest


def held(targets: Targets, spec: Spec) -> Held:
    """What programming aims at, before its random errors."""
    share = levels.quantised_share(targets.mean, targets.largest, spec)
    mean, wanted = share * targets.largest, targets.std
    if not spec.device_std:
        cells, gain, _, _ = tunable.tune(wanted, targets.ceiling, spec)
        limits = spec.noise_range
        floor = targets.ceiling * limits.minimum / limits.maximum if limits else 0.0
        error = (
            np.sqrt(reach(share, spec).error_at_least) * targets.largest if spec.fixed_error else np.zeros_like(mean)
        )
        return Held(mean, cells * gain, error, (wanted < floor) | ((wanted > targets.ceiling) & bool(limits)))
    _, least, most, first, last = (each * targets.largest**2 for each in reach(share, spec))
    variance = (wanted**2).clip(least, most)
    raised = (variance - least) / np.where(most > least, most - least, 1)
    return Held(mean, np.sqrt(variance), np.sqrt(first + (last - first) * raised), variance != wanted**2)


def reach(share: Floats, spec: Spec) -> intrinsic.Reach:
    """For means that are those shares of a `largest` of 1, from a table."""
    place = (share + 1) * (len(_SHARES) - 1) / 2
    below = np.minimum(place.astype(np.intp), len(_SHARES) - 2)
    beyond = place - below
    return intrinsic.Reach(share, *(row[below] + np.diff(row)[below] * beyond for row in _variances_by_share(spec)))


@lru_cache(maxsize=16)
def _variances_by_share(spec: Spec) -> Floats:
    one, variances = np.ones(1), np.zeros((4, len(_SHARES), 1))
    if spec.device_std:
        variances[:] = intrinsic.reach(_SHARES, one, spec)[1:]
    elif spec.fixed_error:
        errors = spec.fixed_error(levels.conductances(_SHARES, one, spec))
        variances[2:] = ((errors * levels.gains(one, spec)[0][:, None, None]) ** 2).sum((0, 1))
    return variances[..., 0]
