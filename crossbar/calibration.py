"""Fitting an array's digital constants to reads of its silicon: each column's gain and offset, and the drift.

The reads have all the chip's noise, and are counted. They wait for independent noise, and are drawn as Gaussians.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch

from crossbar.cells import Cells
from crossbar.engines.gaussian import GaussianEngine
from crossbar.mapping.problem import Reads
from crossbar.program import Calibration, Program, TileInputs
from crossbar.programming.levels import on_levels
from crossbar.readout import Readout
from crossbar.streams import derive

if TYPE_CHECKING:
    from crossbar.array import Array

_GAINS = 0.25, 4.0  # the least and the most that a column is believed to have
_FEWEST_READS = 8  # a line through fewer says nothing of its own error
# N reads leave a fixed error of 2 / N of the noise's variance, before it is shrunk. A large array takes fewer.
_FEW_READS, _MANY_READS, _CONVERSIONS, _COPIES_READ = 256, 4096, 4_000_000, 32
_MANY_NOISY_READS = 16_384  # where the weights have stds: a convolution adds up an offset over all its positions
_CONVERSIONS_FOR_DRIFT, _FEWEST_PROBES = 16_384, 64  # of each tile
_OF_A_DRIFT_GAIN, _MOST_MORE_PROBES = 0.003, 32  # the standard error that is aimed for, and a factor
# In standard errors. One tile in 370 passes the first by chance, and its whole change would then be an error.
_SIGNIFICANT, _CERTAIN = 3.0, 5.0


def fitted(array: "Array", reads: Reads) -> Calibration:
    """The least-squares line through what each column should give and what it gives, and then each output's mean
    error. What the reads' own noise could explain is not corrected."""
    program = array.program
    if len(reads) < _FEWEST_READS:
        return array.calibration
    reads = reads.at_most(most_reads(program))
    reads = Reads(reads.x.to(program.bias), reads.weight.to(program.bias))
    repeats = most_reads(program) // len(reads) if _samples_weights(program) else 1
    measured = _measured(array, program.encoding.rows(reads.x).repeat(repeats, 1))
    wanted, found, scales = (each.unflatten(1, (repeats, -1)).mean(1) for each in measured)
    weight = reads.weight[:, None] * scales**2
    weight = weight / weight.sum(1, keepdim=True).clamp_min(1e-30)

    def mean(values: torch.Tensor) -> torch.Tensor:
        return (weight * values).sum(1, keepdim=True)

    variance_of_sum = partial(_variance_of_sum, copies=_copies_read(array, len(reads)))
    error = found - wanted
    centred = wanted - mean(wanted)
    spread = mean(centred**2).clamp_min(1e-12)
    slope = mean(centred * error) / spread
    residual = error - mean(error) - slope * centred
    slope = _shrunk(slope, variance_of_sum(weight * centred * residual) / spread**2 + (spread < 1e-10))
    gain = (1 + slope).clamp(*_GAINS)
    offset = _shrunk(mean(error) - (gain - 1) * mean(wanted), variance_of_sum(weight * residual))

    left = ((found - offset) / gain - wanted) * scales * (program.full_scale[:, None] * program.input_range)
    left = program.encoding.outputs(left.sum(0))
    shares = reads.weight / reads.weight.sum()
    shift = _shrunk(shares @ left, variance_of_sum(shares[:, None] * (left - shares @ left))[0])
    offsets = offset[:, 0] * program.spec.cell_current
    return Calibration(1 / gain[:, 0], offsets, -shift, repeats * len(reads), array.spec.hardware.age or 0.0)


