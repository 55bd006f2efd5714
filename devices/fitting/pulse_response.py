"""One direction's steps, from its runs of readings.

A reading is the conductance plus read noise r, and a pulse adds the mean step plus write noise w. So a difference of
readings scatters by var w + 2 var r, and neighbouring differences have a covariance of -var r. That tells them apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from devices.cards.pulses import PulseSteps
from devices.cards.sections import Curve
from devices.fitting.kinds.kind import curve
from devices.shapes.law import Floats
from devices.shapes.shape import Shape

_KNOTS, _STEPS_A_KNOT, _READINGS_A_POINT = (2, 3, 5, 9, 17, 33), 6, 150
_FEWEST_TO_SEPARATE, _FEWEST_CELLS = 100, 3
_SURE, _Z = 3.0, 1.96  # standard errors: for a finding, and for a 95% interval
_LEAST_SKEW, _LEAST_KURTOSIS = 0.3, 0.5

Interval = tuple[float, float]


@dataclass(frozen=True)
class Response:
    """`write_noise` is one pulse's, as a root mean square; unless it `is_separated`, the read noise is in it too.
    `read_noise` is None unless it clearly shows. `intervals` hold 95% for the mean `step` and for those figures."""

    steps: PulseSteps
    step: float
    write_noise: float
    read_noise: float | None
    is_separated: bool
    spread: float | None
    intervals: dict[str, Interval]


def response(runs: Sequence[Floats], cells: Sequence[int]) -> Response:
    """`cells` numbers each run's cell."""
    place, change = np.concatenate([run[:-1] for run in runs]), np.concatenate([*map(np.diff, runs)])
    sizes = [len(run) - 1 for run in runs]
    cell, run = np.repeat(np.unique(cells, return_inverse=True)[1], sizes), np.repeat(np.arange(len(runs)), sizes)
    gains = np.ones(cell.max() + 1)
    for _ in range(3):
        mean = _mean_curve(place, change, gains[cell])
        if len(gains) >= _FEWEST_CELLS:
            gains = (np.bincount(cell, change * mean(place)) / np.bincount(cell, mean(place) ** 2)).clip(0.01)
            gains /= gains.mean()
    left = change - gains[cell] * mean(place)
    count = len(left)
    left *= np.sqrt(count / max(count - len(mean.values) - len(gains) + 1, 1))
    products = (left[1:] * left[:-1])[run[1:] == run[:-1]]
    of_reads, reads_error = max(-float(products.mean()), 0.0), float(products.std() / np.sqrt(len(products)))
    is_separated = count >= _FEWEST_TO_SEPARATE
    of_reads = min(of_reads, left.var() / 2) if is_separated else 0.0
    of_writes = float(np.mean(left**2)) - 2 * of_reads
    writes_error = float(np.hypot((left**2).std() / np.sqrt(count), 2 * reads_error * is_separated))
    parts = in_parts(place)
    stds = [np.sqrt(max(np.mean(left[part] ** 2) - 2 * of_reads, 0.0)) for part in parts]
    std = curve([place[part].mean() for part in parts], stds)
    is_mostly_writes = of_writes > 2 * of_reads and bool(min(stds))
    shape = (
        _shape_of_differences(left / np.sqrt(std(place) ** 2 + 2 * of_reads), of_writes / np.mean(left**2))
        if is_mostly_writes
        else Shape("gaussian")
    )

    step = float(np.mean(mean(place)))
    step_error = np.sqrt(max(of_writes, 0.0) / count + 2 * of_reads * len(runs) / count**2)
    intervals = {"write_noise": _about_a_root(of_writes, writes_error)}
    spread = None
    if len(gains) >= _FEWEST_CELLS:
        by_chance = np.mean(max(of_writes, 0.0) / np.bincount(cell, (gains[cell] * mean(place)) ** 2))
        scatter = float(np.log(gains).var(ddof=1))
        spread = min(float(np.sqrt(max(scatter - by_chance, 0.0))), 3.0)
        least, most = scatter * (len(gains) - 1) / stats.chi2.ppf([0.975, 0.025], len(gains) - 1) - by_chance
        intervals["spread"] = max(least, 0.0) ** 0.5, max(most, 0.0) ** 0.5
        step_error = np.hypot(step_error, step * gains.std(ddof=1) / np.sqrt(len(gains)))
    intervals["step"] = step - _Z * float(step_error), step + _Z * float(step_error)
    if is_separated:
        intervals["read_noise"] = _about_a_root(of_reads, reads_error)
    return Response(
        steps=PulseSteps(mean=mean, std=std, shape=shape),
        step=step,
        write_noise=float(np.sqrt(max(of_writes, 0.0))),
        read_noise=of_reads**0.5 if of_reads > _SURE * reads_error else None,
        is_separated=is_separated,
        spread=spread,
        intervals=intervals,
    )


