"""Intrinsic cells: a pair's difference sets the mean, and its common-mode conductance sets the std."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from crossbar.cell_kinds.cell import Cell, sampled_rows
from crossbar.cells import Cells, Plane
from crossbar.compiling import compiled
from crossbar.programming.conductance_map import Block, ConductanceMap, signed_sum
from crossbar.programming.levels import as_shares, conductances, held_shares, held_variances, largest_of
from crossbar.programming.per_device import with_conductance, with_expected_error
from crossbar.programming.spec import Spec
from devices import Shape
from devices.cards.sections import Curve
from devices.shapes.law import Floats

TOLERANCE = 0.02  # a std within this share of the wanted one counts as reached
_LIFTS = np.concatenate([[0], np.geomspace(1 / 512, 1 / 16, 6)[:-1], np.arange(1, 17) / 16])
_CURVE_STEPS = 4096
_MORE_ERROR, _TOLERATED_ERROR = 1.5, 0.01


class Reach(NamedTuple):
    """The means as held, and the least and the greatest variance of the read noise that go with each.

    The variance of the programming error follows the common level too, so it is given at both.
    """

    held: Floats
    least: Floats
    most: Floats
    error_at_least: Floats
    error_at_most: Floats


@dataclass(frozen=True)
class IntrinsicCell(Cell):
    device_std: Curve

    limit = "reachable stds"
    is_always_noisy = True
    noise_name = "device_std"

    @property
    def noise_ratio(self) -> float | None:
        stds = self.device_std(self.spec.conductances)
        return float(stds.max() / stds.min()) if stds.min() > 0 else None

    @property
    def error_over_noise(self) -> float:
        """In the median over the range."""
        if not self.spec.fixed_error:
            return 0.0
        conductances = self.spec.conductances
        return float(np.median(self.spec.fixed_error(conductances) / self.device_std(conductances).clip(1e-30)))

    def full_scale(self, mean: Floats, std: Floats) -> Floats:
        return np.broadcast_to(_choose_full_scale(mean, std, self.spec), mean.shape[1]).astype(float)

    def placed(self, block: Block, std: Floats) -> Block:
        target, below, above = _set_common_mode(block.target, std, self.spec)
        return replace(block.with_devices(conductance=target), target=target, below_floor=below, above_ceiling=above)

    def with_read_noise(self, block: Block) -> Block:
        """In the tile model, it is the root mean square at one std of the conductance on either side."""
        conductance = block.devices.conductance
        if not np.any(block.variance):
            return block.with_devices(noise_std=self.device_std(conductance))
        below, above = (self.device_std(conductance + side * np.sqrt(block.variance)) for side in (-1, 1))
        return block.with_devices(noise_std=np.sqrt((below**2 + above**2) / 2))

    def with_fixed_noise(self, block: Block, error: Floats, expected: bool) -> Block:
        if expected:
            return with_expected_error(block, Shape("gaussian"), 0.0, error)
        return with_conductance(block, block.devices.conductance + error * ~block.stuck)

    def banks(self, devices: ConductanceMap, effective: Floats, passed: Floats, dtype: torch.dtype) -> list[Cells]:
        """The second device of a pair is subtracted, and so is its skew."""
        signs = np.array([1, -1])[: effective.shape[1], None, None]
        scales = torch.from_numpy(devices.noise_std * (passed * signs)).to(dtype)
        return [
            Cells(mean, [Plane(scale, self.spec.shape) for scale in of_slice])
            for mean, of_slice in zip(torch.from_numpy(signed_sum(effective)).to(dtype), scales, strict=True)
        ]

    def variance_range(self, share: Floats) -> tuple[Floats, Floats]:
        found = _reach(share.reshape(-1, 1), self.spec)
        return found.least.reshape(share.shape), found.most.reshape(share.shape)

    def nearest_variance(self, variance: Floats, least: Floats, most: Floats) -> Floats:
        return variance.clip(least, most)


def _choose_full_scale(mean: Floats, std: Floats, spec: Spec) -> Floats:
    """A larger one magnifies the read noise, and the errors of the means with it.

    Among those that clip no mean, it is the smallest that minimises sum (|v - v*| + q^2 + p)^2, where v* is a weight's
    wanted variance, v the nearest that its pair can have, q its quantisation error and p its programming variance.
    The means come first: q^2 + p may grow by half from what the whole range gives, or to 1% of their mean square.
    """
    assert spec.device_std is not None
    least = largest_of(mean, spec)
    loudest = spec.device_std(np.linspace(spec.low, spec.high, 65)).max()
    most = np.maximum(least, 4 * largest_of(std, spec) * spec.span / loudest if loudest else 0)
    if (most == least).all():
        return least
    mean, std = sampled_rows(mean, std, spec.hardware.column_scaling)
    least, high = least[: mean.shape[1]], most[: mean.shape[1]]
    low = np.maximum(least, high * 1e-4)
    allowed = np.maximum(_MORE_ERROR * _mapping_error(mean, std, least, spec)[1], _TOLERATED_ERROR * (mean**2).mean(0))
    allowed = np.where(mean.any(0), allowed, np.inf)  # a source of noise has no means to keep
    for _ in range(3):
        trials = low * (high / np.where(low > 0, low, 1)) ** np.linspace(0, 1, 13)[:, None]
        errors, of_means = np.array([_mapping_error(mean, std, trial, spec) for trial in trials]).swapaxes(0, 1)
        errors[1:][of_means[1:] > allowed] = np.inf
        best = (errors <= errors.min(0) * 1.0001 + 1e-12 * (std**4).mean(0)).argmax(0)
        low, chosen, high = (np.take_along_axis(trials, (best + k).clip(0, 12)[None], 0)[0] for k in (-1, 0, 1))
    return chosen


def _set_common_mode(base: Floats, std: Floats, spec: Spec) -> tuple[Floats, int, int]:
    """Raise both devices of each top-slice pair to the lowest common level that gives the wanted std, or the nearest.

    Also returns how many stds stay above what was wanted (it is below the floor), and how many below.
    """
    assert spec.device_std is not None
    lifted = base.copy()
    if spec.has_pairs and not spec.positions:  # on uneven levels, a lift would change the pair's difference
        of_others = spec.device_std(base[1:]) ** 2 * spec.slice_gains[1:, None, None, None] ** 2
        wanted = ((std * spec.span) ** 2 - of_others.sum((0, 1))) / spec.slice_gains[0] ** 2
        places = ((base[0] - spec.low) * (_CURVE_STEPS / spec.span)).reshape(2, -1)
        lift = _lifts(places, wanted.ravel(), _sampled_curve(spec), _LIFTS).reshape(std.shape) / _CURVE_STEPS
        lifted[0] += spec.span * (np.round(lift * (spec.levels - 1)) / (spec.levels - 1) if spec.levels else lift)
    reached = np.sqrt(held_variances(spec.device_std(lifted) ** 2, spec))
    return lifted, int((reached > std * (1 + TOLERANCE)).sum()), int((reached < std * (1 - TOLERANCE)).sum())


@lru_cache(maxsize=16)
def _sampled_curve(spec: Spec) -> Floats:
    """The read noise at evenly spaced conductances, so that finding one takes no search."""
    assert spec.device_std is not None
    return spec.device_std(spec.low + spec.span * np.arange(_CURVE_STEPS + 2) / _CURVE_STEPS)


@compiled()
def _pair_variance(first: float, second: float, curve: Floats) -> float:
    total = 0.0
    for place in (first, second):
        below = np.uintp(np.intp(place))
        std = curve[below] + (curve[below + np.uintp(1)] - curve[below]) * (place - np.floor(place))
        total += std * std
    return total


@compiled()
def _lifts(places: Floats, wanted: Floats, curve: Floats, shares: Floats) -> Floats:
    """In steps of the curve. A scan finds each pair's first crossing of its wanted variance, or its nearest approach.

    Bisection then narrows the crossings, for all pairs in turn, so that no step waits for the one before it.
    """
    low = np.zeros(len(wanted))
    width = np.zeros(len(wanted))
    sign = np.empty(len(wanted))
    rises = (np.diff(curve) >= 0).all()
    for k in range(len(wanted)):
        first, second = places[0, k], places[1, k]
        room = max(_CURVE_STEPS - max(first, second), 0.0)
        start = _pair_variance(first, second, curve) - wanted[k]
        nearest = abs(start)
        best = 0.0
        sign[k] = start
        for step in range(1, 0 if rises and start >= 0 else len(shares)):
            lift = shares[step] * room
            error = _pair_variance(first + lift, second + lift, curve) - wanted[k]
            if error * start < 0:
                best, width[k] = shares[step - 1] * room, lift - shares[step - 1] * room
                break
            best = lift if abs(error) < nearest * (1 - 1e-9) else best
            nearest = min(nearest, abs(error))
        low[k] = best
    crossed = np.flatnonzero(width)
    for _ in range(12):
        for pair in crossed:
            width[pair] /= 2
            lift = low[pair] + width[pair]
            error = _pair_variance(places[0, pair] + lift, places[1, pair] + lift, curve) - wanted[pair]
            low[pair] += width[pair] * (error * sign[pair] > 0)
    return low + width / 2


def _reach(share: Floats, spec: Spec) -> Reach:
    assert spec.device_std is not None
    base = conductances(share, spec)
    lifts = np.array([0, *_LIFTS[3::3], 1] if spec.has_pairs else [0])
    variances = np.array([_variance(base, lift, spec.device_std, spec) for lift in lifts])
    errors = [
        _variance(base, lifts[end(0)], spec.fixed_error, spec) if spec.fixed_error else np.zeros_like(share)
        for end in (variances.argmin, variances.argmax)
    ]
    return Reach(held_shares(base, spec), variances.min(0), variances.max(0), *errors)


def _mapping_error(mean: Floats, std: Floats, full_scale: Floats, spec: Spec) -> tuple[Floats, Floats]:
    """For each column: the error that the full scale minimises, and the mean squared error of the means."""
    held, *variances = _reach(as_shares(mean, full_scale), spec)
    least, most, first, last = (each * full_scale**2 for each in variances)
    reached = (std**2).clip(least, most)
    error = first + (last - first) * (reached - least) / np.where(most > least, most - least, 1)
    of_means = (held * full_scale - mean) ** 2 + error
    return ((np.abs(reached - std**2) + of_means) ** 2).mean(0), of_means.mean(0)


def _variance(base: Floats, lift: Floats | float, std: Curve, spec: Spec) -> Floats:
    """Of each weight, with the top slice raised by a share of the room above it."""
    top = base[:1] + lift * (spec.high - base[0].max(0))
    return held_variances(std(np.concatenate([top, base[1:]])) ** 2, spec)
