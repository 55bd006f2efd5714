"""Mapping means to conductances: quantisation to the nearest level, and bit slicing."""

import numpy as np

from crossbar.programming.spec import Spec
from devices.shapes.law import Floats


def largest_of(values: Floats, spec: Spec) -> Floats:
    """For each column: its own largest magnitude with column scaling, else the array's."""
    each = np.abs([values.max(0), values.min(0)]).max(0).astype(float)
    return each if spec.hardware.column_scaling else np.full_like(each, each.max())


def quantised_share(mean: Floats, largest: Floats, spec: Spec) -> Floats:
    """mean / largest, clipped to [-1, 1] and rounded to the nearest level."""
    share = (mean / np.where(largest > 0, largest, 1)).clip(-1, 1)
    return np.round(share * spec.steps) / spec.steps if spec.steps else share


def conductances(mean: Floats, largest: Floats, spec: Spec) -> Floats:
    """code = round(steps x mean / largest), whose digits in base `levels` go on the slices.

    The result is (slices, 2 or 1, rows, columns), most significant slice first. One device of a pair is at G_min.
    """
    share = quantised_share(mean, largest, spec)
    paired = spec.hardware.mapping == "differential"
    if spec.levels is None or spec.steps is None:
        filled = np.abs(share)[None] if paired else (share[None] + 1) / 2
    else:
        code = np.round(share * spec.steps)
        digits = (np.abs(code) if paired else code + spec.steps)[None]
        if spec.slices > 1:
            digits = digits // (spec.levels ** np.arange(spec.slices - 1.0, -1, -1))[:, None, None] % spec.levels
        filled = digits / (spec.levels - 1)
    sides = [filled * (share > 0), filled * (share < 0)] if paired else [filled]
    return spec.low + spec.span * np.stack(sides, axis=1)


def gains(largest: Floats, spec: Spec) -> tuple[Floats, Floats]:
    """Each slice's weight per siemens, as (slices, columns), and the offset that is taken off digitally."""
    paired = spec.hardware.mapping == "differential"
    if spec.levels is None or spec.steps is None:
        per_slice = np.array([1.0 if paired else 2.0])
    else:
        per_slice = spec.levels ** np.arange(spec.slices - 1.0, -1, -1) * (spec.levels - 1) / spec.steps
    gain = per_slice[:, None] * largest / spec.span
    return gain, np.zeros_like(largest) if paired else gain.sum(0) * spec.low + largest
