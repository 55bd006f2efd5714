"""Tunable cells: a separate cell of zero mean holds each weight's std."""

from dataclasses import replace

import numpy as np
import torch

from crossbar.cell_kinds.cell import Cell, Scale
from crossbar.cells import Cells, Plane
from crossbar.programming.conductance_map import Block, ConductanceMap
from crossbar.programming.levels import largest_of
from crossbar.programming.spec import Spec
from devices.cards.sections import NoiseRange
from devices.shapes.law import Floats

_ROUNDING = 1e-5
_NO_LIMIT = 1e12


class TunableCell(Cell):
    limit = "noise range and levels"
    is_always_noisy = False

    @property
    def noise_ratio(self) -> float | None:
        limits = self.spec.noise_range
        return limits.maximum / limits.minimum if limits else None

    def stored_maps(self, planes: tuple[int, int]) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(["cell_std", "noise_gain", *(["cell_offset"] if self.spec.slow_noise else [])], ())

    def largest(self, mean: Floats, std: Floats, ceiling: Floats) -> Floats:
        """Scaling up a column of vanishing means would scale up its noise, and with it the whole tile's ADC range."""
        largest = largest_of(mean, self.spec)
        if not self.spec.hardware.column_scaling:
            return largest
        return np.where(largest <= largest.max() / 1000, np.maximum(largest, ceiling), largest)

    def noise_scale(self, largest: Scale, ceiling: Scale) -> Scale:
        return ceiling

    def placed(self, block: Block, std: Floats, ceiling: Floats) -> Block:
        cell_std, noise_gain, below, above = _tune(std, ceiling, self.spec)
        return replace(
            block.with_devices(cell_std=cell_std, noise_gain=noise_gain), below_floor=below, above_ceiling=above
        )

    def with_read_noise(self, block: Block) -> Block:
        return block

    def with_fixed_noise(self, block: Block, error: Floats, expected: bool) -> Block:
        return block.with_devices(cell_offset=error)

    def banks(
        self, devices: ConductanceMap, means: Floats, gain: Floats, passed: Floats, dtype: torch.dtype
    ) -> list[Cells]:
        """The noise cells share the top slice's columns, unless they take an analog pulse while it takes bits."""
        serial = self.spec.hardware.bit_serial
        is_apart = serial and self.spec.hardware.noise_pulse == "analog"

        def as_weights(siemens: Floats | None) -> torch.Tensor:
            return torch.from_numpy(devices.of_noise_cells(siemens) * passed[0].mean(0)).to(dtype)

        top, *lower = torch.from_numpy(means).to(dtype)
        noise = [Plane(as_weights(devices.cell_std), self.spec.shape)]
        offset = as_weights(devices.cell_offset)
        others = [Cells(mean, [], serial) for mean in lower]
        if is_apart:
            return [Cells(top, [], serial), *others, Cells(offset, noise, serial=False)]
        return [Cells(top + offset, noise, serial), *others]

    def variance_range(self, share: Floats) -> tuple[Floats, Floats]:
        return np.zeros_like(share), np.full_like(share, _NO_LIMIT)

    def nearest_variance(self, variance: Floats, least: Floats, most: Floats, ceiling: Floats) -> Floats:
        """A cell that would be below its floor may be switched off."""
        variance = variance.clip(0)
        if self.spec.noise_range is None:
            return variance
        level = _nearest_level(np.sqrt(variance) / np.where(ceiling > 0, ceiling, 1), self.spec.noise_range) * ceiling
        return np.where(2 * variance > level**2, level**2, 0)


def choose_ceiling(std: Floats, spec: Spec) -> Floats:
    """For each column, the std that the loudest level stands for: the largest, or the `std_quantile`."""
    largest = largest_of(std, spec)
    if not (spec.noise_range and spec.hardware.std_quantile):
        return largest
    chosen = np.quantile(std, spec.hardware.std_quantile, axis=0 if spec.hardware.column_scaling else None)
    return np.where(chosen > 0, chosen, largest)


def _tune(std: Floats, ceiling: Floats, spec: Spec) -> tuple[Floats, Floats, int, int]:
    """The cells' stds in siemens, their gain, and how many were below the floor and above the ceiling.

    A std of exactly 0 switches a cell off.
    """
    limits = spec.noise_range
    wanted = std / np.where(ceiling > 0, ceiling, 1)
    if limits is None:
        return wanted * spec.span, ceiling / spec.span, 0, 0
    if not (on := std > 0).any():
        return wanted, ceiling / limits.maximum, 0, 0
    floor = limits.minimum / limits.maximum
    below, above = int((on & (wanted < floor * (1 - _ROUNDING))).sum()), int((wanted > 1 + _ROUNDING).sum())
    return _nearest_level(wanted, limits) * on * limits.maximum, ceiling / limits.maximum, below, above


def _nearest_level(share: Floats, limits: NoiseRange) -> Floats:
    """Of stds that are given as shares of the ceiling."""
    floor = limits.minimum / limits.maximum
    share = share.clip(floor, 1)
    if limits.levels is None:
        return share
    if limits.spacing == "linear":
        step = (1 - floor) / (limits.levels - 1)
        return floor + np.round((share - floor) / step) * step
    step = np.log(floor) / (limits.levels - 1)
    return np.exp(np.round(np.log(share) / step) * step)
