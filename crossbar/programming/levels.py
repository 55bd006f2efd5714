"""From shares of the full scale to conductances, and back: quantisation to the nearest level, and bit slicing."""

import numpy as np

from crossbar.programming.conductance_map import signed_sum
from crossbar.programming.spec import Spec
from devices.shapes.law import Floats


def largest_of(values: Floats, spec: Spec) -> Floats:
    """For each column: its own largest magnitude with column scaling, else the array's."""
    each = np.abs([values.max(0), values.min(0)]).max(0).astype(float)
    return each if spec.hardware.column_scaling else np.full_like(each, each.max())


def as_shares(weights: Floats, full_scale: Floats) -> Floats:
    """A column whose full scale is 0 holds nothing."""
    return weights / np.where(full_scale > 0, full_scale, np.inf)


def on_levels(share: Floats, spec: Spec) -> Floats:
    """Clipped to [-1, 1], and rounded to the nearest level."""
    share = share.clip(-1, 1)
    if spec.positions:
        own = np.array(spec.positions, share.dtype)
        held = np.append(-own[:0:-1], own) if spec.has_pairs else 2 * own - 1
        return held[np.searchsorted((held[1:] + held[:-1]) / 2, share)]
    return np.rint(share * spec.steps) / spec.steps if spec.steps else share


def conductances(share: Floats, spec: Spec) -> Floats:
    """code = round(steps x share), whose digits in base `levels` go on the slices.

    The result is (slices, 2 or 1, rows, columns), most significant slice first. One device of a pair is at G_min.
    """
    share = on_levels(share, spec)
    if spec.slices == 1:
        filled = np.abs(share)[None] if spec.has_pairs else (share[None] + 1) / spec.slice_gains[0]
    else:
        assert spec.levels and spec.steps
        code = np.rint(share * spec.steps)
        places = spec.levels ** np.arange(spec.slices - 1.0, -1, -1)
        digits = (np.abs(code) if spec.has_pairs else code + spec.steps) // places[:, None, None] % spec.levels
        filled = digits / (spec.levels - 1)
    sides = [filled * (share > 0), filled * (share < 0)] if spec.has_pairs else [filled]
    return spec.low + spec.span * np.stack(sides, axis=1)


def held_shares(conductance: Floats, spec: Spec) -> Floats:
    """What conductances of (slices, 2 or 1, rows, columns) stand for."""
    return (signed_sum(conductance) * spec.slice_gains[:, None, None]).sum(0) / spec.span - spec.reference


def held_variances(variance: Floats, spec: Spec) -> Floats:
    """Likewise, of the devices' independent errors."""
    return (variance.sum(1) * spec.slice_gains[:, None, None] ** 2).sum(0) / spec.span**2
