"""IR drop from wire resistance.

Each row is driven from its start through one segment, and each column is held at 0 V past its end, through one
segment. Ordered by row, the nodal equations are block tridiagonal, and are eliminated one row at a time: the row's own
nodes by a banded solve, then the column nodes from the open end down. That is exact, and gives every input at once.
"""

import numpy as np
from scipy import linalg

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
        passes.append(linalg.inv(identity + column_resistance * admittance, check_finite=False))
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
        noise[row] = voltage * (onward.diagonal() - (onward * g * impedance).sum(1))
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


def _row_impedance(g: Floats, resistance: float) -> Floats:
    """The voltages along a row for a current into each of its nodes, with its driver and all columns at 0 V."""
    bands = np.stack([np.full(len(g), -1.0), 2 + resistance * g, np.full(len(g), -1.0)])
    bands[1, -1] -= 1
    return linalg.solve_banded((1, 1), bands, resistance * np.eye(len(g)), check_finite=False)
