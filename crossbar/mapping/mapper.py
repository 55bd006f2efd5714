"""The one mapping. With typical inputs it optimises, and keeps each step only if it helps on held-out ones."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from crossbar.mapping.error_feedback import ErrorFeedback
from crossbar.mapping.means import Columns, Means, Method
from crossbar.mapping.nearest import held, held_means, nearest_targets
from crossbar.mapping.reads import Calibration, Reads
from crossbar.mapping.stds import matched_stds, std_errors
from crossbar.programming import tunable
from crossbar.programming.conductance_map import Targets
from crossbar.programming.spec import Spec
from crossbar.programming.steps import written
from devices.shapes.law import Floats

_DAMPINGS = (0.0003, 0.003, 0.03, 0.3)
_DAMPING_FOR_WRITES = 0.01
_COLUMNS_TO_CHOOSE_ON, _EFFORT_TO_CHOOSE = 256, 0.1
_WORTH_IT = 0.98  # a step must leave at most this share of the error


@dataclass(frozen=True)
class Mapping:
    """`expected` holds the means that the array is known to get, and `shift` what is added to each output digitally.

    `steps` names the optimisations that were kept.
    """

    targets: Targets
    expected: Floats | None = None
    shift: Floats | None = None
    steps: tuple[str, ...] = ()


def map_weights(
    mean: Floats, std: Floats, spec: Spec, calibration: Calibration | None = None, write_seed: int | None = None
) -> Mapping:
    """Of (rows, columns). With `write_seed`, the seed that will program the array, each row is read back once it is
    written, as write-verify does, and the rows after it make up for its errors."""
    nearest = nearest_targets(mean, std, spec)
    if calibration is None:
        return Mapping(nearest)
    moments = torch.tensor(mean, dtype=torch.float32), torch.tensor(std**2, dtype=torch.float32)
    wanted = Columns(*moments, calibration.fit, spec, calibration.shifts)
    method = _best_method(wanted, nearest, calibration)
    targets, steps, aim = nearest, list[str](), wanted.mean
    if method:
        means = wanted.with_reads(calibration.whole).fitted(method)
        by_column = replace(spec, hardware=spec.hardware.replace(column_scaling=True))
        aim, ceiling = means.aim, tunable.choose_ceiling(std, by_column)
        targets = Targets(means.mean.double().numpy(), std, means.largest.double().numpy(), ceiling)
        kept = {"column gains": True, "error feedback": method.damping, "refit": method.refit}
        steps += [name for name in kept if kept[name]]
    if (stds := _better_stds(targets, wanted, calibration)) is not None:
        targets = replace(targets, std=stds)
        steps.append("output variances")
    expected = held_means(targets, spec)
    if write_seed is not None and (spec.programming or spec.hardware.stuck_low or spec.hardware.stuck_high):
        targets, expected = _verified(targets, aim, wanted, calibration, write_seed)
        steps.append("write-verify")
    shift = None
    if calibration.shifts and _helps(*(_error(expected, wanted, calibration, shifts) for shifts in (True, False))):
        shift = _shift(torch.from_numpy(expected).float(), wanted.mean, calibration.whole).numpy()
        steps.append("shift")
    return Mapping(targets, expected, shift, tuple(steps))


def column_targets(mean: Floats, std: Floats, spec: Spec) -> Targets:
    """Nearest levels under a gain for each column: for an embedding, whose rows never make up for each other."""
    return nearest_targets(mean, std, replace(spec, hardware=spec.hardware.replace(column_scaling=True)))


def _best_method(wanted: Columns, nearest: Targets, calibration: Calibration) -> Method | None:
    """None if nothing beats the nearest levels. A wide array chooses on its first columns."""
    columns = slice(_COLUMNS_TO_CHOOSE_ON if calibration.backwards is None else None)
    some = replace(wanted, mean=wanted.mean[:, columns], variance=wanted.variance[:, columns])

    def error(means: Means) -> float:
        rounding = _error(means.mean.numpy(), some, calibration, calibration.shifts)
        return rounding + float(some.errors(means) @ some.weights)

    plain = Targets(
        nearest.mean[:, columns], nearest.std[:, columns], nearest.largest[columns], nearest.ceiling[columns]
    )
    on_levels = torch.from_numpy(held_means(plain, wanted.spec)).float()
    best, least = None, error(Means(on_levels, torch.from_numpy(plain.largest).float(), some.mean))
    if least <= 1e-10 * len(some.weights):  # float32's rounding
        return None
    refit = calibration.backwards is None and not torch.equal(calibration.fit.chip, calibration.fit.software)
    methods = [Method(), *(Method(damping, refit) for damping in reversed(_DAMPINGS))]
    for method in methods:
        if _helps(found := error(some.fitted(method, _EFFORT_TO_CHOOSE)), least):
            best, least = method, found
    if best and best.refit and not _helps(least, error(some.fitted(best._replace(refit=False), _EFFORT_TO_CHOOSE))):
        return best._replace(refit=False)
    return best


def _error(mean: Floats, wanted: Columns, calibration: Calibration, shifts: bool) -> float:
    """The outputs' weighted squared error on the held-out reads."""
    ours, reads = torch.from_numpy(mean).float(), calibration.held_out
    errors = reads.chip @ ours - reads.software @ wanted.mean
    if shifts:
        errors += _shift(ours, wanted.mean, calibration.fit)
    total = float(errors.square().mean(0) @ wanted.weights)
    if (back := calibration.backwards) is not None:  # as a share of those outputs' variance, and for as many outputs
        error, signal = ((back.software @ each.T).var(0).sum() for each in (ours - wanted.mean, wanted.mean))
        total += float(error / signal.clamp_min(1e-30)) * len(wanted.weights) / 2
    return total


def _shift(ours: torch.Tensor, wanted: torch.Tensor, reads: Reads) -> torch.Tensor:
    return reads.software.mean(0) @ wanted - reads.chip.mean(0) @ ours


def _helps(after: float, before: float) -> bool:
    return after < _WORTH_IT * before


def _better_stds(targets: Targets, wanted: Columns, calibration: Calibration) -> Floats | None:
    spec = wanted.spec
    if not (spec.device_std or spec.noise_range) or not targets.std.any() or calibration.backwards is not None:
        return None
    matched = matched_stds(targets, calibration.fit, spec)
    after, before = (
        float(std_errors(targets.std, each, calibration.held_out) @ wanted.weights)
        for each in (matched, held(targets, spec).std)
    )
    return matched if _helps(after, before) else None


def _verified(
    targets: Targets, aim: torch.Tensor, wanted: Columns, calibration: Calibration, seed: int
) -> tuple[Targets, Floats]:
    """The targets, and the means that they are read back as."""
    spec, asked = wanted.spec, replace(targets, mean=np.array(targets.mean, float))

    def write(row: int, mean: Floats) -> Floats:
        asked.mean[row] = mean
        return written(asked, slice(row, row + 1), spec, seed)[0]

    feedback = ErrorFeedback(calibration.fit.second_moments(calibration.shifts), _DAMPING_FOR_WRITES)
    corrected, blind = feedback.round(aim, write)[0].double().numpy(), written(targets, slice(0, len(aim)), spec, seed)
    if _helps(*(_error(each, wanted, calibration, calibration.shifts) for each in (corrected, blind))):
        return asked, corrected
    return targets, blind
