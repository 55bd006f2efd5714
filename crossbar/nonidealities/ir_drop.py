"""IR drop: the voltage that the wires' resistance takes.

Each row is driven from its start through one segment, and each column is held at 0 V past its end, through one
segment. Ordered by row, the nodal equations are block tridiagonal, and are eliminated one row at a time: the row's own
nodes as a ladder, then the column nodes from the open end down. That is exact, and gives every input at once.
"""

import itertools
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import NonNegativeFloat

from crossbar.compiling import compiled
from crossbar.nonidealities.nonideality import NonIdeality, Quantity, Setup, Timing, ladder, quartered_tiles
from crossbar.programming.conductance_map import Block
from crossbar.programming.spec import Spec
from crossbar.threads import side_by_side
from crossbar.tile import split_evenly
from devices.errors import InputError
from devices.shapes.law import Floats

MAX_SIDE = 512


def check_tile(rows: int, columns: int) -> None:
    if max(rows, columns) > MAX_SIDE:
        raise InputError(f"with wire resistance a tile has at most {MAX_SIDE} rows and columns; set rows and columns")


def solve_tile(conductance: Floats, row_resistance: float, column_resistance: float) -> tuple[Floats, Floats]:
    """The matrix that the tile really multiplies by, and the factor on each cell's noise; both (rows, columns).

    The factor is first order: the voltage that reaches the cell from its own row, times the share of a current through
    it that reaches its own column's end.
    """
    rows, columns = conductance.shape
    check_tile(rows, columns)
    identity = np.eye(columns)
    admittance = np.zeros((columns, columns))
    passes = []
    for g in conductance:
        # Everything down to this row, seen from the next, is a source of current beside an admittance.
        admittance += np.diag(g) - g[:, None] * _row_impedance(g, row_resistance) * g
        passes.append(np.linalg.inv(identity + column_resistance * admittance))  # scipy's holds Python's lock
        admittance = passes[-1] @ admittance
    effective = np.empty_like(conductance)
    noise = np.empty_like(conductance)
    onward = identity
    for row in reversed(range(rows)):
        g = conductance[row]
        onward = onward @ passes.pop()
        impedance = _row_impedance(g, row_resistance)
        voltage = 1 - impedance @ g
        effective[row] = onward @ (g * voltage)
        noise[row] = voltage * (onward.diagonal() - np.einsum("jk,k,jk->j", onward, g, impedance))
    return effective, noise


def attenuation(conductance: Floats, row_resistance: float, column_resistance: float) -> Floats:
    """About the share of each cell's current that is sensed, for tiles of (..., rows, columns), in time that follows
    the cells. Each wire is solved alone, with the others at 0 V, which leaves out the sneak paths."""
    along_rows = _voltages(conductance, row_resistance)
    return along_rows * _voltages(conductance.mT[..., ::-1], column_resistance)[..., ::-1].mT


def _voltages(g: Floats, resistance: float) -> Floats:
    """Along a ladder on the last axis, whose start is driven with 1 V through one segment."""
    dividers = np.empty_like(g)
    beyond = np.zeros(g.shape[:-1])
    for node in reversed(range(g.shape[-1])):
        admittance = g[..., node] + beyond
        dividers[..., node] = 1 / (1 + resistance * admittance)
        beyond = admittance * dividers[..., node]
    return dividers.cumprod(-1)


@compiled()
def _row_impedance(g: Floats, resistance: float) -> Floats:
    """The voltages along a row for a current into each of its nodes, with its driver and all columns at 0 V.

    At that node it meets the admittances to both sides, here in units of a segment's. From there on each segment is a
    divider. A banded solve would take as long as the rest of the elimination.
    """
    count, own = len(g), resistance * g
    before, beyond = np.ones(count), np.zeros(count)
    for node in range(1, count):
        before[node] = 1 / (1 + 1 / (own[node - 1] + before[node - 1]))
        beyond[-node - 1] = 1 / (1 + 1 / (own[-node] + beyond[-node]))
    impedance = np.diag(resistance / (own + before + beyond))
    for node in range(1, count):
        onward, back = 1 / (1 + own[node] + beyond[node]), 1 / (1 + own[-node - 1] + before[-node - 1])
        for source in range(node):
            impedance[node, source] = onward * impedance[node - 1, source]
            impedance[-node - 1, count - node + source] = back * impedance[-node, count - node + source]
    return impedance


class IrDrop(NonIdeality):
    """The voltage that the wires' resistance takes. Each slice and side of a pair is a tile of its own."""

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
        tiles = [(*plane, *tile) for plane in np.ndindex(conductance.shape[:2]) for tile in _tiles(conductance, spec)]
        solved = side_by_side(lambda tile: solve_tile(conductance[tile], *self._resistances), tiles)
        for tile, own in zip(tiles, solved, strict=True):
            effective[tile], factors[tile] = own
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
