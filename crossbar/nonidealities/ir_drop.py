"""The voltage that the wires' resistance takes. Each slice and side of a pair is a tile of its own."""

import itertools
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import NonNegativeFloat

from crossbar.nonidealities.nonideality import NonIdeality, Quantity, Setup, Timing, ladder, quartered_tiles
from crossbar.programming.conductance_map import Block
from crossbar.programming.spec import Spec
from crossbar.programming.wires import attenuation, check_tile, solve_tile
from crossbar.tiling import split_evenly
from devices.errors import InputError
from devices.shapes.law import Floats


class IrDrop(NonIdeality):
    row_resistance: NonNegativeFloat | None = None
    column_resistance: NonNegativeFloat | None = None

    name = "wire resistance"
    term = "IR drop"
    remedy = "smaller tiles in `hardware`, for less IR drop"
    timing = Timing.DESIGN
    quantity: ClassVar[Quantity] = Quantity("wire resistance", "ohms between cells", ladder(1e-4, 100), 0.05)
    needs_whole_tiles = True

    def is_active(self, spec: Spec) -> bool:
        return bool(self.row_resistance or self.column_resistance)

    def has_known_bias(self, spec: Spec) -> bool:
        return True

    def check(self, spec: Spec, tile_size: tuple[int, int] = (1, 1)) -> None:
        if not (spec.hardware.conductance_range or spec.device.conductance):
            raise InputError(
                f"row_resistance and column_resistance need conductances; {spec.device.name} has none: "
                "set conductance_range"
            )
        check_tile(*tile_size)

    def eased(self, spec: Spec) -> dict[str, Any]:
        return quartered_tiles(spec.hardware)

    def on_stored(self, conductance: Floats, passed: Floats, spec: Spec) -> tuple[Floats, Floats]:
        effective, factors = np.empty_like(conductance), np.empty_like(conductance)
        for plane, (rows, columns) in itertools.product(np.ndindex(conductance.shape[:2]), _tiles(conductance, spec)):
            solved = solve_tile(conductance[plane][rows, columns], *self._resistances)
            effective[plane][rows, columns], factors[plane][rows, columns] = solved
        return effective, passed * factors

    def expected_devices(self, block: Block, spec: Spec) -> Block:
        devices = block.devices
        factors = np.empty_like(devices.conductance)
        for rows, columns in _tiles(factors, spec):
            factors[..., rows, columns] = attenuation(devices.conductance[..., rows, columns], *self._resistances)
        on_noise = factors if devices.noise_std.shape == factors.shape else factors[0].mean(0)
        devices = replace(devices, noise_std=devices.noise_std * on_noise, conductance=devices.conductance * factors)
        return replace(block, devices=devices, variance=block.variance * factors**2)

    def amount(self, spec: Spec) -> float | None:
        return max((each for each in (self.row_resistance, self.column_resistance) if each is not None), default=None)

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        return setup.with_hardware(row_resistance=amount, column_resistance=amount)

    @property
    def _resistances(self) -> tuple[float, float]:
        return self.row_resistance or 0.0, self.column_resistance or 0.0


def _tiles(conductance: Floats, spec: Spec) -> list[tuple[slice, slice]]:
    rows, columns = conductance.shape[2:]
    return [*itertools.product(split_evenly(rows, spec.hardware.rows), split_evenly(columns, spec.hardware.columns))]