def most_reads(program: Program) -> int:
    """That a fit takes."""
    most = _MANY_NOISY_READS if _samples_weights(program) else _MANY_READS
    return min(max(_CONVERSIONS // program.full_scale.numel(), _FEW_READS), most)


def _samples_weights(program: Program) -> bool:
    """At each read. That noise is loud, so it is averaged over several reads of each input."""
    return program.targets.has_noise and not program.spec.hardware.copies


def after_drift(before: "Array", after: "Array") -> Calibration:
    """Drift compensation: each tile reads the same probes as it did earlier, and gets the digital gain that restores
    its response. That gain comes after the ADC, so it magnifies the noise too. Noisy tiles read more probes."""
    program, calibration = before.program, before.calibration
    before.silicon.select(after.silicon.present)  # another programmed copy would differ by its draw
    usual = max(_FEWEST_PROBES, _CONVERSIONS_FOR_DRIFT // program.column_tiles[0].stop)
    meters = [(_meter(array, "drift"), array.cells) for array in (before, after)]
    factors, most = [], usual
    for number in range(len(program.row_tiles)):
        then, now, standard_error = _responses(meters, number, usual)
        lacking = (standard_error / (_OF_A_DRIFT_GAIN * then)).square().nan_to_num(0).median()
        if (more := min(usual * int(lacking.clamp_max(_MOST_MORE_PROBES)), _MANY_NOISY_READS)) > usual:
            then, now, standard_error = _responses(meters, number, more)
            most = max(most, usual + more)
        score = (then - now).abs() / standard_error.clamp_min(1e-30)
        belief = ((score - _SIGNIFICANT) / (_CERTAIN - _SIGNIFICANT)).clamp(0, 1)
        factors.append(torch.where(then * now > 0, 1 + belief * (then / now - 1), 1))
    for cells in after.cells:
        cells.forget()  # what only the probes needed
    return replace(calibration, gains=calibration.gains * torch.stack(factors), reads=calibration.reads + 2 * most)


def _responses(meters: list[tuple[Readout, list[Cells]]], number: int, probes: int) -> tuple[torch.Tensor, ...]:
    """Of that row's tiles, for each column: their response then and now, and the standard error of its change."""
    program = meters[0][0].program
    rows = program.row_tiles[number]
    shares = program.aimed[rows] + program.spec.reference
    drive = _probes(program, number, shares, probes)
    expected = drive @ shares
    expected -= expected.mean(0)  # so that no offset counts
    inputs = TileInputs(number, rows, drive * program.input_range, None)
    signals = (meter.signal(cells, inputs, each_row_apart=True) for meter, cells in meters)
    then, now = (current / program.spec.cell_current for _, current in signals)
    change = expected * (then - now - (then - now).mean(0))
    responses = (program.over_each_tile((expected * each).sum(0)) for each in (then, now))
    return *responses, program.over_each_tile(change.var(0) * probes).sqrt()


def _meter(array: "Array", purpose: str) -> Readout:
    """The same converters, on a stream of their own."""
    readout = array.readout
    key = derive(int(readout.key), "calibration", purpose, repr(array.spec.hardware.age), array.silicon.present)
    meter = Readout(array.program, array.calibration, readout.adc_errors, array.cells, GaussianEngine, key)
    meter.connection = readout.connection
    return meter


def _measured(array: "Array", rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """What the columns should give and what they give, in currents of one cell, and what the inputs were divided by.
    Each is (rows of tiles, reads, columns or 1). Programmed copies take turns, each against its own draw."""
    program, silicon = array.program, array.silicon
    parts = []
    for number, x in enumerate(rows.tensor_split(_copies_read(array, len(rows)))):
        shares = program.aimed
        if silicon.count > 1:
            silicon.select(number)
            shares = torch.from_numpy(on_levels(silicon.targets_of(number)[0].mean, program.spec)).to(shares)
        meter, banks = _meter(array, "columns"), array.cells
        tiles = []
        for inputs in program.by_tile(x):
            rounded, current = meter.signal(banks, inputs)
            wanted = rounded @ (shares[inputs.rows] + program.spec.reference) / program.input_range
            scale = x.new_ones(len(x), 1) if inputs.scale is None else inputs.scale
            tiles.append((wanted, current / program.spec.cell_current, scale))
        parts.append([torch.stack(same) for same in zip(*tiles, strict=True)])
    return tuple(torch.cat(same, dim=1) for same in zip(*parts, strict=True))


def _copies_read(array: "Array", reads: int) -> int:
    return min(array.silicon.count, _COPIES_READ, reads)


def _variance_of_sum(terms: torch.Tensor, copies: int) -> torch.Tensor:
    """Over the reads, of residuals of (..., reads, columns). The reads of one programmed copy share its devices'
    errors, so they count as one term. Few terms can agree by chance, so no column then has less than the median."""
    if copies == 1:
        return terms.square().sum(-2, keepdim=True)
    by_copy = torch.stack([part.sum(-2, keepdim=True) for part in terms.tensor_split(copies, dim=-2)])
    variances = by_copy.square().sum(0) * copies / (copies - 1)
    return variances.maximum(variances.median(-1, keepdim=True).values)


def _shrunk(estimates: torch.Tensor, variances: torch.Tensor) -> torch.Tensor:
    """Empirical Bayes over the last axis: the columns have a common value, and differ by what is left of their scatter
    once that of the estimates is taken off."""
    variances = variances.clamp_min(1e-20)
    precision = (1 / variances).sum(-1, keepdim=True)
    common = (estimates / variances).sum(-1, keepdim=True) / precision
    common = common * (1 - _SIGNIFICANT / (precision * common**2).clamp_min(_SIGNIFICANT))
    ratio = ((estimates - common) ** 2 / variances).mean(-1, keepdim=True)
    between = (ratio - 1 - (2 / estimates.shape[-1]) ** 0.5).relu() * variances.median(-1, keepdim=True).values
    return common + (estimates - common) * between / (between + variances)


def _probes(program: Program, number: int, shares: torch.Tensor, count: int) -> torch.Tensor:
    """(count, rows) of 0 and 1, with from no rows on to as many as the ADCs' ranges allow."""
    order = torch.rand(count, len(shares), generator=torch.Generator().manual_seed(number)).argsort(1).to(shares)
    room = program.output_ranges[0, number] * program.spec.banks[0].gain / program.spec.cell_current
    part = torch.linspace(0, 1, count)[:, None].to(shares)
    most = 1 if program.looks_up else len(shares)
    while True:
        probes = (order < (part * most).round()).to(shares)
        if most == 1 or not program.adc.bits or ((probes @ shares).abs() <= 0.8 * room).all():
            return probes
        most //= 2