def in_parts(conductances: Floats, readings: float | None = None) -> list[np.ndarray]:
    """From the lowest up, with enough readings in each for a std."""
    count = int(np.clip((readings or len(conductances)) // _READINGS_A_POINT, 1, min(8, len(conductances))))
    return np.array_split(conductances.argsort(), count)


def shape_with(skew: float, excess_kurtosis: float) -> Shape:
    """The simplest family that has the skew, or else the kurtosis."""
    if abs(skew) > _LEAST_SKEW:
        sigma = optimize.brentq(lambda s: (np.exp(s**2) + 2) * np.sqrt(np.expm1(s**2)) - min(abs(skew), 30), 1e-3, 3)
        return Shape("lognormal" if skew > 0 else "mirrored-lognormal", (round(float(sigma), 3),))
    is_heavy = excess_kurtosis > _LEAST_KURTOSIS
    return Shape("student-t", (round(4 + 6 / excess_kurtosis, 2),)) if is_heavy else Shape("gaussian")


def _shape_of_differences(scores: Floats, share_of_writes: float) -> Shape:
    """Cumulants add, and Gaussian read noise has none beyond the second. Those that may be chance count as 0."""
    skew, kurtosis = float(np.mean(scores**3)), float(np.mean(scores**4) - 3 * np.mean(scores**2) ** 2)
    is_skewed = abs(skew) > _SURE * (scores**3 - 3 * scores).std() / np.sqrt(len(scores))
    is_heavy = kurtosis > _SURE * np.sqrt(24 / len(scores))
    return shape_with(is_skewed * skew / share_of_writes**1.5, is_heavy * kurtosis / share_of_writes**2)


def _mean_curve(place: Floats, change: Floats, gains: Floats) -> Curve:
    """Straight between knots, by least squares. Schwarz's criterion says how many; half follow the readings, and half
    the range."""
    best = np.inf, curve([place.mean()], [change.mean()])
    for count in (count for count in _KNOTS if count <= max(2, len(place) // _STEPS_A_KNOT) and np.ptp(place)):
        shares = np.linspace(0, 1, count)
        wanted = np.union1d(np.quantile(place, shares[::2]), place.min() + np.ptp(place) * np.append(shares[1::2], 1))
        ordered = np.sort(place)  # each knot is at a reading, so that none lies in a gap
        knots = np.unique(ordered[np.searchsorted(ordered, wanted).clip(0, len(place) - 1)])
        basis = gains[:, None] * np.stack([np.interp(place, knots, row) for row in np.eye(len(knots))], axis=1)
        values = np.linalg.lstsq(basis, change)[0]
        misfit = np.mean((change - basis @ values) ** 2) + 1e-12 * np.mean(change**2)
        if (score := len(place) * np.log(misfit) + len(knots) * np.log(len(place))) < best[0]:
            best = score, curve(knots.tolist(), values.tolist())
    return best[1]


def _about_a_root(variance: float, error: float) -> Interval:
    return max(variance - _Z * error, 0.0) ** 0.5, max(variance + _Z * error, 0.0) ** 0.5
