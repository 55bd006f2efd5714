"""Tunable cells: a separate cell of zero mean holds each weight's std. It is on its column's wire, and has that
wire's gain."""

import math
from dataclasses import replace

import numpy as np
import torch

from crossbar.cell_kinds.cell import Cell, sampled_rows
from crossbar.cells import Cells, Plane
from crossbar.programming.conductance_map import Block, ConductanceMap, signed_sum
from crossbar.programming.levels import as_shares, largest_of, on_levels
from devices.cards.sections import NoiseRange
from devices.shapes.law import Floats

OF_A_STD = 0.45  # to the energy distance, a change of std counts this many times as much as an equal shift
_ROUNDING = 1e-5
_NO_LIMIT = 1e3  # full scales: a column of vanishing means still leaves its tile's ADCs a usable range
_TRIALS = 25


class TunableCell(Cell):
    limit = "noise range and levels"
    is_always_noisy = False
    noise_name = "cell_std"

    @property
    def noise_ratio(self) -> float | None:
        limits = self.spec.noise_range
        return limits.maximum / limits.minimum if limits else None

    @property
    def ceiling(self) -> float:
        return self.spec.noise_range.maximum / self._siemens if self.spec.noise_range else _NO_LIMIT

    def full_scale(self, mean: Floats, std: Floats) -> Floats:
        """A std above the ceiling fits only under a larger full scale, which coarsens the means' levels and magnifies
        their errors and the output noise. It is the one of least squared error in both."""
        spec, hardware = self.spec, self.spec.hardware
        least, most_std = largest_of(mean, spec), largest_of(std, spec)
        if spec.noise_range is None:
            return np.where(least <= np.maximum(least.max(), most_std) / _NO_LIMIT, np.maximum(least, most_std), least)
        if hardware.std_quantile:
            quantile = np.quantile(std, hardware.std_quantile, axis=0 if hardware.column_scaling else None)
            return np.maximum(least, np.where(quantile > 0, quantile, most_std) / self.ceiling)
        most = np.maximum(least, most_std / self.ceiling)
        if (most == least).all():
            return least
        rows = len(mean)
        mean, std = sampled_rows(mean, std, hardware.column_scaling)
        lowest = np.maximum(least, most / _NO_LIMIT)
        trials = most * as_shares(lowest, most) ** np.linspace(1, 0, _TRIALS)[:, None]
        errors = [self._squared_error(mean, std, trial[: mean.shape[1]], rows) for trial in trials]
        return np.take_along_axis(trials, np.argmin(errors, axis=0)[None], axis=0)[0]

    def placed(self, block: Block, std: Floats) -> Block:
        limits = self.spec.noise_range
        wanted = std * self._siemens
        if limits is None or not wanted.any():
            return block.with_devices(noise_std=wanted)
        return replace(
            block.with_devices(noise_std=_nearest_level(wanted, limits)),
            below_floor=int(((wanted > 0) & (wanted < limits.minimum * (1 - _ROUNDING))).sum()),
            above_ceiling=int((wanted > limits.maximum * (1 + _ROUNDING)).sum()),
        )

    def with_read_noise(self, block: Block) -> Block:
        return block

    def with_fixed_noise(self, block: Block, error: Floats, expected: bool) -> Block:
        return block.with_devices(cell_offset=error)

    def banks(self, devices: ConductanceMap, effective: Floats, passed: Floats, dtype: torch.dtype) -> list[Cells]:
        def at_the_edge(siemens: Floats) -> torch.Tensor:
            return torch.from_numpy(siemens * passed[0].mean(0)).to(dtype)

        top, *lower = torch.from_numpy(signed_sum(effective)).to(dtype)
        noise = [Plane(at_the_edge(devices.noise_std), self.spec.shape)]
        offset = torch.zeros_like(top) if devices.cell_offset is None else at_the_edge(devices.cell_offset)
        others = [Cells(mean, []) for mean in lower]
        if len(self.spec.banks) > self.spec.slices:
            return [Cells(top, []), *others, Cells(offset, noise)]
        return [Cells(top + offset, noise), *others]

    def variance_range(self, share: Floats) -> tuple[Floats, Floats]:
        return np.zeros_like(share), np.full_like(share, self.ceiling**2)

    def nearest_variance(self, variance: Floats, least: Floats, most: Floats) -> Floats:
        return self._held(np.sqrt(variance.clip(0))) ** 2

    @property
    def _siemens(self) -> float:
        """That a std of one full scale takes."""
        return self.spec.span / self.spec.banks[0].gain

    def _held(self, std: Floats) -> Floats:
        limits = self.spec.noise_range
        return _nearest_level(std * self._siemens, limits) / self._siemens if limits else std

    def _squared_error(self, mean: Floats, std: Floats, full_scale: Floats, rows: int) -> Floats:
        """For each column, as a mean over its weights."""
        spec, hardware = self.spec, self.spec.hardware
        of_means = (on_levels(as_shares(mean, full_scale), spec) * full_scale - mean) ** 2
        of_stds = OF_A_STD * (self._held(as_shares(std, full_scale)) * full_scale - std) ** 2
        of_devices = 2 * np.mean(spec.fixed_error(spec.conductances) ** 2) / spec.span**2 if spec.fixed_error else 0.0
        input_power = min(rows, hardware.rows or rows) * (hardware.cost.activity or 1.0)
        of_circuit = (getattr(hardware, "output_noise", None) or 0.0) ** 2 / input_power
        return (of_means + of_stds).mean(0) + (of_devices + of_circuit) * full_scale**2


def _nearest_level(std: Floats, limits: NoiseRange) -> Floats:
    """A cell whose variance would be under half of its floor's is switched off."""
    level = std.clip(limits.minimum, limits.maximum)
    if limits.levels and limits.spacing == "linear":
        step = (limits.maximum - limits.minimum) / (limits.levels - 1)
        level = limits.minimum + np.rint((level - limits.minimum) / step) * step
    elif limits.levels:
        step = math.log(limits.maximum / limits.minimum) / (limits.levels - 1)
        level = limits.minimum * np.exp(np.rint(np.log(level / limits.minimum) / step) * step)
    return np.where(2 * std**2 > limits.minimum**2, level, 0)
