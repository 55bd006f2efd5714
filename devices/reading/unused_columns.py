"""Columns that a fit would pass over. If the readings depend on one, pooling them would blur the result."""

import numpy as np

from devices.errors import InputError
from devices.reading.roles import Roles
from devices.reading.rows import Group
from devices.reading.table import Layout, Table
from devices.reading.units import ELECTRICAL
from devices.shapes.law import Floats

_MOST_COLUMNS, _FEWEST_ROWS, _MOST_ROWS, _MOST_CONDITIONS = 20, 50, 100_000, 12


def varying_unused(table: Table, roles: Roles) -> list[int]:
    """Less those that count the rows, and voltages, which are checked apart."""
    others = [k for k in roles.others[:_MOST_COLUMNS] if k not in roles.voltages]
    keys = {k: _keys(table, k, np.arange(min(len(table.values), _MOST_ROWS))) for k in others}
    return [k for k, each in keys.items() if np.ptp(each) and (np.diff(each) != 1).mean() > 0.1]


def ask_about_unused(table: Table, roles: Roles, layout: Layout, values: Floats, groups: list[Group]) -> None:
    if not roles.others or "none" in (layout.state, layout.cell):
        return
    rows, deviations = _deviations(values, groups, by_cell=layout.kind == "read-noise")
    for column in roles.others[:_MOST_COLUMNS] if len(rows) >= _FEWEST_ROWS else ():
        keys = _keys(table, column, rows)
        heading = table.heading(column)
        _, index, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        few = (
            1
            < len(sizes)
            <= min(len(rows) / 10, np.inf if len(groups) == 1 or roles.cell is None else _MOST_CONDITIONS)
        )
        if heading.role in ELECTRICAL and not few:  # another form of the readings
            continue
        if few and any(_sorts(index, sizes, each) for each in (deviations, np.abs(deviations - np.median(deviations)))):
            raise InputError(f"the readings depend on column {table.label(column)}; {_choices(roles, layout, column)}")
        if heading.role == "temperature" and len(sizes) > 1 and abs(np.corrcoef(keys, deviations)[0, 1]) > 0.5:
            raise InputError(
                f"the readings follow the temperature in column {table.label(column)}, which would count as noise; "
                "keep the rows of one temperature, or pass `cell=none` to pool them"
            )


def _choices(roles: Roles, layout: Layout, column: int) -> str:
    role = "state" if roles.state is None else "cell" if roles.cell is None else None
    choices = [f"pass `{role}={column + 1}` if it gives the {role}"] if role else ["fit each of its values apart"]
    if layout.kind == "programming":
        choices.append(f"pass `targets={column + 1}` if it is the target, or both ends of a window as `targets=3,4`")
    if layout.kind == "relaxation":
        choices.append("name it Temperature (C) if it is that")
    pool = f"pass `{role}=none`" if role else "remove it"
    return f"{', '.join(choices)}, or {pool} to pool them"


def _keys(table: Table, column: int, rows: np.ndarray) -> np.ndarray:
    is_text = table.codes is not None and not table.numeric[column]
    return (
        table.codes[rows, column] if table.codes is not None and is_text else np.nan_to_num(table.values[rows, column])
    )


def _deviations(values: Floats, groups: list[Group], by_cell: bool) -> tuple[np.ndarray, Floats]:
    """Rows, and their readings less their trace's mean, over its std or else over its state's."""
    rows = np.concatenate([group.rows for group in groups])
    traces = np.repeat(np.arange(len(groups)), [len(group.rows) for group in groups])
    states = np.unique([group.state for group in groups], return_inverse=True)[1][traces]
    rows, traces, states = (each[np.isfinite(values[rows])] for each in (rows, traces, states))

    def mean(of: Floats, by: np.ndarray) -> Floats:
        return (np.bincount(by, of) / np.bincount(by).clip(1))[by]

    deviations = values[rows] - mean(values[rows], traces)
    deviations = np.nan_to_num(deviations / np.sqrt(mean(deviations**2, traces if by_cell else states)))
    some = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
    return rows[some], deviations[some]


def _sorts(index: np.ndarray, sizes: np.ndarray, figure: Floats) -> bool:
    """Do the groups explain over a tenth of the variance, beyond chance?"""
    between = np.average((np.bincount(index, figure) / sizes - figure.mean()) ** 2, weights=sizes)
    return bool(between > figure.var() * (0.1 + 3 * len(sizes) / len(index)))
